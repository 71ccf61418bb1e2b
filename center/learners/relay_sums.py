"""The sites of a relay's mixture, as one weighted table that several models are fitted to."""

import math
from collections.abc import Coroutine, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.learners.sizes import rows_for
from copac.center.sites import Question, SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP
from copac.common.fitting.boosting import EarlyStopping, Fit
from copac.common.fitting.metrics import Metrics

FEWEST_ROWS, MOST_ROWS = 20, 1_000_000  # that a simulated site draws, and that all do together
METRIC_STEPS = 2**39 - 2**29  # of an exact grid, either side of zero
RESERVED_STEPS = 2.5  # of a byte budget, for the last looks and the blend
OFFSET = 0.01  # the spread of the first scores around the constant model's
MAX_LOSS = 3.0  # of a steering row, under noise
LOOKS, LOOK_SHARE = 16, 0.5  # at the steering rows under noise, and their part of its budget
# Times the best model's loss, at which another would add nothing. Their noises differ, and so
# cancel in a blend.
OUTCLASSED = {False: 1.4, True: 1.9}


class RelaySums:
    """Holds what the models share: the rows, the round trips, and the budgets."""

    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self.job, members, sample = job, job.members, job.settings.sample
        wanted = sample << goal.effort if sample else rows_for(job, mixture, goal, 1)
        self.counts = counts = {
            site: members[site].rows(max(FEWEST_ROWS, math.ceil(share * min(wanted, MOST_ROWS))))
            for site, share in mixture.items()
        }
        self.offset = offset = np.float32(job.random.normal(0, OFFSET))
        begin = {s: pb.Begin(training_rows=n, steering_rows=n // 4) for s, n in counts.items()}
        for post in begin.values():
            post.offset = float(offset)
        mixture.tell(begin)
        self.can_grow = any(members[site].can_draw for site in mixture) and wanted < MOST_ROWS
        # Under noise a subject's rows weigh 1 together.
        self._units = {s: members[s].subjects(1) if mixture.noised else 1 for s in mixture}
        # The sums are scaled to as many equally weighted rows as would be worth the same.
        weights = {s: share / max(counts[s] * self._units[s], 1) for s, share in mixture.items()}
        self.rows = 1 / sum(weights[site] * share for site, share in mixture.items())
        self.sites = mixture.subset({site: w * self.rows for site, w in weights.items()})
        # Rare events leave the rows worth less.
        self.worth = self.rows * min(
            float(job.family.constant_hessian.sum()) / job.family.max_hessian, 1
        )
        # Under label noise, the first model to look good enough is likely to be flattered.
        noisy = any(members[site].noise for site in mixture)
        self.target = None if noisy or not goal.epsilon else goal.epsilon / 2**goal.effort
        self.privacy: dict[str, float] = {}  # the share of the budget that each model has left
        self.steering_privacy = (
            goal.privacy / (1 if goal.last else 2) * mixture.privacy_left(steering=True)
        )
        self._look_share = LOOK_SHARE * self.steering_privacy / LOOKS
        self.fits: dict[str, Fit] = {}  # each kind's best model so far
        self.joined, self._cost = False, 0.0

    async def together(self, fitting: Mapping[str, Coroutine[Any, Any, object]]) -> None:
        """Runs the fits side by side, so that each round trip carries a question of every one."""
        board, running = self.job.board, dict(fitting)
        with ExitStack() as stack:
            stack.callback(setattr, board, "sharing", False)
            for fit in running.values():
                stack.callback(fit.close)
            while running:
                if not self.sites:
                    raise SiteLostError
                before, board.sharing = board.budget.total, True
                for kind, fit in list(running.items()):
                    try:
                        fit.send(None)
                    except StopIteration:
                        del running[kind]
                        self._pass_on(self.privacy.pop(kind, 0))
                if running:
                    board.next_step()
                    await board.flush()
                    if before < math.inf:
                        self._cost = max(0.9 * self._cost, before - board.budget.total)

    @property
    def steps_left(self) -> float:
        """How many more round trips `--max-bytes` allows, by what those so far have cost."""
        return self.job.budget.left / self._cost - RESERVED_STEPS if self._cost else math.inf

    def take(self, kind: str, part: float) -> float:
        """Takes a part of what a kind of model has left of the privacy budget."""
        share = self.privacy.get(kind, 0) * min(part, 1)
        self.privacy[kind] = self.privacy.get(kind, 0) - share
        return share

    def join(self) -> None:
        self.sites.tell(pb.Join())
        self.joined = True

    def keep(self, kind: str, fit: Fit) -> None:
        """Takes a kind's best model so far, which the sites hold."""
        self.fits[kind] = fit
        if fit is self.leader and not self.joined:
            error = fit.metrics.error if fit.metrics.rows else None
            self.job.best = Learned(fit.model, error, noised=self.sites.noised)
            if error is not None:
                self.job.sites.record_error(self.job.family.reported_error(error))

    @property
    def leader(self) -> Fit:
        """The best model, of those that were measured at the fewest sites."""
        return min(
            self.fits.values(), key=lambda f: (not f.metrics.rows, f.metrics.sites, f.metrics.loss)
        )

    def outclassed(self, loss: float, sites: int) -> bool:
        best = self.leader.metrics
        least = OUTCLASSED[self.sites.noised] * (best.loss + 2 * best.noise) + 2 * best.noise
        return bool(best.rows) and best.sites == sites and loss > least + 3 / best.rows

    def hopeless(self, stopping: EarlyStopping) -> bool:
        won = bool(self.fits) and self.leader.metrics.reaches(self.target)
        return won or (bool(self.fits) and self.outclassed(stopping.hope, stopping.now.sites))

    def look(self, query: pb.TrialMetrics) -> Question[Floats] | None:
        """Asks for the steering rows' totals, unless they have joined or spent their budget."""
        share = self._look_share * self.sites.noised
        if self.joined or self.steering_privacy < 2 * share:
            return None
        self.steering_privacy -= share
        if share:
            query.max_loss = MAX_LOSS
        step = self._bound * self.rows / METRIC_STEPS
        return self.sites.sum(query, (3,), self._bound, self.rows, step, share)

    async def read(self, looked: Question[Floats] | None) -> Metrics | None:
        """The answer to a `look`; none if it was lost with a site."""
        with suppress(SiteLostError):
            if looked:
                totals, noise = await looked, self.sites.noise(self._bound, self._look_share)
                # How many subjects steer is known, and a noised count would only blur it.
                totals[0] = self.steering_rows if noise else totals[0]
                noise /= max(totals[0], 1)
                return replace(Metrics.of(totals), noise=noise, sites=len(self.sites))
        return None

    @property
    def steering_rows(self) -> float:
        members, sites = self.job.members, self.sites
        rows = {site: members[site].rows(self.counts[site] // 4, "steering") for site in sites}
        return sum(sites[site] * self._units[site] * count for site, count in rows.items())

    @property
    def _bound(self) -> float:
        if not self.sites.noised:
            return CLIP**2
        return math.hypot(1, MAX_LOSS, 1 if self.job.family.categorical else 2 * MAX_LOSS)

    def _pass_on(self, share: float) -> None:
        total = sum(self.privacy.values())
        for kind in self.privacy if total else ():
            self.privacy[kind] *= 1 + share / total
