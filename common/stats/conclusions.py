"""What a report concludes from its figures: the same in the consortium's and in a site's own."""

import math

from copac.common import pb
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds, measures
from copac.common.stats.scoring import skill

NO_HOLDOUT = "--holdout 0 left no rows to measure the model on"
RAISE_MAX_BYTES = "the byte budget ended training early: raise --max-bytes"
TRAINED = (
    "its table holds rows that trained the model, so its figures are too hopeful, and have no "
    "bound or interval"
)
NO_RECORD = (
    "no record here shows which rows trained this model, so there is no bound; if none of these "
    "did, add --unseen"
)
ALL_EQUAL = "nearly all its rows equal others, so they give no bound"
SMALL_SUBGROUP = "withheld, as it or the rest has too few rows or events (--min-group)"


def conclude(report: pb.Report, schema: Schema, positive: int | None) -> None:
    """Names the label and the event, and judges the skill. Unsound figures lose their intervals."""
    report.label = schema.wire.label.name
    if positive is not None:
        report.positive = schema.classes[positive]
    if schema.survival:
        report.positive = schema.survival.event
        report.overall.time = schema.survival.time
        if not report.overall.horizons:
            report.overall.horizons.extend(pb.Horizon(time=t) for t in schema.survival.horizons)
    for figures in report.subgroups:
        if not figures.rows and not figures.reason:
            figures.reason = SMALL_SUBGROUP
    unsound = [site.figures for site in report.sites if site.outcome.in_doubt]
    if unsound:
        for figures in (*unsound, report.overall, *report.subgroups):
            measures.drop_intervals(figures)
    report.skill = pb.SKILL_IN_DOUBT if unsound else skill(family_of(schema).scoring, report)


def missing_reason(site: pb.SiteReport, has_event: bool) -> str:
    """Says why a site has not all of its exact figures, unless its outcome says so."""
    if site.outcome.few_events:
        least = site.outcome.min_group
        what = "the event" if has_event else "its commonest class"
        if least < 2:  # no figure is withheld, but none can be worked out
            return f"too few held-out rows have {what}, or lack it"
        return f"its own metrics need {least} held-out rows with {what} and {least} without"
    figures = site.figures
    if figures.reason or figures.HasField("c_index"):
        return figures.reason
    if figures.rows and figures.HasField("events") and figures.events in (0, figures.rows):
        return "AUC needs held-out rows with and without the event"
    return ""


def refuted_noise(noise: float) -> str:
    """Says why a site whose error is under its declared rate of flipped labels has no clean one."""
    return (
        f"the data refutes --noise {noise:g}: a model erred on clearly fewer rows than that, "
        "so there is no bound on clean error; declare the true rate, or none"
    )


def shortfall(
    settings: TrainSettings, noise: float, rows: int, error: float, share: float
) -> list[str]:
    """Says why a test on so many rows, with this share of δ, did not certify its model."""
    assert settings.epsilon is not None
    limit = bounds.recorded(settings.epsilon, noise)
    goal = f"{settings.epsilon:g}"
    kind = "clean error" if noise else "error"
    fewest = bounds.rows_to_show(noise, limit, share)
    parts = []
    if rows < fewest:
        parts.append(
            f"{rows:,} certificate rows cannot show {'a' if noise else 'an'} {kind} "
            f"under {goal}; that takes at least {fewest:,} for a perfect model"
        )
    if error >= limit:
        parts.append(f"the model's {kind} is about {bounds.clean(error, noise):.2g}, over {goal}")
    elif rows >= fewest:
        needed = bounds.rows_to_show(error, limit, share)
        more = f"about {needed:,} certificate rows, not" if needed > rows else "more rows than"
        parts.append(f"the model's {kind} looks under {goal}, but showing it takes {more} {rows:,}")
    return parts


def ways_on(
    settings: TrainSettings, noise: float, error: float, bound: float, has_table: bool
) -> list[str]:
    """Says in one phrase, or in none, what a site that was not certified can do."""
    ways = []
    if has_table:
        ways.append("add rows (about one in five is a certificate row)")
    if settings.model != "auto" and bounds.clean(error, noise) >= (settings.epsilon or 0):
        ways.append("try --model auto")
    shown_bound = math.ceil(1000 * bounds.clean(bound, noise)) / 1000
    if shown_bound < 0.5:
        ways.append(f"accept the bound of {shown_bound:g}")
    return [", or ".join(ways)] if ways else []


def soundness(trained: bool | None, unseen: bool, dependence: str | None) -> pb.Outcome:
    """Says whether an evaluation's rows may give a bound. If not, the outcome has the reason.

    `trained` is unset where no record shows whether they trained the model.
    """
    if trained is None and unseen:
        trained = False
    outcome = pb.Outcome(trained_on=trained, in_doubt=bool(trained or dependence))
    if trained:
        outcome.reason = TRAINED
    elif dependence:
        outcome.reason = dependence
    elif trained is None:
        outcome.reason = NO_RECORD
    return outcome
