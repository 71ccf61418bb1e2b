"""An evaluation at a site: a model file meets the whole table."""

from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints, Mask, random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import places_in
from copac.common.data.table import Texts
from copac.common.errors import InputError, require
from copac.common.limits import SUBGROUPS
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.common.protocol.convert import without_model
from copac.common.settings.jobs import EvaluateSettings
from copac.player.finish.appraisal import Appraisal
from copac.player.finish.endings import finish_evaluation
from copac.player.finish.outcome import with_notes
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import given
from copac.player.privacy.releases import ClosingSum, SiteFigure
from copac.player.tables.cohort import Cohort, categories
from copac.player.tables.model_input import FEWEST_ROWS, Tolerance, fit_to_model
from copac.player.tables.reading.notes import Note
from copac.player.tables.subjects import first_rows
from copac.player.tables.table_source import TableSource
from copac.player.tables.training_rows import check_label_values

TRAINED = (
    "its table holds rows that trained the model, so its figures are too hopeful, and have no "
    "bound or interval"
)
UNKNOWN = (
    "no record here shows which rows trained this model, so there is no bound; if none of these "
    "did, add --unseen"
)


@dataclass(frozen=True)
class Evaluation:
    appraisal: Appraisal
    outcome: pb.Outcome
    by: Texts | None  # each of the appraisal's rows' cell in that column


@handles(pb.Examine, on=Context)
def examine(context: Context, post: pb.Examine) -> Evaluation:
    settings, source, least = (
        context.settings_as(EvaluateSettings),
        context.source,
        context.options.min_group,
    )
    digest = without_model(pb.Settings(model_file=post.model_file)).model_file
    agreed = settings.model_file == digest
    require(agreed, "the model is not the one in the job's terms")
    if not isinstance(source, TableSource) or context.trained is None:
        raise InputError("evaluate needs a table at each site")
    file = ModelFile.loads(post.model_file)
    schema, positive = file.schema, given(post, "positive")
    require(positive is None or positive < len(schema.classes), "the event is no class")
    cohort, differences = cohort_for(source, settings, file, least)
    check_label_values(cohort, schema)
    dependence = source.dependence(settings, schema.task)
    overlap = context.trained.overlap(context.name, file, cohort)
    places, fresh = one_row_a_subject(cohort, dependence.copies, overlap.equal, settings.seed)
    rows = replace(cohort.rows(schema, places), subjects=None)
    noted = [*differences, *cohort.notes, *dependence.notes]
    notes = check_classes(rows) + [note.public(least) for note in noted]
    appraisal = Appraisal(context, file.model, rows, positive)
    outcome = appraisal.terms()
    outcome.rows_tested, outcome.earlier_jobs = len(rows), context.earlier_jobs
    trained = False if settings.unseen and overlap.trained is None else overlap.trained
    outcome.MergeFrom(pb.Outcome(trained_on=trained, in_doubt=bool(trained or dependence.warning)))
    lack = TRAINED if trained else dependence.warning or (UNKNOWN if trained is None else None)
    if len(rows) < least:
        outcome.reason = f"with fewer than {least} rows (--min-group), no figure may leave the site"
    else:
        outcome.MergeFrom(pb.Outcome(reason=lack))
        outcome.MergeFrom(finish_evaluation(appraisal, None if lack else fresh))
    by = None
    if settings.by is not None:
        table = cohort.table
        by = categories(table, table.find(settings.by, "--by"), "--by")[cohort.places][places]
    outcome.subgroups.extend(common_words(by, least, settings.by or "") if by else ())
    return Evaluation(appraisal, with_notes(outcome, notes, settings), by)


@handles(pb.Evaluate, on=Evaluation)
def evaluate(evaluation: Evaluation, post: pb.Evaluate) -> SiteFigure:
    return SiteFigure(evaluation.outcome)


@handles(pb.Subgroups, on=Evaluation)
def subgroups(evaluation: Evaluation, post: pb.Subgroups) -> Appraisal:
    whole, names = evaluation.appraisal, list(post.names)
    require(len(names) <= SUBGROUPS and not whole.subgroups, "the subgroups are out of place")
    if evaluation.by is not None:
        places = places_in(names, evaluation.by)
        whole.subgroups = {name: whole.part(places == i) for i, name in enumerate(names)}
    return whole


@handles(pb.CountSubgroups, on=Appraisal)
def count_subgroups(whole: Appraisal, post: pb.CountSubgroups) -> ClosingSum:
    return ClosingSum(np.array([len(part.rows) for part in whole.subgroups.values()]))


def cohort_for(
    source: TableSource, settings: EvaluateSettings, file: ModelFile, min_group: int
) -> tuple[Cohort, list[Note]]:
    """Returns the labelled rows as the model takes them, and notes on how they differ."""
    cohort = source.cohort(settings, file.schema.task)
    tolerance = Tolerance(
        fewest_rows=max(min_group, FEWEST_ROWS),
        believed=[name for name in cohort.columns if cohort.declared(name).scale],
    )
    with source.keeping_cells_private():
        return fit_to_model(cohort, file, tolerance)


def check_classes(rows: Rows) -> list[str]:
    if not rows.schema.classes or (rows.y >= 0).all():
        return []
    if 2 * (rows.y < 0).sum() > len(rows):
        raise InputError(
            f"most of its labels are none of the model's classes, {listed(rows.schema.classes)}; "
            "check --label, or give their spellings in --dictionary"
        )
    return ["rows of a class that the model does not know count as errors"]


def one_row_a_subject(
    cohort: Cohort, copies: Ints | None, trained: Mask, seed: int
) -> tuple[Ints, Mask]:
    """Picks a random row of each subject, and marks those that repeat none, here or in training."""
    order = random_source(seed, "evaluate", len(cohort)).permutation(len(cohort))
    sets = copies if cohort.subjects is None else cohort.subjects
    if sets is None:
        return order, ~trained[order]
    first = np.zeros(len(cohort), bool)
    first[first_rows(sets[order])] = True
    fresh = first & ~np.isin(sets[order], sets[trained])
    if cohort.subjects is None:
        return order, fresh
    return order[first], fresh[first]


def common_words(cells: Texts, least: int, name: str) -> list[str]:
    counts = np.bincount(cells.codes + 1, minlength=len(cells.words) + 1)[1:]
    if np.count_nonzero(counts) > 2 * SUBGROUPS:
        raise InputError(f"--by {name!r} has too many different values; {SUBGROUPS} is the most")
    return [word for word, count in zip(cells.words, counts, strict=True) if count >= least]
