"""An evaluation at a site: a model file meets the whole table."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask
from copac.common.data.blocks import places_up_to
from copac.common.data.cells import Texts
from copac.common.data.input_checks import Counts, unknown_classes
from copac.common.data.rows import Rows
from copac.common.data.schema import is_unknown, places_in
from copac.common.data.units import are_beyond
from copac.common.errors import InputError, require
from copac.common.expressions.derivations import parse_derivations
from copac.common.expressions.ordering import merged, needed_for
from copac.common.limits import SUBGROUPS
from copac.common.models.evaluated import as_evaluated
from copac.common.models.file import ModelFile
from copac.common.protocol.convert import model_digest
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.stats.conclusions import soundness
from copac.common.stats.noised_overlap import CHANCE_BOUND, EVALUATED_BOUND
from copac.common.stats.scoring import ClassScoring
from copac.player.finish.endings import finish_evaluation
from copac.player.finish.held_out import HeldOut
from copac.player.finish.own_report import keep_own_report, site_only_work
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import given
from copac.player.jobs.whole_table import table_of
from copac.player.privacy.offer import public_notes
from copac.player.privacy.releases import BoundedCounts, Names, Outline, SiteFigure, Sum
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.dependence import Dependence
from copac.player.tables.making import categories
from copac.player.tables.model_input import (
    FEWEST_ROWS,
    Tolerance,
    check_present,
    check_times,
    fit_to_model,
    odd_times,
)
from copac.player.tables.reading.notes import Note
from copac.player.tables.split import salted_sums, scramble
from copac.player.tables.subjects import first_rows, in_sets_with
from copac.player.tables.table_source import TableSource, check_not_empty
from copac.player.tables.trained import Comparison, subject_numbers
from copac.player.tables.trained_pairs import HashedRows, pairs, pairs_by_chance
from copac.player.tables.training_rows import check_label_values


@dataclass(frozen=True)
class Evaluation:
    """A model on a whole table. Its error is that on a random row of each subject."""

    held_out: HeldOut
    file: ModelFile
    cohort: Cohort
    outcome: pb.Outcome  # exact
    places: Ints  # in the cohort, of the one row of each subject
    comparison: Comparison | None  # under noise

    @property
    def tested(self) -> Rows:
        assert self.held_out.tested is not None
        return self.held_out.tested

    @property
    def compared(self) -> Comparison:
        require(self.comparison, "noised figures were asked for in an exact job")
        assert self.comparison
        return self.comparison

    @cached_property
    def is_right(self) -> Mask:
        """Marks the tested rows that the model gets right. For a quantity, that is all."""
        if not self.tested.schema.classes:
            return np.ones(len(self.tested), bool)
        return ~self.held_out.model.wrong(self.tested)

    @property
    def right_subjects(self) -> HashedRows:
        """All rows of the subjects whose tested row the model gets right."""
        rows = self.compared.rows
        right = subject_numbers(self.cohort)[self.places[self.is_right]]
        return rows[np.isin(rows.subjects, right)]


@handles(pb.Examine, on=Context)
def examine(context: Context, post: pb.Examine) -> Evaluation:
    settings = context.settings_as(EvaluateSettings)
    source = context.source
    least = context.options.min_group
    agreed = settings.model_file == model_digest(post.model_file)
    require(agreed, "the model is not the one in the job's terms")
    if not isinstance(source, TableSource) or context.trained is None:
        raise InputError("evaluate needs a table at each site")
    file = as_evaluated(ModelFile.loads(post.model_file), settings)
    schema = file.schema
    positive = given(post, "positive")
    require(positive is None or positive < len(schema.classes), "the event is no class")

    source.add_model(model_digest(post.model_file), schema.wire)
    cohort, differences = cohort_for(source, settings, file, least)
    check_label_values(cohort, schema)
    dependence = source.dependence(settings, schema.task)
    rows = cohort.rows(schema)
    places = one_row_a_subject(cohort, settings.seed)
    tested = rows if rows.subjects is None else replace(rows[places], subjects=None)
    held_out = HeldOut(context, file.model, rows, positive, tested=tested)

    outcome = held_out.terms()
    outcome.rows_tested = len(rows)
    outcome.earlier_jobs = context.earlier_jobs
    with site_only_work(context):
        overlap = context.trained.overlap(context.name, file, cohort)
        outcome.MergeFrom(soundness(overlap.trained, settings.unseen, dependence.warning))
        outcome.notes.extend(check_classes(rows, stops=held_out.exact))
        outcome.notes.extend(note.public(least) for note in (*differences, *dependence.notes))
        if len(tested) < least:
            outcome.reason = (
                f"with fewer than {least} rows (--min-group), no figure may leave the site"
            )
        else:
            was_trained_on = overlap.equal[places]
            fresh = None if outcome.reason else fresh_rows(was_trained_on, dependence, places)
            outcome.MergeFrom(finish_evaluation(held_out, fresh))
    if held_out.exact:
        return Evaluation(held_out, file, cohort, outcome, places, None)

    is_recoded = recodes_columns(settings, schema.wire)
    comparison = context.trained.compare(context.name, file, cohort, is_recoded)
    may_bound = (comparison.complete or settings.unseen) and not dependence.warning
    if may_bound and isinstance(held_out.scoring, ClassScoring):
        context.count_bound()
    return Evaluation(held_out, file, cohort, outcome, places, comparison)


@handles(pb.SummarizeSubgroups, on=Evaluation)
def summarize_subgroups(evaluation: Evaluation, post: pb.SummarizeSubgroups) -> Names:
    """Describes the whole table, so that under noise no label or filter can ask of a row."""
    context, cohort = evaluation.held_out.context, evaluation.cohort
    settings = context.settings_as(EvaluateSettings)
    source = table_of(context)
    table = cohort.table
    least = context.options.min_group
    subjects = len(table) if table.subjects is None else len(first_rows(table.subjects))
    offer = pb.Offer(training_rows=len(table), rows_per_subject=len(table) / subjects)
    if settings.by is not None:
        name, cells = by_column(source, settings)
        is_filtered = evaluation.held_out.exact and cohort.filters
        described = Cohort(table, cohort.places if is_filtered else ALL, {name: cells})
        sets = source.suspected_sets(described.places)
        offer = source.describe_columns(described, np.arange(len(described)), sets, settings)
    offer.min_group = least
    is_known = evaluation.held_out.exact or (source.has_own_label(cohort) and not cohort.filters)
    offer.unlabelled_rows = cohort.unlabelled if is_known else 0
    offer.few_unlabelled = evaluation.held_out.exact and cohort.has_few_unlabelled(least)
    lacking = check_present(cohort, evaluation.file, needed=())
    if not evaluation.held_out.exact:  # or else the outcome has these
        offer.notes.extend(note.public(least) for note in lacking)
    offer.notes.extend(public_notes(cohort, Dependence(), settings, least))
    return Names(offer)


@handles(pb.Evaluate, on=Evaluation)
def evaluate(evaluation: Evaluation, post: pb.Evaluate) -> SiteFigure:
    require(evaluation.held_out.exact, "exact figures were asked for under noise")
    return SiteFigure(evaluation.outcome)


@handles(pb.HasRecord, on=Evaluation)
def has_record(evaluation: Evaluation, post: pb.HasRecord) -> Outline:
    compared = evaluation.compared
    return Outline(pb.RecordOutline(complete=compared.complete, same_table=compared.same_table))


@handles(pb.CountOddCells, on=Evaluation)
def count_odd_cells(evaluation: Evaluation, post: pb.CountOddCells) -> Sum:
    """Counts each column's usual and odd cells. What the dictionary allows counts as usual."""
    cohort, places = evaluation.cohort, evaluation.places
    return Sum.by_blocks(evaluation.tested, lambda at, rows: odd_cells(cohort, places[at], rows))


