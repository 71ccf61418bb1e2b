"""All that a strategy or a learner sees of a training job."""

from collections.abc import Mapping
from dataclasses import dataclass

from copac.center.received import ReceivedRows
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.models.model import Model
from copac.common.models.shape import Shape
from copac.common.protocol.packing import unpack_shape
from copac.common.settings.jobs import TrainSettings

UNLIMITED = 2**62  # rows


class BudgetSpentError(Exception):
    """The next message would pass `--max-bytes`: the job ends with the models delivered."""


@dataclass(frozen=True)
class Member:
    """What the center knows of a site."""

    offer: pb.Offer
    noise: float

    def rows(self, wanted: int | None = None, split: str = "training") -> int:
        """The rows of a split that the site uses when so many are wanted: a table uses all."""
        offered: int = getattr(self.offer, f"{split}_rows")
        return wanted if self.offer.endless and wanted is not None else offered

    def subjects(self, rows: float) -> float:
        """About how many subjects so many of its rows have."""
        return rows / (self.offer.rows_per_subject or 1)

    @property
    def can_draw(self) -> bool:
        """Whether wanting more rows gets more."""
        return self.rows(UNLIMITED) > self.rows()


@dataclass(frozen=True)
class Goal:
    """What a strategy wants of a learner."""

    epsilon: float | None = None  # clean error on the mixture; None asks for the best it can do
    delta: float = 0.05
    effort: int = 0  # how often to double the first sample size, after rounds that fell short
    last: bool = False  # no later model will be chosen by the steering rows
    privacy: float = 0.5  # the part that it may spend of what is left of the privacy budget


@dataclass(frozen=True)
class Learned:
    """A learner's model, which the sites of its mixture hold too."""

    model: Model
    error: float | None = None  # steering error on the mixture, on recorded labels
    can_grow: bool = False  # more effort might give a better model
    truncated: bool = False  # by --max-bytes
    noised: bool = False  # more of the privacy budget would give a better model


class Job:
    def __init__(
        self, sites: Sites, settings: TrainSettings, schema: Schema, members: Mapping[str, Member]
    ) -> None:
        self.sites, self.board, self.budget = sites, sites.board, sites.board.budget
        self.settings, self.schema, self.members = settings, schema, members
        self.family = family_of(schema)
        self.random = random_source(settings.seed, "center")
        self.received = ReceivedRows(schema, members)
        self.best: Learned | None = None  # of the running learner, should the budget end it
        self.finish = {site: pb.Finish() for site in members}
        # What strategies add to the report.
        self.passed: dict[str, int] = {}  # finished sites, with the round that certified them
        self.neighbours: dict[str, list[str]] = {}
        self.distances: pb.Distances | None = None
        self.notes: list[str] = []
        self.truncated = False  # --max-bytes cut the last model short

    def deliver(self, model: Model, sites: Sites, rank: int | None = None) -> None:
        """Makes a model the one that these sites end with; or, with a rank, one to choose from."""
        number = sites.send(model)
        for site in sites:
            models = self.finish[site].models
            if rank is None:
                del models[:]
            if number not in models:
                models.insert(len(models) if rank == -1 else rank or 0, number)

    def shape(self, site: str, reply: pb.TreeShape) -> Shape:
        return unpack_shape(reply.shape, self.schema)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
