"""A site whose rows never run out, and whose true error is known."""

import hashlib
from collections.abc import Callable

import numpy as np

from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.families import has_classes
from copac.common.models.model import Model
from copac.common.settings.base import JobSettings
from copac.common.settings.train import TrainSettings
from copac.player.tables.source import LocalTerms, RowPart, Splits
from copac.simulation.scenario import Population, feature_names

PLENTY = 2000  # the rows of each split that a job uses when no ε sizes it
BLOCK = 64


class EndlessSplit(RowPart):
    """Draws rows on demand, in blocks that do not depend on how they were asked for."""

    def __init__(self, draw: Callable[[int], Rows], usual: int) -> None:
        super().__init__(draw(BLOCK))
        self._draw, self._usual = draw, usual

    def take(self, count: int | None = None) -> Rows:
        while len(self._rows) < self.count(count):
            self._rows = Rows.concat([self._rows, self._draw(max(BLOCK, len(self._rows) // 2))])
        return super().take(self.count(count))

    def count(self, wanted: int | None = None) -> int:
        return self._usual if wanted is None else wanted

    def sample(self, wanted: int | None = None, skip: int = 0) -> Rows:
        return self.take(wanted)[skip:] if skip else self.take(wanted)


class SimulatedSource:
    def __init__(self, name: str, population: Population, noise: float = 0.0) -> None:
        self.name, self.population, self.noise = name, population, noise
        self.rows, self.columns = 0, population.dim
        self.declarations = ""
        self.fingerprint = hashlib.sha256(repr((name, noise)).encode()).digest()

    def offer(self, settings: JobSettings, cuts: int) -> pb.Offer:
        """The scenario's public grid: no row is read for it."""
        if not isinstance(settings, TrainSettings):
            raise InputError(f"--kind {settings.kind} needs a table, not a simulation")
        column = self.population.column(cuts)
        column.kind = pb.KIND_NUMBER
        if settings.model == "linear":
            del column.cuts[:]  # no tree will use them, and they would swamp the byte counts
        offer = pb.Offer(endless=True)
        offer.training_rows, offer.steering_rows, offer.certificate_rows = usual_rows(settings)
        for name in feature_names(self.population.dim):
            column.name = name
            offer.columns.add(column=column)
        if not has_classes(settings.task):
            label = pb.Column(name="label", kind=pb.KIND_NUMBER, center=0, scale=1)
            offer.label.CopyFrom(pb.Summary(column=label))
        else:
            label = pb.Column(name="label", kind=pb.KIND_TEXT, categories=["0", "1"])
            offer.label.CopyFrom(pb.Summary(column=label, declared=True))
        return offer

    def rows_to_bin(self, settings: JobSettings, schema: Schema, label: bool) -> Rows:
        return Rows.none(schema)  # the grid is published

    def open(self, settings: TrainSettings, schema: Schema) -> Splits:
        def split(purpose: str, usual: int) -> RowPart:
            random = random_source(settings.seed, "rows", self.name, purpose)

            def draw(count: int) -> Rows:
                rows = self.population.rows(schema, count, random)
                if not self.noise:
                    return rows
                flipped = random.random(count) < self.noise
                return Rows(schema, rows.x, np.where(flipped, 1 - rows.y, rows.y))

            return EndlessSplit(draw, usual)

        purposes = "training", "steering", "certificate"
        training, steering, certificate = map(split, purposes, usual_rows(settings))
        return Splits(training, steering, certificate)

    def local_terms(self, settings: TrainSettings, schema: Schema) -> LocalTerms:
        return LocalTerms(tuple(schema.classes))

    def true_error(self, model: Model, schema: Schema, settings: TrainSettings) -> float:
        """Where it must be sampled, a model at ε is measured to within about 5% of ε."""
        count = max(20_000, round(400 / (settings.epsilon or 1)))
        random = random_source(settings.seed, "rows", self.name, "truth")
        return self.population.true_error(model, schema, count, random)


def usual_rows(settings: TrainSettings) -> tuple[int, int, int]:
    """The size of each split. In regression and gradient filtering, `--sample` is a site's rows."""
    classes, sample = has_classes(settings.task), settings.sample
    if not sample or (classes and not settings.strategy.startswith("all-for-")):
        return PLENTY, PLENTY, PLENTY
    steering = sample // 8 if classes else 0  # as of a table's rows that are not tested
    return sample - steering, steering, PLENTY