def odd_cells(cohort: Cohort, places: Ints, rows: Rows) -> Sum:
    terms = []
    for column, values in zip(rows.schema.columns, rows.x.T, strict=True):
        name = cohort.own_name(column.name)
        usual = np.ones(len(rows), bool)
        odd = ~usual
        if name is not None and not column.left_empty:
            declared = cohort.declared(name)
            filled = cohort.columns[name][places].filled
            if not declared.may_be_empty:
                odd = filled & is_unknown(values, column)
                usual = filled
            if not declared.scale:
                odd = odd | are_beyond(values, column)
        terms += [usual & ~odd, odd]
    if survival := rows.schema.survival:
        odd = odd_times(cohort, rows.y[:, 0], survival)
        terms += [(rows.y[:, 0] > 0) & ~odd, odd]
    terms += [~rows.withheld, rows.withheld]
    return Sum(rows, np.column_stack(terms).astype(float))


@handles(pb.CountOverlap, on=Evaluation)
def count_overlap(evaluation: Evaluation, post: pb.CountOverlap) -> Sum:
    recorded = evaluation.compared.recorded
    by_chance = pairs_by_chance(recorded) + pairs_by_chance(evaluation.right_subjects)
    counts = np.array([recorded.count, *by_chance], float)
    return BoundedCounts(evaluation.tested, counts, sensitivity=CHANCE_BOUND)


