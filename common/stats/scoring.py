"""How predictions are written out, and measured on held-out rows: for classes or a quantity.

Each family names its `Scoring`, so nothing that reports on a model asks what the label is.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.stats import bounds, measures, ranking, suppression
from copac.common.stats.measures import EXACT, Totals

LEAST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn's log loss
PROBABILITY_DIGITS = 6  # that `predict` writes
LEAST_UNIT = 0.01  # of a quantity's standard deviation
# The upper edges of the bins in which residuals are counted, in the label's standard deviations.
RESIDUALS = 2 ** np.arange(-7, 6.1, 0.5)


@dataclass(frozen=True)
class ClippingParams:
    """The most that one row may add to a noised total."""

    log_loss: float = 6  # which is that of a risk of 1 in 400
    guess_residual: float = 3  # in the label's standard deviations
    clear_count: float = 3  # standard deviations of noise, above which a bin of residuals is in use
    lone_count: float = 4  # the same after an empty bin, since there are many that noise may lift
    residual_headroom: float = 1.4  # residuals are clipped at this times the highest such bin


CLIPPING = ClippingParams()


class Predicts(Protocol):
    """A fitted model, as far as scoring needs it."""

    rates: Floats | None

    def predict(self, rows: Rows) -> Array: ...

    def proba(self, rows: Rows) -> Floats: ...


class Scoring(ABC):
    estimator_type: ClassVar[str]  # as scikit-learn names it
    guaranteed_names: ClassVar[tuple[str, ...]]  # the columns that a certificate can add
    guarantee_key: ClassVar[str]  # the certificate's entry that they follow from

    @abstractmethod
    def guaranteed_columns(self, model: Predicts, rows: Rows, proof: Mapping[str, Any]) -> Array:
        """Returns the columns of `guaranteed_names`, given a certificate that has their key."""

    @abstractmethod
    def guarantee_wanted(self, proof: Mapping[str, Any]) -> bool:
        """Returns whether the job behind a certificate was to give those columns."""

    @abstractmethod
    def score(self, predicted: Array, y: Array, weights: Floats | None) -> float:
        """Returns what a scikit-learn estimator of this type gives as its `score`."""

    @abstractmethod
    def columns(self, model: Predicts, rows: Rows) -> dict[str, Array]:
        """Returns the columns that `predict` writes, by name."""

    @abstractmethod
    def losses(self, model: Predicts, rows: Rows, unit: float) -> Floats:
        """Returns each row's loss, as reports give it."""

    @abstractmethod
    def row_terms(
        self, model: Predicts, rows: Rows, positive: int | None, unit: float
    ) -> dict[str, Array]:
        """Returns what each row adds to some of the `Totals`, by their names.

        No row's terms depend on another row, so the guess is the one that the schema suggests.
        """

    @abstractmethod
    def limits(self, unit: float) -> dict[str, float]:
        """Returns the most that a row may add under noise, to each total that is then sent."""

    @abstractmethod
    def own_guess_loss(self, rows: Rows, unit: float) -> float:
        """Returns the total error of the best constant guess for these very rows."""

    def totals(self, model: Predicts, rows: Rows, positive: int | None, unit: float) -> Totals:
        """Returns the exact sums from which the `figures` follow."""
        sums: dict[str, float] = defaultdict(float)
        for _, block in rows.blocks():
            for name, values in self.row_terms(model, block, positive, unit).items():
                sums[name] += float(values.sum())
        sums["guessed_wrong"] = self.own_guess_loss(rows, unit)
        return Totals(rows=len(rows), subject_rows=(1 / rows.subject_weights).sum(), **sums)

    def measurable(self, rows: Rows) -> Mask:
        """Returns which rows have an outcome to measure a model by."""
        return np.ones(len(rows), bool)

    def ranking_scores(self, model: Predicts, rows: Rows, positive: int | None) -> Floats:
        """Returns the scores by which rows are ranked: for classes, the event's log-odds."""
        return ranking.logit(model.proba(rows)[:, positive or 0])

    def local_figures(
        self, model: Predicts, rows: Rows, least: int, design_effect: float, curves: bool
    ) -> pb.Figures:
        """Returns any figures of one site's rows that do not follow from their `totals`."""
        return pb.Figures()

    def gain_variance(self, model: Predicts, other: Predicts, rows: Rows) -> float:
        """Returns the variance that a model expects of its total gain over another, or else 0."""
        return 0.0

    def unit(self, outcomes: Iterable[pb.Outcome]) -> float:
        """Returns what to divide the label by, so that the sites' totals fit their words."""
        return 1.0

    @abstractmethod
    def figures(self, totals: Totals, unit: float, sites: int, noise: Totals = EXACT) -> pb.Figures:
        """Returns the metrics of so many sites' totals, given the noise in each."""

    def own_figures(self, totals: Totals, least: int) -> pb.Figures:
        """Returns one site's metrics, without any that would count fewer than `least` rows."""
        return self.figures(totals, 1, 1)

    @abstractmethod
    def describable(self, rows: Rows, positive: int | None, least: int) -> bool:
        """Returns whether figures of these rows describe no group of fewer than `least`."""

    @abstractmethod
    def beats_guessing(self, report: pb.Report) -> list[bool]:
        """Returns whether models beat guessing: one verdict over all sites, or else each site's."""


