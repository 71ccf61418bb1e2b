"""The sites of a relay's mixture, as one weighted table that answers in sums."""

import math
from contextlib import suppress

import numpy as np
from google.protobuf.message import Message

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import rows_for
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP
from copac.common.fitting.boosting import Fit
from copac.common.fitting.metrics import Metrics
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_numbers, unpack_numbers, unpack_shape

FEWEST_ROWS, MOST_ROWS = 20, 1_000_000  # that a simulated site draws, and that all do together
LEAF_STEP = 1 / 32  # of the grid: small against the least ridge on a leaf
GRADIENT_STEPS, METRIC_STEPS = 2**31 - 2**21, 2**39 - 2**29  # either side of zero
RESERVED_STEPS = 1.5  # of a byte budget, for the last look at the trees


class RelaySums:
    """The remote `Sums`. Each shape is grown while the one before it is summed."""

    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self._job, self.loss, members = job, job.loss, job.members
        sample = job.settings.sample
        wanted = sample << goal.effort if sample else rows_for(job, mixture, goal, 1)
        self._counts = {
            site: members[site].rows(max(FEWEST_ROWS, math.ceil(share * min(wanted, MOST_ROWS))))
            for site, share in mixture.items()
        }
        mixture.tell(
            {s: pb.Begin(training_rows=n, steering_rows=n // 4) for s, n in self._counts.items()}
        )
        more = any(members[site].can_draw for site in mixture)
        self.can_grow, self.most_rows = more and wanted < MOST_ROWS, max(self._counts.values())
        # The sums are scaled to as many equally weighted rows as would be worth the same.
        weights = {site: share / max(self._counts[site], 1) for site, share in mixture.items()}
        self.rows = 1 / sum(weights[site] * share for site, share in mixture.items())
        self.sites = mixture.subset({site: w * self.rows for site, w in weights.items()})
        self._gains = dict.fromkeys(mixture, math.inf)  # of the shape that each site last grew
        self._next = b"", ""  # a shape, at first a single leaf, and the site that grew it
        self.steps, self._cost = 0, 0.0

    @property
    def steps_left(self) -> float:
        """Goes by what the steps so far have cost."""
        return self._job.budget.left / self._cost - RESERVED_STEPS if self._cost else math.inf

    def gradient(self, weights: Floats) -> Question[Floats]:
        self._begin_step()
        query, bound = pb.Gradient(weights=weights.ravel().tolist()), CLIP * self.loss.max_gradient
        step = bound * self.rows / GRADIENT_STEPS
        return self.sites.sum(query, weights.shape, bound, self.rows, step)

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        schema, budget = self._job.schema, self._job.budget
        while True:
            self._begin_step()
            before, (packed, author), grower = budget.total, self._next, self._pick_grower()
            shape, self._next = unpack_shape(packed, schema), (b"", "")
            grown = self.sites.only([grower]).each(pb.GrowTree(), pb.TreeShape, self._job.shape)
            metrics = self._metric_totals(pb.TrialMetrics(trees=True)) if steer else None
            size, bound = (2, shape.size, schema.outputs), self.loss.max_gradient
            summed = self.sites.sum(pb.LeafSums(shape=packed), size, bound, self.rows, LEAF_STEP)
            with suppress(SiteLostError):  # the step is lost with the site; go on with the next
                self._next = (await grown)[grower].shape, grower
                totals = await summed
                break
        if before < math.inf:
            values = shape.size * schema.outputs * len(self.sites)  # still to be sent
            self._cost = max(0.9 * self._cost, before - budget.total + values)
        self._gains[author] = float((totals[0] ** 2 / (totals[1].clip(0) + 1)).sum())
        return shape, totals, Metrics.of(await metrics) if metrics else None

    async def metrics(self, model: Model | None = None) -> Metrics:
        """Of a model, or else of the trees so far."""
        query: Message = pb.TrialMetrics(trees=True)
        if model:
            query = pb.TrialMetrics(model=self.sites.send(model))
        while self.sites:
            with suppress(SiteLostError):
                return Metrics.of(await self._metric_totals(query))
        raise SiteLostError

    def add(self, shape: Shape, values: Floats) -> Tree:
        self.sites.tell(post := pb.AddTree(values=pack_numbers(values)))
        return Tree(shape, unpack_numbers(post.values, *values.shape))

    def keep(self, fit: Fit) -> None:
        model, error = fit.model, fit.metrics.error if fit.metrics.rows else None
        if isinstance(model, Forest):
            self.sites.tell(pb.KeepTrees(model=self.sites.number(model), trees=len(model.trees)))
        self._job.best = Learned(model, error)
        if error is not None:
            self._job.board.progress(self.loss.reported(error))

    def _begin_step(self) -> None:
        if not self.sites:
            raise SiteLostError
        self._job.board.next_step()
        self.steps += 1

    def _pick_grower(self) -> str:
        """Draws a site by its weight and by the gain of its last shape, new sites first."""
        names = list(self.sites)
        gains = np.array([self._gains[site] for site in names])
        gains = gains.clip(1e-9, 2 * gains[gains < math.inf].max(initial=1e-9))
        odds = gains * [self.sites[site] * max(self._counts[site], 1) for site in names]
        return names[self._job.random.choice(len(names), p=odds / odds.sum())]

    def _metric_totals(self, query: Message) -> Question[Floats]:
        return self.sites.sum(query, (3,), CLIP**2, self.rows, CLIP**2 * self.rows / METRIC_STEPS)
