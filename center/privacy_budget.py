"""The center's count of what each site has left of a job's privacy budget.

The count only lets algorithms plan: each site enforces its own. Training rows and steering rows
(the validation rows) are different subjects, and so each have a whole budget.
"""

from collections.abc import Iterable

SPENDABLE = 0.999  # of a budget: a little is kept back, since shares are rounded as they travel


class PrivacyBudget:
    def __init__(self, sites: Iterable[str], mu: float) -> None:
        self.mu = mu  # of Gaussian differential privacy; infinite if the job's sums are exact
        self._training = dict.fromkeys(sites, SPENDABLE)
        self._steering = dict(self._training)

    def end_set_up(self) -> None:
        """Charges the steering rows, too, for what the set-up has spent."""
        self._steering = dict(self._training)

    def left(self, sites: Iterable[str], steering: bool) -> float:
        """Returns the least share that any of these sites has left."""
        shares = self._steering if steering else self._training
        return min((shares[site] for site in sites), default=1)

    def spend(self, site: str, share: float, steering: bool) -> None:
        shares = self._steering if steering else self._training
        shares[site] -= share
