"""All that a strategy or a learner sees of a training job.

Each site splits its rows in three. Models are fitted to the training rows, chosen and stopped by
the steering rows (the validation rows), and tested once on the certificate rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from copac.center.noised_tests import SiteTests
from copac.center.received import ReceivedRows
from copac.center.sites import Sites
from copac.center.sizes import SubjectSizes
from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.models.model import Model
from copac.common.models.shape import Shape
from copac.common.protocol.packing import unpack_shape
from copac.common.settings.train import TrainSettings

UNLIMITED = 2**62  # rows


class BudgetSpentError(Exception):
    """The next message would pass `--max-bytes`: the job ends with the models delivered."""


@dataclass(frozen=True)
class Member:
    """What the center knows of a site."""

    offer: pb.Offer
    noise: float  # the declared rate of flipped labels, η

    def rows(self, wanted: int | None = None, split: str = "training") -> int:
        """Returns how many rows of a split the site uses when so many are wanted.

        A simulated site draws as many as are wanted. A table always uses all that it has.
        """
        if self.offer.endless and wanted is not None:
            return wanted
        offered: int = getattr(self.offer, f"{split}_rows")
        return offered

    def subjects(self, rows: float) -> float:
        """Returns about how many subjects so many of its rows have."""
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
    truncated: bool = False  # --max-bytes cut the learner short
    noised: bool = False  # more of the privacy budget would give a better model


class Delivery(Enum):
    """Where a model goes among those that a site chooses from. A tie goes to the earlier one."""

    ONLY = auto()  # it replaces all the others
    FIRST = auto()
    LAST = auto()


class Job:
    def __init__(
        self, sites: Sites, settings: TrainSettings, schema: Schema, members: Mapping[str, Member]
    ) -> None:
        self.sites = sites
        self.settings = settings
        self.schema = schema
        self.members = members
        self.budget = sites.budget
        self.family = family_of(schema)
        self.random = random_source(settings.seed, "center")
        self.subject_sizes = SubjectSizes()
        self.varying_share = 1.0  # of the rows, whose label is not a value that most rows have
        self.received = ReceivedRows(schema, members)
        self.best: Learned | None = None  # of the running learner, should the budget end it
        self.finish = {site: pb.Finish() for site in members}  # the post that ends each site's job
        self.noised_tests: dict[str, SiteTests] = {}  # none if the held-out figures are exact
        # What strategies add to the report.
        self.shared: Model | None = None  # for all sites, where groups end with their own
        self.passed: dict[str, int] = {}  # finished sites, with the round that certified them
        self.neighbours: dict[str, list[str]] = {}
        self.distances: pb.Distances | None = None
        self.notes: list[str] = []
        self.truncated = False  # --max-bytes cut the last model short

    def deliver(self, model: Model, sites: Sites, place: Delivery = Delivery.ONLY) -> None:
        """Makes a model the one that these sites end with, or one that they choose from."""
        number = sites.send(model)
        for site in sites:
            choices = self.finish[site].models
            if place is Delivery.ONLY:
                del choices[:]
            if number not in choices:
                choices.insert(len(choices) if place is Delivery.LAST else 0, number)

    def read_shape(self, site: str, reply: pb.TreeShape) -> Shape:
        """Unpacks the shape that a site grew. It also serves as the check of that reply."""
        return unpack_shape(reply.shape, self.schema)

    def note(self, text: str) -> None:
        """Adds a note to the report, unless it has that note already."""
        if text not in self.notes:
            self.notes.append(text)
