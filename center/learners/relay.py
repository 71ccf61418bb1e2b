"""The relay learner: gradient boosting in which tree shapes travel and rows stay.

One site grows each tree's shape on its own gradients. Every site sums its gradients in that
shape's leaves, and the center posts the Newton values, so each tree is fitted to all the rows.
A linear model is fitted by L-BFGS on summed gradients.
"""

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners.relay_sites import (
    Purse,
    Sites,
    Steering,
    ask_shape,
    ask_sums,
    check_standing,
    sums_of,
)
from copac.center.registry import learner
from copac.common import pb
from copac.common.boosting import (
    LEAVES,
    MOST_TREES,
    RATE,
    Patience,
    newton,
    trees_win,
    worth_a_linear_fit,
)
from copac.common.descent import MOST_STEPS, Descent
from copac.common.models import checked
from copac.common.packing import pack_numbers

STRIDE = 5  # trees between looks at the steering rows
BLIND_TREES = 30  # where no site has enough steering rows to report on
FRAMING = 80  # a generous guess at the bytes around a question and its answer


@learner("relay", sends_rows=False, models=("auto", "trees", "linear"))
async def relay(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    sites, kind, purse = Sites(job, mixture, goal), job.settings.model, job.state(Purse)
    held, stinted = None, False
    if kind == "linear":
        held, stinted = await fit_linear(job, sites, purse.left)
    elif kind == "auto" and worth_a_linear_fit(job.schema, sites.most_rows):
        held, stinted = await fit_linear(job, sites, purse.left / 5)
    if not held or (kind == "auto" and held.rows and not held.reaches(sites.target)):
        held, stinted = await fit_trees(job, sites, held)
    return Learned(
        error=held.error if held.rows else None,
        can_grow=sites.can_grow or stinted or held.reaches(sites.target),
    )


async def fit_linear(job: Job, sites: Sites, budget: float) -> tuple[Steering | None, bool]:
    """Returns how the model does, and whether the budget cut it short."""
    board, size = job.board, (job.schema.features, job.schema.outputs)
    affordable = budget / len(sites.names) / (8 * size[0] * size[1] + FRAMING) - 1
    if affordable < 3 and job.settings.model == "auto":
        return None, True
    descent, steps = Descent(np.zeros(size), sites.rows), job.settings.steps or MOST_STEPS
    stinted = affordable < steps
    for _ in range(int(min(affordable, steps))):
        board.next_step()
        post = pb.FindSlope(weights=descent.trial.ravel().tolist())
        slopes = await board.ask(
            post, sites.names, pb.Slope, lambda _, r: checked(r.gradient, *size)
        )
        if not descent.advance(sites.total([checked(r.gradient, *size) for r in slopes.values()])):
            stinted = False
            break
    hold = pb.HoldLinear(weights=descent.point.ravel().tolist())
    standings = await board.ask(hold, sites.names, pb.RelayStanding, check_standing)
    steering = sites.steering(list(standings.values()))
    if steering.rows:
        board.progress(steering.error)
    return steering, stinted


async def fit_trees(job: Job, sites: Sites, linear: Steering | None) -> tuple[Steering, bool]:
    """The sites go on holding the linear model, if there is one, until the trees beat it."""
    board, purse = job.board, job.state(Purse)
    cost = len(sites.names) * (LEAVES * (2 + 3 * job.schema.outputs) + FRAMING)  # of a tree
    most = job.settings.steps or MOST_TREES
    rate = pace(min(most, purse.left / cost))
    held, patience, losses = linear, Patience(np.inf), sites.shares
    for trees in range(most + 1):
        board.next_step()
        before, stinted = purse.left, purse.left < 3 * cost
        last = stinted or trees == most
        shape, leaves = b"", 1  # the last step only looks
        if not last:
            grower = sites.names[job.random.choice(len(losses), p=losses / losses.sum())]
            shape, leaves = await ask_shape(job, pb.GrowShape(), grower)
        steer = last or trees % STRIDE == 0
        replies = await ask_sums(job, pb.SumLeaves(shape=shape, steer=steer), sites.names, leaves)
        if steer:
            standings = [reply.standing for reply in replies.values()]
            losses = sites.shares * [standing.training_loss + 1e-12 for standing in standings]
            now = sites.steering(standings)
            done = patience.spent(trees, now.loss) if now.rows else trees >= BLIND_TREES
            reached = now.reaches(sites.target)
            best = patience.kept == trees or not now.rows
            if reached or (best and (not linear or trees_win(now.loss, linear.loss, now.rows))):
                held = now
                board.tell(pb.HoldTrees(trees=trees), sites.names)
            if held and held.rows:
                board.progress(held.error)
            if done or reached or last:
                break
        gradient, curvature = sites.total(
            [sums_of(r, leaves, job.schema) for r in replies.values()]
        )
        board.tell(
            pb.SetLeaves(values=pack_numbers(newton(gradient, curvature, rate))), sites.names
        )
        if before < np.inf:
            cost = max(0.9 * cost, before - purse.left)
    assert held
    return held, stinted


def pace(trees: float) -> float:
    """The learning rate: the fewer trees a job can afford, the more each must do."""
    return float(np.clip(2.5 / np.sqrt(max(trees, 1)), RATE, 0.8))
