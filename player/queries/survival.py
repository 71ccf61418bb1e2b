"""The site's half of the sums for a model of the time to an event."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.errors import MalformedError, require
from copac.common.models.model import checked
from copac.common.stats.hazard import BaselineHazard
from copac.common.stats.outcome_grid import OutcomeGrid
from copac.common.stats.survival_ranks import PooledOutcomes
from copac.common.stats.survival_scoring import LARGEST_OFFSET, OFFSET_SCALE, SurvivalScoring
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum, exact_sum
from copac.player.queries.closing import EXACT_ONLY, part_of
from copac.player.queries.relay import RelayFit

NO_TIMES = "the job has no time to an event"


@handles(pb.SumHazards, on=RelayFit)
def sum_hazards(fit: RelayFit, post: pb.SumHazards) -> Sum:
    """Sums the events in each interval, and then those that a model expects."""
    rows, survival = fit.training, fit.site.schema.survival
    if survival is None:
        raise MalformedError(NO_TIMES)
    scores = fit.site.model(post.model).scores(rows)[:, 0]
    baseline = BaselineHazard.of(survival)
    return Sum.by_blocks(
        rows, lambda at, block: Sum(block, baseline.by_interval(block.y, scores[at]))
    )


@handles(pb.CountTimes, on=HeldOut)
def count_times(whole: HeldOut, post: pb.CountTimes) -> Sum:
    """Counts the outcomes in each fine interval, whatever their scores."""
    part = part_of(whole, post)
    require(part.exact, EXACT_ONLY)
    scoring, rows, scores = measured(part)
    grid = OutcomeGrid(np.zeros(0), scoring.fine_times, scoring.horizons)
    return exact_sum(rows, grid.count(scores, rows.y))


@handles(pb.CountByRisk, on=HeldOut)
def count_by_risk(whole: HeldOut, post: pb.CountByRisk) -> Sum:
    """Counts the outcomes in a coarse grid. Given centers, it also sums the scores less those."""
    scoring, rows, scores = measured(part_of(whole, post))
    grid = OutcomeGrid.from_wire(post.grid, scoring.horizons)
    places = grid.places(scores, rows.y)
    counts = Sum(rows, np.ones((len(rows), 1)), groups=places, size=math.prod(grid.shape))
    if not post.centers:
        return counts
    groups, size = grid.score_cuts.searchsorted(scores), grid.shape[0]
    offsets = (scores - checked(post.centers, size)[groups]).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
    return Sum.of(counts, Sum(rows, OFFSET_SCALE * offsets[:, None], groups=groups, size=size))


@handles(pb.RankTimes, on=HeldOut)
def rank_times(whole: HeldOut, post: pb.RankTimes) -> Sum:
    """Sums the pairs of the site's rows with those of all sites, and its rows' Brier scores."""
    part = part_of(whole, post)
    require(part.exact, EXACT_ONLY)
    scoring, rows, scores = measured(part)
    fine = OutcomeGrid.from_wire(post.fine, scoring.horizons)
    coarse = OutcomeGrid.from_wire(post.coarse, scoring.horizons)
    by_score, by_time = (
        checked(post.by_score, fine.shape[0]),
        checked(post.by_time, *fine.shape[1:]),
    )
    pooled = PooledOutcomes.spread(
        fine, by_score, by_time, coarse, checked(post.table, *coarse.shape)
    )
    risks = scoring.baseline(part.model).risks(scores, scoring.horizons)
    return exact_sum(rows, pooled.sums(scores, rows.y, risks))


def measured(part: HeldOut) -> tuple[SurvivalScoring, Rows, Floats]:
    """Returns the scoring, and the rows that have an outcome with their scores."""
    if not isinstance(part.scoring, SurvivalScoring):
        raise MalformedError(NO_TIMES)
    if part.measurable.all():
        return part.scoring, part.rows, part.scores
    return part.scoring, part.rows[part.measurable], part.scores[part.measurable]
