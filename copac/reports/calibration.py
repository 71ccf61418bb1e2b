"""Says in one sentence whether a model's risks can be trusted.

It reads two measures of calibration, both of which are 1 for true risks: observed over expected
events, and the calibration slope (Van Calster et al., 2019). It also reads the calibration curve,
which can bend where both are 1.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from copac.common.phrases import joined
from copac.reports.data import Report, event
from copac.reports.numbers import percent, written

Estimate: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class CalibrationLimits:
    """How far a measure may lie above or below 1, as a factor, and the curve off its diagonal."""

    estimate: float = 1.1  # beyond it the risks are off, if the interval leaves out 1 too
    interval: float = 1.25  # the risks are trusted only if the whole interval is within it
    curve: float = 0.05  # the most that a group's risk may lie outside its observed interval


@dataclass(frozen=True)
class Measure:
    title: str
    if_low: str  # what is wrong with the risks if the measure is under 1
    if_high: str


LIMITS = CalibrationLimits()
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

    if estimates and report["calibration"]:  # rows in doubt have no interval that holds
        worst = max(report["calibration"], key=_gap)
        if _gap(worst) > LIMITS.curve:
            return (
                f"The {risks} cannot be trusted as they stand: where they were about "
                f"{percent(worst['predicted'])}, {percent(worst['observed'])} was observed"
            )

    # Sites that err in opposite directions can cancel in the total.
    far_off = [
        name
        for name, site in report["sites"].items()
        if any(map(_is_far_off, _with_intervals(site["metrics"]).values()))
    ]
    if far_off:
        return f"The {risks} cannot be trusted at {joined(far_off)}, where they are far off"
    if len(estimates) == len(MEASURES) and all(map(_is_close, estimates.values())):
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


def _is_off(found: Estimate) -> bool:
    covers_one = found["low"] <= 1 <= found["high"]
    return not covers_one and not _within(found["value"], LIMITS.estimate)


def _is_close(found: Estimate) -> bool:
    return _within(found["low"], LIMITS.interval) and _within(found["high"], LIMITS.interval)


def _is_far_off(found: Estimate) -> bool:
    """Asks more than `_is_off`, as among many sites some interval leaves out 1 by chance."""
    return bool(found["low"] > LIMITS.interval or found["high"] < 1 / LIMITS.interval)


def _fault(name: str, found: Estimate) -> str:
    measure = MEASURES[name]
    fault = measure.if_low if found["value"] < 1 else measure.if_high
    return f"{fault} ({measure.title} {written(found['value'], -2)})"
