"""How the site's half of a job is written: a function for each post, over explicit state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.message import Message

from copac.common import pb
from copac.common.errors import MalformedError
from copac.common.settings.base import JobSettings
from copac.common.settings.site import SiteOptions
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.keystream import Chance
from copac.player.tables.source import Source

if TYPE_CHECKING:
    from copac.common.models.file import ModelFile
    from copac.player.tables.trained import TrainedRows

H = TypeVar("H", bound=Callable[[Any, Any], object])

S = TypeVar("S", bound=JobSettings)
HANDLERS: dict[type[Message], tuple[type, Callable[[Any, Any], Any]]] = {}


@dataclass(frozen=True)
class Context:
    """The state that a job of any kind starts with."""

    name: str
    options: SiteOptions
    settings: JobSettings
    sites: int
    source: Source
    allowance: Allowance
    earlier_jobs: int  # on the same table
    keep: Callable[[str], None]  # stores the job's model file
    keep_shared: Callable[["ModelFile"], None]  # and the consortium's
    keep_report: Callable[[pb.Report], None]  # and the site's own exact report, which stays here
    plan: pb.Plan
    chance: Callable[[], Chance | None]
    trained: "TrainedRows | None" = None
    # Under noise, counts the job among later ones' `earlier_jobs`. No row may decide on the call.
    count_bound: Callable[[], None] = lambda: None

    def settings_as(self, kind: type[S]) -> S:
        """Returns the job's settings. Raises if a post came that is for another kind of job."""
        if not isinstance(self.settings, kind):
            raise MalformedError(f"a post of a {kind.kind} job came in another kind of job")
        return self.settings


def handles(post: type[Message], on: type) -> Callable[[H], H]:
    """Registers the function for a post, which is out of turn until the job has the state `on`.

    For a query, the function returns a `Release`. For another post it may return new state,
    which replaces any of the same class. A function in the module of a kind of job serves that kind
    alone. From that, `on` and the return type, `runtime/plans.py` derives what a job may ask.
    """

    def register(handler: H) -> H:
        HANDLERS[post] = on, handler
        return handler

    return register
