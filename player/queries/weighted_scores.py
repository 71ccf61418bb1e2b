"""A regression's sums under noise: each subject's score and curvature, weighted to fit a bound.

A weight depends on the subject's terms and fitted values, and never on its outcome. So the
weighted scores have a mean of zero at the true coefficients, as the scores themselves have.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Floats, group_sums, row_squares
from copac.common.data.blocks import are_kept
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.families import family_named
from copac.common.families.family import Label
from copac.common.protocol.sizes import EDGES, size_bins
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.likelihood import Design
from copac.player.tables.subjects import renumbered


@dataclass(frozen=True)
class Block:
    """A block of the complete rows at some coefficients, in the center's whitened terms z."""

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


@dataclass(frozen=True)
class Point:
    """The complete rows, and what works a block of them out at some coefficients."""

    rows: Rows
    block: Callable[[Rows], Block]

    def sum(self, of_block: Callable[[Block], Sum], is_grouped: bool = False) -> Sum:
        return Sum.by_blocks(self.rows, lambda _, rows: of_block(self.block(rows)), is_grouped)


@handles(pb.SetPoint, on=Design)
def set_point(design: Design, post: pb.SetPoint) -> Point:
    rows = design.complete
    size = len(post.intercepts) + rows.width
    require(len(post.coefficients) == size, "wrong number of coefficients")
    require(0 < len(post.whitening) <= size**2 <= 4 * limits.TERMS**2, "a wrong whitening")
    require(len(post.whitening) % size == 0 and post.label_scale > 0, "a wrong whitening")
    kind = family_named(design.settings.family)
    require(kind.task is not None, "the family's loss is no sum over rows")
    family = kind(Label(post.label_center, post.label_scale))
    ones = [name in ("", design.site) for name in post.intercepts]
    whitening = np.reshape(post.whitening, (size, -1))
    coefficients = np.array(post.coefficients)[:, None]

    def block(rows: Rows) -> Block:
        x = np.column_stack([np.tile(ones, (len(rows), 1)), rows.x])
        with np.errstate(all="ignore"):
            z = x @ whitening
            scores = family.with_offset(rows, x @ coefficients)
            gradients, hessians = family.row_derivatives(rows.y, scores)
            squares = row_squares(z)[:, None]
            reaches = squares * family.gradient_scales(scores) ** 2
            parts: Floats = np.hstack([reaches, squares * hessians, z * gradients])
            overflowed = ~np.isfinite(row_squares(parts))  # such a row counts for nothing
        for values in (z, hessians, parts):
            values[overflowed] = 0
        subjects = None if rows.subjects is None else renumbered(rows.subjects)
        if subjects is not None:
            parts = group_sums(parts, subjects, rows.count)
        return Block(
            rows=Rows(rows.schema, z, rows.y, subjects),
            hessians=hessians[:, 0],
            subjects=Rows(rows.schema, parts[:, 2:], np.zeros(len(parts))),
            reaches=np.sqrt(parts[:, 0]),
            curvatures=parts[:, 1],
        )

    return Point(rows, cache(block) if are_kept(len(rows), rows.width) else block)


@handles(pb.CountSizes, on=Point)
def count_sizes(point: Point, post: pb.CountSizes) -> Sum:
    def of_block(block: Block) -> Sum:
        bins = size_bins(block.residuals if post.of_residuals else block.reaches)
        return Sum(block.subjects, np.ones((len(bins), 1)), groups=bins, size=len(EDGES))

    return point.sum(of_block, is_grouped=True)


@handles(pb.Scores, on=Point)
def scores(point: Point, post: pb.Scores) -> Sum:
    def of_block(block: Block) -> Sum:
        return Sum(block.subjects, block.subjects.x * block.weights(post.weighting)[:, None])

    return point.sum(of_block)


@handles(pb.Curvature, on=Point)
def curvature(point: Point, post: pb.Curvature) -> Sum:
    def of_block(block: Block) -> Sum:
        weights, rows = block.weights(post.weighting), block.rows
        if post.shortfall:
            weights = weights * (1 - weights)
        if rows.subjects is not None:
            weights = weights[rows.subjects]
        terms = rows.x * (weights * block.hessians)[:, None]
        return Sum(rows, terms, design=rows.x, whole_subjects=True)

    return point.sum(of_block)


@handles(pb.ScoreSquares, on=Point)
def score_squares(point: Point, post: pb.ScoreSquares) -> Sum:
    has_limit = post.HasField("largest_residual")
    require(not has_limit or post.largest_residual > 0, "a limit is not positive")

    def of_block(block: Block) -> Sum:
        weights = block.weights(post.weighting)
        if not has_limit:
            return Sum(block.subjects, row_squares(block.subjects.x * weights[:, None])[:, None])
        weights = weights / np.maximum(block.residuals / post.largest_residual, 1)
        weighted = block.subjects.x * weights[:, None]
        return Sum(block.subjects, weighted, design=weighted)

    return point.sum(of_block)
