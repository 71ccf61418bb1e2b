"""The options that every kind of job takes, and those that several share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from copac.common.expressions.derivations import parse_derivations, parse_filters
from copac.common.settings.options import Option, Options

LEVELS = ("exact", "standard", "strict")  # of privacy, the weakest first
PRIVACY_EPSILON = 3.0  # the default under strict

# The options that several kinds of job share.
Positive = Annotated[
    str | None, Option("CLASS", "The class of the label that counts as an event.", 41)
]
By = Annotated[
    str | None, Option("COL", "Give the figures for each category of this column too.", 42)
]
Time = Annotated[
    str | None, Option("COL", "The time until the event, or until the end of follow-up.", 43)
]
Delta = Annotated[
    float, Option("D", "The chance that any site's bound is wrong.", 6, between=(0, 1))
]


@dataclass(frozen=True)
class JobSettings(Options):
    """The options that every kind of job takes."""

    kind: ClassVar[str]

    label: Annotated[
        str | None,
        Option("COL", "The outcome, or the event of --time. [default: each player's]", 40),
    ] = None
    privacy: Annotated[
        str | None,
        Option(
            "LEVEL",
            "exact, standard or strict. [default: standard, if the job allows]",
            19,
            choices=LEVELS,
        ),
    ] = None
    privacy_epsilon: Annotated[
        float | None,
        Option(
            "E", "strict: the job's differential privacy. [default: 3]", 20, between=(0.01, 100)
        ),
    ] = None
    seed: Annotated[
        int, Option("N", "The same seed gives the same results.", 9, within=(0, 2**63))
    ] = 0
    max_bytes: Annotated[
        int | None,
        Option(
            "N",
            "Send no more than this. Training then ends with its best models.",
            10,
            within=(1, 2**63),
        ),
    ] = None
    derive: Annotated[
        tuple[str, ...],
        Option("NAME=EXPR", "Make a column from a row's other cells, in SQL; repeatable.", 50),
    ] = ()
    where: Annotated[
        tuple[str, ...], Option("EXPR", "Keep the rows where this SQL is true; repeatable.", 51)
    ] = ()
    first: Annotated[
        str | None, Option("COL", "Then keep each subject's row with the least COL.", 52)
    ] = None
    columns: Annotated[
        tuple[str, ...], Option("COL", "A column to use; repeatable. [default: all]", 46)
    ] = ()
    drop: Annotated[tuple[str, ...], Option("COL", "A column to leave out; repeatable.", 53)] = ()

    def __post_init__(self) -> None:
        """Takes `derive` as a mapping from names too, and raises for a mistake in an expression."""
        given: object = self.derive
        if isinstance(given, Mapping):
            object.__setattr__(self, "derive", [f"{name} = {sql}" for name, sql in given.items()])
        super().__post_init__()
        parse_derivations(self.derive)
        parse_filters(self.where)
