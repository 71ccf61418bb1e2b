"""Agrees on the terms of the time to an event: the event, intervals, rates and horizons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.agreement import AgreedColumn, Agreement
from copac.center.jobs.distribution import Distribution
from copac.center.jobs.exact_sums import FRACTION_STEP
from copac.center.jobs.labels import class_coded_as_one, named_event, notes_on_competing
from copac.center.jobs.margins import CLEAR, Noise
from copac.center.jobs.outcomes import SHAPE, TIMED, UNKNOWN, Outcomes
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.cells import find_name
from copac.common.data.schema import event_query
from copac.common.data.units import TIME_QUANTILES
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.common.protocol.plan import plan
from copac.common.settings.survival import parse_horizons, written_time
from copac.common.settings.train import TrainSettings
from copac.common.stats.outcome_grid import at_risk, even_starts

PLAN = plan(sums=[pb.CountOutcomes, pb.CountFollowUp])
ROUND_NUMBERS = (1, 2, 3, 5)  # times a power of ten


@dataclass(frozen=True)
class FollowUpParams:
    # Of the privacy budget:
    outcomes_share: float = 0.025
    usual_share: float = 0.015  # to count the events in each interval
    most_share: float = 0.08  # on a small table, to bring the noise down to
    wanted_noise: float = 1 / 300  # of the subjects
    # Events are counted in at most so many intervals, each with so many subjects and so many
    # standard deviations of noise.
    counted_intervals: int = 32
    interval_subjects: float = 10
    interval_deviations: float = 20
    # The baseline has at most so many intervals, each with so many events and deviations.
    intervals: int = 12
    interval_events: float = 10
    event_deviations: float = 6
    # Horizons are round times under these shares of the time that a quarter of the rows reach.
    horizon_shares: tuple[float, ...] = (0.25, 0.5, 0.99)
    horizon_quantile: float = 0.75
    step: float = 1 / 16  # the precision of exact counts


PARAMS = FollowUpParams()


def time_column(agreement: Agreement, name: str) -> AgreedColumn:
    """Returns the agreed column that `--time` names."""
    places = find_name(name, [agreed.column.name for agreed in agreement.columns])
    if not places or agreement.columns[places[0]].column.optional:
        raise InputError(
            f"--time {name!r} has too few values at every site, or differs in its name"
        )
    agreed = agreement.columns[places[0]]
    if agreed.column.kind != pb.KIND_NUMBER:
        raise InputError(
            f"--time {name!r} should hold numbers, and holds dates or text; --derive can make the "
            "days between two dates"
        )
    return agreed


def agree_on_event(agreement: Agreement, settings: TrainSettings) -> pb.Survival:
    """Returns the time's column and the event."""
    assert agreement.label and settings.time
    label = agreement.label.column
    classes = list(label.categories)
    if not classes:
        raise InputError(
            f"the sites have too few rows of each class of {label.name!r} to name them: declare "
            "them in --dictionary, as `categories`"
        )
    event = named_event(label, settings.positive, class_coded_as_one(agreement.offers.values()))
    if event is None:
        raise InputError(
            f"the label {label.name!r} is {listed(classes)}: say with --positive which of them is "
            "the event"
        )
    time = time_column(agreement, settings.time)
    others = [word for word in classes if word != event]
    return pb.Survival(time=time.column.name, event=event, others=others, whole=time.whole)


async def check_outcomes(
    sites: Sites, offers: Mapping[str, pb.Offer], schema: pb.Schema
) -> list[str]:
    """Returns notes on the rows that lack a time or an event. Raises if the rest would mislead."""
    survival, label = schema.survival, schema.label.name
    time = pb.Column(name=survival.time, kind=pb.KIND_NUMBER)
    query = pb.CountOutcomes(time=time, event=event_query(survival, label))
    rows, share = rows_at_most(sites), PARAMS.outcomes_share
    counted = in_subjects = sites.sum(query, SHAPE, 1, rows, 1, share)
    if not sites.noised and any(offer.rows_per_subject > 1 for offer in offers.values()):
        by_subject = pb.CountOutcomes(time=query.time, event=query.event, count_subjects=True)
        in_subjects = sites.sum(by_subject, SHAPE, 1, rows, FRACTION_STEP)
    least = max(offer.min_group for offer in offers.values())
    noise = Noise(sites.noise(1, share))
    outcomes = Outcomes(query, await counted, await in_subjects, noise, least)
    outcomes.check()
    timed = outcomes.rows[TIMED]
    margin = CLEAR.unexpected * noise.of_total(len(timed)).deviation
    if timed[UNKNOWN] > timed[:UNKNOWN].sum() + margin:
        raise InputError(
            f"in most rows the label is none of {listed([survival.event, *survival.others])}: "
            "recode it with --derive, or with `values` in --dictionary"
        )
    return outcomes.notes("The job") + notes_on_competing(label, survival.event, survival.others)


