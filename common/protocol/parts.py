"""The parts of a site's rows, each of which has a privacy budget of its own."""

from typing import TypeAlias

from copac.common import pb

Part: TypeAlias = "pb.Part.ValueType"
PARTS = (pb.PART_TRAINING, pb.PART_STEERING, pb.PART_HELD_OUT)


def paying_parts(part: Part) -> tuple[Part, ...]:
    """Returns the parts whose budgets a query spends, given the rows that it reads."""
    return PARTS if part == pb.PART_UNSPECIFIED else (part,)