@dataclass(frozen=True)
class ClassScoring(Scoring):
    """Measures the error, the log loss and the Brier score."""

    classes: int

    estimator_type = "classifier"
    guaranteed_names = ("flag",)
    guarantee_key = "threshold"

    def guaranteed_columns(self, model: Predicts, rows: Rows, proof: Mapping[str, Any]) -> Array:
        risks = model.proba(rows)[:, [rows.schema.classes.index(proof["positive"])]]
        return np.asarray(risks >= proof["threshold"], int)

    def guarantee_wanted(self, proof: Mapping[str, Any]) -> bool:
        return bool(proof.get("sensitivity"))

    def score(self, predicted: Array, y: Array, weights: Floats | None) -> float:
        """Returns the accuracy."""
        return float(np.average(predicted == y, weights=weights))

    def columns(self, model: Predicts, rows: Rows) -> dict[str, Array]:
        names = rows.schema.classes
        columns = {"prediction": np.array(names, object)[model.predict(rows)]}
        probabilities = model.proba(rows).round(PROBABILITY_DIGITS)
        for name, column in zip(names, probabilities.T, strict=True):
            columns[f"probability_{name}"] = column
        return columns

    def losses(self, model: Predicts, rows: Rows, unit: float) -> Floats:
        return log_losses(model.proba(rows), rows.y)

    def row_terms(
        self, model: Predicts, rows: Rows, positive: int | None, unit: float
    ) -> dict[str, Array]:
        probabilities = model.proba(rows)
        losses = log_losses(probabilities, rows.y)
        briers = np.square(probabilities - (rows.y[:, None] == np.arange(self.classes))).sum(axis=1)
        if self.classes == 2:  # by convention, only one of the two equal terms counts
            briers /= 2
        commonest = np.argmax(list(rows.schema.wire.shares) or [1])
        return {
            "loss": losses,
            "loss_squares": losses**2,
            "second_loss": briers,
            "second_loss_squares": briers**2,
            "events": np.asarray(rows.y == positive),
            "expected": probabilities[:, positive or 0],
            "wrong": model.predict(rows) != rows.y,
            "guessed_wrong": rows.y != commonest,
        }

    def limits(self, unit: float) -> dict[str, float]:
        largest_brier = 1 if self.classes == 2 else 2
        return {
            "loss": CLIPPING.log_loss,
            "loss_squares": CLIPPING.log_loss**2,
            "second_loss": largest_brier,
            "second_loss_squares": largest_brier**2,
            "wrong": 1,
            "guessed_wrong": 1,
        }

    def own_guess_loss(self, rows: Rows, unit: float) -> float:
        return guessed_wrong(rows)

    def gain_variance(self, model: Predicts, other: Predicts, rows: Rows) -> float:
        probabilities = model.proba(rows)
        others = other.proba(rows)
        gains = np.log(probabilities.clip(LEAST_PROBABILITY) / others.clip(LEAST_PROBABILITY))
        means = (probabilities * gains).sum(axis=1)
        squares = (probabilities * gains**2).sum(axis=1)
        return float((squares - means**2).sum())

    def figures(self, totals: Totals, unit: float, sites: int, noise: Totals = EXACT) -> pb.Figures:
        return measures.class_figures(totals, self.classes, sites, noise)

    def own_figures(self, totals: Totals, least: int) -> pb.Figures:
        figures = self.figures(totals, 1, 1)
        if not suppression.describable(totals.rows, totals.guessed_wrong, least):
            figures.ClearField("baseline_error")
        return figures

    def describable(self, rows: Rows, positive: int | None, least: int) -> bool:
        if not len(rows):
            return False
        commonest = np.bincount(rows.y[rows.y >= 0], minlength=1).argmax()
        is_event = np.asarray(rows.y == positive)
        parts = (rows.y != commonest, is_event, ~is_event)
        counts = (rows.counts(part.astype(np.intp), 2)[1] for part in parts)
        return not any(0 < count < least for count in counts) and rows.count >= least

    def beats_guessing(self, report: pb.Report) -> list[bool]:
        overall = report.overall
        if overall.HasField("error") and overall.HasField("baseline_error"):
            rows = max(round(overall.rows / (overall.design_effect or 1)), 1)
            bound = bounds.upper_bound(round(overall.error * rows), rows, measures.RISK)
            return [bound < overall.baseline_error - overall.baseline_margin]
        outcomes = (site.outcome for site in report.sites)
        return [each.beats_guessing for each in outcomes if each.HasField("beats_guessing")]


