"""A regression at a site: its complete rows, and their log-likelihood's derivatives."""

from dataclasses import dataclass

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints, Mask, group_sums
from copac.common.data.dictionary import advice
from copac.common.data.units import stands_apart
from copac.common.errors import InputError, require
from copac.common.protocol.digits import FOR_ANY_UNITS, FOR_STANDARD_UNITS
from copac.common.stats.likelihoods import FAMILIES, Cases, has_intercept
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import WholeTable
from copac.player.privacy.releases import SiteFigure, Sum

FEWEST_VALUES = 8  # of a column, to judge its units by


class Formula:
    """The columns of a regression in all rows, and which rows are complete."""

    def __init__(self, context: Context, post: pb.SetFormula) -> None:
        self.table = table = WholeTable(context)
        self.settings, self.columns = context.settings, list(post.columns)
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


@dataclass
class Design:
    table: WholeTable
    names: list[str]  # of each term's column, and last of the outcome
    cases: Cases
    subjects: Ints  # each case's, numbered from 0
    standard: bool = False
    apart: tuple[str, ...] = ()  # the columns that seem to be in other units than elsewhere


@handles(pb.SetFormula, on=Context)
def set_formula(context: Context, post: pb.SetFormula) -> Formula:
    require(context.settings.family in FAMILIES, "the family is unknown")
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
    cases = Cases(x, formula.y[kept].astype(float), formula.time[kept])
    numbers = np.unique(subjects[kept], return_inverse=True)[1]
    names = [*(formula.columns[term.column].name for term in post.terms), formula.outcome]
    return Design(formula.table, names, cases, numbers)


@handles(pb.TermMoments, on=Design)
def term_moments(design: Design, post: pb.TermMoments) -> Sum:
    cases, rows = design.cases, len(design.subjects)
    values = np.column_stack([cases.x, cases.y])
    counts = rows, design.subjects.max(initial=-1) + 1, rows > 0, cases.time.sum()
    sums = np.r_[counts, values.sum(axis=0), np.einsum("ij,ij->j", values, values)]
    return design.table.total(sums, FOR_ANY_UNITS)


@handles(pb.Standardize, on=Design)
def standardize(design: Design, post: pb.Standardize) -> None:
    cases, centers, scales = design.cases, np.array(post.centers), np.array(post.scales)
    sizes = {len(centers), len(scales), cases.x.shape[1] + 1}
    require(len(sizes) == 1 and (scales > 0).all() and not design.standard, "wrong scales")
    if design.subjects.max(initial=0) >= max(design.table.min_group, FEWEST_VALUES):
        # Only a linear regression's outcome is centered.
        count = len(centers) - (design.table.settings.family != "linear")
        columns = zip(design.names[:count], (*cases.x.T, cases.y), centers, strict=False)
        design.apart = tuple(
            name
            for name, values, mean in columns
            if stands_apart(values.mean(), values.std(), mean)
            and len(np.unique(values)) >= FEWEST_VALUES
        )
    x = (cases.x - centers[:-1]) / scales[:-1]
    if has_intercept(design.table.settings.family, design.table.settings.site_intercepts):
        x = np.column_stack([np.ones(len(x)), x])
    design.cases, design.standard = Cases(x, (cases.y - centers[-1]) / scales[-1], cases.time), True


@handles(pb.Derivatives, on=Design)
def derivatives(design: Design, post: pb.Derivatives) -> Sum:
    settings, size = design.table.settings, design.cases.x.shape[1]
    require(design.standard and len(post.coefficients) == size, "wrong number of coefficients")
    family = FAMILIES[settings.family or ""]
    with np.errstate(all="ignore"):  # a step that overshoots is told by its log-likelihood
        found = family(design.cases, np.array(post.coefficients), settings.site_intercepts)
    matrix = found.information
    if post.by_subject:
        gradients = group_sums(found.gradients, design.subjects, len(design.subjects))
        matrix = gradients.T @ gradients
    gradient, triangle = found.gradients.sum(axis=0), matrix[np.triu_indices(size)]
    sums = np.r_[found.log_likelihood, found.pearson, gradient, triangle]
    return design.table.total(sums, FOR_STANDARD_UNITS)


@handles(pb.ConcludeFit, on=Design)
def conclude_fit(design: Design, post: pb.ConcludeFit) -> SiteFigure:
    data = design.table.data
    notes = [
        f"column {name!r} is far from the other sites'; if its unit differs, the estimates are "
        f"wrong: {advice(name, 'scale = FACTOR')}"
        for name in design.apart
    ]
    if data.doubt and data.subjects is None:
        notes.append(f"the intervals may be too narrow: {data.doubt}")
    return design.table.remarks(*notes)
