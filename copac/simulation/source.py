"""A site whose rows never run out, and whose true error is known."""

import hashlib
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.models.model import Model
from copac.common.settings import Settings
from copac.player.tables.source import EndlessPile, Reservoir
from copac.simulation.scenario import Population, feature_names

PLENTY = 2000  # the rows of each pile that a job uses when no ε sizes it


@dataclass(frozen=True)
class SimulatedSource:
    name: str
    population: Population
    noise: float = 0.0
    plenty: int = PLENTY

    @property
    def rows(self) -> int:
        return 0

    @property
    def columns(self) -> int:
        return self.population.dim

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(repr((self.name, self.noise)).encode()).digest()

    def spell(self, label: str) -> str:
        return label

    def offer(self, settings: Settings, cuts: int) -> pb.Offer:
        """The scenario's public grid: no row is read for it."""
        column = self.population.column(cuts)
        column.kind = pb.KIND_NUMBER
        if settings.model == "linear":
            del column.cuts[:]  # no tree will use them, and they would swamp the byte counts
        offer = pb.Offer()
        for name in feature_names(self.population.dim):
            column.name = name
            offer.columns.add(column=column, counts=[100] * (len(column.cuts) + 1))
        if settings.task == "regress":
            label = pb.Column(name="label", kind=pb.KIND_NUMBER, center=0, scale=1)
            offer.label.CopyFrom(pb.Summary(column=label, counts=[100]))
        else:
            label = pb.Column(name="label", kind=pb.KIND_TEXT, categories=["0", "1"])
            offer.label.CopyFrom(pb.Summary(column=label, counts=[100, 100]))
        return offer

    def open(self, settings: Settings, schema: Schema) -> Reservoir:
        def pile(purpose: str) -> EndlessPile:
            random = random_source(settings.seed, "rows", self.name, purpose)

            def draw(count: int) -> Rows:
                rows = self.population.rows(schema, count, random)
                if not self.noise:
                    return rows
                flipped = random.random(count) < self.noise
                return Rows(schema, rows.x, np.where(flipped, 1 - rows.y, rows.y))

            return EndlessPile(draw, self.plenty)

        return Reservoir(pile("training"), pile("steering"), pile("certificate"))

    def true_error(self, model: Model, schema: Schema, settings: Settings) -> float:
        """Where it must be sampled, a model at ε is measured to within about 5% of ε."""
        count = max(20_000, round(400 / (settings.epsilon or 1)))
        random = random_source(settings.seed, "rows", self.name, "truth")
        return self.population.true_error(model, schema, count, random)
