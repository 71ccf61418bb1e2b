"""Kaplan–Meier curves at a few round times, from summed counts in short intervals of time.

A row that is censored inside an interval counts as at risk for half of its events. It was at risk
for none of them or for all at the extremes, and a point's margin spans both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.describe import log_rank
from copac.center.jobs.describe.contents import Contents
from copac.center.jobs.describe.intervals import (
    CENSORED_INSIDE,
    EVENTS,
    SIMULATIONS,
    by_interval,
    entering,
    follow_up,
)
from copac.center.jobs.describe.sums import NoisedSums
from copac.center.jobs.distribution import Distribution
from copac.center.jobs.exact_sums import exact_counts
from copac.center.jobs.margins import CLEAR, MARGIN_DEVIATIONS, Noise, moved, noised_count
from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask, Random, random_source
from copac.common.stats.suppression import is_large, is_small, shown_times

Z = 1.959964  # standard errors on each side of a 95% interval
WIDEST_INTERVAL = 50  # on the log-log scale, where it is from 0 to 1 already


@dataclass(frozen=True)
class Curves:
    """How long and how fine a curve is."""

    most_steps: int = 12  # between its round times
    share_beyond: float = 0.02  # of the rows, that are followed past its end
    exact_intervals: int = 32  # in each step, where there is no noise
    # Under noise there are (rows / noise)^(2/3) more intervals, times this. The noise grows with
    # the square root of their number, and the unknown order within them shrinks with the number.
    noised_intervals: float = 0.25
    most_noised_intervals: int = 200
    # Under noise a curve goes on to at least this share of the time that those rows pass.
    least_end: float = 0.8


CURVES = Curves()


class Grid:
    """The times that a curve is given at: round ones from 0, its end rounded down, and horizons.

    A horizon takes the place of a round time that is near it.
    """

    def __init__(self, last: float, whole: bool, horizons: Sequence[float] = ()) -> None:
        self._whole = whole
        third_digit = 10.0 ** (math.floor(math.log10(last)) - 2)
        end = math.floor(last / third_digit + 1e-4) * third_digit
        unit = 10.0 ** math.floor(math.log10(end / CURVES.most_steps))
        if whole:
            end = max(math.floor(end), 1)
            unit = max(unit, 1)
        step = next(unit * m for m in (1, 2, 5, 10) if CURVES.most_steps * unit * m >= end)
        horizons = [time for time in horizons if time < log_rank.LARGEST_TIME]
        usual = [float(f"{time:.6g}") for time in (*np.arange(step, end - step / 2, step), end)]
        near = [time for time in horizons if time <= end]
        usual = [time for time in usual if all(abs(time - h) >= step / 2 for h in near)]
        times = np.array([0, *horizons, *usual], float)
        _, distinct = np.unique(times.astype(np.float32), return_index=True)
        self.times: Floats = times[distinct]
        self.is_horizon: Mask = np.isin(self.times, horizons)
        # A point needs rows in its last interval. Past the end, those must last until the point.
        self._before_late = np.nextafter(self.times[self.times > end].astype(np.float32), 0)

    def edges(self, between: Floats) -> Floats:
        """Returns the ends of the intervals: the grid's times, and any of these between them."""
        between = np.append(between, self._before_late)
        if self._whole:
            between = np.floor(between)
        between = between[(between > 0) & (between < self.times[-1])]
        return np.unique(np.append(self.times, between).astype(np.float32))

    def ends(self, edges: Floats) -> Ints:
        """Returns the interval that ends at each of the grid's times."""
        return edges.searchsorted(self.times.astype(np.float32))


def grid_for(contents: Contents, last: float) -> Grid | None:
    """Returns the curves' grid, or else notes why there is no curve."""
    assert contents.time
    if last > 0:
        return Grid(last, contents.has_whole_times, contents.horizons)
    reason = f"too few rows have {contents.time.name!r} above 0"
    contents.tables.notes.append(f"There is no curve: {reason}.")
    return None


def in_steps(by_intervals: Floats, ends: Ints) -> Floats:
    """Adds up counts along the last axis: up to each time of the grid, and then after the last."""
    return np.asarray(np.add.reduceat(by_intervals, np.r_[0, ends + 1], axis=-1))


