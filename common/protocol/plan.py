"""The queries that `proto/` declares, and plans made of them."""

from collections.abc import Iterable
from typing import TypeAlias

from google.protobuf.message import Message

from copac.common import pb
from copac.common.settings.jobs import LEVELS

Queries: TypeAlias = Iterable[type[Message]]

QUERIES: dict[str, pb.Query] = {
    name: kind.DESCRIPTOR.GetOptions().Extensions[pb.query]
    for name, kind in vars(pb).items()
    if isinstance(kind, type) and issubclass(kind, Message)
    if kind.DESCRIPTOR.GetOptions().HasExtension(pb.query)
}


def plan(*parts: pb.Plan, sums: Queries = (), each: Queries = ()) -> pb.Plan:
    """The union of some plans and some more queries."""
    return pb.Plan(
        sums=sorted({query.__name__ for query in sums}.union(*(part.sums for part in parts))),
        each=sorted({query.__name__ for query in each}.union(*(part.each for part in parts))),
    )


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
    return any(QUERIES[name].with_rows for name in (*plan.each, *plan.sums))


def strictest(plan: pb.Plan) -> str:
    """The strictest level of privacy at which all of a plan's queries may be asked."""
    limits = {QUERIES[name].up_to or LEVELS[-1] for name in (*plan.each, *plan.sums)}
    return min({*limits, "standard" if sends_rows(plan) else LEVELS[-1]}, key=LEVELS.index)
