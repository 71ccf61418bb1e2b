"""The closing figures as plain data. Whatever is withheld or unknown is None."""

import math
from typing import Any

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.common.stats import bounds
from copac.common.stats.measures import METRICS, QUANTITY_METRICS, RISK

LOSSES = ("log_loss", "brier", "rmse", "mae")
TITLES = {
    "c_index": "Harrell's C",
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "observed_expected": "Observed / expected",
    "calibration_slope": "Calibration slope",
    "rmse": "RMSE",
    "mae": "MAE",
}
SKILLS = {
    pb.SKILL_NONE: "no better than guessing",
    pb.SKILL_RANKS: "ranks risk only",
    pb.SKILL_BEATS_GUESSING: "beats guessing",
    pb.SKILL_IN_DOUBT: "in doubt",
}


def overall_data(report: pb.Report) -> dict[str, Any]:
    """Returns the label, and the figures over all sites."""
    overall = report.overall
    columns = zip(report.columns, overall.importance, strict=False)
    importance = [{"column": column, "value": single_precision(value)} for column, value in columns]
    return {
        "label": report.label or None,
        "classes": list(report.classes),
        "positive": report.positive or None,
        "skill": SKILLS.get(report.skill),
        **pooled_data(overall, bool(report.classes)),
        "importance": sorted(importance, key=lambda entry: -entry["value"]) or None,
    }


def pooled_data(figures: pb.Figures, classes: bool) -> dict[str, Any]:
    """Returns the figures of rows from several sites."""
    return {
        **figures_data(figures, classes),
        "held_out_rows": optional(figures, "rows"),
        "error": optional(figures, "error"),
        "error_margin": error_margin(figures),
        "calibration": [calibration(point) for point in figures.calibration] or None,
        "thresholds": [threshold(flagged, figures) for flagged in figures.thresholds] or None,
    }


def error_margin(figures: pb.Figures) -> float | None:
    """Returns how far noise may have moved the error, 19 times in 20.

    The baseline's margin is that of a difference between two such errors.
    """
    if not (figures.noised and figures.HasField("error")):
        return None
    return single_precision(figures.baseline_margin / math.sqrt(2))


def figures_data(figures: pb.Figures, classes: bool) -> dict[str, Any]:
    """Returns the figures that both one site and all sites together have."""
    names = METRICS if classes else QUANTITY_METRICS
    gain = estimate(figures, "gain")
    return {
        "metrics": {name: estimate(figures, name) for name in names},
        "metrics_reason": figures.reason or None,
        "events": optional(figures, "events"),
        "baseline_error": optional(figures, "baseline_error"),
        "gain": gain,
        "together": compared(gain) if gain else None,
        "at_threshold": at_threshold(figures),
    }


def at_threshold(figures: pb.Figures) -> dict[str, Any] | None:
    """Returns what the threshold of `--sensitivity` did, where that is known."""
    if not (figures.HasField("at_threshold") and figures.HasField("events")):
        return None
    return threshold(figures.at_threshold, figures)


def compared(gain: dict[str, Any]) -> str:
    """Says how a model did beside one that was trained on the site's rows alone."""
    if gain["low"] == gain["high"] == 0:
        return "the same"
    if gain["low"] > 0:
        return "better"
    if gain["high"] < 0:
        return "worse"
    return "cannot tell"


def calibration(point: pb.CalibrationPoint) -> dict[str, Any]:
    if point.HasField("low"):
        low, high = single_precision(point.low), single_precision(point.high)
    else:
        low = bounds.lower_bound(point.events, point.rows, RISK / 2)
        high = bounds.upper_bound(point.events, point.rows, RISK / 2)
    return {
        "rows": point.rows,
        "predicted": single_precision(point.predicted),
        "observed": point.events / point.rows,
        "low": low,
        "high": high,
    }


def threshold(flagged: pb.Flagged, whole: pb.Figures) -> dict[str, Any]:
    """Returns what flagging the rows at or above one risk would do."""
    false_negatives = whole.events - flagged.events
    true_negatives = whole.rows - flagged.rows - false_negatives
    return {
        "threshold": single_precision(flagged.threshold),
        "flagged": ratio(flagged.rows, whole.rows),
        "sensitivity": ratio(flagged.events, whole.events),
        "specificity": ratio(true_negatives, whole.rows - whole.events),
        "ppv": ratio(flagged.events, flagged.rows),
        "npv": ratio(true_negatives, whole.rows - flagged.rows),
        "net_benefit": net_benefit(flagged.rows, flagged.events, whole.rows, flagged.threshold),
        "net_benefit_all": net_benefit(whole.rows, whole.events, whole.rows, flagged.threshold),
    }


def net_benefit(treated: int, events: float, rows: int, risk: float) -> float | None:
    """Returns the events among the treated, less the others at the odds of `risk`, for each row.

    See Vickers and Elkin (2006). Treating nobody has a net benefit of 0.
    """
    if rows <= 0 or risk >= 1:
        return None
    return single_precision((events - (treated - events) * risk / (1 - risk)) / rows)


def estimate(figures: pb.Figures, name: str) -> dict[str, Any] | None:
    """Returns a metric's value and the ends of its interval."""
    found = optional(figures, name)
    if found is None:
        return None
    if figures.noised and name in LOSSES and found.value <= 0:  # the noise outweighed the sum
        return None
    return {
        key: None if value is None else single_precision(value)
        for key, value in plain(found).items()
    }


def optional(figures: pb.Figures, name: Any) -> Any:
    return getattr(figures, name) if figures.HasField(name) else None


def ratio(part: int, whole: int) -> float | None:
    return part / whole if whole > 0 else None


def single_precision(value: float) -> float:
    """Drops the digits that a float32 gains in a double."""
    return float(f"{value:.7g}")
