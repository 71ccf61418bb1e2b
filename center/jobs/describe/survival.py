"""Kaplan–Meier curves on a coarse grid, from summed counts in intervals of time.

A row that is censored inside an interval is at risk for the part of it that it was followed.
"""

import math
from collections.abc import Sequence

import numpy as np

from copac.center.jobs.describe.outline import Outline, Z, set_count, with_total
from copac.common import pb
from copac.common.arrays import Floats

STEPS = 12  # of the grid, at most
PARTS = 32  # that a step is counted in where there is no noise, so that the curve is true to it
BEYOND = 0.02  # the share of the rows that are followed past the grid's end


def grid(horizon: float, whole: bool) -> Floats:
    """Returns round times from 0, and last the horizon, rounded down."""
    last_digit = 10.0 ** (math.floor(math.log10(horizon)) - 2)
    end = math.floor(horizon / last_digit + 1e-4) * last_digit
    end = max(math.floor(end), 1) if whole else end
    unit = max(10.0 ** math.floor(math.log10(end / STEPS)), whole)
    step = next(unit * times for times in (1, 2, 5, 10) if STEPS * unit * times >= end)
    return np.array([float(f"{t:.6g}") for t in (*np.arange(0, end - step / 2, step), end)])


async def add_curves(
    outline: Outline, strata: Sequence[pb.Description.Stratum], horizon: float, share: float = 0
) -> None:
    """Gives a curve to the stratum of all rows, and then to each group."""
    assert outline.time
    sites, tables = outline.sites, outline.tables
    if horizon <= 0:
        tables.notes.append(f"There is no curve: too few rows have {outline.time.name!r} above 0.")
        return
    times = grid(horizon, whole := tables.columns[outline.time.name].whole)
    edges = times[1:]
    if not sites.noised:
        edges = np.linspace(times[:-1], times[1:], PARTS + 1)
        edges = np.floor(edges) if whole else edges
    edges = np.unique(edges.astype(np.float32))
    query = pb.FollowUp(time=outline.time, event=outline.event, edges=edges.tolist(), by=outline.by)
    rows = sum(offer.training_rows for offer in tables.offers.values())
    shape, noise = (len(outline.groups), len(edges) + 1, 3), sites.noise(1, share)
    counts = with_total(await sites.sum(query, shape, 1, rows, 2**-24, share))
    ends = edges.searchsorted(times[1:].astype(np.float32))
    for g, (stratum, some) in enumerate(zip(strata, counts, strict=True)):
        deviation = noise * math.sqrt(1 if g else len(outline.groups))
        stratum.survival.extend(curve(some, times, ends.tolist(), deviation, tables.min_group))


def curve(
    counts: Floats, times: Floats, ends: list[int], noise: float, least: int
) -> list[pb.Description.Point]:
    """Returns the points at the grid's times, for as long as enough rows are at risk.

    `ends` are the intervals that end at those times. The interval is Greenwood's on the log-log
    scale, widened by the margin of the noise.
    """
    from scipy.optimize import isotonic_regression

    entering = counts.sum(axis=1)[::-1].cumsum()[::-1]
    doubts = noise * np.sqrt(3 * np.arange(len(counts), 0, -1))  # the noise in those
    at_risk, events = entering - counts[:, 2], counts[:, 0]
    enough = np.minimum.accumulate(entering > np.maximum(least - 0.5, 2 * Z * doubts))
    if not (ends := [end for end in ends if enough[end] and at_risk[end] > 0]):
        return []
    at_risk, events = at_risk[: ends[-1] + 1].clip(1e-9), events[: ends[-1] + 1]
    hazards = (events / at_risk).clip(max=1)
    survivals = isotonic_regression(np.cumprod(1 - hazards), increasing=False).x.clip(0, 1)
    surviving = (at_risk - events).clip(1)
    greenwood = np.cumsum(hazards.clip(0) / surviving)
    # By the delta method: how far one more row in each count moves the logarithm of a later point.
    pulls = (greenwood - 1 / surviving) ** 2 + greenwood**2 + np.r_[0, greenwood[:-1]] ** 2
    later = 3 * (len(counts) - 1 - np.arange(len(events)))
    blurs = noise * np.sqrt(pulls.cumsum() + later * greenwood**2)
    # Under noise the steps are long, and the order of events and censoring within each is unknown.
    censored = counts[: len(events), 1:].sum(axis=1).clip(0)
    unordered = np.cumsum(hazards.clip(0) * censored / at_risk / 2) * bool(noise)
    points = [pb.Description.Point(survival=1, low=1, high=1)]
    set_count(points[0].at_risk, entering[0], doubts[0])
    for time, before, end in zip(times[1:], [-1, *ends], ends, strict=False):
        value = low = high = survivals[end]
        if 0 < value < 1:
            reach = min(Z * math.sqrt(greenwood[end]) / -math.log(value), 50)
            low, high = value ** math.exp(reach), value ** math.exp(-reach)
        margin = math.hypot(Z * blurs[end], unordered[end]) * max(value, 1 / at_risk[end])
        point = pb.Description.Point(time=time, survival=value, margin=margin)
        point.low = max(value - math.hypot(value - low, margin), 0)
        point.high = min(value + math.hypot(high - value, margin), 1)
        set_count(point.at_risk, entering[end + 1], doubts[end + 1])
        set_count(point.events, events[before + 1 : end + 1].sum(), noise)
        points.append(point)
    return points
