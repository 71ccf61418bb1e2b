"""The center's count of what each site has left of a stage's privacy budget.

The count only lets algorithms plan: each site enforces its own. The parts of a site's rows hold
different subjects, and so each has a whole budget.
"""

import math
from collections.abc import Iterable

from copac.common.protocol.parts import PARTS, Part, paying_parts

SPENDABLE = 0.999  # of a budget: a little is kept back, since shares are rounded as they travel

SIDE_SHARE = 0.08  # of a job's budget, for each small step beside the fitting of its model


class PrivacyBudget:
    def __init__(self, sites: Iterable[str], mu: float, part: float = 1) -> None:
        """Opens a `part` of a stage's budget `mu`. Shares are then of that part."""
        self.stage_mu = mu  # of Gaussian differential privacy; infinite if the sums are exact
        self.part = part
        self.mu = mu * math.sqrt(part)
        self._left = {site: dict.fromkeys(PARTS, SPENDABLE) for site in sites}

    def left(self, sites: Iterable[str], part: Part) -> float:
        """Returns the least share that any of these sites has left for a query of this part."""
        shares = (self._left[site][payer] for site in sites for payer in paying_parts(part))
        return min(shares, default=1)

    def spend(self, site: str, share: float, part: Part) -> None:
        for payer in paying_parts(part):
            self._left[site][payer] -= share
