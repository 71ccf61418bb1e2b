"""A regression at a site: its complete rows, and a column of numbers for each term."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.blocks import ALL, Deferred, Which, places_up_to, spans
from copac.common.data.dictionary import advice
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.data.terms import Covariate, empty_bin, term_values
from copac.common.errors import InputError, MalformedError, require
from copac.common.families import family_named
from copac.common.families.survival import check_hazard
from copac.common.formula import HIGHEST_ORDER
from copac.common.models.model import model_from_wire
from copac.common.protocol.digits import FOR_ANY_UNITS
from copac.common.settings.regression import RegressionSettings
from copac.common.stats.hazard import BaselineHazard
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.whole_table import cohort_of
from copac.player.privacy.releases import Sum, exact_sum
from copac.player.queries.likelihood import Design
from copac.player.tables.cohort import Cohort, encoder
from copac.player.tables.subjects import renumbered


@dataclass(frozen=True)
class Covariates(Sequence[Covariate]):
    """A regression's columns in some rows. Each is read from the table when it is asked for."""

    readers: Sequence[Callable[[Which], Covariate]]
    rows: Which

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, place: int) -> Covariate:  # type: ignore[override]
        return self.readers[place](self.rows)


class Formula:
    """The columns of a regression in all rows, and which rows have a value in each."""

    def __init__(self, context: Context, post: pb.SetFormula) -> None:
        self.settings = context.settings_as(RegressionSettings)
        self.cohort = cohort = cohort_of(context)
        self.covariates = Covariates([reader_of(cohort, column) for column in post.columns], ALL)
        if post.HasField("event"):
            self.label = cohort.events(post.event)
        else:
            self.label = cohort.values(post.quantity)
        self.site = context.name
        self.trained = context.trained
        self.min_group = context.options.min_group
        self.impossible: Mask = np.zeros(len(cohort), bool)  # the rows with a negative amount
        if self.settings.privacy != "exact":
            lowest = family_named(self.settings.family).link.lowest_mean
            self.impossible |= self.label < lowest
        self.time = self._amount(post.time) if post.HasField("time") else None
        self.exposure = None
        if post.HasField("exposure"):
            exposure = self._amount(post.exposure)
            self.exposure = np.where(exposure > 0, exposure, np.nan)
        empty = [np.isnan(v) for v in (self.label, self.time, self.exposure) if v is not None]
        self.complete: Mask = ~np.any([self.impossible, *empty], axis=0)
        if self.settings.missing == "complete":
            for covariate in self.covariates:
                self.complete &= ~covariate.empty
        self.used = self.complete  # until `SetTerms` leaves out the rows of some categories

    def term(self, term: pb.Term) -> Floats:
        """Returns a term's value in each row."""
        return term_values(self.covariates, term)

    def count_subjects(self, rows: Mask) -> int:
        subjects = self.cohort.subjects
        return int(rows.sum()) if subjects is None else len(np.unique(subjects[rows]))

    def subjects_with(self, cell: pb.Term) -> int:
        """Counts the subjects that have a row in use in a cell."""
        require(0 < len(cell.parts) <= HIGHEST_ORDER, "a cell has a wrong number of parts")
        rows = self.used
        for part in cell.parts:
            rows = rows & self._rows_with(part)
        return self.count_subjects(rows)

    def _rows_with(self, part: pb.Term.Part) -> Mask:
        """Returns the rows that one part of a cell takes in."""
        values = self.term(pb.Term(parts=[part]))
        if not (part.is_zero or part.is_unusual):
            return np.asarray(values != 0)
        filled = ~self.covariates[part.column].empty
        if part.is_zero:
            return np.asarray(filled & (values == 0))
        distinct, counts = np.unique(values[self.used & filled], return_counts=True)
        commonest = distinct[counts.argmax()] if len(distinct) else 0
        return np.asarray(filled & (values != commonest))

    def _amount(self, column: pb.Column) -> Floats:
        """Returns a time or an exposure. A negative one raises, but under noise is only counted."""
        values = self.cohort.values(column)
        if self.settings.privacy == "exact" and (values < 0).any():
            raise InputError(
                f"column {column.name!r} has a negative value; if it is a code for no value, "
                f"{advice(column.name, 'missing = [...]')}"
            )
        self.impossible |= values < 0
        return values


def reader_of(cohort: Cohort, column: pb.Column) -> Callable[[Which], Covariate]:
    if column.kind == pb.KIND_TEXT:
        bins = cohort.bins(column.name, column.categories)
        return lambda rows: Covariate(column, bins[rows])
    encode = encoder(cohort.cells(column), column)
    return lambda rows: Covariate.of_numbers(column, encode(rows))


@handles(pb.SetFormula, on=Context)
def set_formula(context: Context, post: pb.SetFormula) -> Formula:
    return Formula(context, post)


