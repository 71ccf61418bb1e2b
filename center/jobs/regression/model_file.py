"""A Cox regression as a model file: its terms, and one baseline hazard for all sites."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from copac.center.jobs import follow_up
from copac.center.jobs.distribution import Distribution
from copac.center.jobs.exact_sums import exact_total
from copac.center.jobs.regression.coding import OTHER, ColumnCounts
from copac.center.jobs.regression.inference import Estimates
from copac.center.jobs.regression.specification import Specification
from copac.center.jobs.regression.terms import Coding
from copac.center.jobs.whole_tables import WholeTables
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.schema import MISSING, Schema
from copac.common.data.terms import empty_bin
from copac.common.errors import InputError
from copac.common.formula import Variable
from copac.common.models.file import ModelFile, trainer
from copac.common.models.model import TermSum
from copac.common.protocol.digits import FOR_ANY_UNITS, from_digits
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.survival import SURVIVAL
from copac.common.stats.outcome_grid import even_starts
from copac.common.stats.suppression import is_large


@dataclass(frozen=True)
class BaselineParams:
    # The hazard is measured in at most so many intervals, each with about so many subjects or more.
    measured_intervals: int = 96
    interval_subjects: int = 10
    # The file has at most so many, each with the events of so many subjects or more.
    intervals: int = 48
    interval_events: int = 10


PARAMS = BaselineParams()


class NoModelError(Exception):
    """The fit stands, but gives no model file. The text says why."""


@dataclass(frozen=True)
class Input:
    """A column of the regression, as the model file has it."""

    column: pb.Column
    bins: dict[int, int]  # the file's bin for each of the regression's that the fit used
    typical: float  # its mean, or the place of its commonest category


async def cox_model_file(
    tables: WholeTables,
    model: Specification,
    settings: RegressionSettings,
    counts: Sequence[ColumnCounts],
    codings: Mapping[Variable, Coding],
    estimates: Estimates,
    times: Distribution | None,
) -> str:
    """Returns the model file's text; or none, and adds a note that says why."""
    fitted = [j for j in range(len(estimates.terms)) if j not in estimates.aliased]
    terms = [estimates.terms[j].wire for j in fitted]
    places = sorted({part.column for term in terms for part in term.parts})
    try:
        inputs = [input_of(counts[place], codings, tables) for place in places]
        for part in (part for term in terms for part in term.parts):
            part.column = places.index(part.column)
            bins = inputs[part.column].bins
            part.bins[:] = [bins[old] for old in part.bins if old in bins]
        scorer = TermSum(terms, estimates.values[fitted], [each.typical for each in inputs])
        wire = pb.Schema(
            columns=[each.column for each in inputs],
            label=pb.Column(name=model.label),
            task=SURVIVAL,
            derive=settings.derive,
            sources=tables.sources,
            survival=pb.Survival(
                time=model.post.time.name,
                event=model.post.event.positive,
                others=tables.other_classes(model.post.event),
                whole=tables.columns[model.post.time.name].whole,
            ),
        )
        if times is None or times.edges[-1] < (1 if wire.survival.whole else 0):
            raise NoModelError(f"too few rows have {wire.survival.time!r} above 0")
        notes = follow_up.add_times(wire.survival, times, settings.horizon)
        await add_baseline(tables, wire, scorer, times)
    except (NoModelError, InputError) as reason:
        tables.notes.append(f"There is no model file: {reason}.")
        return ""
    tables.notes += notes
    trainers = tuple(sorted(map(trainer, tables.included)))
    return ModelFile(Schema(wire), scorer, {}, trainers=trainers).dumps()


def input_of(found: ColumnCounts, codings: Mapping[Variable, Coding], tables: WholeTables) -> Input:
    """Keeps the categories that the fit had rows of. It is `gappy` if it had empty cells."""
    parts = [part for coding in codings.values() for part in coding.all_parts]
    used = {place for part in parts if part.column == found.place for place in part.bins}
    empty = empty_bin(found.column)
    column = deepcopy(tables.with_ranges.get(found.column.name, found.column))
    column.gappy = empty in used
    if not column.gappy:
        column.ClearField("often_empty")
    if column.kind != pb.KIND_TEXT:
        column.scale = column.scale or 1
        return Input(column, {empty: empty}, column.center)

    kept = sorted(used - {empty})
    if len(kept) > MISSING:
        raise NoModelError(f"{column.name!r} has over {MISSING} categories")
    column.categories[:] = [found.words[place] for place in kept]
    column.takes_others = found.words[kept[-1]] == OTHER
    bins = {old: new for new, old in enumerate(kept)} | {empty: empty_bin(column)}
    return Input(column, bins, float(found.counts[kept].argmax()))


async def add_baseline(
    tables: WholeTables, schema: pb.Schema, scorer: TermSum, times: Distribution
) -> None:
    """Gives a schema the baseline that suits a model's scores in the fit's rows.

    Each short interval's hazard is its events over its time at risk, in which a row counts for its
    hazard ratio. That is Breslow's estimate on a grid. The file joins runs of those intervals, so
    that no rate rests on a few events.
    """
    survival = schema.survival
    parts = np.clip(tables.total_subjects // PARAMS.interval_subjects, 1, PARAMS.measured_intervals)
    ends = follow_up.quantiles(times, int(parts), survival)
    survival.cuts[:], survival.rates[:] = ends[:-1].tolist(), [1 / ends[-1]] * len(ends)
    query = pb.Exposures(schema=schema, model=scorer.to_wire())
    sums = from_digits(await exact_total(tables.sites, query, 3 * len(ends) + 1, FOR_ANY_UNITS))
    events, expected, subjects = sums[:-1].reshape(3, -1)
    if not is_large(subjects.sum(), tables.min_group):
        raise NoModelError(f"fewer than {tables.min_group} subjects (--min-group) have the event")

    least = max(PARAMS.interval_events, tables.min_group)
    starts = even_starts(subjects, PARAMS.intervals, least)
    widths = np.diff(ends, prepend=0)
    survival.cuts[:] = ends[starts[1:] - 1].tolist()
    survival.rates[:] = mean_rates(events, expected * ends[-1], widths, starts).tolist()
    survival.event_share = events.sum() / sums[-1]


def mean_rates(events: Floats, exposures: Floats, widths: Floats, starts: Ints) -> Floats:
    """Returns the mean hazard of each run of intervals, over the time in which rows are at risk."""
    has_rows = exposures > 0
    rates = np.divide(events, exposures, out=np.zeros(len(events)), where=has_rows)
    return np.asarray(
        np.add.reduceat(rates * widths, starts) / np.add.reduceat(has_rows * widths, starts)
    )