@dataclass(frozen=True)
class QuantityScoring(Scoring):
    """Measures the root-mean-square and the mean absolute error, and gives intervals."""

    scale: float  # about the label's standard deviation
    lowest: float  # that the label can be
    relative_spread: Callable[[Floats], Floats | float]  # of the label, given its mean

    estimator_type = "regressor"
    guaranteed_names = ("low", "high")
    guarantee_key = "margin"

    def guaranteed_columns(self, model: Predicts, rows: Rows, proof: Mapping[str, Any]) -> Array:
        """Returns each prediction less and plus a margin, which widens as the label's spread does.

        This is normalised conformal prediction. The certificate's margin is that at the mean.
        """
        predictions = model.predict(rows)
        margins = proof["margin"] * self.relative_spread(predictions)
        low = np.maximum(predictions - margins, self.lowest)
        return np.column_stack([low, predictions + margins])

    def margins_needed(self, predictions: Floats, y: Floats) -> Floats:
        """Returns the least margin at which each row's `low` and `high` would cover its label."""
        return np.asarray(np.abs(predictions - y) / self.relative_spread(predictions))

    def guarantee_wanted(self, proof: Mapping[str, Any]) -> bool:
        return "margin" in proof

    def score(self, predicted: Array, y: Array, weights: Floats | None) -> float:
        """Returns R²."""
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        return float(1 - np.average((y - predicted) ** 2, weights=weights) / variance)

    def columns(self, model: Predicts, rows: Rows) -> dict[str, Array]:
        return {"prediction": model.predict(rows)}

    def losses(self, model: Predicts, rows: Rows, unit: float) -> Floats:
        return np.asarray(np.square((model.predict(rows) - rows.y) / unit))

    def row_terms(
        self, model: Predicts, rows: Rows, positive: int | None, unit: float
    ) -> dict[str, Array]:
        losses = self.losses(model, rows, unit)
        return {
            "loss": losses,
            "loss_squares": losses**2,
            "second_loss": np.sqrt(losses),
            "second_loss_squares": losses,
            "guessed_wrong": np.square((rows.y - rows.schema.wire.label.center) / unit),
        }

    def limits(self, unit: float) -> dict[str, float]:
        limits = dict.fromkeys(("loss", "loss_squares", "second_loss", "second_loss_squares"), 1.0)
        return {**limits, "guessed_wrong": (CLIPPING.guess_residual * self.scale / unit) ** 2}

    def own_guess_loss(self, rows: Rows, unit: float) -> float:
        return float(len(rows) * (rows.y / unit).var())

    def residual_bins(self, model: Predicts, rows: Rows) -> Array:
        """Returns the place among `RESIDUALS` of each row's residual."""
        return np.asarray(
            RESIDUALS[:-1].searchsorted(np.sqrt(self.losses(model, rows, self.scale)))
        )

    def clipping_unit(self, counts: Floats, noise: float) -> float:
        """Returns a residual that few rows pass, given the noised counts in its bins."""
        clear = counts > CLIPPING.clear_count * noise
        follows_clear = np.append(False, clear[:-1])
        in_use = RESIDUALS[clear & (follows_clear | (counts > CLIPPING.lone_count * noise))]
        largest = CLIPPING.guess_residual
        if len(in_use):
            largest = CLIPPING.residual_headroom * in_use[-1]
        return float(np.float32(min(largest * self.scale, measures.LARGEST_FLOAT)))

    def unit(self, outcomes: Iterable[pb.Outcome]) -> float:
        largest = max(LEAST_UNIT * self.scale, *(outcome.rmse for outcome in outcomes))
        return float(np.float32(min(largest, measures.LARGEST_FLOAT)))

    def figures(self, totals: Totals, unit: float, sites: int, noise: Totals = EXACT) -> pb.Figures:
        return measures.quantity_figures(totals, unit, sites, noise)

    def describable(self, rows: Rows, positive: int | None, least: int) -> bool:
        return rows.count >= max(least, 2)

    def beats_guessing(self, report: pb.Report) -> list[bool]:
        known = [each for each in widest_figures(report) if each.rmse.HasField("high")]
        return [each.rmse.high < each.baseline_error - each.baseline_margin for each in known]


