"""Turns the effects of a formula into terms, each of which gets a coefficient."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from copac.common import limits, pb
from copac.common.errors import InputError
from copac.common.formula import Effect, Variable


@dataclass(frozen=True)
class Part:
    """What one variable gives to a term: a number, a category, or one function of a spline."""

    name: str
    column: int  # its place in `SetFormula`
    bins: tuple[int, ...] = ()  # of a category, or of the empty cells
    knots: tuple[float, ...] = ()
    knot: int = 0
    reference: str | None = None  # what it is compared with
    is_zero: bool = False  # in a cell: the rows where a number is 0
    is_unusual: bool = False  # in a cell: those where it is not its site's commonest value

    @property
    def wire(self) -> pb.Term.Part:
        return pb.Term.Part(
            column=self.column,
            bins=self.bins,
            knots=self.knots,
            knot=self.knot,
            is_zero=self.is_zero,
            is_unusual=self.is_unusual,
        )


@dataclass(frozen=True)
class ModelTerm:
    """A product of parts. The intercept has none."""

    parts: tuple[Part, ...]
    effect: str = ""  # the name of the joint test that it is in

    @property
    def name(self) -> str:
        return ":".join(part.name for part in self.parts) or "(intercept)"

    @property
    def reference(self) -> str | None:
        """What a main effect's term is compared with."""
        return self.parts[0].reference if len(self.parts) == 1 else None

    @property
    def wire(self) -> pb.Term:
        return pb.Term(parts=[part.wire for part in self.parts])

    @property
    def precedence(self) -> tuple[int, bool]:
        """Sorts first the terms to keep, of collinear ones: main effects, and then categories."""
        return len(self.parts), not any(part.bins for part in self.parts)


INTERCEPT = ModelTerm(())


@dataclass(frozen=True)
class Coding:
    """The parts that a variable can give to a term."""

    name: str
    parts: tuple[Part, ...]
    baseline: Part | None = None  # a factor's reference category, which is not among `parts`

    @property
    def all_parts(self) -> tuple[Part, ...]:
        return self.parts if self.baseline is None else (self.baseline, *self.parts)


def expand(effects: Sequence[Effect], codings: Mapping[Variable, Coding]) -> list[ModelTerm]:
    """Returns the terms of all effects, which come in rising order.

    In an interaction, a factor is compared with its reference only if the model has that
    interaction without the factor. Otherwise each category has a term: so `arm:age`, without `age`,
    gives each arm a slope (Chambers and Hastie, 1992, section 2.4.1).
    """

    def is_in_model(margin: set[Variable], earlier: Sequence[Effect]) -> bool:
        wider = [set(effect) - margin for effect in earlier if margin <= set(effect)]
        return not margin or any(all(codings[v].baseline for v in more) for more in wider)

    choices = []
    for place, effect in enumerate(effects):
        parts = []
        for variable in effect:
            has_margin = is_in_model(set(effect) - {variable}, effects[:place])
            parts.append(codings[variable].parts if has_margin else codings[variable].all_parts)
        choices.append(parts)

    count = sum(math.prod(map(len, parts)) for parts in choices)
    if not 0 < count <= limits.TERMS:
        raise InputError(
            f"a regression takes 1 to {limits.TERMS} terms, and the columns give {count:,}"
        )
    terms: dict[str, ModelTerm] = {}  # by name, as a number and its spline share their empty cells
    for effect, parts in zip(effects, choices, strict=True):
        name = ":".join(codings[variable].name for variable in effect)
        for chosen in product(*parts):
            term = ModelTerm(chosen, name)
            terms.setdefault(term.name, term)
    return list(terms.values())


def cells_of(
    effects: Sequence[Effect], codings: Mapping[Variable, Coding], flags: Container[int]
) -> list[ModelTerm]:
    """Returns a term for each combination of categories in each effect, the references included.

    A number can set a few rows apart as a category does. So one of only 0 and 1, whose column is
    among `flags`, has a cell for its zeros too, and any other has one for its unusual values.
    """

    def parts_of(variable: Variable) -> tuple[Part, ...]:
        parts = codings[variable].all_parts
        if not parts or parts[0].bins:
            return parts
        name, column = variable.column, parts[0].column
        if column in flags:
            return (*parts, Part(f"{name}=0", column, is_zero=True))
        return (*parts, Part(f"{name}=(not its commonest value)", column, is_unusual=True))

    combinations = (product(*map(parts_of, effect)) for effect in effects)
    return [ModelTerm(parts) for of_effect in combinations for parts in of_effect]


def rests_on(term: ModelTerm, cell: ModelTerm, codings: Mapping[Variable, Coding]) -> bool:
    """Returns whether a term's coefficient is a contrast that takes in a cell's rows.

    It does if the term has all of the cell's parts but its references, and no other variable.
    """
    baselines = {coding.baseline for coding in codings.values()}
    needed = {p for p in cell.parts if not (p in baselines or p.is_zero or p.is_unusual)}
    columns = {part.column for part in cell.parts}
    return needed <= set(term.parts) and all(part.column in columns for part in term.parts)
