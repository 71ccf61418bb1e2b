"""All that the site's half of an algorithm sees of a training job."""

from copy import copy

from google.protobuf.message import Message

from copac.common.arrays import random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.families import family_of
from copac.common.models.model import Model
from copac.common.protocol.plan import has_exact_figures
from copac.common.settings.train import TrainSettings
from copac.player.finish.certifier import Certifier
from copac.player.finish.held_out import HeldOut
from copac.player.jobs.handlers import Context
from copac.player.privacy.small_groups import suppress_rare_cells

OWN = 0  # the number of the model that the site last fitted alone
MIN_LEAF = 5  # subjects, in a leaf of a shape that leaves the site


class Site:
    """A site's rows and models. The steering rows are its validation rows.

    The certificate rows are with the `certifier` alone.
    """

    def __init__(self, context: Context, schema: Schema, kind: str) -> None:
        self.context = context
        self.schema = schema
        self.kind = kind  # of its own models
        self.settings = context.settings_as(TrainSettings)
        self.min_group = context.options.min_group
        self.family = family_of(schema, context.options.noise)
        self.random = random_source(self.settings.seed, "site", context.name)
        splits = context.source.open(self.settings, schema)
        self.training = splits.training
        self.steering = splits.steering
        self.certifier = Certifier(splits, self.settings, context.sites, context.options)
        self.models: dict[int, Model] = {}  # by the numbers that the center gave them
        self.pool = Rows.none(schema)  # all sites' rows, when the players fit
        # Whether its held-out figures, and the verdicts of its tests, may leave with no noise.
        self.exact_figures = has_exact_figures(context.plan, self.settings.privacy)
        self.held_out: HeldOut | None = None  # of the model that the center's figures are about
        self.in_fold = False

    def for_fold(self) -> "Site":
        """Returns the site as one fold sees it: with the same rows, and no models yet."""
        fold = copy(self)
        fold.in_fold = True
        fold.random = random_source(self.settings.seed, "site", self.context.name)
        fold.models = {}
        fold.held_out = None
        return fold

    def described(self, rows: Rows, query: type[Message]) -> Rows:
        """Returns the rows to answer a query from: without rare cells, if it is read exactly."""
        exposed = self.settings.privacy == "exact" and query.__name__ in self.context.plan.each
        return suppress_rare_cells(rows, self.min_group) if exposed else rows

    @property
    def min_leaf(self) -> int:
        """The fewest subjects in a leaf of a shape that leaves the site."""
        return max(self.min_group, MIN_LEAF)

    def model(self, number: int) -> Model:
        require(number in self.models, "a post names a model that the site does not hold")
        return self.models[number]


def given(post: Message, field: str) -> int | None:
    """Returns an optional count, or None if the post leaves it unset."""
    return getattr(post, field) if post.HasField(field) else None
