"""The queries that `proto/` declares, and plans made of them."""

from collections.abc import Iterable
from typing import TypeAlias

from google.protobuf.message import Message

from copac.common import pb
from copac.common.settings.jobs import LEVELS

Queries: TypeAlias = Iterable[type[Message]]


def _declared_queries() -> dict[str, pb.Query]:
    queries = {}
    for name, kind in vars(pb).items():
        if isinstance(kind, type) and issubclass(kind, Message):
            options = kind.DESCRIPTOR.GetOptions()
            if options.HasExtension(pb.query):
                queries[name] = options.Extensions[pb.query]
    return queries


QUERIES = _declared_queries()
"""The `query` option of each message that has one, by the message's name."""


def plan(*parts: pb.Plan, sums: Queries = (), each: Queries = ()) -> pb.Plan:
    """Returns the union of some plans and some more queries."""
    summed = {query.__name__ for query in sums}
    separate = {query.__name__ for query in each}
    for part in parts:
        summed.update(part.sums)
        separate.update(part.each)
    return pb.Plan(sums=sorted(summed), each=sorted(separate))


def plan_in_words(plan: pb.Plan, level: str) -> list[pb.PlannedQuery]:
    """Describes each query of a plan that runs at a level of privacy, for its report to keep."""
    described = []
    for summed, names in ((True, plan.sums), (False, plan.each)):
        for name in names:
            query = QUERIES[name]
            numeric = summed or query.reply == "Numbers"
            noised = numeric and level != "exact" and not query.closing
            described.append(
                pb.PlannedQuery(
                    text=query.text, summed=summed, noised=noised, closing=query.closing
                )
            )
    return described


def sends_rows(plan: pb.Plan) -> bool:
    """Whether a plan has a query that only a site that shares rows answers."""
    return any(QUERIES[name].with_rows for name in (*plan.each, *plan.sums))


def strictest(plan: pb.Plan) -> str:
    """Returns the strictest level of privacy at which all of a plan's queries may be asked."""
    limits = [QUERIES[name].up_to for name in (*plan.each, *plan.sums) if QUERIES[name].up_to]
    if sends_rows(plan):
        limits.append("standard")
    return min(limits, key=LEVELS.index, default=LEVELS[-1])
