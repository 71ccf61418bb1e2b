"""Tells the queries that this release declares from other posts and other names."""

from copac.common import pb
from copac.common.errors import require
from copac.common.protocol.envelope import unwrap
from copac.common.protocol.plan import QUERIES


def is_query(post: pb.Post) -> bool:
    """Returns whether a post asks for a reply. Any other is only told."""
    return type(unwrap(post)).__name__ in QUERIES


def unknown_queries(plan: pb.Plan) -> list[str]:
    """Returns the names in a plan that are no queries of this release."""
    return sorted({*plan.sums, *plan.each} - QUERIES.keys())


def check_known(plan: pb.Plan) -> None:
    require(not unknown_queries(plan), "the plan has an unknown query")
