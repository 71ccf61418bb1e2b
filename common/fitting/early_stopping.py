"""Early stopping: follows a model's loss on the steering rows, which are the validation rows."""

import math

from copac.common.families.family import Family
from copac.common.fitting.metrics import Metrics

PATIENCE = 3  # measurements without progress, after which a fit stops


class EarlyStopping:
    """Tells whether the latest model is the best, and when more steps will not pay."""

    def __init__(
        self, family: Family, target_error: float | None = None, patience: int = PATIENCE
    ) -> None:
        self._family = family
        self._target_error = target_error
        self._patience = patience
        self._sites = 0
        self._lowest_loss = math.inf
        self._stalls = 0  # measurements since then
        self.latest_is_best = False  # whether its loss is the lowest, or as good as that

    def update(self, metrics: Metrics) -> bool:
        """Takes the latest model's metrics, and returns whether to stop."""
        if metrics.sites != self._sites:  # the losses so far were measured on other rows
            self._sites = metrics.sites
            self._lowest_loss = math.inf
        if not metrics.rows or metrics.reaches(self._target_error):
            self.latest_is_best = True
            return metrics.reaches(self._target_error)

        self._stalls = 0 if metrics.loss - metrics.noise < self._lowest_loss else self._stalls + 1
        self._lowest_loss = min(self._lowest_loss, metrics.loss)
        self.latest_is_best = metrics.loss <= self._lowest_loss + metrics.margin(self._family)
        return self._stalls >= self._patience
