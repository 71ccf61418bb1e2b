"""The closing figures of a job that trains or evaluates a model."""

from typing import TypeAlias

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.common.stats import ranking, suppression
from copac.common.stats.scoring import RESIDUALS, QuantityScoring
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import SiteFigure, Sum, exact_sum

EXACT_ONLY = "exact figures were asked for under noise"
# Taken from the total, these would leave the losses and the events of a site that withholds them.
ADDITIVE = ("log_loss", "brier", "observed_expected", "events", "baseline_error", "horizons")

OfSubgroup: TypeAlias = (
    pb.CountScores
    | pb.CountEvents
    | pb.SumLosses
    | pb.RankEvents
    | pb.Appraise
    | pb.CountTimes
    | pb.CountByRisk
    | pb.RankTimes
)


@handles(pb.CountScores, on=HeldOut)
def count_scores(whole: HeldOut, post: pb.CountScores) -> Sum:
    """Counts the rows in each coarse bin of scores; or given those totals, in each fine one."""
    part = part_of(whole, post)
    require(len(post.coarse) in (0, len(ranking.COARSE) - 1), "an array has the wrong size")
    has_event = part.positive is not None or part.rows.schema.survival
    # Exact counts in two groupings could differ by a few rows. Noised ones are each charged.
    require(has_event and not (part.pooled and part.exact), "scores are counted out of turn")
    require(post.bins <= ranking.PARAMS.fine_bins, "scores are counted too finely")
    part.edges, part.pooled = ranking.COARSE, None
    if post.coarse:
        part.edges = ranking.refine(np.array(post.coarse, float), post.bins)
    bins = ranking.bins_of(part.scores, part.edges)
    return Sum(
        part.rows, part.measurable[:, None].astype(float), groups=bins, size=len(part.edges) - 1
    )


@handles(pb.CountEvents, on=HeldOut)
def count_events(whole: HeldOut, post: pb.CountEvents) -> Sum:
    """Counts the events, and the other rows, in each group of fine bins."""
    part = part_of(whole, post)
    require(len(post.fine) == len(part.edges) - 1, "an array has the wrong size")
    require(not part.pooled and post.least >= part.least, "events are counted too finely")
    part.pooled = ranking.Ranking(part.edges, np.array(post.fine), post.least)
    return part.ranked_sum(part.pooled)


@handles(pb.CountResiduals, on=HeldOut)
def count_residuals(whole: HeldOut, post: pb.CountResiduals) -> Sum:
    scoring, rows = whole.scoring, whole.rows
    require(isinstance(scoring, QuantityScoring), "only a quantity has residuals")
    assert isinstance(scoring, QuantityScoring)
    bins = scoring.residual_bins(whole.model, rows)
    return Sum(rows, np.ones((len(rows), 1)), groups=bins, size=len(RESIDUALS))


@handles(pb.MeasureError, on=HeldOut)
def measure_error(whole: HeldOut, post: pb.MeasureError) -> Sum:
    rows = whole.tested
    require(rows is not None and post.unit > 0, "an error is asked for on wrong terms")
    assert rows is not None
    errors = whole.scoring.losses(whole.model, rows, post.unit).clip(0, 1)
    return Sum(rows, np.column_stack([errors, 1 - errors]))


@handles(pb.SumLosses, on=HeldOut)
def sum_losses(whole: HeldOut, post: pb.SumLosses) -> Sum:
    """Sums the losses; and if they are exact, their rise with each shuffled column."""
    part = part_of(whole, post)
    require(post.unit > 0 and 0 <= post.shuffled <= 1, "losses are asked for on wrong terms")
    if not part.exact:
        return Sum.by_blocks(
            part.rows,
            lambda _, rows: Sum(rows, part.clipped_terms(rows, post.unit, post.subject_rows)),
        )
    sums = [np.array(part.totals(post.unit), float)]
    if post.shuffled:
        sums.append(part.shuffled_losses(post.shuffled, post.unit))
    return exact_sum(part.rows, np.concatenate(sums))


@handles(pb.RankEvents, on=HeldOut)
def rank_events(whole: HeldOut, post: pb.RankEvents) -> Sum:
    """Sums the events' ranks among the rows of all sites."""
    part = part_of(whole, post)
    require(part.exact, EXACT_ONLY)
    require(part.pooled and len(post.events) == len(part.pooled.starts), "events come out of turn")
    assert part.pooled
    sums = part.pooled.rank_sums(np.array(post.events, float), part.scores, part.events)
    return exact_sum(part.rows, sums)


@handles(pb.Appraise, on=HeldOut)
def appraise(whole: HeldOut, post: pb.Appraise) -> SiteFigure:
    """Gives the site's own figures, of all its held-out rows or of a subgroup."""
    require(whole.exact, EXACT_ONLY)
    part = part_of(whole, post)
    if part is not whole and not may_show(whole, post.subgroup):
        return SiteFigure(pb.Figures())
    if post.cover:
        figures = part.figures()
        for name in (*ADDITIVE, "class_errors"):
            figures.ClearField(name)  # type: ignore[arg-type]
        blur(figures)
        return SiteFigure(figures)
    figures = part.figures_alone(min(max(post.shuffled, 0), 1)) if post.alone else part.figures()
    flagged = part.flagged()
    # The table of thresholds, less this one, could show a few rows.
    if flagged and figures.rows and not post.alone and is_describable(flagged, figures, part.least):
        figures.at_threshold.CopyFrom(flagged)
    return SiteFigure(figures)


def is_describable(flagged: pb.Flagged, whole: pb.Figures, least: int) -> bool:
    """Returns whether neither the flagged rows nor the others show a small group."""
    others = (whole.rows - flagged.rows, whole.events - flagged.events)
    parts = ((flagged.rows, flagged.events), others)
    return all(suppression.describable(rows, events, least) for rows, events in parts)


def may_show(whole: HeldOut, subgroup: str) -> bool:
    """Returns whether a subgroup's figures describe no small group, even by subtraction."""

    def size(part: HeldOut) -> tuple[int, int]:
        return len(part.rows), int(part.events.sum())

    sizes = [size(part) for part in whole.subgroups.values()]
    shown = suppression.shown_parts(size(whole), sizes, whole.least)
    return shown[list(whole.subgroups).index(subgroup)]


def blur(figures: pb.Figures) -> None:
    """Leaves too few digits to work out the number of events from."""
    for _, estimate in figures.ListFields():
        if isinstance(estimate, pb.Estimate):
            for field, value in estimate.ListFields():
                setattr(estimate, field.name, float(f"{value:.3g}"))
    if figures.HasField("average_precision"):  # its interval depends on nothing else
        figures.average_precision.CopyFrom(pb.Estimate(value=figures.average_precision.value))


def part_of(
    whole: HeldOut,
    post: OfSubgroup,
) -> HeldOut:
    """Returns the subgroup that a post names, or else all rows."""
    if not post.HasField("subgroup"):
        return whole
    require(post.subgroup in whole.subgroups, "a post names an unknown subgroup")
    return whole.subgroups[post.subgroup]
