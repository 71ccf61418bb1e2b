"""A regression at a site: its complete rows, and a column of numbers for each term."""

from dataclasses import dataclass

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.dictionary import advice
from copac.common.errors import InputError, require
from copac.common.settings.regression import RegressionSettings
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import Sum, exact_sum
from copac.player.queries.likelihood import Design
from copac.player.tables.cohort import Cohort
from copac.player.tables.subjects import renumbered


@dataclass(frozen=True)
class Covariate:
    """One column of a regression, in all of the cohort's rows."""

    column: pb.Column
    values: Array  # numbers, or for text the bins that `Cohort.bins` gives
    empty: Mask

    @staticmethod
    def of(cohort: Cohort, column: pb.Column) -> "Covariate":
        if column.kind == pb.KIND_TEXT:
            bins = cohort.bins(column.name, column.categories)
            return Covariate(column, bins, bins > len(column.categories))
        values = cohort.values(column)
        return Covariate(column, values, np.isnan(values))


class Formula:
    """The columns of a regression in all rows, and which rows have a value in each."""

    def __init__(self, context: Context, post: pb.SetFormula) -> None:
        self.settings = context.settings_as(RegressionSettings)
        self.cohort = cohort = cohort_of(context)
        self.covariates = [Covariate.of(cohort, column) for column in post.columns]
        if post.HasField("event"):
            self.label = cohort.events(post.event)
        else:
            self.label = cohort.values(post.quantity)
        self.time = not_negative(cohort, post.time) if post.HasField("time") else None
        self.exposure = None
        if post.HasField("exposure"):
            exposure = not_negative(cohort, post.exposure)
            self.exposure = np.where(exposure > 0, exposure, np.nan)
        empty = [np.isnan(v) for v in (self.label, self.time, self.exposure) if v is not None]
        empty += [covariate.empty for covariate in self.covariates]
        self.complete: Mask = ~np.any(empty, axis=0)

    def term(self, term: pb.SetTerms.Term) -> Array:
        """Returns a term's value in each row: a number, or whether the row has a category."""
        require(term.column < len(self.covariates), "a term names no column")
        values = self.covariates[term.column].values
        return np.asarray(values == term.category) if term.HasField("category") else values


def not_negative(cohort: Cohort, column: pb.Column) -> Floats:
    values = cohort.values(column)
    if (values < 0).any():
        raise InputError(
            f"column {column.name!r} has a negative value; if it is a code for no value, "
            f"{advice(column.name, 'missing = [...]')}"
        )
    return values


@handles(pb.SetFormula, on=Context)
def set_formula(context: Context, post: pb.SetFormula) -> Formula:
    return Formula(context, post)


@handles(pb.CountCases, on=Formula)
def count_cases(formula: Formula, post: pb.CountCases) -> Sum:
    counts = [formula.complete.sum()]
    for covariate in formula.covariates:
        counts.append(covariate.empty.sum())
        if covariate.column.kind == pb.KIND_TEXT:
            bins = len(covariate.column.categories) + 1
            counts.extend(np.bincount(covariate.values[formula.complete], minlength=bins))
    return exact_sum(formula.cohort.unlabelled_rows(), np.array(counts, float))


@handles(pb.SetTerms, on=Formula)
def set_terms(formula: Formula, post: pb.SetTerms) -> Design:
    require(0 < len(post.terms) <= limits.TERMS, "wrong number of terms")
    cohort, kept = formula.cohort, formula.complete
    for term in post.without:
        kept = kept & (formula.term(term) == 0)
    subjects = np.arange(len(cohort)) if cohort.subjects is None else cohort.subjects
    return Design.of(
        formula.settings,
        x=np.column_stack([formula.term(term)[kept] for term in post.terms]).astype(float),
        label=formula.label[kept],
        time=None if formula.time is None else formula.time[kept],
        exposure=None if formula.exposure is None else formula.exposure[kept],
        subjects=renumbered(subjects[kept]),
        rows=cohort.unlabelled_rows(),
    )
