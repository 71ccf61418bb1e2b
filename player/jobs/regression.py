"""A regression at a site: its complete rows, and their log-likelihood's derivatives."""

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.dictionary import advice
from copac.common.errors import InputError, require
from copac.common.settings.jobs import RegressionSettings
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import WholeTable
from copac.player.privacy.releases import SiteFigure, Sum
from copac.player.queries.likelihood import Design


class Formula:
    """The columns of a regression in all rows, and which rows are complete."""

    def __init__(self, context: Context, post: pb.SetFormula) -> None:
        self.table = table = WholeTable(context)
        self.settings, self.columns = context.settings_as(RegressionSettings), list(post.columns)
        self.outcome = post.quantity.name
        self.x: list[Array] = []
        self.empty: list[Mask] = []
        for column in self.columns:
            if column.kind == pb.KIND_TEXT:
                self.x.append(table.codes(column.name, column.categories))
                self.empty.append(self.x[-1] > len(column.categories))
            else:
                self.x.append(table.values(column))
                self.empty.append(np.isnan(self.x[-1]))
        self.y = table.events(post.event) if post.HasField("event") else table.values(post.quantity)
        self.time: Floats = np.ones(len(self.y))
        if post.HasField("time"):
            self.time = not_negative(self.table.values(post.time), post.time)
        if post.HasField("exposure"):
            exposure = not_negative(self.table.values(post.exposure), post.exposure)
            self.time = np.where(exposure > 0, exposure, np.nan)
        if self.settings.family == "poisson":
            not_negative(self.y, post.quantity)
        self.complete = ~np.any([*self.empty, np.isnan(self.y), np.isnan(self.time)], axis=0)

    def term(self, term: pb.SetTerms.Term) -> Array:
        require(term.column < len(self.x), "a term names no column")
        cells = self.x[term.column]
        return np.asarray(cells == term.category) if term.HasField("category") else cells


def not_negative(values: Floats, column: pb.Column) -> Floats:
    if (values < 0).any():
        raise InputError(
            f"column {column.name!r} has a negative value; if it is a code for no value, "
            f"{advice(column.name, 'missing = [...]')}"
        )
    return values.astype(float)


@handles(pb.SetFormula, on=Context)
def set_formula(context: Context, post: pb.SetFormula) -> Formula:
    return Formula(context, post)


@handles(pb.CountCases, on=Formula)
def count_cases(formula: Formula, post: pb.CountCases) -> Sum:
    counts = [formula.complete.sum()]
    for column, cells, empty in zip(formula.columns, formula.x, formula.empty, strict=True):
        counts.append(empty.sum())
        if column.kind == pb.KIND_TEXT:
            counts.extend(
                np.bincount(cells[formula.complete], minlength=len(column.categories) + 1)
            )
    return formula.table.total(np.array(counts, float))


@handles(pb.SetTerms, on=Formula)
def set_terms(formula: Formula, post: pb.SetTerms) -> Design:
    require(0 < len(post.terms) <= limits.TERMS, "wrong number of terms")
    kept = ~np.any([~formula.complete, *map(formula.term, post.without)], axis=0)
    x = np.column_stack([formula.term(term)[kept] for term in post.terms]).astype(float)
    subjects = formula.table.rows.subjects
    subjects = np.arange(len(kept)) if subjects is None else subjects
    numbers = np.unique(subjects[kept], return_inverse=True)[1]
    y, time = formula.y[kept].astype(float), formula.time[kept]
    return Design.of(formula.settings, x, y, time, None, numbers, formula.table.rows)


@handles(pb.ConcludeFit, on=Formula)
def conclude_fit(design: Formula, post: pb.ConcludeFit) -> SiteFigure:
    data, notes = design.table.data, []
    if data.doubt and data.subjects is None:
        notes.append(f"the intervals may be too narrow: {data.doubt}")
    return design.table.remarks(*notes)
