"""What a regression is to fit: its options and its formula, in the columns of the sites."""

from dataclasses import dataclass

from copac.center.jobs.distribution import Distribution
from copac.center.jobs.regression.coding import Coder, ColumnCounts
from copac.center.jobs.regression.terms import Coding
from copac.center.jobs.whole_tables import WholeTables
from copac.common import pb
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.formula import Effect, Variable, parse_formula
from copac.common.settings.regression import RegressionSettings


@dataclass(frozen=True)
class Specification:
    post: pb.SetFormula
    effects: tuple[Effect, ...]
    places: dict[Variable, int]  # of each variable's column in the post

    @property
    def label(self) -> str:
        return self.post.event.column or self.post.quantity.name

    @property
    def positive(self) -> str | None:
        return self.post.event.positive if self.post.HasField("event") else None

    @property
    def measurements(self) -> list[pb.Column]:
        """The numbers that need one unit at all sites.

        Counts and their exposure are left out, as they grow with the size of a site.
        """
        columns = [*self.post.columns, self.post.time]
        if not self.post.HasField("exposure"):
            columns.append(self.post.quantity)
        return [column for column in columns if column.kind == pb.KIND_NUMBER]

    @property
    def without_knots(self) -> list[pb.Column]:
        """The columns of the splines whose knots are to be found."""
        splines = [v for v in self.places if v.spline_terms and not v.knots]
        return [self.post.columns[self.places[variable]] for variable in splines]

    def code(self, coder: Coder, counts: list[ColumnCounts]) -> dict[Variable, Coding]:
        return {v: coder.code(v, counts[place]) for v, place in self.places.items()}


def specify(tables: WholeTables, settings: RegressionSettings) -> Specification:
    """Finds the columns that the options name; by default, all that have no other part."""
    label = tables.column(tables.label, "--label").name
    post = pb.SetFormula(
        time=tables.quantity(settings.time, "--time") if settings.time else None,
        exposure=tables.quantity(settings.exposure, "--exposure") if settings.exposure else None,
    )
    if has_classes(settings.family or ""):
        post.event.CopyFrom(tables.event(settings.positive))
    else:
        post.quantity.CopyFrom(tables.quantity(label, "--label"))
    taken = [name for name in (label, post.time.name, post.exposure.name) if name]

    if settings.formula:
        effects = parse_formula(settings.formula).effects
    else:
        named = [tables.column(name, "--columns").name for name in settings.columns]
        chosen = dict.fromkeys(named or [name for name in tables.columns if name not in taken])
        effects = tuple((Variable(name),) for name in chosen)
    columns = {variable: column_of(variable, tables) for effect in effects for variable in effect}
    names = list(dict.fromkeys(column.name for column in columns.values()))
    if twice := [name for name in taken if name in names or taken.count(name) > 1]:
        raise InputError(f"column {twice[0]!r} is given two parts in the regression")
    if not names:
        raise InputError("the sites have no column in common to put in the regression")
    post.columns.extend(tables.columns[name].column for name in names)
    places = {variable: names.index(column.name) for variable, column in columns.items()}
    return Specification(post, effects, places)


def column_of(variable: Variable, tables: WholeTables) -> pb.Column:
    column = tables.column(variable.column, variable.option)
    if variable.spline_terms and column.kind == pb.KIND_TEXT:
        raise InputError(f"{variable.option}: a spline needs numbers, and {column.name!r} is text")
    if variable.is_factor and column.kind != pb.KIND_TEXT:
        raise InputError(f"{variable.option}: the sites do not read {column.name!r} as categories")
    return column


async def find_ranges(
    tables: WholeTables, model: Specification, columns: list[pb.Column]
) -> dict[str, Distribution]:
    """Returns the distributions of some columns. Raises if a site has one in other units."""
    found = await tables.share_ranges(list({column.name: column for column in columns}.values()))
    measured = {column.name for column in model.measurements}
    for unit in tables.other_units:
        if unit.odd and unit.column in measured:
            raise InputError(f"{unit.site}: {unit.text()}")
    return found
