"""The closing figures of a job that trains or evaluates a model."""

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.common.stats import measures, ranking
from copac.player.finish.appraisal import Appraisal
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import ClosingSum, SiteFigure

# Taken from the total, these would leave the losses and the events of a site that withholds them.
ADDITIVE = ("log_loss", "brier", "observed_expected", "events", "baseline_error")


@handles(pb.CountScores, on=Appraisal)
def count_scores(whole: Appraisal, post: pb.CountScores) -> ClosingSum:
    """Counts the rows in each coarse bin of scores; or given those totals, in each fine one."""
    part = part_of(whole, post)
    require(len(post.coarse) in (0, len(ranking.COARSE) - 1), "an array has the wrong size")
    require(part.positive is not None and not part.pooled, "scores are counted out of turn")
    part.edges = ranking.refine(np.array(post.coarse, float)) if post.coarse else ranking.COARSE
    return ClosingSum(ranking.histogram(part.scores, part.edges))


@handles(pb.SumLosses, on=Appraisal)
def sum_losses(whole: Appraisal, post: pb.SumLosses) -> ClosingSum:
    """Sums the losses; and if asked, their rise with each shuffled column, and the events."""
    part = part_of(whole, post)
    require(post.unit > 0 and 0 <= post.shuffled <= 1, "losses are asked for on wrong terms")
    sums = [np.array(part.totals(post.unit), float)]
    if post.shuffled:
        sums.append(part.shuffled_losses(post.shuffled, post.unit))
    if post.fine:
        require(len(post.fine) == len(part.edges) - 1, "an array has the wrong size")
        require(not part.pooled and post.least >= part.least, "events are counted too finely")
        part.pooled = ranking.Ranking(part.edges, np.array(post.fine), post.least)
        sums.append(part.pooled.by_group(ranking.histogram(part.scores[part.events], part.edges)))
    return ClosingSum(np.concatenate(sums))


@handles(pb.RankEvents, on=Appraisal)
def rank_events(whole: Appraisal, post: pb.RankEvents) -> ClosingSum:
    """Sums the events' ranks among the rows of all sites."""
    part = part_of(whole, post)
    require(part.pooled and len(post.events) == len(part.pooled.starts), "events come out of turn")
    assert part.pooled
    return ClosingSum(part.pooled.rank_sums(np.array(post.events, float), part.scores, part.events))


@handles(pb.Appraise, on=Appraisal)
def appraise(whole: Appraisal, post: pb.Appraise) -> SiteFigure:
    """Gives the site's own figures, of all its held-out rows or of a subgroup."""
    part = part_of(whole, post)
    if part is not whole and not may_show(whole, post.subgroup):
        return SiteFigure(pb.Figures())
    figures = part.figures()
    if post.cover:
        for name in (*ADDITIVE, "class_errors"):
            figures.ClearField(name)  # type: ignore[arg-type]
        blur(figures)
    elif post.alone and figures.rows:
        figures.MergeFrom(part.tables())
        rises = part.shuffled_losses(min(max(post.shuffled, 0), 1))
        figures.importance.extend(measures.importance(figures, rises, 1))
    return SiteFigure(figures)


def may_show(whole: Appraisal, subgroup: str) -> bool:
    """Returns whether a subgroup's figures describe no small group, even by subtraction."""

    def size(part: Appraisal) -> tuple[int, int]:
        return len(part.rows), int(part.events.sum())

    sizes = [size(part) for part in whole.subgroups.values()]
    shown = measures.shown_parts(size(whole), sizes, whole.least)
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
    whole: Appraisal, post: pb.CountScores | pb.SumLosses | pb.RankEvents | pb.Appraise
) -> Appraisal:
    """Returns the subgroup that a post names, or else all rows."""
    if not post.HasField("subgroup"):
        return whole
    require(post.subgroup in whole.subgroups, "a post names an unknown subgroup")
    return whole.subgroups[post.subgroup]