@handles(pb.CountCases, on=Formula)
def count_cases(formula: Formula, post: pb.CountCases) -> Sum:
    counts = [covariate.empty.sum() for covariate in formula.covariates]
    for covariate in formula.covariates:
        bins = covariate.bins[formula.complete]
        counts.extend(np.bincount(bins, minlength=empty_bin(covariate.column) + 1))
    return exact_sum(formula.cohort.unlabelled_rows(), np.array(counts, float))


@handles(pb.SetTerms, on=Formula)
def set_terms(formula: Formula, post: pb.SetTerms) -> Design:
    require(0 < len(post.terms) <= limits.TERMS, "wrong number of terms")
    cohort, kept = formula.cohort, formula.complete
    for term in post.without:
        kept = kept & (formula.term(term) == 0)
    formula.used = kept

    settings, family = formula.settings, family_named(formula.settings.family)
    label = formula.label[kept]
    if settings.privacy == "exact":  # under noise, no refusal may depend on a row
        family.check_label(label, settings.label or "LABEL")
    exposure = None if formula.exposure is None else formula.exposure[kept]
    all_rows = cohort.unlabelled_rows()

    def terms_at(rows: Ints) -> Floats:
        covariates = replace(formula.covariates, rows=rows.astype(np.intp))
        return np.array([term_values(covariates, term) for term in post.terms]).T

    complete = Rows(
        all_rows.schema,
        cells=Deferred.of(terms_at, places_up_to(len(cohort))[kept]),
        y=family.outcome(label, None if formula.time is None else formula.time[kept]),
        subjects=None if cohort.subjects is None else renumbered(cohort.subjects[kept]),
        offset=None if exposure is None else np.log(exposure),
    )
    return Design(
        settings=settings,
        site=formula.site,
        complete=complete,
        total_exposure=len(complete) if exposure is None else exposure.sum(),
        all_rows=all_rows,
        min_group=formula.min_group,
        subjects_with=formula.subjects_with,
    )


@handles(pb.CountCells, on=Formula)
def count_cells(formula: Formula, post: pb.CountCells) -> Sum:
    counts = [formula.subjects_with(cell) for cell in post.cells]
    totals = np.array([formula.count_subjects(~formula.used), *counts], float)
    return exact_sum(formula.cohort.unlabelled_rows(), totals)


@handles(pb.Exposures, on=Formula)
def exposures(formula: Formula, post: pb.Exposures) -> Sum:
    """Sums what a baseline hazard is fitted from, and records the rows that trained the model."""
    schema, cohort = Schema(post.schema), formula.cohort
    if schema.survival is None or formula.time is None:
        raise MalformedError("the regression has no events in time")
    check_hazard(schema.survival)
    model, baseline = model_from_wire(post.model, schema), BaselineHazard.of(schema.survival)
    used = np.flatnonzero(formula.used)
    rows = cohort.unlabelled_rows(schema, used)
    y = np.column_stack([formula.time[used], formula.label[used]])
    scores = model.scores(rows)[:, 0]

    intervals = len(baseline.rates)
    totals = np.zeros(2 * intervals)
    for block in spans(len(y), intervals):
        totals += baseline.by_interval(y[block], scores[block]).sum(axis=0)
    places = baseline.cuts.searchsorted(y[:, 0])
    subjects = np.bincount(places, y[:, 1] * rows.subject_weights, intervals)
    if formula.trained:
        formula.trained.add(formula.site, schema, cohort)
    return exact_sum(cohort.unlabelled_rows(), np.r_[totals, subjects, len(y)], FOR_ANY_UNITS)


@handles(pb.CountBins, on=Formula)
def count_bins(formula: Formula, post: pb.CountBins) -> Sum:
    require(all(j < len(formula.covariates) for j in post.columns), "a query names no column")
    require(len(post.columns) > 0, "a query names no column")

    def of_block(which: Which, rows: Rows) -> Sum:
        covariates = replace(formula.covariates, rows=which)
        places, size = [], 0
        for covariate in (covariates[j] for j in post.columns):
            places.append(size + covariate.bins)
            size += empty_bin(covariate.column) + 1
        terms = formula.complete[which, None].astype(float)
        return Sum(rows, terms, groups=np.array(places), size=size)

    return Sum.by_blocks(formula.cohort.unlabelled_rows(), of_block)


@handles(pb.CountUsed, on=Formula)
def count_used(formula: Formula, post: pb.CountUsed) -> Sum:
    has_event = formula.label > 0
    places = np.select([formula.used, formula.impossible], [has_event.astype(np.intp), 3], 2)
    rows = formula.cohort.unlabelled_rows()
    return Sum(rows, np.ones((len(rows), 1)), groups=places, size=4)
