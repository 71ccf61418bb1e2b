"""The rows behind what a site sends in gradient filtering, and the units of the descent."""

import math
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.data.schema import CLIP
from copac.common.losses.loss import Loss
from copac.common.models.model import Linear
from copac.player.finish.ridge import (
    Prior,
    Problem,
    SquaredLoss,
    Tuned,
    labelled,
    loss_on,
    tune,
)
from copac.player.jobs.site import Site
from copac.player.privacy.small_groups import blur, varying

STEERING_SHARE = 1 / 8  # of a simulated site's sample, as of a table's rows that are not tested
PENALTY = 0.1  # for each row, so that large and small sites of one kind have the same fit


class Delivery:
    """The model that the center last handed over."""

    def __init__(self, site: Site) -> None:
        self.prior: Prior | None = None


class Units:
    """Between the schema's units and those in which the descent runs."""

    def __init__(self, site: Site) -> None:
        schema, label = site.schema, site.schema.wire.label
        self.stretch = np.ones(schema.features)
        if site.settings.scaling == "none":
            for column, span, text in zip(schema.columns, schema.spans, schema.text, strict=True):
                if not text:
                    self.stretch[span.start] = column.scale
        self._center: float = 0 if schema.classes else label.center
        self._scale: float = 1 if schema.classes else label.scale or 1

    def target(self, y: Floats) -> Floats:
        """Clipped as features are, so that one extreme label does not show in a gradient."""
        return np.asarray((y.astype(float) - self._center) / self._scale).clip(-CLIP, CLIP)

    def model(self, point: Floats) -> Linear:
        weights = point * self.stretch[:, None] * self._scale
        weights[-1] += self._center
        return Linear(weights)


class Batch:
    """Rows to differentiate over. A table's are blurred, and its constant features stay unsent."""

    def __init__(self, site: Site, rows: Rows) -> None:
        self._sent = np.ones(site.schema.features, bool)
        if site.reservoir.training.size is not None:
            rows = blur(rows, site.options.min_group)
            self._sent = varying(rows)
        units = site.state(Units)
        self._design = rows.design * units.stretch
        self._zeros = np.zeros((len(rows), site.schema.outputs))
        self._loss = (
            Loss(rows, site.options.noise)
            if site.schema.classes
            else SquaredLoss(units.target(rows.y))
        )

    def gradient(self, point: Floats) -> Floats:
        slopes = self._loss.slopes(self._design @ point)[0]
        return np.where(self._sent[:, None], self._design.T @ slopes, 0)

    def smoothness(self) -> float:
        return float(Problem(self._loss, self._design, self._zeros).curvatures.max())

    def signature(self, similarity: str) -> Floats:
        """The slides' mean sufficient statistics, or a regularised fit."""
        rows = max(len(self._design), 1)
        problem = Problem(self._loss, self._design * self._sent, self._zeros)
        if similarity == "moments":
            return -problem.gradient(np.zeros((len(self._sent), self._zeros.shape[1]))) / rows
        fit = problem.solve(problem.steepest * max(PENALTY * rows, 1))
        return np.where(self._sent[:, None], fit, 0)


class Split:
    """One batch for the whole job, since the difference of two could be a few rows."""

    def __init__(self, site: Site) -> None:
        self._site = site
        piles = site.reservoir
        if piles.training.size is None and (sample := site.settings.sample):
            steering = piles.steering.take(int(sample * STEERING_SHARE))
            training = piles.training.take(sample - len(steering))
        else:
            training, steering = piles.training.take(), labelled(piles.steering.take())
        self.training, self.steering = training, steering
        self._loss = loss_on(steering, site.options.noise)
        self._resolution = (1e-6 * (site.schema.wire.label.scale or 1)) ** 2

    @cached_property
    def batch(self) -> Batch:
        return Batch(self._site, self.training)

    @cached_property
    def alone(self) -> Tuned:
        return tune(self.training, None, self._site.options.noise)

    def evident_share(self, model: Linear) -> float:
        """How much of a model these rows made, going by how closely it fits them.

        Overlapping neighbourhoods lead each site towards its own fit. A model that never saw the
        rows trails that fit by half a nat for each weight, and one that trails by less saw them.
        """
        rows, loss = self.training, loss_on(self.training, self._site.options.noise)
        scores = model.scores(rows)
        problem = Problem(loss, rows.design, scores)
        given, best = loss.mean(scores), loss.mean(scores + rows.design @ problem.solve(1))
        lag = given - best
        if not rows.schema.classes:
            lag = math.log((given + self._resolution) / (best + self._resolution)) / 2
        return float(np.clip(1 - 2 * len(rows) * lag / max(problem.inherited(math.inf), 1), 0, 1))

    def steer(self, model: Linear) -> pb.Steering | None:
        if (subjects := self.steering.count()) < self._site.options.min_group:
            return None
        scores = model.scores(self.steering)
        # Sites' labels differ in noise, and the noisiest must not decide for all.
        unit = 1 if self._site.schema.classes else max(self.alone.loss, self._resolution)
        return pb.Steering(
            loss=self._loss.mean(scores) / unit, error=self._loss.error(scores), subjects=subjects
        )