def noised_limits(scoring: Scoring, unit: float, subject_rows: int) -> dict[str, float]:
    """Returns the totals that are sent under noise, each with the most that a row may add."""
    limits = {"rows": 1.0, **scoring.limits(unit)}
    if subject_rows > 1:
        limits["subject_rows"] = subject_rows
    return limits


def log_losses(probabilities: Floats, y: Array) -> Floats:
    """Returns each row's log loss. An unknown class counts as the least likely."""
    of_label = np.where(y < 0, probabilities.min(axis=1), probabilities[np.arange(len(y)), y])
    return np.asarray(-np.log(of_label.clip(LEAST_PROBABILITY)))


def guessed_wrong(rows: Rows) -> int:
    """Returns the mistakes of always guessing these rows' commonest class."""
    known = rows.y[rows.y >= 0]
    return len(rows) - int(np.bincount(known, minlength=1).max())


def widest_figures(report: pb.Report) -> Sequence[pb.Figures]:
    """Returns the figures over all sites; or if there are none, each site's."""
    if report.overall.rows:
        return [report.overall]
    return [site.figures for site in report.sites]


def skill(scoring: Scoring, report: pb.Report) -> "pb.Skill.ValueType":
    """Says whether the models are shown to beat guessing, over all sites or else at some."""
    verdicts = scoring.beats_guessing(report)
    if not verdicts:
        return pb.SKILL_UNSPECIFIED
    if any(verdicts):
        return pb.SKILL_BEATS_GUESSING
    if any(figures.auc.low > 0.5 for figures in widest_figures(report)):
        return pb.SKILL_RANKS
    return pb.SKILL_NONE
