"""How far a noised sum may be from the exact one, and how a figure is given with that margin."""

import math
from dataclasses import dataclass

from copac.common import pb

# Standard deviations of noise in a margin. The noise is within them 99 times in 100, which leaves
# room under the promised 19 in 20 for what the estimates only approximate.
MARGIN_DEVIATIONS = 2.58


@dataclass(frozen=True)
class Clear:
    """A count is given as a number only if it is above so many standard deviations of its noise."""

    expected: float = 3  # for a category that some site has named
    # For empty cells, unnamed categories and rows left out. Often there are none, and noise passes
    # this once in millions of counts.
    unexpected: float = 5


CLEAR = Clear()


@dataclass(frozen=True)
class Noise:
    """What keeps each number of a sum from being exact."""

    deviation: float  # the standard deviation of the random noise
    lost_rows: float = 0  # the most that the bound on a subject takes, from all numbers together

    @property
    def margin(self) -> float:
        """The margin of one count."""
        return MARGIN_DEVIATIONS * self.deviation + self.lost_rows

    def of_total(self, numbers: int) -> "Noise":
        """Returns the noise in a total of so many of the sum's numbers."""
        return Noise(self.deviation * math.sqrt(numbers), self.lost_rows)


def moved(estimate: float, margin: float, value: float) -> pb.Statistic:
    """Returns an estimate that was moved to a possible `value`, with a margin wider by as much.

    So it covers the exact figure whenever the estimate's own margin does.
    """
    return pb.Statistic(value=value, margin=margin + abs(value - estimate))


def noised_count(estimate: float, noise: Noise, value: float, threshold: float) -> pb.Statistic:
    """Returns a count that was moved to `value`; only an upper limit, unless it is clear."""
    if estimate < threshold or value <= 0:
        return pb.Statistic(at_most=math.ceil(max(estimate, 0) + noise.margin))
    count = moved(estimate, noise.margin, round(value))
    count.margin = math.ceil(count.margin)
    return count
