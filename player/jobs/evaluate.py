"""An evaluation at a site: a model file meets the whole table."""

from dataclasses import dataclass, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask, random_source
from copac.common.data.dictionary import advice
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema, completed, own_name, places_in
from copac.common.data.table import Numbers, Texts, find_name
from copac.common.data.units import are_far
from copac.common.errors import InputError, require
from copac.common.limits import SUBGROUPS
from copac.common.models.file import ModelFile
from copac.common.phrases import listed
from copac.common.protocol.convert import without_model
from copac.common.settings.jobs import EvaluateSettings
from copac.common.stats import bounds, measures
from copac.player.finish.appraisal import Appraisal, guessed_wrong
from copac.player.finish.outcome import with_notes
from copac.player.jobs.handlers import Context, handles
from copac.player.jobs.site import given
from copac.player.jobs.train import check_label
from copac.player.privacy.releases import ClosingSum, SiteFigure
from copac.player.tables.dataset import Dataset
from copac.player.tables.new_rows import FEWEST_ROWS, as_format_1
from copac.player.tables.table_source import TableSource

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
    file, data = ModelFile.loads(post.model_file), source.dataset
    schema, positive = file.schema, given(post, "positive")
    require(positive is None or positive < len(schema.classes), "the event is no class")
    check_label(context, data.label_name)
    absent = [c.name for c in schema.columns if not find_name(c.name, list(data.features))]
    data = replace(data, features=completed(data.features, schema.columns))
    check_columns(schema, data)
    overlap = context.trained.overlap(context.name, file, data)
    places, fresh = independent(data, overlap.equal, settings.seed)
    rows = Rows(schema, laid_out(file, data, places, least), source.labels(schema)[places])
    notes = check_classes(rows) + [note.public(least) for note in data.notes if note.text]
    notes += [f"it lacks {listed(absent)}, which the model took as empty"] * bool(absent)

    appraisal = Appraisal(context, file.model, rows, positive)
    outcome = appraisal.terms()
    outcome.rows_tested, outcome.earlier_jobs = len(rows), context.earlier_jobs
    trained = False if settings.unseen and overlap.trained is None else overlap.trained
    outcome.MergeFrom(pb.Outcome(trained_on=trained, in_doubt=bool(trained or data.doubt)))
    lack = TRAINED if trained else data.doubt or (UNKNOWN if trained is None else None)
    if len(rows) < least:
        outcome.reason = f"with fewer than {least} rows (--min-group), no figure may leave the site"
    else:
        outcome.MergeFrom(pb.Outcome(reason=lack))
        outcome.MergeFrom(errors(appraisal, None if lack else fresh))
    by = None if settings.by is None else categories(data, settings.by)[places]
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


def check_columns(schema: Schema, data: Dataset) -> None:
    names = list(data.features)
    if missing := [c.name for c in schema.columns if not find_name(c.name, names)]:
        held = [name for name in missing if find_name(name, list(data.withheld))]
        hint = f"; {listed(held)} stays at the site unless it is given to --keep" * bool(held)
        raise InputError(f"it lacks columns that the model needs: {listed(missing, 30)}{hint}")


def check_classes(rows: Rows) -> list[str]:
    if not rows.schema.classes or (rows.y >= 0).all():
        return []
    if 2 * (rows.y < 0).sum() > len(rows):
        raise InputError(
            f"most of its labels are none of the model's classes, {listed(rows.schema.classes)}; "
            "check --label, or give their spellings in --dictionary"
        )
    return ["rows of a class that the model does not know count as errors"]


def independent(data: Dataset, trained: Mask, seed: int) -> tuple[Ints, Mask]:
    """One random row of each subject; and which of them repeat no other, here or in training."""
    order = random_source(seed, "evaluate", len(data)).permutation(len(data))
    if data.subjects is None:
        return order, ~trained[order]
    subjects = data.subjects[order]
    first = np.isin(np.arange(len(data)), np.unique(subjects, return_index=True)[1])
    fresh = first & ~np.isin(subjects, data.subjects[trained])
    return (order, fresh) if data.copies else (order[first], fresh[first])


def laid_out(file: ModelFile, data: Dataset, places: Ints, least: int) -> Floats:
    """Encodes some rows as `predict` would."""
    schema, features = file.schema, {}
    for column in schema.columns:
        cells = data.features[own_name(column.name, data.features)]
        if isinstance(cells, Texts):
            cells = as_format_1(cells, column) if file.version == 1 else cells
        elif cells.filled.sum() >= max(least, FEWEST_ROWS) and are_far(cells.values, column):
            raise InputError(
                f"column {column.name!r} seems to be in other units than in training; to convert "
                f"it, {advice(column.name, 'scale = FACTOR')}"
            )
        features[column.name] = cells
    return schema.encode(features, places)


def errors(appraisal: Appraisal, fresh: Mask | None) -> pb.Outcome:
    """The model's error; with a bound, if it is known which rows repeat none that it has met.

    The others are either coincidences or copies, so the bound holds with them and without.
    """
    context, rows = appraisal.context, appraisal.rows
    if not rows.schema.classes:
        rmse = measures.quantity_figures(appraisal.totals(), 1).rmse
        low, high = (None, None) if fresh is None else (rmse.low, rmse.high)
        return pb.Outcome(rmse=rmse.value, rmse_low=low, rmse_high=high)
    wrong = appraisal.model.wrong(rows)
    outcome = pb.Outcome(error=wrong.mean())
    if fresh is not None and fresh.sum() < appraisal.least:
        outcome.reason = "nearly all its rows equal others, so they give no bound"
    elif fresh is not None:
        outcome.delta_share = share = context.settings_as(EvaluateSettings).delta / context.sites
        both = (bounds.upper_bound(int(w.sum()), len(w), share) for w in (wrong, wrong[fresh]))
        outcome.error_bound, outcome.bound_rows = max(both), len(rows)
        outcome.beats_guessing = outcome.error_bound < guessed_wrong(rows) / len(rows)
    return outcome


def categories(data: Dataset, name: str) -> Texts:
    """The column of `--by`, with numbers as words."""
    if not find_name(name, list(data.features)):
        raise InputError(f"--by names {name!r}, which is no column that the site offers")
    cells = data.features[own_name(name, data.features)]
    if isinstance(cells, Numbers):
        values, codes = np.unique(cells.values, return_inverse=True)
        words = tuple(np.format_float_positional(value, trim="-") for value in values)
        return Texts(np.where(cells.filled, codes, -1).astype(np.int32), words)
    return cells


def common_words(cells: Texts, least: int, name: str) -> list[str]:
    counts = np.bincount(cells.codes + 1, minlength=len(cells.words) + 1)[1:]
    if np.count_nonzero(counts) > 2 * SUBGROUPS:
        raise InputError(f"--by {name!r} has too many different values; {SUBGROUPS} is the most")
    return [word for word, count in zip(cells.words, counts, strict=True) if count >= least]
