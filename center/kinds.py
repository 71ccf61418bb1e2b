"""The kinds of job, by name. Each file in `center/jobs/` that defines one enters it here."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from copac.center.sites import Sites
from copac.common import pb
from copac.common.settings.base import JobSettings
from copac.common.settings.study import Analysis

S = TypeVar("S", bound=JobSettings, contravariant=True)


class JobKind(Protocol[S]):
    def plan(self, settings: S) -> pb.Plan:
        """Returns the queries that the job may ask. Raises `InputError` on unsound settings."""

    async def run(self, sites: Sites, settings: S) -> pb.Report:
        """Runs the job. Its traffic and its lost sites are added to the report afterwards."""


@runtime_checkable
class HasStages(Protocol):
    """A kind of job that runs others as its stages: see `stages.py`."""

    def stages(self, settings: Any) -> Sequence[Analysis]:
        """Returns the stages that the job may run, in order."""


KINDS: dict[str, JobKind[Any]] = {}
