"""Estimates a column's mean, standard deviation and quartiles from noised sums, with margins."""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.describe.contents import QUARTILES
from copac.center.jobs.describe.tails import ValueRange
from copac.center.jobs.margins import CLEAR, MARGIN_DEVIATIONS, Noise, moved
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.stats.radix import shortest_decimal


@dataclass(frozen=True)
class TooNoisy:
    """When a figure is not given.

    This never turns on the figure's own noise. If it did, a figure that is hard to tell would be
    given just when the noise had raised it, and its margin would then seldom cover.
    """

    mean_margin: float = 0.5  # as a share of the width of the values that are visible
    # As a multiple of the SD of the values that are visible, which a long tail leaves far below the
    # true one. A tighter limit would keep just the SDs whose tails seemed lighter than they are.
    sd_margin: float = 6


TOO_NOISY = TooNoisy()
# A bin with this share of a stratum's rows holds a heap of one value, which is usually a round one.
HEAP_SHARE = 1 / 6


def capped(column: pb.Column, extent: ValueRange) -> pb.Column:
    """Returns a column as `Moments` takes it, where u runs from -1 to 1 between the caps."""
    low, high = extent.caps
    return pb.Column(
        name=column.name, kind=column.kind, center=(low + high) / 2, scale=(high - low) / 2
    )


def set_moments(
    figures: pb.Description.Figures,
    extent: ValueRange,
    sums: Floats,
    noise: Noise,
    values: float,
    values_noise: Noise,
) -> None:
    """Sets the mean and the SD, given the sums of u and of 2u² − 1 over so many `values`.

    The noise is carried through by the delta method. Lost rows and the caps add to the margins.
    """
    if values < CLEAR.unexpected * max(values_noise.deviation, noise.deviation):
        return
    column = capped(pb.Column(), extent)
    u, v = (sums / values).tolist()
    lost = noise.lost_rows / values

    deviation = math.hypot(noise.deviation, u * values_noise.deviation) / values
    margin = (
        column.scale * (MARGIN_DEVIATIONS * deviation + (1 + abs(u)) * lost)
        + extent.lost_sum() / values
    )
    if margin > TOO_NOISY.mean_margin * extent.visible_width:
        return
    mean = column.center + column.scale * u
    figures.mean.CopyFrom(moved(mean, margin, float(np.clip(mean, *extent.reached))))
    figures.caps.extend(extent.caps)
    if extent.lacks_variance:
        return

    # The variance of u is (v + 1) / 2 − u². These are its slopes in the two sums and the divisor.
    slopes = np.array([2 * u, 1 / 2, v / 2 - 2 * u**2]) / values
    deviation = float(
        np.linalg.norm(slopes * [noise.deviation, noise.deviation, values_noise.deviation])
    )
    of_noise = column.scale**2 * (MARGIN_DEVIATIONS * deviation + (1 + abs(u)) ** 2 * lost)
    of_caps = extent.lost_squares() / values
    if math.sqrt(extent.sd**2 + of_noise + of_caps) > (1 + TOO_NOISY.sd_margin) * extent.sd:
        return
    variance = column.scale**2 * ((v + 1) / 2 - u**2) * values / (values - 1)
    if variance > 0:
        sd = math.sqrt(variance)
        lowest = math.sqrt(max(variance - of_noise, 0))
        highest = math.sqrt(variance + of_noise + of_caps)
        figures.sd.CopyFrom(pb.Statistic(value=sd, margin=max(sd - lowest, highest - sd)))


def set_quartiles(
    figures: pb.Description.Figures, extent: ValueRange, cuts: Floats, counts: Floats, noise: Noise
) -> None:
    """Sets the quartiles, given the rows up to each cut and above the last.

    A margin spans every bin that the quartile may lie in, so it holds for any distribution.
    """
    rows_up_to = counts.cumsum()[:-1]
    bins_up_to = np.arange(1, len(counts))
    bins_above = bins_up_to[::-1]
    previous = -math.inf
    for name, share in QUARTILES.items():
        # The rows up to each cut, less those up to the quartile. This is 0 at the quartile.
        excess = rows_up_to - share * counts.sum()
        deviations = noise.deviation * np.sqrt(
            bins_up_to * (1 - share) ** 2 + bins_above * share**2
        )
        margins = MARGIN_DEVIATIONS * deviations + noise.lost_rows + 1
        below = cuts[excess < -margins]
        above = cuts[excess > margins]
        if not (len(below) and len(above) and below[-1] < above[0]):
            continue
        low = below[-1]
        high = above[0]
        rising = np.maximum.accumulate(excess)
        value = float(np.interp(0, rising, cuts))
        place = int(rising.searchsorted(0))
        is_heap = 0 < place < len(cuts) and counts[place] > HEAP_SHARE * counts.sum()
        if is_heap and not extent.whole:
            # The heap may be the end of the range, which interpolation would overshoot.
            value = shortest_decimal(cuts[place - 1], cuts[place])
        else:
            value = float(np.clip(value, *extent.visible))
        if extent.whole:
            value = round(value)
            low = math.floor(low) + 1
            high = math.floor(high)
        value = max(min(max(value, low), high), previous)
        previous = value
        margin = max(value - low, high - value)
        if not extent.whole:  # the sites compare values with the cuts in single precision
            margin += np.spacing(np.float32(abs(high)))
        getattr(figures, name).CopyFrom(pb.Statistic(value=value, margin=margin))
