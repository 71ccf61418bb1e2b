"""Gradient boosting in which tree shapes travel and rows stay.

One site grows each tree's shape on its own gradients. Every site sums its gradients in that
shape's leaves, and the center posts the Newton values, so each tree is fitted to all the rows.
Each shape is grown while the one before it is summed, so a tree takes one round trip.
"""

import math

from copac.center.job import Job
from copac.center.learners.relay_sites import (
    Fit,
    Purse,
    Sites,
    Steering,
    ask_sums,
    sums_of,
)
from copac.common import pb
from copac.common.fitting.boosting import LEAVES, RIDGE, Patience, newton, slack_for, trees_win
from copac.common.protocol.packing import pack_numbers, unpack_shape

LAST_RATE = 0.5
DOUBT = 80  # the ridge, in average rows: a shape flatters the sums of the site that grew it
STRIDE = 5  # trees between looks at the steering rows
BLIND_TREES = 30  # where no site has enough steering rows to report on
FRAMING = 100  # bytes around a step's posts and reply, for each site


async def fit_trees(job: Job, sites: Sites, most: int, linear: Fit | None) -> Fit:
    """The sites go on holding the linear model, if there is one, until the trees beat it."""
    board, purse = job.board, job.state(Purse)
    cost: float = len(sites.names) * (LEAVES * (2 + 3 * job.schema.outputs) + FRAMING)  # a tree's
    horizon = max(1, min(most, purse.left / cost))
    judge, losses = Judge(job, sites, linear), sites.shares
    shape = b""  # a single leaf
    for trees in range(most):
        before = purse.left
        if before < 2.5 * cost:
            break
        board.next_step()
        grower = job.random.choice(len(losses), p=losses / losses.sum())
        board.tell(pb.GrowShape(), [sites.names[grower]])
        leaves = unpack_shape(shape, job.schema).size
        post = pb.SumLeaves(shape=shape, steer=trees % STRIDE == 0)
        replies = await ask_sums(job, post, sites.names, leaves)
        shape = replies[grower].next_shape
        if post.steer:
            if judge.stops(trees, replies):
                return Fit(judge.held, trees, cut_short=False)
            losses = sites.shares * [reply.standing.training_loss + 1e-9 for reply in replies]
        gradient, curvature = sites.total(sums_of(reply, leaves, job.schema) for reply in replies)
        ridge = (DOUBT * curvature.sum(axis=0) / sites.rows).clip(min=RIDGE)
        values = pack_numbers(newton(gradient, curvature, pace(trees, horizon), ridge))
        board.tell(pb.SetLeaves(values=values), sites.names)
        if before < math.inf:
            cost = max(0.9 * cost, before - purse.left)
    else:
        trees = most
    last_look = pb.SumLeaves(steer=True)
    stopped = judge.stops(trees, await ask_sums(job, last_look, sites.names, 1))
    return Fit(judge.held, trees, cut_short=not stopped)


def pace(trees: int, horizon: float) -> float:
    """The learning rate, which starts higher the fewer trees a job can afford, and rises.

    A noisy table needs small steps, and stops early. One that goes on can take large ones.
    """
    first = min(2 / math.sqrt(horizon), 1)
    return first + max(LAST_RATE - first, 0) * min(trees / horizon, 1)


class Judge:
    """Keeps the sites holding the best model so far, and says when to stop."""

    def __init__(self, job: Job, sites: Sites, linear: Fit | None) -> None:
        self._board, self._sites = job.board, sites
        self._linear = self._held = linear.steering if linear else None
        self._patience = Patience(math.inf)
        self._lowest: list[float] = []  # the best loss so far, at each look

    def stops(self, trees: int, replies: list[pb.LeafSums]) -> bool:
        now, linear = self._sites.steering([reply.standing for reply in replies]), self._linear
        self._patience.slack = slack_for(now.rows)
        spent = self._patience.spent(trees, now.loss) if now.rows else trees >= BLIND_TREES
        reached = now.reaches(self._sites.target)
        best = self._patience.kept == trees or not now.rows
        if reached or (best and (not linear or trees_win(now.loss, linear.loss, now.rows))):
            self._held = now
            self._board.tell(pb.HoldTrees(trees=trees), self._sites.names)
        if self._held and self._held.rows:
            self._board.progress(self._held.error)
        self._lowest.append(self._patience.best)
        return reached or spent or self._outclassed()

    def _outclassed(self) -> bool:
        """Whether twice what the later half of the trees gained would still not catch up."""
        halfway, now = self._lowest[len(self._lowest) // 2], self._lowest[-1]
        early = len(self._lowest) < 6
        return not early and bool(self._linear and now - 2 * (halfway - now) > self._linear.loss)

    @property
    def held(self) -> Steering:
        assert self._held, "the first look always leaves a model in hand"
        return self._held
