"""How a model of the time to an event is written out, and measured on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.errors import InputError
from copac.common.settings.survival import written_time
from copac.common.stats.hazard import BaselineHazard, has_outcome
from copac.common.stats.measures import EXACT, Totals
from copac.common.stats.scoring import PROBABILITY_DIGITS, Predicts, Scoring, widest_figures
from copac.common.stats.survival_figures import exact_figures, local_outcomes, with_horizons

# Under noise, a score less its group's center is clipped at this, and then multiplied by that.
LARGEST_OFFSET = 1.0
OFFSET_SCALE = 0.5


@dataclass(frozen=True)
class TimeGridParams:
    """The fine grid on which exact times are counted."""

    pieces: int = 6  # between two of the schema's quantiles
    # Beyond the last it goes on for so many doublings, each in so many steps.
    doublings: int = 5
    steps: int = 24


TIME_GRID = TimeGridParams()


@dataclass(frozen=True)
class SurvivalScoring(Scoring):
    """Measures Harrell's C, and the risks by each horizon. They are estimates, with no bound."""

    survival: pb.Survival

    estimator_type = "regressor"
    guaranteed_names = ()
    guarantee_key = ""

    @property
    def horizons(self) -> Floats:
        return np.array(self.survival.horizons)

    @property
    def risk_names(self) -> list[str]:
        return [f"risk_{written_time(time)}" for time in self.survival.horizons]

    @property
    def fine_times(self) -> Floats:
        """Cuts that leave few of the training times between any two, and go on beyond them."""
        knots = np.array([0, *self.survival.quantiles])
        within = np.linspace(knots[:-1], knots[1:], TIME_GRID.pieces + 1).ravel()
        steps = np.arange(TIME_GRID.doublings * TIME_GRID.steps)
        beyond = knots[-1] * (1 + steps % TIME_GRID.steps / TIME_GRID.steps)
        beyond = np.ldexp(beyond, steps // TIME_GRID.steps)
        return with_horizons(np.concatenate([within, beyond]), self.horizons)

    def baseline(self, model: Predicts) -> BaselineHazard:
        """Returns a model's own baseline, or else the schema's."""
        baseline = BaselineHazard.of(self.survival)
        return baseline if model.rates is None else replace(baseline, rates=model.rates)

    def risks(self, model: Predicts, rows: Rows) -> Floats:
        """Returns each row's chance of an event by each horizon."""
        return self.baseline(model).risks(self.ranking_scores(model, rows, None), self.horizons)

    def ranking_scores(self, model: Predicts, rows: Rows, positive: int | None) -> Floats:
        return np.asarray(np.log(model.predict(rows)))

    def measurable(self, rows: Rows) -> Mask:
        return has_outcome(rows.y)

    def guaranteed_columns(self, model: Predicts, rows: Rows, proof: Mapping[str, Any]) -> Array:
        return np.empty((len(rows), 0))

    def guarantee_wanted(self, proof: Mapping[str, Any]) -> bool:
        return False

    def score(self, predicted: Array, y: Array, weights: Floats | None) -> float:
        """Returns Harrell's C, given each row's time and then its event as 1 or 0."""
        if weights is not None or y.size != 2 * len(predicted):
            raise InputError("Harrell's C takes a time and an event for each row, and no weights")
        outcomes = y.reshape(-1, 2).astype(float)
        pooled = local_outcomes(predicted, outcomes, self.horizons, least=1)
        no_risks = np.zeros((len(predicted), len(self.horizons)))
        metrics, _ = pooled.metrics(pooled.sums(predicted, outcomes, no_risks))
        return float(metrics.c_index)

    def columns(self, model: Predicts, rows: Rows) -> dict[str, Array]:
        ratios = model.predict(rows)
        risks = self.baseline(model).risks(np.log(ratios), self.horizons).round(PROBABILITY_DIGITS)
        return {"prediction": ratios, **dict(zip(self.risk_names, risks.T, strict=True))}

    def losses(self, model: Predicts, rows: Rows, unit: float) -> Floats:
        scores = self.ranking_scores(model, rows, None)
        return self.baseline(model).negative_log_likelihoods(rows.y, scores)

    def row_terms(
        self, model: Predicts, rows: Rows, positive: int | None, unit: float
    ) -> dict[str, Array]:
        return {"events": rows.y[:, 1]}

    def limits(self, unit: float) -> dict[str, float]:
        return {}

    def own_guess_loss(self, rows: Rows, unit: float) -> float:
        return 0.0

    def figures(self, totals: Totals, unit: float, sites: int, noise: Totals = EXACT) -> pb.Figures:
        return pb.Figures(rows=round(totals.rows))

    def local_figures(
        self, model: Predicts, rows: Rows, least: int, design_effect: float, curves: bool
    ) -> pb.Figures:
        measurable = self.measurable(rows)
        rows = rows if measurable.all() else rows[measurable]
        scores = self.ranking_scores(model, rows, None)
        pooled = local_outcomes(scores, rows.y, self.horizons, least)
        return exact_figures(
            pooled,
            pooled.coarse.count(scores, rows.y),
            pooled.sums(scores, rows.y, self.baseline(model).risks(scores, self.horizons)),
            whole=self.survival.whole,
            least=least,
            design_effect=design_effect,
            curves=curves,
        )

    def describable(self, rows: Rows, positive: int | None, least: int) -> bool:
        is_event = rows.y[:, 1] > 0
        is_censored = self.measurable(rows) & ~is_event
        return rows[is_event].count >= max(least, 2) and not 0 < rows[is_censored].count < least

    def beats_guessing(self, report: pb.Report) -> list[bool]:
        known = [each.c_index for each in widest_figures(report) if each.c_index.HasField("low")]
        return [c_index.low > 0.5 for c_index in known]
