"""Estimates a column's mean, deviation and quartiles from noised sums, each with its margin."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from copac.center.jobs.describe.outline import QUARTILES, Z
from copac.center.jobs.distribution import Distribution
from copac.common import pb
from copac.common.arrays import Floats

WIDENINGS = 1.25 ** np.arange(16)  # of the range that was seen, which the caps are chosen from
UNSEEN = 0.12  # the share of rows beyond an edge, past which nothing is known of their tail
DECILE = 1.2816  # of the standard normal distribution
MORE_SKEW, MOST_SKEW = 0.15, 1.25  # Tukey's g: what each tail gets for safety, and in all
HEAVINESS = 0.06  # Tukey's h: 0 is normal, and about 0.15 is Student's t with 5 degrees
DEVIATES = np.linspace(0, 6, 121)[1:] - 0.025
MASSES = 0.05 * np.exp(-(DEVIATES**2) / 2) / math.sqrt(2 * math.pi)


def quantiles(cells: Distribution, *shares: float) -> Floats:
    """Returns rough quantiles, from the histograms that found the column's range."""
    under, over = np.maximum((cells.rows_below, cells.rows_above), 0)
    below = under + np.r_[0, cells.counts.cumsum()]
    return np.asarray(np.interp(np.array(shares) * (below[-1] + over), below, cells.edges))


@dataclass(frozen=True)
class Caps:
    """The limits that values are held within, so that one subject moves a sum only so far."""

    low: float
    high: float
    variance: float  # of all sites' values, roughly
    # About the most that this takes from the mean, and from the variance.
    lost_mean: float
    lost_variance: float

    @staticmethod
    def balancing(cells: Distribution, noise: float) -> "Caps":
        """Returns the caps with the least margin on the variance, given the noise in a mean of u.

        Wider ones take more noise, and narrower ones more of the tails.
        """
        first, low, middle, high, last = quantiles(cells, 0, 0.1, 0.5, 0.9, 1)
        least = (last - first) * 1e-6
        lower, upper = max(middle - low, least), max(high - middle, least)
        skew = math.log(upper / lower) / DECILE
        unseen = np.maximum((cells.rows_below, cells.rows_above), 0) / (
            cells.counts.sum() + sum((cells.rows_below, cells.rows_above))
        )
        most = 1.5 * unseen + 3 * noise
        lows = tail(lower, max(middle - first, least), -skew, most[0])
        highs = tail(upper, max(last - middle, least), skew, most[1])
        (down, up), means, variances = (
            np.meshgrid(low, high, indexing="ij") for low, high in zip(lows, highs, strict=True)
        )
        scale = (down + up) / 2
        margins = Z * noise * scale**2 * np.hypot(1 / 2, (down - up) / scale) + sum(variances)
        best = np.unravel_index(margins.argmin(), margins.shape)
        lost = max(means[0][best], means[1][best]), variances[0][best] + variances[1][best]
        if unseen.max() > UNSEEN:
            lost = math.inf, math.inf
        return Caps(middle - down[best], middle + up[best], cells.standard_deviation() ** 2, *lost)

    def around(self, column: pb.Column) -> pb.Column:
        """Returns the column as `Moments` takes it."""
        center, scale = (self.low + self.high) / 2, (self.high - self.low) / 2
        return pb.Column(name=column.name, kind=column.kind, center=center, scale=scale)


def tail(decile: float, edge: float, skew: float, most: float) -> tuple[Floats, Floats, Floats]:
    """Returns distances from the median for a cap, and what each takes from the first two moments.

    The tail is that of Tukey's g-and-h distribution, where g is the skew of a lognormal. It
    passes through the decile, and reaches the edge of the range that was seen, but has at
    `most` a share of the rows beyond it.
    """
    g = min(max(skew, -0.5) + MORE_SKEW, MOST_SKEW) or 1e-9
    shape = np.expm1(g * DEVIATES) / g * np.exp(HEAVINESS * DEVIATES**2 / 2)
    size = (np.array([decile, edge]) / np.interp([DECILE, 3], DEVIATES, shape)).max()
    deviate = -NormalDist().inv_cdf(min(max(most, 0.005), 0.2))
    size = min(size, edge / np.interp(deviate, DEVIATES, shape))
    distances, reach = size * shape, edge * WIDENINGS[:, None]
    means, squares = ((distances**k - reach**k).clip(0) @ MASSES for k in (1, 2))
    return reach[:, 0], means, squares


def set_moments(
    figures: pb.Description.Figures, caps: Caps, means: Floats, noise: float, doubt: float
) -> None:
    """Takes the means of u and 2u² − 1, their noise, and the relative noise in their divisor."""
    if caps.lost_mean == math.inf:
        return
    column, (u, v) = caps.around(pb.Column()), means
    figures.caps.extend([caps.low, caps.high])
    if (margin := Z * math.hypot(noise, u * doubt)) < 0.5:
        figures.mean.value = column.center + column.scale * u
        figures.mean.margin = column.scale * margin + caps.lost_mean
    variance = column.scale**2 * ((v + 1) / 2 - u**2)
    margin = column.scale**2 * Z * math.hypot(noise / 2, 2 * u * noise, (v / 2 - 2 * u**2) * doubt)
    # Judged by itself alone, a small site's would be shown only when the noise had raised it.
    if min(variance, caps.variance / 1.5) > margin:
        figures.sd.value = sd = math.sqrt(variance)
        ends = math.sqrt(variance - margin), math.sqrt(variance + margin + caps.lost_variance)
        figures.sd.margin = max(sd - ends[0], ends[1] - sd)


def set_quartiles(
    figures: pb.Description.Figures, cuts: Floats, counts: Floats, noise: float, whole: bool
) -> None:
    """Interpolates between the cuts. A margin spans every bin that the quartile may lie in."""
    below, before = counts.cumsum()[:-1], np.arange(1, len(counts))
    for name, q in QUARTILES.items():
        excess = below - q * counts.sum()
        margins = Z * noise * np.sqrt(before * (1 - q) ** 2 + before[::-1] * q**2)
        low, high = cuts[excess < -margins], cuts[excess > margins]
        if len(low) and len(high) and low[-1] < high[0]:
            ends = np.array([low[-1], high[0]])
            value = np.interp(0, np.maximum.accumulate(excess), cuts)
            if whole:
                value, ends = np.rint(value), np.floor(ends) + np.array([1, 0])
            cell = getattr(figures, name)
            cell.value = np.clip(value, *ends)
            cell.margin = np.abs(ends - cell.value).max()
