"""All that the site's half of an algorithm sees of a job."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from google.protobuf.message import Message

from copac.common import pb
from copac.common.arrays import Ints, random_source
from copac.common.data.schema import Schema
from copac.common.memo import Memo
from copac.common.models.model import Model
from copac.common.settings import Settings, SiteOptions
from copac.player.privacy.allowance import Policy
from copac.player.tables.source import Reservoir

Handler: TypeAlias = Callable[["Site", Any], Message | None]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[type[Message], Handler] = {}


def handles(post: type[Message]) -> Callable[[H], H]:
    """Registers the function that answers a kind of post; it returns None if only told."""

    def register(handler: H) -> H:
        HANDLERS[post] = handler
        return handler

    return register


class Site(Memo):
    def __init__(
        self,
        name: str,
        options: SiteOptions,
        settings: Settings,
        sites: int,
        schema: Schema,
        reservoir: Reservoir,
        policy: Policy,
        earlier_jobs: int,
    ) -> None:
        super().__init__()
        self.name = name
        self.options = options
        self.settings = settings
        self.sites = sites  # how many share delta
        self.schema = schema
        self.reservoir = reservoir
        self.policy = policy
        self.earlier_jobs = earlier_jobs  # on the same table
        self.random = random_source(settings.seed, "site", name)
        self._model: Model | Callable[[], Model] | None = None
        self.chosen = "shared"  # or "tuned", or "own"
        self.own: Model | None = None  # trained on this site's rows alone, if one was

    @property
    def model(self) -> Model | None:
        """The model in hand: what a test tests, and what the site keeps if the job ends now."""
        return self._model() if callable(self._model) else self._model

    @model.setter
    def model(self, model: Model | Callable[[], Model] | None) -> None:
        """A learner that builds step by step may hand over a function for its best so far."""
        self._model = model

    def share(self, draw: Ints) -> tuple[pb.Sample, Ints]:
        """The only way for rows to leave: takes places in the training pile, repeats allowed.

        Returns the message and the part of the draw that the site's allowance let through.
        """
        return self.policy.share(self.reservoir.training, draw)