@handles(pb.CountEvaluated, on=Evaluation)
def count_evaluated(evaluation: Evaluation, post: pb.CountEvaluated) -> Sum:
    right = np.count_nonzero(evaluation.is_right)
    unpaired = right - pairs(evaluation.compared.recorded, evaluation.right_subjects)
    counts = np.array([len(evaluation.tested) - right, right, *unpaired], float)
    return BoundedCounts(evaluation.tested, counts, sensitivity=EVALUATED_BOUND)


@handles(pb.Subgroups, on=Evaluation)
def subgroups(evaluation: Evaluation, post: pb.Subgroups) -> HeldOut:
    """Splits the rows by the subgroups' names, which completes the site's own report."""
    whole, cohort = evaluation.held_out, evaluation.cohort
    names = list(post.names)
    require(len(names) <= SUBGROUPS and not whole.subgroups, "the subgroups are out of place")
    settings = whole.context.settings_as(EvaluateSettings)
    if settings.by is not None:
        _, cells = by_column(table_of(whole.context), settings)
        places = places_in(names, cells[cohort.places])
        whole.in_subgroup = places[:, None] == np.arange(len(names))
        whole.subgroups = {name: whole.part(places == i) for i, name in enumerate(names)}
    keep_own_report(whole, evaluation.outcome)
    return whole


@handles(pb.CountSubgroups, on=HeldOut)
def count_subgroups(whole: HeldOut, post: pb.CountSubgroups) -> Sum:
    require(whole.subgroups, "the subgroups are out of place")
    return Sum(whole.rows, (whole.in_subgroup & whole.measurable[:, None]).astype(float))


@handles(pb.EndEvaluation, on=Evaluation)
def end_evaluation(evaluation: Evaluation, post: pb.EndEvaluation) -> Outline:
    return Outline(pb.Done())


def by_column(source: TableSource, settings: EvaluateSettings) -> tuple[str, Texts]:
    """Returns the name of `--by`, and its categories in all the rows of the table."""
    (name,) = source.check_names(settings).subgroups
    return name, categories(source.cohort(settings).table, name)


def cohort_for(
    source: TableSource, settings: EvaluateSettings, file: ModelFile, min_group: int
) -> tuple[Cohort, list[Note]]:
    """Returns the labelled rows as the model takes them, and notes on how they differ."""
    cohort = source.cohort(settings)
    if settings.privacy == "exact":
        check_not_empty(cohort)
    tolerance = Tolerance(
        fewest_rows=max(min_group, FEWEST_ROWS),
        believed=[name for name in cohort.columns if cohort.declared(name).scale],
        stops=settings.privacy == "exact",
    )
    with source.keeping_cells_private():
        cohort, notes = fit_to_model(cohort, file, tolerance)
    if file.schema.survival:
        check_times(cohort, file.schema.survival, tolerance)
    return cohort, notes


def recodes_columns(settings: EvaluateSettings, model: pb.Schema) -> bool:
    """Returns whether a job makes the model's columns in another way than its training did."""
    of_model = parse_derivations(model.derive)
    of_job = merged(of_model, parse_derivations(settings.derive))
    names = [column.name for column in model.columns]
    before, now = (
        {each.written for each in needed_for(every, names)[0]} for every in (of_model, of_job)
    )
    return before != now


def check_classes(rows: Rows, stops: bool) -> list[str]:
    if not rows.schema.classes or (rows.y >= 0).all():
        return []
    if stops and Counts(len(rows), len(rows), (rows.y < 0).sum()).is_mostly_odd:
        raise InputError(unknown_classes(rows.schema.classes))
    return ["rows of a class that the model does not know count as errors"]


def one_row_a_subject(cohort: Cohort, seed: int) -> Ints:
    """Picks each subject's row with the lowest hash, which no other subject has a say in."""
    if cohort.subjects is None:
        return places_up_to(len(cohort))
    order = scramble(salted_sums(cohort.columns, seed, "evaluate")).argsort(kind="stable")
    return np.asarray(order[first_rows(cohort.subjects[order])])


def fresh_rows(was_trained_on: Mask, dependence: Dependence, places: Ints) -> Mask:
    """Marks those of the tested rows that repeat none, here or in training."""
    if dependence.copies is None:
        return ~was_trained_on
    copies = dependence.copies[places]
    is_first = np.zeros(len(places), bool)
    is_first[first_rows(copies)] = True
    return is_first & ~in_sets_with(was_trained_on, copies)