def at_risk(counts: Floats, censored_first: float = 0.5) -> Floats:
    """Returns those at risk of each interval's events, if a share of its censored leave first."""
    return (entering(counts) - censored_first * counts[..., CENSORED_INSIDE]).clip(1)


def kaplan_meier(counts: Floats, censored_first: float = 0.5) -> Floats:
    """Returns the share without the event at the end of each interval."""
    hazards = counts[..., EVENTS] / at_risk(counts, censored_first)
    return np.cumprod(1 - hazards.clip(max=1), axis=-1)


def order_margin(counts: Floats) -> Floats:
    """Returns how far the unknown order within the intervals can move the curve."""
    extremes = np.array([kaplan_meier(counts, 0), kaplan_meier(counts, 1)])
    return np.asarray(np.abs(extremes - kaplan_meier(counts)).max(axis=0))


def greenwood(counts: Floats) -> Floats:
    """Returns Greenwood's variance of the curve's logarithm at the end of each interval."""
    events = counts[:, EVENTS]
    rows = at_risk(counts)
    return np.cumsum(events / rows / (rows - events).clip(1)).clip(0)


def point_at(time: float, survival: float, margin: float, variance: float) -> pb.Description.Point:
    """Returns a point whose interval is Greenwood's on the log-log scale, widened by a margin."""
    low = high = survival
    if 0 < survival < 1:
        half_width = min(Z * math.sqrt(variance) / -math.log(survival), WIDEST_INTERVAL)
        low = survival ** math.exp(half_width)
        high = survival ** math.exp(-half_width)
    return pb.Description.Point(
        time=time,
        survival=survival,
        margin=margin,
        low=max(survival - math.hypot(survival - low, margin), 0),
        high=min(survival + math.hypot(high - survival, margin), 1),
    )


async def add_exact_curves(contents: Contents, found: pb.Description, last: float) -> None:
    """Gives a curve up to the time `last` to all rows and to each group, and tests the groups."""
    strata = [found.overall, *found.groups]
    grid = grid_for(contents, last)
    if grid is None:
        return
    edges = grid.edges(np.linspace(grid.times[:-1], grid.times[1:], CURVES.exact_intervals + 1))
    ends = grid.ends(edges)
    query, shape = follow_up(contents, edges)
    reply = await exact_counts(contents.tables, query, *shape)
    has_point, has_at_risk = publishable(
        reply.subjects, ends, contents.tables.min_group, grid.is_horizon
    )

    for s, counts in enumerate(by_interval(reply.rows)):
        survivals = kaplan_meier(counts)
        margins = order_margin(counts)
        variances = greenwood(counts)
        events_so_far = counts[:, EVENTS].cumsum()
        events_shown = 0
        for step in np.flatnonzero(has_point[s]):
            end = ends[step]
            point = point_at(grid.times[step], survivals[end], margins[end], variances[end])
            point.events.value = events_so_far[end] - events_shown
            events_shown = events_so_far[end]
            if has_at_risk[s, step]:
                point.at_risk.value = counts[end + 1 :].sum()
            strata[s].survival.append(point)
    if log_rank.is_testable(contents):
        await log_rank.add_exact_test(contents, found, edges, reply.rows)


def publishable(subjects: Floats, ends: Ints, least: int, first: Mask) -> tuple[Mask, Mask]:
    """Returns at which times each stratum may show a point, and the rows at risk as well.

    Two points differ by the events between them, and two counts at risk by the censored rows too.
    Where one of two times must be withheld, those marked as `first` are kept.
    """
    counts = by_interval(subjects)
    enough_at_risk = is_large(entering(counts)[:, ends], least)
    events = in_steps(counts[1:, :, EVENTS], ends)
    has_point = shown_times(events, enough_at_risk, least, first)

    censored = in_steps(counts[1:, :, CENSORED_INSIDE:].sum(axis=-1), ends)
    # A stratum's rows less those at risk would show a small group that was left out.
    left_out = subjects[:, -1]
    censored[:, 0] += np.where(is_small(left_out, least), left_out, 0)
    return has_point, shown_times(censored, has_point, least, first)


