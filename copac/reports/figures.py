"""The closing figures as plain data. Whatever is withheld or unknown is None."""

from typing import Any

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.common.stats import bounds
from copac.common.stats.measures import METRICS, QUANTITY_METRICS, RISK

SKILLS = {
    pb.SKILL_NONE: "no better than guessing",
    pb.SKILL_RANKS: "ranks risk only",
    pb.SKILL_BEATS_GUESSING: "beats guessing",
    pb.SKILL_IN_DOUBT: "in doubt",
}


def overall_data(report: pb.Report) -> dict[str, Any]:
    overall, classes = report.overall, bool(report.classes)
    columns = zip(report.columns, overall.importance, strict=False)
    importance = [{"column": column, "value": short(value)} for column, value in columns]
    return {
        "label": report.label or None,
        "classes": list(report.classes),
        "positive": report.positive or None,
        "skill": SKILLS.get(report.skill),
        **pooled_data(overall, classes),
        "importance": sorted(importance, key=lambda entry: -entry["value"]) or None,
    }


def pooled_data(figures: pb.Figures, classes: bool) -> dict[str, Any]:
    return {
        **figures_data(figures, classes),
        "held_out_rows": given(figures, "rows"),
        "error": given(figures, "error"),
        "calibration": [calibration(point) for point in figures.calibration] or None,
        "thresholds": [threshold(flagged, figures) for flagged in figures.thresholds] or None,
    }


def figures_data(figures: pb.Figures, classes: bool) -> dict[str, Any]:
    """What a site and the whole both have."""
    gain = estimate(figures, "gain")
    return {
        "metrics": {n: estimate(figures, n) for n in (METRICS if classes else QUANTITY_METRICS)},
        "metrics_reason": figures.reason or None,
        "events": given(figures, "events"),
        "baseline_error": given(figures, "baseline_error"),
        "gain": gain,
        "together": gain and compared(gain),
    }


def compared(gain: dict[str, Any]) -> str:
    """How a model did beside one of the site's rows alone."""
    if gain["low"] == gain["high"] == 0:
        return "the same"
    return "better" if gain["low"] > 0 else "worse" if gain["high"] < 0 else "cannot tell"


def calibration(point: pb.CalibrationPoint) -> dict[str, Any]:
    return {
        "rows": point.rows,
        "predicted": short(point.predicted),
        "observed": point.events / point.rows,
        "low": bounds.lower_bound(point.events, point.rows, RISK / 2),
        "high": bounds.upper_bound(point.events, point.rows, RISK / 2),
    }


def threshold(flagged: pb.Flagged, whole: pb.Figures) -> dict[str, Any]:
    spared = whole.rows - flagged.rows - (whole.events - flagged.events)
    return {
        "threshold": short(flagged.threshold),
        "flagged": ratio(flagged.rows, whole.rows),
        "sensitivity": ratio(flagged.events, whole.events),
        "specificity": ratio(spared, whole.rows - whole.events),
        "ppv": ratio(flagged.events, flagged.rows),
        "npv": ratio(spared, whole.rows - flagged.rows),
    }


def estimate(figures: pb.Figures, name: str) -> dict[str, Any] | None:
    found = given(figures, name)
    return found and {key: value and short(value) for key, value in plain(found).items()}


def given(figures: pb.Figures, name: Any) -> Any:
    return getattr(figures, name) if figures.HasField(name) else None


def ratio(part: int, whole: int) -> float | None:
    return part / whole if whole > 0 else None


def short(value: float) -> float:
    """Without the digits that a float32 gains in a double."""
    return float(f"{value:.7g}")
