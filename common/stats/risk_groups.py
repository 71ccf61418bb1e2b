"""The figures that follow from the events in groups of like risk, counted with noise or none."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, logistic
from copac.common.stats import bounds, measures
from copac.common.stats.measures import RISK, widened
from copac.common.stats.ranking import Ranking, logit


@dataclass(frozen=True)
class RiskGroupParams:
    clear_events: float = 2  # standard deviations of noise that a count must pass to be described
    # A group's mean risk by its bins is off by about this share, as it misses the thinnest ones.
    binned_risk_error: float = 0.3
    # The rows that its bins miss lie about this share of its range of risks from the others.
    missed_distance: float = 0.5
    most_hidden_auc: float = 0.3  # no AUC is given if such rows could raise it by more
    widest_auc_interval: float = 0.7  # or if its interval is wider than this
    widest_slope_margin: float = 1  # no slope is given if true risks would get a wider margin


PARAMS = RiskGroupParams()
NO_AUC = "the rows are too few, or too alike in risk, for an AUC"

Spread: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class RiskGroups:
    """The totals of `Ranking.row_terms`. Noised ones are kept as they came, and so unbiased."""

    ranking: Ranking
    others: Floats
    events: Floats
    positions: Floats
    noise: float = 0  # the standard deviation in each number
    design_effect: float = 1

    @cached_property
    def rows(self) -> Floats:
        return (self.others + self.events).clip(1)

    @property
    def total_noise(self) -> float:
        """The standard deviation of the noise in the number of events."""
        return self.noise * math.sqrt(len(self.events))

    def has_both_classes(self, least: int) -> bool:
        """Returns whether the events, and the other rows, are no small group, nor mere noise."""
        fewest = max(least, PARAMS.clear_events * self.total_noise)
        return bool(round(min(self.events.sum(), self.others.sum())) >= fewest)

    @cached_property
    def whole(self) -> tuple[Floats, Floats]:
        """Each group's rows and events, as whole numbers that could be true.

        What is cut from one group's events is carried to the next, so that totals keep true.
        """
        rows = self.rows.round()
        events = np.zeros_like(rows)
        carried = 0.0
        for group, count in enumerate(self.events):
            events[group] = np.clip(round(count + carried), 0, rows[group])
            carried += count - events[group]
        return rows, events

    @cached_property
    def expected(self) -> Floats:
        """The sum of each group's risks."""
        middles, widths = self.ranking.risk_ranges
        return np.asarray(self.rows * middles + self.positions * widths)

    @cached_property
    def missed(self) -> Floats:
        """The share of each group's rows that its bins lack, since thin bins are lost in noise."""
        if not self.noise:
            return np.zeros(len(self.rows))
        return (1 - self.ranking.by_group(self.ranking.rows) / self.rows).clip(0)

    @cached_property
    def risks(self) -> Floats:
        """Each group's mean risk: by its sum, or by its bins as far as noise blurs the sum."""
        ranking = self.ranking
        middles, widths = ranking.risk_ranges
        binned_rows = ranking.by_group(ranking.rows)
        binned = ranking.by_group(ranking.rows * logistic(ranking.scores)) / binned_rows.clip(1)
        binned = np.where(binned_rows > 0, binned, middles)
        noise_variance = (self.noise * widths / self.rows) ** 2
        binned_variance = (PARAMS.binned_risk_error * np.minimum(binned, 1 - binned)) ** 2
        binned_variance += (PARAMS.missed_distance * self.missed * widths) ** 2
        weight = noise_variance / (noise_variance + binned_variance)
        risks = weight * binned + (1 - weight) * self.expected / self.rows
        return np.asarray(risks.clip(middles - widths / 2, middles + widths / 2))

    def tables(self) -> pb.Figures:
        """Returns the counts, the calibration curve and the table of thresholds."""
        rows, events = self.whole
        figures = pb.Figures(rows=round(rows.sum()), events=round(events.sum()))
        points = ((rows.cumsum() - rows / 2) * self.ranking.points / rows.sum()).astype(int)
        for point in np.unique(points):
            here = points == point
            count, with_event = rows[here].sum(), events[here].sum()
            observed = self._share(with_event, count, self.noise * math.sqrt(here.sum()))
            figures.calibration.add(
                rows=round(count),
                events=round(with_event),
                predicted=rows[here] @ self.risks[here] / count,
                low=observed.low,
                high=observed.high,
            )
        for threshold, first in self.ranking.threshold_groups(noised=self.noise > 0).items():
            figures.thresholds.add(
                threshold=threshold,
                rows=round(rows[first:].sum()),
                events=round(events[first:].sum()),
            )
        return figures

    def _share(self, events: float, rows: float, noise: float) -> pb.Estimate:
        """Returns a share of events with Clopper and Pearson's interval."""
        share = events / rows
        effective_rows = max(round(rows / self.design_effect), 1)
        effective_events = round(share * effective_rows)
        low = bounds.lower_bound(effective_events, effective_rows, RISK / 2)
        high = bounds.upper_bound(effective_events, effective_rows, RISK / 2)
        estimate = pb.Estimate(value=share, low=min(low, share), high=max(high, share))
        return widened(estimate, noise * math.hypot(share, 1 - share) / rows, highest=1)

    def observed_expected(self) -> pb.Estimate | None:
        expected = float(self.rows @ self.risks)
        estimate = measures.observed_expected(
            self.events.sum(), expected, self.rows.sum(), self.design_effect
        )
        if estimate is None:
            return None
        middles, widths = self.ranking.risk_ranges
        ratio = estimate.value
        slopes = np.r_[1 - ratio * middles, ratio * middles, ratio * widths]  # in each noised sum
        return widened(estimate, self.noise * float(np.linalg.norm(slopes)) / expected)

    def ranks(self, sums: Floats) -> pb.Figures:
        """Returns AUC, average precision and the slope, given the exact `Ranking.rank_sums`."""
        ranking, effect = self.ranking, self.design_effect
        midranks, precisions, scores = sums
        _, events = self.whole
        count = events.sum()
        auc = min(max(ranking.auc(events, midranks), 0), 1)
        rows, imputed = ranking.rows / effect, ranking.imputed(events) / effect
        return pb.Figures(
            auc=measures.auc(rows, imputed, auc),
            average_precision=measures.average_precision(rows, imputed, precisions / count),
            calibration_slope=measures.calibration_slope(
                ranking.scores, rows, count / effect, scores / effect
            ),
        )

    def estimated_ranks(self) -> pb.Figures:
        """Returns AUC, average precision and the slope from the groups alone.

        Within a group, events are taken to follow the calibration slope that the groups show.
        """
        if len(self.rows) < 2:
            return pb.Figures(reason=NO_AUC)
        effect = self.design_effect
        slope = self._slope(self.events)
        spread = self._spreader(1 if slope is None else slope.value)
        rows, possible_events = spread(*self.whole)
        checked_slope = self._checked_slope(slope)
        hidden = self._hidden_auc()
        if hidden > PARAMS.most_hidden_auc:
            return pb.Figures(calibration_slope=checked_slope, reason=NO_AUC)
        figures = pb.Figures(calibration_slope=checked_slope)
        for estimate, value_of, with_interval in (
            (figures.auc, measures.auc_value, measures.auc),
            (
                figures.average_precision,
                measures.average_precision_value,
                measures.average_precision,
            ),
        ):
            value, noise = self._with_noise(value_of, spread)
            # Noise can put a value near an end, where its logit would give an absurd interval.
            inner = float(np.clip(value, min(noise, 0.5), max(1 - noise, 0.5)))
            around = with_interval(rows / effect, possible_events / effect, inner)
            value = min(max(value, 0), 1)
            around.MergeFrom(pb.Estimate(low=min(around.low, value), high=max(around.high, value)))
            around.value = value
            estimate.CopyFrom(widened(around, noise, highest=1))
            estimate.value = min(estimate.value + hidden / 2, 1)
            estimate.high = min(estimate.high + hidden, 1)
        if figures.auc.high - figures.auc.low > PARAMS.widest_auc_interval:
            return pb.Figures(calibration_slope=checked_slope, reason=NO_AUC)
        return figures

    def _slope(self, events: Floats) -> pb.Estimate | None:
        """Returns the calibration slope that so many events in each group would give."""
        effect, scores = self.design_effect, logit(self.risks)
        return measures.calibration_slope(
            scores,
            self.rows / effect,
            events.sum() / effect,
            float(events @ scores) / effect,
            self.noise / effect,
        )

    def _checked_slope(self, slope: pb.Estimate | None) -> pb.Estimate | None:
        """Widens a slope's interval towards 1 by the margin that true risks would have.

        A false event or two, among risks near 0, flatten the slope and also narrow Wald's interval.
        The margin of true risks rests on no label, so it also decides whether a slope is given.
        """
        if_true = self._slope(self.rows * self.risks)
        if slope is None or if_true is None:
            return None
        margin = if_true.high - if_true.value
        if margin > PARAMS.widest_slope_margin:
            return None
        high = max(slope.high, min(slope.value + margin, 1))
        return pb.Estimate(value=slope.value, low=slope.low, high=high)

    def _hidden_auc(self) -> float:
        """Returns by about how much the rows that the bins lack could raise the AUC.

        Their order is unknown within their group, which matters as far as its risks differ.
        """
        rows, events = self.whole
        others = rows - events
        _, widths = self.ranking.risk_ranges
        shares_of_pairs = events * others / max(events.sum() * others.sum(), 1)
        return float(shares_of_pairs @ (self.missed * widths))

    def _spreader(self, slope: float) -> Spread:
        """Returns a function that spreads each group's rows and events over its bins."""
        ranking = self.ranking
        shares = ranking.rows / ranking.by_bin(ranking.by_group(ranking.rows))
        rows, events = self.whole
        rates = ranking.by_bin((events + 0.5) / (rows + 1))
        offsets = ranking.scores - ranking.by_bin(ranking.by_group(shares * ranking.scores))
        bin_rates = logistic(logit(rates) + (slope * offsets).clip(-30, 30))
        # The rarer class of each group is the one that is placed, so that both stay possible.
        is_rare = rates < 0.5
        weights = shares * np.where(is_rare, bin_rates, 1 - bin_rates)
        weights /= ranking.by_bin(ranking.by_group(weights))

        def spread(group_rows: Floats, group_events: Floats) -> tuple[Floats, Floats]:
            bin_rows = shares * ranking.by_bin(group_rows)
            placed_events = weights * ranking.by_bin(group_events)
            placed_others = weights * ranking.by_bin(group_rows - group_events)
            placed = np.minimum(np.where(is_rare, placed_events, placed_others), bin_rows)
            return bin_rows, np.where(is_rare, placed, bin_rows - placed)

        return spread

    def _with_noise(
        self, metric: Callable[[Floats, Floats], float], spread: Spread
    ) -> tuple[float, float]:
        """Returns a metric, and the standard deviation that noise gives it, by the delta method."""
        value = metric(*spread(self.rows, self.events))
        changes = []
        for step in self.noise * np.eye(len(self.rows)):
            changes.append(metric(*spread(self.rows + step, self.events + step)) - value)
            changes.append(metric(*spread(self.rows + step, self.events)) - value)
        return value, float(np.linalg.norm(changes))
