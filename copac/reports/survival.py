"""How the figures of a model of the time to an event are shown: as data, in words and in tables."""

from collections.abc import Sequence
from typing import Any

from copac.common import pb
from copac.common.phrases import counted
from copac.common.settings.survival import written_time
from copac.common.stats.ranking import THRESHOLDS
from copac.reports.data import Report, event, is_own
from copac.reports.figures import estimate, net_benefit, single_precision
from copac.reports.numbers import NOTHING, decimals, interval, percent
from copac.reports.page.study_charts import survival_chart

HORIZON_TITLES = {"auc": "AUC", "brier": "Brier score", "observed_expected": "Observed / expected"}
CURVE_NAMES = {1: ["all"], 2: ["lower", "higher"], 3: ["low", "middle", "high"]}
CAVEAT = (
    "Harrell's C is the chance that, of two rows, the one with the earlier event has the higher "
    "risk: 0.5 is guessing. All these figures are estimates, not a certificate, and assume that "
    "censoring says nothing of a row's risk."
)


def survival_data(figures: pb.Figures, report: pb.Report) -> dict[str, Any]:
    """Returns what a job with `--time` has beside the figures of any job, or in their place."""
    if not report.overall.time:
        return {}
    known = {horizon.time: horizon for horizon in figures.horizons}
    times = [horizon.time for horizon in report.overall.horizons]
    names = CURVE_NAMES.get(len(figures.curves), [])
    return {
        "time": report.overall.time,
        "metrics": {"c_index": estimate(figures, "c_index")},
        "horizons": [horizon_data(known.get(time, pb.Horizon(time=time))) for time in times],
        "risk_curves": list(map(curve_data, names, figures.curves)) or None,
    }


def horizon_data(horizon: pb.Horizon) -> dict[str, Any]:
    def given(name: Any) -> dict[str, float | None] | None:
        return ends(getattr(horizon, name)) if horizon.HasField(name) else None

    points = [
        {"rows": point.rows, "predicted": single_precision(point.predicted)}
        | ends(point.observed, "observed")
        for point in horizon.calibration
    ]
    return {
        "time": plain_time(horizon.time),
        **{name: given(name) for name in (*HORIZON_TITLES, "observed")},
        "calibration": points or None,
        "thresholds": decision_curve(horizon.calibration) or None,
        "reason": horizon.reason or None,
    }


def decision_curve(groups: Sequence[pb.RiskPoint]) -> list[dict[str, float | None]]:
    """Returns the net benefit of treating the groups whose mean risk is at least each round one.

    A group's events are its rows times its Kaplan-Meier risk, which allows for censoring.
    """

    def totals(treated: Sequence[pb.RiskPoint]) -> tuple[int, float]:
        return sum(g.rows for g in treated), sum(g.rows * g.observed.value for g in treated)

    rows, events = totals(groups)
    lines = []
    for risk in sorted(THRESHOLDS.tolist()):
        flagged, found = totals([group for group in groups if group.predicted >= risk])
        if 0 < flagged < rows:
            lines.append(
                {
                    "threshold": risk,
                    "flagged": flagged / rows,
                    "net_benefit": net_benefit(flagged, found, rows, risk),
                    "net_benefit_all": net_benefit(rows, events, rows, risk),
                }
            )
    return lines


def curve_data(name: str, curve: pb.RiskCurve) -> dict[str, Any]:
    points = zip(curve.times, curve.survival, strict=True)
    return {
        "risk": name,
        "rows": curve.rows,
        "points": [{"time": plain_time(time)} | ends(share, "survival") for time, share in points],
    }


def ends(found: pb.Estimate, name: str = "value") -> dict[str, float | None]:
    """Returns an estimate's value under this name, and the ends of its interval."""
    has_interval = found.HasField("low")
    return {
        name: single_precision(found.value),
        "low": single_precision(found.low) if has_interval else None,
        "high": single_precision(found.high) if has_interval else None,
    }


def plain_time(time: float) -> float:
    return int(time) if time.is_integer() else time


def finding(report: Report) -> str:
    """States how well the model ranks, for the headline."""
    c_index = report["metrics"]["c_index"]
    if report["skill"] == "no better than guessing":
        return f"The model is not shown to rank the time until {event(report)} better than chance"
    if c_index:
        value = decimals(c_index["value"])
        return f"The model ranks the time until {event(report)} with a Harrell's C of {value}"
    if report["kind"] == "evaluate":
        return "The sites have too few rows or events to show how the model does"
    if is_own(report):
        return "The site has too few held-out rows or events to show how well its model ranks"
    return "The models are trained, but how well they rank over all sites is not known"


def overall(report: Report, rows: str) -> str:
    """States the main metrics on some rows, which are given in words."""
    if report["events"] is None:
        return f"There are no metrics of {rows}: {report['metrics_reason']}"
    about = "about " if report["noised"] else ""
    sentence = f"On {rows}, with {about}{counted(report['events'], 'event')}, "
    c_index = report["metrics"]["c_index"]
    sentence += f"Harrell's C is {interval(c_index) if c_index else 'too noisy to give'}"
    for horizon in report["horizons"]:
        ratio = horizon["observed_expected"]
        if ratio and ratio["low"] is not None and not ratio["low"] <= 1 <= ratio["high"]:
            side = "low" if ratio["value"] > 1 else "high"
            by = f"{report['time']} = {written_time(horizon['time'])}"
            return f"{sentence}; its risks by {by} seem too {side}"
    return sentence


def horizon_table(report: Report) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and the lines of the figures at each horizon."""
    lines = [
        [
            written_time(horizon["time"]),
            percent(horizon["observed"]["value"]) if horizon["observed"] else NOTHING,
            *(interval(horizon[name]) for name in HORIZON_TITLES),
        ]
        for horizon in report["horizons"]
    ]
    return [f"by {report['time']}", "risk", *HORIZON_TITLES.values()], lines


def horizon_remarks(report: Report) -> list[str]:
    return [
        f"There are no figures by {written_time(horizon['time'])}: {horizon['reason']}."
        for horizon in report["horizons"]
        if horizon["reason"]
    ]


def view(report: Report) -> dict[str, Any]:
    """Returns the variables of survival.html."""
    start = {"time": 0, "survival": 1, "low": 1, "high": 1}
    curves = [
        (f"{curve['risk']} risk ({counted(curve['rows'], 'row')})", [start, *curve["points"]])
        for curve in report["risk_curves"] or ()
        if curve["points"]
    ]
    return {
        "horizon_titles": HORIZON_TITLES,
        "horizon_remarks": horizon_remarks(report),
        "risk_chart": survival_chart(curves) if curves else None,
    }