async def add_noised_curves(
    contents: Contents,
    found: pb.Description,
    times: Distribution | None,
    sums: NoisedSums,
    share: float,
) -> None:
    """Gives a curve to all rows and to each group, and tests the groups."""
    strata = [found.overall, *found.groups]
    grid = grid_for(contents, noised_end(times) if times else 0)
    if grid is None or times is None:
        return
    noise = sums.pooled_noise(1, share)
    rows_to_noise = contents.rows_in_a_group / noise.deviation
    intervals = min(
        CURVES.noised_intervals * rows_to_noise ** (2 / 3), CURVES.most_noised_intervals
    )
    # The intervals hold equal numbers of rows, so they are short where times are bunched.
    edges = grid.edges(times.quantiles(np.linspace(0, 1, int(intervals) + 2)))
    query, shape = follow_up(contents, edges)
    reply = await sums.pooled(query, shape, 1, share)
    random = random_source(contents.tables.settings.seed, "curves")
    noises = [noise.of_total(len(contents.groups))] + [noise] * len(contents.groups)
    for stratum, own, own_noise in zip(strata, by_interval(reply), noises, strict=True):
        if stratum.rows.value:
            curve = NoisedCurve(own, own_noise, contents.tables.min_group)
            stratum.survival.extend(curve.points(grid, edges, stratum.rows.value, random))
    if log_rank.is_testable(contents):
        log_rank.add_noised_test(contents, found, reply, noise, random)


def noised_end(times: Distribution) -> float:
    """Returns a time that some rows are followed to.

    Often many rows end at once, at the last time. So this is the start of the bin that holds the
    late quantile, unless that bin is wide.
    """
    late = times.overall_quantile(1 - CURVES.share_beyond)
    start = float(times.edges[max(int(times.edges.searchsorted(late)) - 1, 0)])
    if times.whole:
        start += 0.5  # the first whole number in the bin
    return max(start, CURVES.least_end * late)


@dataclass(frozen=True)
class NoisedCurve:
    """One stratum's noised counts, by interval and kind."""

    counts: Floats
    noise: Noise
    min_group: int

    def points(
        self, grid: Grid, edges: Floats, rows: float, random: Random
    ) -> list[pb.Description.Point]:
        """Returns the points, for as long as there are clearly rows at risk. None rises."""
        estimates = kaplan_meier(self.counts)
        margins = self.margins(random)
        variances = greenwood(self.counts)
        rows_entering = entering(self.counts)
        points = []
        survival = 1.0
        start = 0
        for time, end in zip(grid.times, grid.ends(edges), strict=True):
            clearly = CLEAR.unexpected * self.noise_from(end).deviation
            if rows_entering[end] < max(clearly, self.min_group):
                break
            # Events at time 0 are the exception, and noise must not invent them.
            deviations = CLEAR.expected if time else CLEAR.unexpected
            events = self.counts[start : end + 1, EVENTS].sum()
            noise = self.noise.of_total(end + 1 - start)
            event_count = noised_count(
                events, noise, min(events, rows), deviations * noise.deviation
            )
            if time or event_count.value:
                survival = float(np.clip(estimates[end], 0, survival))
            margin = moved(estimates[end], margins[end], survival).margin
            point = point_at(time, survival, margin, variances[end])
            point.events.CopyFrom(event_count)

            remaining = rows_entering[end + 1]
            rows = round(min(remaining, rows - event_count.value))
            noise = self.noise_from(end + 1)
            threshold = CLEAR.expected * noise.deviation
            point.at_risk.CopyFrom(noised_count(remaining, noise, rows, threshold))
            points.append(point)
            start = end + 1
        return points if len(points) > 1 else []

    def noise_from(self, interval: int) -> Noise:
        """Returns the noise in the number of rows that enter an interval."""
        return self.noise.of_total(self.counts[interval:].size)

    def margins(self, random: Random) -> Floats:
        """Returns the margin at the end of each interval: of noise, lost rows and unknown order."""
        draws = random.normal(0, self.noise.deviation, (SIMULATIONS, *self.counts.shape))
        of_noise = MARGIN_DEVIATIONS * kaplan_meier(self.counts + draws).std(axis=0)
        # One row moves the curve by at most its height over the rows at risk.
        heights = np.r_[1, kaplan_meier(self.counts)[:-1]]
        one_row = np.maximum.accumulate(heights / at_risk(self.counts))
        return np.asarray(of_noise + self.noise.lost_rows * one_row + order_margin(self.counts))
