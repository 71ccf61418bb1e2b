"""The relay's boosted trees. `common/fitting/boosting.py` has the loop, and this gives it sums.

A step takes one round trip:

1. The center posts a few shapes, which are trees without leaf values (`relay_shapes.py`).
2. Every site sums the loss's gradient and Hessian in each leaf. The center gets the totals.
3. The loop gives the leaves their values, which go out with the next step's question.

Some steps sum in combs instead (`combs.py`).
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from copac.center.learners.combs import Combs
from copac.center.learners.relay_shapes import CenterShapes, GrownShapes, ShapeSource
from copac.center.learners.relay_sums import SUMS, RelaySums
from copac.center.privacy_budget import SIDE_SHARE
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.boosting import Boosting, MeasuredModel, Step, boost
from copac.common.fitting.leaf_values import LEAF
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.solver import ROUNDS
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_numbers, pack_shape, unpack_numbers

LEAF_GRID_STEP = 1 / 32  # to which exact sums are rounded: small against the least ridge on a leaf


@dataclass(frozen=True)
class TreesParameters:
    most_trailing_values: int = 30_000  # in the leaves of a forest that is not the best model
    # A forest has a tree for every so many rows, as few steering rows would not stop it in time.
    rows_per_tree: int = 12
    # Under noise, the signal is the rows over the noise of one sum with the trees' whole budget.
    signal_per_tree: int = 25
    # While the labels may be mostly chance, more leaves or less noise would teach the trees little,
    # and would help an attacker to solve for the labels.
    uncertain_leaves: int = 8
    uncertain_privacy: float = 0.2  # of a step's share of the budget; the rest may go unspent
    uncertain_ample_rows: int = 4000  # fewer are easier to solve for, and get less in proportion
    # A quantity's Hessian shares a row's bound with the gradient, and is multiplied by this.
    quantity_hessian_scale: float = 0.4


PARAMS = TreesParameters()


class RelayTrees:
    """The `Sums` of a forest whose rows lie at the sites."""

    def __init__(self, sums: RelaySums, most_trees: int, will_join: bool, few_bytes: bool) -> None:
        """With `few_bytes`, a step has a single tree, which makes the most of each."""
        job = sums.job
        self._sums = sums
        self._sites = sums.sites
        self._schema = job.schema
        self.family = job.family
        self.rows = sums.rows
        self.noise = 0.0  # in the last step's sums
        self._forest = Forest(self.family.constant)
        self._whole_privacy = sums.privacy_by_kind["trees"]
        self._awaiting_values: list[Shape] = []

        self._shapes: ShapeSource = CenterShapes(sums) if self._sites.noised else GrownShapes(sums)
        self._combs = None if few_bytes else Combs(job.schema)

        # `_row_bound` is the most that one row adds to one tree's sums.
        if self._sites.noised:
            self._hessian_scale = 1.0 if self.family.categorical else PARAMS.quantity_hessian_scale
            self._row_bound = self.family.sensitivity(self._hessian_scale)
            params = noised_boosting(sums, self._row_bound, most_trees)
        else:
            self._hessian_scale = 1.0
            self._row_bound = self.family.max_gradient
            params = exact_boosting(sums, most_trees)
        self._joined_trees = int(SUMS.joined_share * params.trees) if will_join else 0
        # The trees are spread over the rounds, but a forest larger than usual takes more steps.
        self._trees_per_step = max(min(params.trees, Boosting.trees) / ROUNDS, 1)
        if few_bytes:
            self._trees_per_step = 1
        params = replace(params, target_error=sums.target_error)
        self._params = self._with_trees(params, params.trees - self._joined_trees)

    def _with_trees(self, params: Boosting, trees: int) -> Boosting:
        steps = round(trees / self._trees_per_step)
        return replace(params, trees=trees, steps=steps, check_every=self._sums.check_every(steps))

    async def fit(self) -> None:
        """Boosts; or once the steering rows have joined, adds the last trees if they would pay."""
        params = self._params
        if self._sums.joined:
            if not self._was_still_improving():
                return
            params = replace(params, learning_rate=params.last_rate)
            params = self._with_trees(params, self._joined_trees)
        self._sums.fits["trees"] = await boost(self, self._forest, params)

    def _was_still_improving(self) -> bool:
        """Tells whether boosting ran out of trees, with its last forest the best."""
        best = self._sums.fits["trees"]
        assert isinstance(best.model, Forest)
        return best.truncated and len(best.model.trees) >= len(self._forest.trees)

    @property
    def _trees_to_go(self) -> int:
        return self._params.trees - len(self._forest.trees)

    # What `boost` asks of its `Sums`

    @property
    def trees_left(self) -> float:
        """The trees that `--max-bytes` still allows, counting only one for each round trip."""
        return self._sums.round_trips_left

    @property
    def is_outdone(self) -> bool:
        # With many classes a tree takes many bytes, and only the best model may spend so many.
        values = sum(tree.values.size for tree in self._forest.trees)
        trailing = bool(self._sums.fits) and not self._sums.leads("trees")
        if trailing and values > PARAMS.most_trailing_values:
            return True
        return self._sums.goal_is_met

    async def step(self, trees: int, with_metrics: bool) -> Step:
        question = self._sums.ask_metrics(pb.TrialMetrics(trees=True)) if with_metrics else None
        step = await self._comb_step(trees)
        if step is None:
            step = await self._ordinary_step(trees)
        return step._replace(metrics=await self._sums.read_metrics(question))

    async def metrics(self) -> Metrics | None:
        return await self._sums.read_metrics(self._sums.ask_metrics(pb.TrialMetrics(trees=True)))

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Posts a tree's values, and adds the tree with them rounded as the sites get them."""
        # The post names no shape. It says how many of the step's shapes to pass over, as rejected.
        skipped = self._awaiting_values.index(shape)
        self._awaiting_values = self._awaiting_values[skipped + 1 :]
        post = pb.AddTree(values=pack_numbers(values), skip=skipped)
        self._sites.tell(post)
        tree = Tree(shape, unpack_numbers(post.values, *values.shape))
        self._forest.trees += (tree,)
        return tree

    def keep(self, fit: MeasuredModel) -> None:
        assert isinstance(fit.model, Forest)
        number = self._sites.number(fit.model)
        self._sites.tell(pb.KeepModel(model=number, trees=len(fit.model.trees)))
        self._sums.record_best("trees", fit)

    # The two kinds of step

    async def _ordinary_step(self, trees: int) -> Step:
        leaves = self._params.leaves
        if self._sums.uncertain:
            leaves = min(leaves, PARAMS.uncertain_leaves)
        shapes = self._shapes.next_shapes(trees, leaves)
        totals = await self._sum_leaves(shapes)
        await self._shapes.end_step(totals, self.noise)
        return Step(shapes, totals)

    async def _comb_step(self, trees: int) -> Step | None:
        """Sums in combs if it is their turn, and otherwise returns None."""
        if self._combs is None:
            return None
        # Two exact totals in one comb would differ by about the lost site's part.
        if self._sums.lost_a_site and not self._sites.noised:
            return None
        shapes = self._combs.next_shapes(self._forest.trees)[:trees]
        # Combs may all be rejected, and the last share of the budget must give trees.
        if not shapes or self._trees_to_go <= trees:
            return None
        totals = await self._sum_leaves(shapes, least_privacy=SIDE_SHARE)
        return self._combs.select(shapes, totals, self.noise)

    async def _sum_leaves(self, shapes: list[Shape], least_privacy: float = 0) -> list[Floats]:
        """Returns each shape's sums of gradients and Hessians, of shape (2, leaves, outputs).

        They are zeros if a site is lost meanwhile, so that those trees change nothing.
        """
        sites = self._sites
        query = pb.LeafSums(
            shapes=[pack_shape(shape, self._schema) for shape in shapes],
            hessian_scale=self._hessian_scale,
            equalized=sites.noised,
        )
        self._awaiting_values = shapes
        share = self._take_privacy(len(shapes), least_privacy)
        bound = self._row_bound
        if sites.noised:  # the noise is set by the length of all that a row adds
            bound *= math.sqrt(len(shapes))
        self.noise = self._sums.noise(bound, share)

        sizes = [shape.size for shape in shapes]
        totals = np.zeros((sum(sizes), 2, self._schema.outputs))
        with suppress(SiteLostError):
            totals += await self._sums.sum(query, totals.shape, bound, LEAF_GRID_STEP, share)
        hessians = totals[:, 1]
        hessians /= self._hessian_scale
        return np.split(totals.transpose(1, 0, 2), np.cumsum(sizes[:-1]), axis=1)

    def _take_privacy(self, trees: int, least_part: float) -> float:
        """Takes a step's share of the budget. Each tree gets an equal part of what is left.

        While the labels may be mostly chance, a tree gets only some of its part of the whole.
        """
        part_of_rest = max(trees / max(self._trees_to_go, 1), least_part)
        if not self._sums.uncertain:
            return self._sums.take_privacy("trees", part_of_rest)
        part_of_whole = max(trees / self._params.trees, least_part)
        allowed = PARAMS.uncertain_privacy * min(self._sums.rows / PARAMS.uncertain_ample_rows, 1)
        most = allowed * part_of_whole * self._whole_privacy
        return self._sums.take_privacy("trees", part_of_rest, most)


def exact_boosting(sums: RelaySums, most_trees: int) -> Boosting:
    """Returns the parameters for exact sums. On tables, the number of trees grows with the rows."""
    wanted = most_trees if sums.can_draw_more else sums.effective_rows / PARAMS.rows_per_tree
    return Boosting(trees=planned_trees(wanted, most_trees), ridge_rows=LEAF.ridge_rows)


def noised_boosting(sums: RelaySums, row_bound: float, most_trees: int) -> Boosting:
    """Returns the parameters for noised sums. The trees and their leaves grow with the signal."""
    signal = sums.rows / sums.noise(row_bound, sums.privacy_by_kind["trees"])
    trees = planned_trees(signal / PARAMS.signal_per_tree, most_trees)
    # With so many leaves, an average leaf's Hessian is as large as its noise.
    leaves = signal / trees**0.5 * sums.job.family.constant_hessian.mean()
    return Boosting(
        trees=trees,
        leaves=int(np.clip(leaves, 2, Boosting.leaves)),
    )


def planned_trees(wanted: float, most: int) -> int:
    """Returns the trees of a forest, which has at least one for each round if it may."""
    return min(max(int(wanted), ROUNDS), most)
