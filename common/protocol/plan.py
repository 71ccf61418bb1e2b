"""The queries that `proto/` declares, and plans made of them."""

from collections.abc import Iterable
from typing import TypeAlias

from google.protobuf.message import Message

from copac.common import pb
from copac.common.settings.base import LEVELS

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


def plan_in_words(plan: pb.Plan, level: str | None) -> list[pb.PlannedQuery]:
    """Describes each query of a plan that runs at a level of privacy, for its report to keep."""
    described = []
    for summed, names in ((True, plan.sums), (False, plan.each)):
        for name in names:
            query = QUERIES[name]
            exact_figure = query.part == pb.PART_HELD_OUT and has_exact_figures(plan, level)
            noised = gets_noise(query, plan, level)
            described.append(
                pb.PlannedQuery(text=query.text, summed=summed, noised=noised, closing=exact_figure)
            )
    return described


def gets_noise(query: pb.Query, plan: pb.Plan, level: str | None) -> bool:
    """Returns whether the sites add noise to their answers to a query of a plan."""
    if query.part == pb.PART_HELD_OUT and has_exact_figures(plan, level):
        return False
    return query.reply == "Numbers" and level != "exact"


def has_exact_figures(plan: pb.Plan, level: str | None) -> bool:
    """Returns whether a job's held-out figures leave with no noise, as they do beside rows."""
    return level == "exact" or sends_rows(plan)


def sends_rows(plan: pb.Plan) -> bool:
    """Whether a plan has a query that only a site that shares rows answers."""
    return any(QUERIES[name].with_rows for name in (*plan.each, *plan.sums))


def strictest(plan: pb.Plan) -> str:
    """Returns the strictest level of privacy at which all of a plan's queries may be asked."""
    limits = [QUERIES[name].up_to for name in (*plan.each, *plan.sums) if QUERIES[name].up_to]
    if sends_rows(plan):
        limits.append("standard")
    return min(limits, key=LEVELS.index, default=LEVELS[-1])
