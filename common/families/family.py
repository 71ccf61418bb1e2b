"""What training, regression, evaluation and prediction need to know of a kind of outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.blocks import Which
from copac.common.data.rows import Rows
from copac.common.data.schema import CLIP
from copac.common.errors import InputError
from copac.common.families.links import Link
from copac.common.stats.scoring import Scoring


@dataclass(frozen=True)
class Label:
    """What is known of the label before a fit."""

    center: float = 0.0  # of a quantity: about its mean
    scale: float = 1.0  # and about its standard deviation
    classes: int = 2
    shares: tuple[float, ...] = ()  # of the classes; even if unknown
    noise: float = 0.0  # the known rate of flipped labels


@dataclass(frozen=True)
class Likelihood:
    """A linear model's loss on some rows, with its derivatives in the coefficients."""

    loss: float
    pearson: float  # Pearson's statistic, in the units of the loss
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True)
class LikelihoodPart:
    """What one block of rows adds to a `Likelihood`. No row is in two parts."""

    which: Which
    loss: float
    pearson: float
    row_gradients: Floats  # of shape (rows, terms)
    hessian: Floats
    # cox: Schoenfeld's residuals, shaped like `row_gradients`, with 0 for a row that has no event.
    event_residuals: Floats | None = None


class Family(ABC):
    """A loss over scores of shape (rows, outputs), with its link. It holds no data.

    A row's linear predictor is `origin + unit × score + offset`, and its mean is the inverse link
    of that. The loss is the negative log-likelihood times `nominal_dispersion`, but for a constant.
    Origin and unit put the scores of every label on one scale, so that one set of step sizes,
    ridges and bounds serves all.

    Most new families subclass `Quantity`, which needs only a link, a variance and a deviance.
    """

    name: ClassVar[str]  # for --family
    task: ClassVar[str | None] = None  # for --task; none if the family is for regression only
    link: ClassVar[Link]
    categorical: ClassVar[bool] = False  # whether the label is a class

    # In a regression:
    measure: ClassVar[str]  # what a coefficient is called, or under some links its exponential
    options: ClassVar[tuple[str, ...]] = ()  # those it takes of time, exposure and positive
    required_options: ClassVar[tuple[str, ...]] = ()
    has_intercept: ClassVar[bool] = True
    estimates_dispersion: ClassVar[bool] = False  # whether the standard errors follow the residuals

    origin = 0.0
    unit = 1.0
    nominal_dispersion = 1.0

    # In training:
    scoring: Scoring  # the metrics on held-out rows, and the columns that `predict` writes
    constant: Floats  # the scores of a model that knows no feature
    constant_loss: float  # about their mean loss, which tolerances are relative to
    max_gradient = CLIP  # of a row, for sizing sums
    max_hessian = 1.0  # of a row, for sizing steps; where it has no limit, its usual size
    blend_gradient_bound: float  # at which a row's gradient is clipped in a blend, under noise

    def __init__(self, label: Label) -> None:
        self.noise = label.noise

    # The label

    @staticmethod
    def outcome(label: Floats, time: Floats | None) -> Floats:
        """Returns the `y` of rows with this label: one column, or several."""
        return label

    @staticmethod
    def label_of(y: Floats) -> Floats:
        """Returns the label's column of an `outcome`."""
        return y

    @classmethod
    def invalid_value(cls, values: Floats) -> str | None:
        """Says what the family cannot take among a label's values, as in "a negative value"."""
        return None

    @classmethod
    def check_label(cls, values: Floats, name: str) -> None:
        """Raises if a site's label, of this name, has a value that the family cannot take."""
        fault = cls.invalid_value(values)
        if fault is not None:
            raise InputError(
                f"the label has {fault}, which the {cls.name} family cannot take; if it is a code "
                f'for no value, put `"{name}".missing = [...]` in --dictionary'
            )

    @classmethod
    def check_moments(cls, mean: float, variance: float, name: str, event: str | None) -> None:
        """Raises if a label with these moments over all sites leaves nothing to estimate."""
        if event is not None and not mean:
            raise InputError(f"no complete row has the event {event!r} in {name!r}")
        if not variance and cls.needs_variation(mean):
            raise InputError(f"the label {name!r} is the same in all complete rows")

    @classmethod
    def needs_variation(cls, value: float) -> bool:
        """Returns whether a fit is impossible if every label has this value."""
        return True

    # The loss

    @abstractmethod
    def row_losses(self, y: Array, scores: Floats) -> Floats:
        """Returns each row's loss, at scores that include any offset."""

    @abstractmethod
    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        """Returns the gradient and the expected Hessian's diagonal, each shaped like the scores."""

    def with_offset(self, rows: Rows, scores: Floats) -> Floats:
        """Adds the rows' offset to a model's scores."""
        if rows.offset is None:
            return scores
        return scores + rows.offset[:, None] / self.unit

    def value(self, rows: Rows, scores: Floats) -> float:
        """Returns the rows' total loss, with their weights and offset."""
        return rows.total(self.row_losses(rows.y, self.with_offset(rows, scores)))

    def derivatives(self, rows: Rows, scores: Floats) -> tuple[Floats, Floats]:
        """Returns the `row_derivatives`, with the rows' weights and offset."""
        gradient, hessian = self.row_derivatives(rows.y, self.with_offset(rows, scores))
        if rows.weights is None:
            return gradient, hessian
        return gradient * rows.weights[:, None], hessian * rows.weights[:, None]

    def score_of(self, mean: float) -> float:
        """Returns the score that predicts this mean."""
        return (self.link.at(mean) - self.origin) / self.unit

    @property
    def constant_hessian(self) -> Floats:
        """A row's second derivative in each output, at the `constant` scores."""
        _, hessian = self.row_derivatives(np.zeros(1), self.constant[None])
        return np.asarray(hessian[0])

    @property
    def information(self) -> float:
        """What a row is worth beside one of balanced classes, which is less if events are rare."""
        return min(float(self.constant_hessian.sum()) / self.max_hessian, 1)

    def dispersion(self, mean_loss: float) -> float:
        """Returns what to divide a difference in loss by, to get one in log-likelihood."""
        return self.nominal_dispersion

    def negative_log_likelihood(self, total: Floats | float, rows: float) -> Floats:
        """Returns the negative log-likelihood of rows with this total loss, but for a constant."""
        return np.asarray(total / self.nominal_dispersion)

    # Predictions and their errors

    def predict(self, scores: Floats) -> Array:
        """Returns each row's predicted label."""
        return self.link.inverse(self.origin + self.unit * scores[:, 0].astype(float))

    def residuals(self, y: Array, scores: Floats) -> Floats:
        """Returns the predicted mean less the label, shaped like the scores."""
        return np.asarray(self.predict(scores) - y)[:, None]

    def errors(self, y: Array, scores: Floats) -> Floats:
        """Returns each row's error, which steers training beside the loss."""
        return np.square(self.residuals(y, scores)[:, 0])

    def max_error(self, max_loss: float) -> float:
        """Returns the most that a row's error counts as, where its loss has this limit."""
        return 2 * max_loss

    def reported_error(self, error: float) -> float:
        """Returns a mean of `errors` as people read it."""
        return error

    # Sums under noise

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """Returns how long each row's gradient and scaled Hessian are allowed to be together."""
        return np.full((len(scores), 1), math.hypot(self.max_gradient, hessian_scale))

    def sensitivity(self, hessian_scale: float = 0) -> float:
        """Returns the bound on a row's gradient and scaled Hessian, under `equalizing_weights`."""
        return float(self.gradient_norms(self.constant[None], hessian_scale).item())

    def equalizing_weights(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """Returns weights that give every row the same norm, and so make the most of a bound.

        They ignore the label. Clipping would favour the rows that the model gets right.
        """
        return self.sensitivity(hessian_scale) / self.gradient_norms(scores, hessian_scale)

    # Regression

    def likelihood(self, rows: Rows, coefficients: Floats, own_intercept: bool) -> Likelihood:
        """Evaluates the linear model whose terms are `rows.x`.

        With its `own_intercept` this is the profile likelihood. That gives the same estimates and
        errors as a term for each site, whose derivatives would be sums over that site alone.
        """
        loss = pearson = 0.0
        gradient, hessian = np.zeros(rows.width), np.zeros((rows.width, rows.width))
        for part in self.likelihood_parts(rows, coefficients, own_intercept):
            loss += part.loss
            pearson += part.pearson
            gradient += part.row_gradients.sum(axis=0)
            hessian += part.hessian
        return Likelihood(loss, pearson, gradient, hessian)

    def likelihood_parts(
        self, rows: Rows, coefficients: Floats, own_intercept: bool
    ) -> Iterator[LikelihoodPart]:
        """Yields the parts of `likelihood`; none if the rows say nothing of any coefficient."""
        intercept, center = 0.0, np.zeros(rows.width)
        if own_intercept:
            scores = rows.by_blocks(lambda block: block.x @ coefficients[:, None])
            best = self.best_intercept(rows, scores)
            if best is None:
                return
            intercept = best
            weights = self.derivatives(rows, scores + intercept)[1][:, 0]
            if weights.any():
                center = sum(weights[at] @ block.x for at, block in rows.blocks()) / weights.sum()
        for which, block in rows.blocks():
            scores = block.x @ coefficients[:, None] + intercept
            gradient, hessian = self.derivatives(block, scores)
            x = block.x - center
            yield LikelihoodPart(
                which,
                loss=block.total(self.unclipped_losses(block.y, self.with_offset(block, scores))),
                pearson=float((gradient**2 / hessian.clip(1e-200)).sum()),
                row_gradients=x * gradient,
                hessian=x.T @ (x * hessian),
            )

    def gradient_scales(self, scores: Floats) -> Floats:
        """Returns the usual size of each row's gradient, whatever its label, for bounding it."""
        _, hessian = self.row_derivatives(np.zeros(len(scores)), scores)
        return np.sqrt(hessian)

    def unclipped_losses(self, y: Array, scores: Floats) -> Floats:
        """Returns the `row_losses` without any limit that protects training from one row."""
        return self.row_losses(y, scores)

    def best_intercept(self, rows: Rows, scores: Floats) -> float | None:
        """Returns the shift of all scores with the least loss; None if no finite one has it."""
        from scipy.optimize import brentq

        if not len(rows):
            return None
        target = self.score_of(float(np.average(rows.y, weights=rows.weights)))
        if not math.isfinite(target):
            return None

        def slope(shift: float) -> float:
            gradient, _ = self.derivatives(rows, scores + shift)
            return float(gradient.sum())

        # Every row's mean is under the label's mean at the one end, and over it at the other.
        shifts = target - self.with_offset(rows, scores)
        return float(brentq(slope, shifts.min() - 1, shifts.max() + 1, xtol=1e-14, maxiter=1000))

    def summary(self, label_total: float, dispersion: float) -> pb.Regression:
        """Returns what a regression reports beside its coefficients."""
        return pb.Regression(events=label_total)

    @classmethod
    def saturated_log_likelihood(cls, label: Floats) -> float:
        """Returns the constant that the loss of these rows leaves out of their log-likelihood."""
        return 0.0

    def log_likelihood(self, loss: float, rows: int, saturated: float) -> float | None:
        """Returns the log-likelihood of a fit with this loss, if the family has one."""
        return saturated - loss / self.nominal_dispersion

    @classmethod
    def cautions(cls, result: pb.Regression) -> list[str]:
        """Returns notes on whatever makes a fit doubtful under this family."""
        return []

    @classmethod
    def baseline_sentence(cls, site_intercepts: bool, time: str | None) -> str:
        """Says, for a report, what the coefficients are measured from."""
        if site_intercepts:
            return "Each site has its own intercept, which is not reported."
        return (
            "All sites share the intercept, which is no comparison but the value where every "
            "term is zero; --site-intercepts adjusts for the site."
        )

    @classmethod
    def shares_intercept(cls, site_intercepts: bool) -> bool:
        """Returns whether a regression's first coefficient is an intercept that all sites share."""
        return cls.has_intercept and not site_intercepts


FAMILIES: dict[str, type[Family]] = {}
F = TypeVar("F", bound=type[Family])


def register(family: F) -> F:
    """Makes a family known under its `name` and its `task`."""
    FAMILIES[family.name] = family
    return family
