"""Reads quantiles, and the end of the tail, from a noised histogram of the subjects' sizes."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.protocol.sizes import EDGES, RATIO


@dataclass(frozen=True)
class SizeReading:
    # A bin counts towards a quantile if it is above so many standard deviations of the noise.
    bin_deviations: float = 4
    # The tail reaches as far as some run of bins whose total is above so many of its own.
    tail_deviations: float = 5
    runs: tuple[int, ...] = (1, 2, 4, 8)
    # The tail is followed on until about so many subjects lie beyond.
    subjects_beyond: float = 3
    # From each bin to the next it is taken to fall at least so many times, as x^-1.5 does.
    slowest_fall: float = 1.7
    next_bins: int = 3  # whose counts show how fast it falls


READING = SizeReading()


@dataclass(frozen=True)
class SizeCounts:
    counts: Floats  # of the bins that start at `EDGES`
    noise: float

    @property
    def clear(self) -> Floats:
        """The counts, with 0 for those that may be only noise."""
        return np.where(self.counts > READING.bin_deviations * self.noise, self.counts, 0)

    def quantile(self, share: float) -> float:
        up_to = np.r_[0, self.clear.cumsum()]
        place = np.interp(share * up_to[-1], up_to, np.arange(len(up_to)))
        return float(EDGES[0] * RATIO**place)

    def mean_square(self) -> float:
        # Noise in a far bin would outweigh all the rest, so those must be clearer than others.
        counts = self.clear[: self._last_bin()[0] + 1]
        return float(counts @ EDGES[: len(counts)] ** 2 * RATIO / max(counts.sum(), 1))

    def last_seen(self) -> float:
        """Returns the upper edge of the last bin that shows through the noise."""
        return float(EDGES[self._last_bin()[0]] * RATIO)

    def end_of_tail(self) -> float:
        """Returns a size that hardly any subject passes, though noise hides the last few dozen.

        From the last bin that shows, the tail is taken to fall on as a power of the size.
        """
        last, beyond = self._last_bin()
        before = self.counts[max(last - 1, 0)] + beyond
        after = self.counts[last + 1 :][: READING.next_bins].sum()
        most_after = max(after, 0) + 2 * self.noise * math.sqrt(READING.next_bins)
        fall = max(before / beyond, beyond / most_after, READING.slowest_fall)
        bins = math.log(beyond / READING.subjects_beyond) / math.log(fall)
        return float(EDGES[last] * RATIO ** max(bins, 1))

    def _last_bin(self) -> tuple[int, float]:
        """Returns the last bin from which subjects show, and about how many lie from there on."""
        for first in reversed(range(len(EDGES))):
            for run in READING.runs:
                total = self.counts[first : first + run].sum()
                if total > READING.tail_deviations * self.noise * math.sqrt(run):
                    return first, float(total)
        return int(self.counts.argmax()), READING.subjects_beyond
