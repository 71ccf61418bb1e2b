"""A regression's sums under noise: each subject's score and curvature, weighted to fit a bound.

A weight depends on the subject's terms and fitted values, and never on its outcome. So the
weighted scores have a mean of zero at the true coefficients, as the scores themselves have.
"""

from dataclasses import dataclass

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, group_sums, row_squares
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.families import family_named
from copac.common.families.family import Label
from copac.common.protocol.sizes import EDGES, size_bins
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.likelihood import Design


@dataclass(frozen=True)
class Point:
    """The complete rows at some coefficients, in the center's whitened terms z."""

    rows: Rows  # whose `x` is z
    hessians: Floats  # of each row's loss, in its linear predictor
    subjects: Rows  # one for each, whose `x` is its score: the gradient of its loss
    reaches: Floats  # how long each subject's score would be, if its residuals were of usual size
    curvatures: Floats  # the trace of each subject's Hessian

    def weights(self, limit: pb.Weighting) -> Floats:
        """Returns each subject's weight: 1, or as much as keeps it within both limits."""
        require(limit.reach > 0 and limit.curvature > 0, "a limit is not positive")
        excess = np.maximum(self.reaches / limit.reach, self.curvatures / limit.curvature)
        return np.asarray(1 / np.maximum(excess, 1))

    @property
    def residuals(self) -> Floats:
        """The length of each subject's score over its reach."""
        return np.asarray(np.sqrt(row_squares(self.subjects.x)) / self.reaches.clip(1e-150))


@handles(pb.SetPoint, on=Design)
def set_point(design: Design, post: pb.SetPoint) -> Point:
    rows = design.complete
    size = len(post.intercepts) + rows.x.shape[1]
    require(len(post.coefficients) == size, "wrong number of coefficients")
    require(0 < len(post.whitening) <= size**2 <= 4 * limits.TERMS**2, "a wrong whitening")
    require(len(post.whitening) % size == 0 and post.label_scale > 0, "a wrong whitening")
    kind = family_named(design.settings.family)
    require(kind.task is not None, "the family's loss is no sum over rows")
    family = kind(Label(post.label_center, post.label_scale))
    ones = [name in ("", design.site) for name in post.intercepts]
    x = np.column_stack([np.tile(ones, (len(rows), 1)), rows.x])

    assert rows.subjects is not None
    with np.errstate(all="ignore"):
        z = x @ np.reshape(post.whitening, (size, -1))
        scores = family.with_offset(rows, x @ np.array(post.coefficients)[:, None])
        gradients, hessians = family.row_derivatives(rows.y, scores)
        squares = row_squares(z)[:, None]
        parts: Floats = np.hstack(
            [squares * family.gradient_scales(scores) ** 2, squares * hessians]
        )
        parts = np.hstack([parts, z * gradients])
        overflowed = ~np.isfinite(row_squares(parts))  # such a row counts for nothing
    for values in (z, hessians, parts):
        values[overflowed] = 0
    has_repeats = rows.count < len(rows)
    if has_repeats:
        parts = group_sums(parts, rows.subjects, rows.count)
    return Point(
        rows=Rows(rows.schema, z, rows.y, rows.subjects if has_repeats else None),
        hessians=hessians[:, 0],
        subjects=Rows(rows.schema, parts[:, 2:], np.zeros(len(parts))),
        reaches=np.sqrt(parts[:, 0]),
        curvatures=parts[:, 1],
    )


@handles(pb.CountSizes, on=Point)
def count_sizes(point: Point, post: pb.CountSizes) -> Sum:
    bins = size_bins(point.residuals if post.of_residuals else point.reaches)
    return Sum(point.subjects, np.ones((len(bins), 1)), groups=bins, size=len(EDGES))


@handles(pb.Scores, on=Point)
def scores(point: Point, post: pb.Scores) -> Sum:
    return Sum(point.subjects, point.subjects.x * point.weights(post.weighting)[:, None])


@handles(pb.Curvature, on=Point)
def curvature(point: Point, post: pb.Curvature) -> Sum:
    weights, rows = point.weights(post.weighting), point.rows
    if post.shortfall:
        weights = weights * (1 - weights)
    if rows.subjects is not None:
        weights = weights[rows.subjects]
    terms = rows.x * (weights * point.hessians)[:, None]
    return Sum(rows, terms, design=rows.x, whole_subjects=True)


@handles(pb.ScoreSquares, on=Point)
def score_squares(point: Point, post: pb.ScoreSquares) -> Sum:
    weights = point.weights(post.weighting)
    if not post.HasField("largest_residual"):
        return Sum(point.subjects, row_squares(point.subjects.x * weights[:, None])[:, None])
    require(post.largest_residual > 0, "a limit is not positive")
    weights = weights / np.maximum(point.residuals / post.largest_residual, 1)
    weighted = point.subjects.x * weights[:, None]
    return Sum(point.subjects, weighted, design=weighted)
