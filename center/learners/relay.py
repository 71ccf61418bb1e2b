"""The relay learner, which sends no row: a linear model, boosted trees, or the better of both."""

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners.relay_sites import Fit, Purse, Sites, Steering, check_standing
from copac.center.learners.relay_trees import fit_trees
from copac.center.registry import learner
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.table import normalize_text
from copac.common.fitting.boosting import MOST_TREES, trees_win, worth_a_linear_fit
from copac.common.fitting.solver import LBFGS, MOST_STEPS
from copac.common.models.model import checked

LINEAR_SHARE = 0.2  # of --steps and --max-bytes, when trees are still to come
FRAMING = 60  # bytes around a step's post and reply, for each site


@learner("relay", sends_rows=False, models=("auto", "trees", "linear"))
async def relay(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    sites, kind, cap = Sites(job, mixture, goal), job.settings.model, job.settings.steps
    weights = job.schema.features * job.schema.outputs
    affordable = job.state(Purse).left / len(sites.names) / (8 * weights + FRAMING)
    steps, fit = min(affordable * 0.95 - 1, cap or np.inf), None
    if kind == "auto":
        steps = steps * LINEAR_SHARE if worth_a_linear_fit(job.schema, sites.most_rows) else 0
    if kind == "linear" or (kind == "auto" and steps >= 3):
        fit = await fit_linear(job, sites, int(min(steps, cap or MOST_STEPS)))
    if not fit or (kind == "auto" and improvable(fit.steering, sites.target)):
        most = cap - (fit.steps if fit else 0) if cap else MOST_TREES << min(goal.effort, 3)
        fit = await fit_trees(job, sites, most, fit)
    return Learned(
        error=fit.steering.error if fit.steering.rows else None,
        can_grow=sites.can_grow or fit.cut_short or fit.steering.reaches(sites.target),
    )


def improvable(linear: Steering, target: float | None) -> bool:
    """Whether a better model is wanted, and the steering rows could show that trees are one."""
    return not linear.reaches(target) and trees_win(0, linear.loss, linear.rows)


async def fit_linear(job: Job, sites: Sites, most: int) -> Fit:
    """L-BFGS on the sites' summed gradients."""
    board, size = job.board, (job.schema.features, job.schema.outputs)
    usual = job.state(usual_features)

    def gradient(site: str, reply: pb.Slope) -> Floats:
        # A site withholds the features that are the same in all its rows. Their sums follow from
        # the intercept's, and without them the gradient would be that of no loss at all.
        shown = checked(reply.gradient, *size)
        return np.where(shown, shown, np.outer(usual[site], shown[-1]))

    descent, steps, going = LBFGS(np.zeros(size), sites.rows), 0, True
    while going and steps < most:
        board.next_step()
        steps += 1
        post = pb.FindSlope(weights=descent.trial.ravel().tolist())
        slopes = await board.ask(post, sites.names, pb.Slope, gradient)
        going = descent.advance(sites.total(gradient(*slope) for slope in slopes.items()))
    hold = pb.HoldLinear(weights=descent.point.ravel().tolist())
    standings = await board.ask(hold, sites.names, pb.RelayStanding, check_standing)
    steering = sites.steering(list(standings.values()))
    if steering.rows:
        board.progress(steering.error)
    return Fit(steering, steps, cut_short=going)


def usual_features(job: Job) -> dict[str, Floats]:
    """The features of each site's typical row, as far as its offer described one."""
    schema = job.schema
    typical = np.full((len(job.members), len(schema.columns)), np.nan, np.float32)
    places = {normalize_text(column.name): j for j, column in enumerate(schema.columns)}
    codes = [
        {normalize_text(word): i for i, word in enumerate(c.categories)} for c in schema.columns
    ]
    for row, member in zip(typical, job.members.values(), strict=True):
        for summary in member.offer.columns:
            j, column = places.get(normalize_text(summary.column.name)), summary.column
            if j is not None and summary.counts and schema.text[j]:
                row[j] = codes[j].get(
                    normalize_text(column.categories[np.argmax(summary.counts)]), np.nan
                )
            elif j is not None and summary.counts:
                row[j] = column.center
    return dict(zip(job.members, schema.design(typical), strict=True))
