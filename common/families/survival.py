"""The piecewise-exponential family, for the time to an event that may be censored.

Cox's partial likelihood ties each row to the others, so no subject's part in it is bounded. This
likelihood is a sum over rows, and so serves every kind of model at every level of privacy.
"""

import math
from copy import copy

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.errors import require
from copac.common.families.family import Family, Label
from copac.common.families.links import LOG
from copac.common.settings.survival import MOST_HORIZONS, SURVIVAL
from copac.common.stats.hazard import MOST_CUTS, BaselineHazard, hazard_ratios
from copac.common.stats.survival_scoring import SurvivalScoring


class PiecewiseExponential(Family):
    """Scores are logarithms of hazard ratios, against the schema's baseline hazard.

    A row's expected events Λ are its hazard ratio times the baseline's hazard up to its time. Its
    loss is half the Poisson deviance of its event d, so its gradient is Λ − d and its Hessian Λ.
    It is not registered for `--family`, as a regression has Cox's model, which needs no intervals.
    """

    name = SURVIVAL
    task = SURVIVAL
    link = LOG
    max_hessian = 0.5
    # Under noise a gradient is clipped at this. An event's is at most 1 while Λ is under 2.
    usual_gradient = 1.1
    blend_gradient_bound = 2.0

    def __init__(self, label: Label, survival: pb.Survival) -> None:
        super().__init__(label)
        check_hazard(survival)
        require(0 < survival.event_share <= 1, "the share of events is wrong")
        self.baseline = BaselineHazard.of(survival)
        self.scoring = SurvivalScoring(survival)
        self.constant = np.zeros(1)
        self._event_share = share = survival.event_share
        self.constant_loss = share * (1 - math.log(share)) - (1 - np.euler_gamma) * share**2

    def with_baseline(self, baseline: BaselineHazard) -> "PiecewiseExponential":
        family = copy(self)
        family.baseline = baseline
        return family

    def row_losses(self, y: Array, scores: Floats) -> Floats:
        expected, events = self.baseline.expected(y, scores[:, 0]), y[:, 1]
        return np.asarray(expected - events - np.log(np.where(events > 0, expected, 1)))

    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        expected = self.baseline.expected(y, scores[:, 0])[:, None]
        return expected - y[:, 1:], expected

    @property
    def constant_hessian(self) -> Floats:
        return np.array([self._event_share])

    def predict(self, scores: Floats) -> Array:
        """Returns each row's hazard ratio, which is higher for an earlier event."""
        return hazard_ratios(scores[:, 0])

    def residuals(self, y: Array, scores: Floats) -> Floats:
        """Returns the expected events less the event: the martingale residual, negated."""
        return self.row_derivatives(y, scores)[0]

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        return np.full((len(scores), 1), math.hypot(self.usual_gradient, hessian_scale))


def check_hazard(wire: pb.Survival) -> None:
    """Raises unless a peer's or a file's terms give a hazard and times to measure it at."""
    for times in (wire.cuts, wire.quantiles, wire.horizons):
        steps = np.diff([0, *times])
        require(len(times) <= MOST_CUTS and np.isfinite(steps).all(), "the times are wrong")
        require((steps > 0).all(), "the times do not rise")
    require(wire.quantiles and 0 < len(wire.horizons) <= MOST_HORIZONS, "the times are wrong")
    require(len(wire.rates) == len(wire.cuts) + 1, "the hazard has the wrong size")
    require(all(0 < rate < math.inf for rate in wire.rates), "a hazard is not positive")
