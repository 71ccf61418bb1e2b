"""The sites of a relay's mixture, as one weighted table that answers in sums."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import rows_for
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP
from copac.common.fitting.boosting import Boosting, Fit
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.random_shapes import random_shape
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_numbers, pack_shape, unpack_numbers

FEWEST_ROWS, MOST_ROWS = 20, 1_000_000  # that a simulated site draws, and that all do together
LEAF_STEP = 1 / 32  # of an exact grid: small against the least ridge on a leaf
METRIC_STEPS = 2**39 - 2**29  # of an exact grid, either side of zero
RESERVED_STEPS = 1.5  # of a byte budget, for the last look at the trees
OFFSET = 0.01  # the spread of the first scores around the constant model's
MAX_LOSS = 3.0  # of a steering row, under noise
LOOKS = 8  # at the steering rows, that their privacy budget is divided over


@dataclass(frozen=True)
class LeafTerms:
    """What a tree's sums are asked on. Under noise, `bound` is a row's gradient and Hessian's."""

    bound: float
    hessian_scale: float = 1.0
    share: float = 0.0
    leaves: int = Boosting.leaves


class RelaySums:
    """The remote `Sums`. Each shape is grown while the one before it is summed."""

    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self._job, self.loss, members = job, job.loss, job.members
        sample = job.settings.sample
        wanted = sample << goal.effort if sample else rows_for(job, mixture, goal, 1)
        self._counts = counts = {
            site: members[site].rows(max(FEWEST_ROWS, math.ceil(share * min(wanted, MOST_ROWS))))
            for site, share in mixture.items()
        }
        offset = job.random.normal(0, OFFSET)
        mixture.tell(
            {
                s: pb.Begin(training_rows=n, steering_rows=n // 4, offset=offset)
                for s, n in counts.items()
            }
        )
        self.start = Forest(job.loss.constant + np.float32(offset))
        more = any(members[site].can_draw for site in mixture)
        self.can_grow, self.most_rows = more and wanted < MOST_ROWS, max(counts.values())
        # Under noise a subject's rows weigh 1 together.
        self._units = {s: members[s].subjects(1) if mixture.noised else 1 for s in mixture}
        # The sums are scaled to as many equally weighted rows as would be worth the same.
        weights = {s: share / max(counts[s] * self._units[s], 1) for s, share in mixture.items()}
        self.rows = 1 / sum(weights[site] * share for site, share in mixture.items())
        self.sites = mixture.subset({site: w * self.rows for site, w in weights.items()})
        self._gains = dict.fromkeys(mixture, math.inf)  # of the shape that each site last grew
        self._next: tuple[Shape, str] | None = None  # with the site that grew it
        self._look_share = goal.privacy * mixture.privacy_left(steering=True) / LOOKS
        self.terms = LeafTerms(self.loss.max_gradient)
        self.steps, self._cost = 0, 0.0

    @property
    def noise(self) -> float:
        return self.sites.noise(self.terms.bound, self.terms.share)

    @property
    def steps_left(self) -> float:
        """Goes by what the steps so far have cost."""
        steps = self._job.budget.left / self._cost - RESERVED_STEPS if self._cost else math.inf
        share = self.terms.share
        return min(steps, self.sites.privacy_left() / share + 1e-6) if share else steps

    def begin_step(self) -> None:
        if not self.sites:
            raise SiteLostError
        self._job.board.next_step()
        self.steps += 1

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        job, terms, before = self._job, self.terms, self._job.budget.total
        self.begin_step()
        grown = None
        if job.settings.privacy == "strict":
            shape, author = random_shape(job.schema, job.random, terms.leaves), ""
        else:
            # Until a site has grown one, a stump at least mends the intercept.
            shape, author = self._next or (random_shape(job.schema, job.random, 2), "")
            grower, self._next = self._pick_grower(), None
            grown = self.sites.only([grower]).each(
                pb.GrowTree(leaves=terms.leaves), pb.TreeShape, job.shape
            )
        looked = self._look(pb.TrialMetrics(trees=True)) if steer else None
        query = pb.LeafSums(shape=pack_shape(shape, job.schema), hessian_scale=terms.hessian_scale)
        size = shape.size, 2, job.schema.outputs
        summed = self.sites.sum(query, size, terms.bound, self.rows, LEAF_STEP, terms.share)
        totals: Floats = np.zeros((2, shape.size, job.schema.outputs))
        metrics = None
        with suppress(SiteLostError):  # the tree is lost with the site, and gets no values
            if grown:
                self._next = job.shape(grower, (await grown)[grower]), grower
            totals = (await summed).transpose(1, 0, 2)
            totals[1] /= terms.hessian_scale
            metrics = await self._read(looked)
            ridge = 1 + self.noise
            self._gains[author] = float((totals[0] ** 2 / (totals[1].clip(0) + ridge)).sum())
        if before < math.inf:
            values = shape.size * job.schema.outputs * len(self.sites)  # still to be sent
            self._cost = max(0.9 * self._cost, before - job.budget.total + values)
        return shape, totals, metrics

    async def metrics(self, model: Model | None = None) -> Metrics | None:
        query = (
            pb.TrialMetrics(model=self.sites.send(model)) if model else pb.TrialMetrics(trees=True)
        )
        with suppress(SiteLostError):
            return await self._read(self._look(query))
        return None

    def add(self, shape: Shape, values: Floats) -> Tree:
        self.sites.tell(post := pb.AddTree(values=pack_numbers(values)))
        return Tree(shape, unpack_numbers(post.values, *values.shape))

    def keep(self, fit: Fit) -> None:
        model, error = fit.model, fit.metrics.error if fit.metrics.rows else None
        if isinstance(model, Forest):
            self.sites.tell(pb.KeepTrees(model=self.sites.number(model), trees=len(model.trees)))
        self._job.best = Learned(model, error, noised=self.sites.noised)
        if error is not None:
            self._job.board.progress(self.loss.reported(error))

    def _pick_grower(self) -> str:
        """Draws a site by its weight and by the gain of its last shape, new sites first."""
        names = list(self.sites)
        gains = np.array([self._gains[site] for site in names])
        gains = gains.clip(1e-9, 2 * gains[gains < math.inf].max(initial=1e-9))
        odds = gains * [self.sites[site] * max(self._counts[site], 1) for site in names]
        return names[self._job.random.choice(len(names), p=odds / odds.sum())]

    def _look(self, query: pb.TrialMetrics) -> Question[Floats] | None:
        """Asks for the totals on the steering rows, unless their privacy budget is spent."""
        self._bound = CLIP**2
        if self.sites.noised:
            if self.sites.privacy_left(steering=True) < self._look_share * (1 - 1e-6):
                return None
            query.max_loss = MAX_LOSS
            self._bound = math.hypot(1, MAX_LOSS, 1 if self.loss.categorical else 2 * MAX_LOSS)
        step = self._bound * self.rows / METRIC_STEPS
        return self.sites.sum(query, (3,), self._bound, self.rows, step, self._look_share)

    async def _read(self, looked: Question[Floats] | None) -> Metrics | None:
        if looked is None:
            return None
        totals, members = await looked, self._job.members
        if noise := self.sites.noise(self._bound, self._look_share):
            # How many subjects steer is known, and a noised count would only blur it.
            rows = {
                site: members[site].rows(self._counts[site] // 4, "steering") for site in self.sites
            }
            totals[0] = sum(self.sites[s] * self._units[s] * n for s, n in rows.items())
        return replace(Metrics.of(totals), noise=noise / max(totals[0], 1), sites=len(self.sites))
