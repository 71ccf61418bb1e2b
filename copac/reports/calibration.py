"""Says in one sentence whether a model's risks can be trusted.

It reads two measures of calibration, both of which are 1 for true risks: observed over expected
events, and the calibration slope (Van Calster et al., 2019). It also reads the calibration curve,
which can bend where both are 1. The tests share one rate of false alarms, by Bonferroni's rule.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, TypeAlias

from copac.common.phrases import joined
from copac.reports.data import Report, event
from copac.reports.numbers import percent, written

Estimate: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class CalibrationLimits:
    """How far a measure may lie above or below 1, as a factor, and the curve off its diagonal."""

    estimate: float = 1.1  # beyond it the risks are off, if chance does not explain it
    interval: float = 1.25  # the risks are trusted only if the whole interval is within it
    curve: float = 0.05  # the most that a group's risk may lie outside its observed interval


@dataclass(frozen=True)
class FalseAlarms:
    """How often each test may reject true risks. Together that is at most 1 report in 20."""

    each_measure: float = 0.016
    curve: float = 0.014
    sites: float = 0.004  # divided over all the measures of all sites


@dataclass(frozen=True)
class Measure:
    title: str
    if_low: str  # what is wrong with the risks if the measure is under 1
    if_high: str


LIMITS = CalibrationLimits()
FALSE_ALARMS = FalseAlarms()
INTERVAL_RISK = 0.05  # of the intervals in a report
MEASURES = {
    "observed_expected": Measure(
        "observed / expected", if_low="too high on average", if_high="too low on average"
    ),
    "calibration_slope": Measure(
        "calibration slope", if_low="too extreme", if_high="too close to the average"
    ),
}


def verdict(report: Report) -> str:
    """Returns the sentence, without its full stop, for a model of classes."""
    if not report["positive"]:
        return "To learn whether the risks of a class can be trusted, name it with --positive"
    risks = f"predicted risks of {event(report)}"
    estimates = _with_intervals(report["metrics"])
    faults = [_fault(name, found) for name, found in estimates.items() if _is_off(found)]
    if faults:
        return f"The {risks} cannot be trusted as they stand: they are {' and '.join(faults)}"

    curve = report["calibration"] if estimates else None  # rows in doubt have no interval
    worst = max(curve or (), key=_gap, default=None)
    may_bend = worst is not None and _gap(worst) > LIMITS.curve
    if worst and may_bend and _is_bent(report["calibration"]):
        return (
            f"The {risks} cannot be trusted as they stand: where they were about "
            f"{percent(worst['predicted'])}, {percent(worst['observed'])} was observed"
        )

    # Sites that err in opposite directions can cancel in the total.
    risk = FALSE_ALARMS.sites / (len(report["sites"]) * len(MEASURES))
    far_off = [
        name
        for name, site in report["sites"].items()
        if any(_is_far_off(found, risk) for found in _with_intervals(site["metrics"]).values())
    ]
    if far_off:
        return f"The {risks} cannot be trusted at {joined(far_off)}, where they are far off"
    is_close = len(estimates) == len(MEASURES) and all(map(_is_close, estimates.values()))
    if is_close and not may_bend:
        return f"The {risks} can be trusted: on these rows, they agree with what happened"
    return f"These rows cannot show whether the {risks} can be trusted"


def _with_intervals(metrics: dict[str, Any]) -> dict[str, Estimate]:
    known = {name: metrics[name] for name in MEASURES if metrics[name]}
    return {name: found for name, found in known.items() if found["low"] is not None}


def _gap(point: dict[str, float]) -> float:
    """Returns how far a group's predicted risk lies outside the interval of what was observed."""
    return max(point["low"] - point["predicted"], point["predicted"] - point["high"])


def _within(value: float, factor: float) -> bool:
    return 1 / factor <= value <= factor


def _z(risk: float) -> float:
    return NormalDist().inv_cdf(1 - risk / 2)


def _distance(target: float, value: float, low: float, high: float) -> float:
    """Returns how many standard errors a value is from a target, by its interval's nearer arm."""
    arm = high - value if target > value else value - low
    return _z(INTERVAL_RISK) * abs(target - value) / max(arm, 1e-9)


def _differs_from_one(found: Estimate, risk: float) -> bool:
    return _distance(1, found["value"], found["low"], found["high"]) > _z(risk)


def _is_bent(curve: list[dict[str, float]]) -> bool:
    """Tests the furthest group, and then all at once as Hosmer and Lemeshow do."""
    from scipy.special import chdtrc

    risk = FALSE_ALARMS.curve / 2
    distances = [_distance(p["predicted"], p["observed"], p["low"], p["high"]) for p in curve]
    if max(distances) > _z(risk / len(curve)):
        return True
    return bool(chdtrc(len(curve), sum(each**2 for each in distances)) < risk)


def _is_off(found: Estimate) -> bool:
    is_large = not _within(found["value"], LIMITS.estimate)
    return is_large and _differs_from_one(found, FALSE_ALARMS.each_measure)


def _is_close(found: Estimate) -> bool:
    return _within(found["low"], LIMITS.interval) and _within(found["high"], LIMITS.interval)


def _is_far_off(found: Estimate, risk: float) -> bool:
    is_far = found["low"] > LIMITS.interval or found["high"] < 1 / LIMITS.interval
    return bool(is_far) and _differs_from_one(found, risk)


def _fault(name: str, found: Estimate) -> str:
    measure = MEASURES[name]
    fault = measure.if_low if found["value"] < 1 else measure.if_high
    return f"{fault} ({measure.title} {written(found['value'], -2)})"
