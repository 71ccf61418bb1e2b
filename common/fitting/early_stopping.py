"""Early stopping: follows a model's loss on the steering rows, which are the validation rows."""

import math
from dataclasses import dataclass

from copac.common.families.family import Family
from copac.common.fitting.metrics import Metrics


@dataclass(frozen=True, kw_only=True)
class StoppingRule:
    """When a fit stops. A step is a tree of a forest, or a round of a network."""

    target_error: float | None = None  # stop once the steering error is surely below this
    steps_without_steering: int = 30  # how many are taken if there are no steering rows
    check_every: int = 1  # steps between two measurements of the steering loss
    patience: int = 30  # stop after so many steps without progress
    progress_share: float = 0.005  # progress is a fall by this share of the loss, plus
    progress_floor: float = 5e-4  # this share of a constant model's loss
    # A later model counts as equal to the best while its loss is within both of these together:
    chance_margin: float = 1.5  # in log-likelihood of all steering rows
    noise_margin: float = 3.0  # in standard deviations of the privacy noise


class EarlyStopping:
    """Tells how many steps give the best model, and when more steps will not pay."""

    def __init__(self, rule: StoppingRule, family: Family, rival: Metrics | None = None) -> None:
        """With the metrics of a `rival`, only a model that clearly beats it can be the best."""
        self._rule = rule
        self._family = family
        self._rival = rival
        self.latest = Metrics(0, 0, 0, sites=0)
        self.best_step: int | None = None  # the most steps whose loss was about the lowest
        self._steps = 0
        self._start_over()

    def _start_over(self) -> None:
        self._first_step = self._steps
        self._lowest_losses: list[float] = []  # the lowest so far, at each measurement
        self._loss_at_progress = math.inf
        self._step_of_progress = self._steps

    def update(self, steps: int, metrics: Metrics) -> bool:
        """Takes the metrics after so many steps, and returns whether to stop."""
        rule = self._rule
        self._steps = steps
        if metrics.sites != self.latest.sites:  # the losses so far were measured on other rows
            self._start_over()
        self.latest = metrics
        if not metrics.rows:
            self.best_step = steps
            return steps >= rule.steps_without_steering
        if metrics.reaches(rule.target_error):
            self.best_step = steps
            return True

        lowest = min([metrics.loss, *self._lowest_losses[-1:]])
        self._lowest_losses.append(lowest)
        chance = rule.chance_margin * self._family.dispersion(lowest) / metrics.rows
        near_lowest = metrics.loss - rule.noise_margin * metrics.noise <= lowest + chance
        if near_lowest and (not self._rival or beats(metrics.loss, self._rival, self._family)):
            self.best_step = steps

        floor = rule.progress_floor * self._family.constant_loss
        progress_below = (1 - rule.progress_share) * self._loss_at_progress - floor
        if metrics.loss - metrics.noise < progress_below:
            self._loss_at_progress = metrics.loss
            self._step_of_progress = steps

        if self._rival and self.optimistic_loss > self._rival.loss:
            return True
        patience = rule.patience
        if near_lowest and metrics.loss > lowest:  # so small a rise may be chance
            patience *= 2
        return steps - self._step_of_progress >= patience

    @property
    def optimistic_loss(self) -> float:
        """An optimistic forecast of the final loss, or −∞ while it is too early for one.

        It supposes that the loss will yet fall twice as far as it did in the later half of the
        steps so far.
        """
        rule = self._rule
        losses = self._lowest_losses
        if len(losses) < 3 or self._steps - self._first_step < rule.patience - rule.check_every:
            return -math.inf
        recent_fall = losses[len(losses) // 2] - losses[-1] + rule.noise_margin * self.latest.noise
        return losses[-1] - 2 * recent_fall


def beats(loss: float, rival: Metrics, family: Family) -> bool:
    """Tells whether a mean loss is below a rival's by more than chance.

    The margin is in log-likelihood. It grows with the rows, because these very rows chose when
    the model stopped.
    """
    scale = rival.rows / family.dispersion(rival.loss)
    lead = scale * (rival.loss - loss - 2 * rival.noise)
    return lead > 2 + 0.5 * math.sqrt(scale * rival.loss)