def rows_at_most(sites: Sites) -> int:
    return sum(sites.hellos[site].rows for site in sites)


async def add_baseline(
    sites: Sites,
    offers: Mapping[str, pb.Offer],
    survival: pb.Survival,
    times: Distribution,
    settings: TrainSettings,
) -> list[str]:
    """Gives `survival` its times and a rough hazard, which knows no feature. Returns notes."""
    subjects = sum(o.training_rows / (o.rows_per_subject or 1) for o in offers.values())
    wanted = (sites.noise(1, 1) / max(subjects, 1) / PARAMS.wanted_noise) ** 2
    share = min(max(wanted, PARAMS.usual_share), PARAMS.most_share, sites.privacy_left() / 2)
    noise = sites.noise(1, share)
    size = PARAMS.interval_subjects + PARAMS.interval_deviations * noise
    ends = quantiles(times, int(np.clip(subjects / size, 2, PARAMS.counted_intervals)), survival)
    query = pb.CountFollowUp(survival=survival, cuts=ends[:-1].tolist())
    counts = await sites.sum(query, (len(ends), 2), 1, rows_at_most(sites), PARAMS.step, share)

    events = counts[:, 1].sum()
    least = max(offer.min_group for offer in offers.values())
    if events < max(least, noise * math.sqrt(len(ends))):
        remedy = ": add rows, or use --privacy exact" if noise else ""
        raise InputError(f"too few training rows have the event {survival.event!r}{remedy}")
    survival.event_share = min(events / max(counts.sum(), 1), 1)
    cuts, rates = rough_hazard(ends, counts, noise, least)
    survival.cuts[:], survival.rates[:] = cuts.tolist(), rates.tolist()
    return add_times(survival, times, settings.horizon)


def add_times(survival: pb.Survival, times: Distribution, horizons: Sequence[str]) -> list[str]:
    """Gives `survival` its quantiles, and these horizons or else round ones. Returns notes."""
    survival.quantiles[:] = quantiles(times, TIME_QUANTILES, survival).tolist()
    survival.horizons[:] = parse_horizons(horizons) or round_horizons(times, survival)
    return [
        f"Hardly any row was followed until {written_time(horizon)}, so the risks by then assume "
        "that the last hazard goes on."
        for horizon in survival.horizons
        if horizon > times.edges[-1]
    ]


def quantiles(times: Distribution, parts: int, survival: pb.Survival) -> Floats:
    """Returns the positive times that end so many parts of about equal size."""
    rows = times.rows_up_to
    ends = np.interp(rows[-1] * np.arange(1, parts + 1) / parts, rows, times.edges)
    ends = np.floor(ends) if survival.whole else np.array([float(f"{end:.4g}") for end in ends])
    if ends[-1] <= 0:
        raise InputError(f"--time {survival.time!r} has too few values above 0")
    return np.unique(ends[ends > 0])


def rough_hazard(ends: Floats, counts: Floats, noise: float, least: int) -> tuple[Floats, Floats]:
    """Returns cuts with about equal events between them, and each interval's actuarial rate."""
    rows = counts.sum(axis=1).clip(0)
    exposures = np.diff(ends, prepend=0) * (at_risk(rows) - rows / 2)
    fewest = max(PARAMS.interval_events, least) + PARAMS.event_deviations * noise
    starts = even_starts(counts[:, 1].clip(0), PARAMS.intervals, fewest)
    events = np.add.reduceat(counts[:, 1], starts).clip(max(noise, 1))
    return ends[starts[1:] - 1], events / np.add.reduceat(exposures, starts)


def round_horizons(times: Distribution, survival: pb.Survival) -> list[float]:
    """Returns up to three round times, by which many rows are still followed."""
    rows = times.rows_up_to
    late = float(np.interp(PARAMS.horizon_quantile * rows[-1], rows, times.edges))
    late = max(late, survival.quantiles[0])
    shortest = 1 if survival.whole else 0
    return sorted({round_down(max(share * late, shortest)) for share in PARAMS.horizon_shares})


def round_down(time: float) -> float:
    power = math.floor(math.log10(time))
    candidates = [float(f"{number}e{p}") for p in (power - 1, power) for number in ROUND_NUMBERS]
    return max(candidate for candidate in candidates if candidate <= time)
