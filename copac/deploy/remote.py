"""`copac.connect`: the jobs of the Python API, at a deployed center. The commands use it too."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, SupportsIndex, TypeAlias

from copac.api import Folder
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import listed, printable
from copac.common.protocol.convert import plain
from copac.common.settings.base import JobSettings
from copac.common.settings.options import as_names, fields_of, within
from copac.common.settings.site import SiteOptions, check_name
from copac.common.settings.study import Analysis, in_analysis
from copac.deploy.client import Operator, new_job_id
from copac.local.hosting import OnStatus, block_on
from copac.local.job import checked_settings
from copac.predictor import Predictor
from copac.reports.progress import approval_steps
from copac.result import Result, check_writable, finished
from copac.studies.file import read_study
from copac.studies.progress import Progress

log = logging.getLogger(__name__)

BRIEF_WAITS = ("starting", "to check the table")  # how the details of those that any job has end

WhichSites: TypeAlias = int | str | Iterable[str] | None
"""So many players, as `--sites`; their names, as `--site`; or None for all that are connected."""


@dataclass(frozen=True)
class SiteChoice:
    """The sites of a job: those that are named, or all there are once so many are connected."""

    count: int = 0
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, sites: WhichSites, site: WhichSites = None) -> Self:
        if sites is not None and site is not None:
            raise InputError("give either sites or site, not both")
        given = site if sites is None else sites
        if given is None:
            return cls(count=1)
        if isinstance(given, SupportsIndex):
            choice = cls(count=int(given))
        else:
            choice = cls(names=tuple(sorted(set(map(check_name, as_names(given))))))
        within("--sites", choice.count or len(choice.names), 1, limits.SITES)
        return choice

    def check_covers(self, analysis: Analysis) -> None:
        """Raises if an analysis names a site that cannot be among these."""
        absent = sorted(set(analysis.sites) - set(self.names))
        if self.names and absent:
            fault = f"it names {listed(absent)}, and the study's sites are {listed(self.names)}"
            raise in_analysis(analysis.name, InputError(fault))

    def narrowed_to(self, analyses: Iterable[Analysis]) -> Self:
        """Leaves out the sites that take part in none of the analyses."""
        named = [analysis.sites for analysis in analyses]
        if not all(named):
            return self
        return type(self)(names=tuple(sorted(set().union(*named))))


def connect(address: str, certs: str | os.PathLike[str] | None = None) -> "RemoteCenter":
    """Returns a deployed center, once it has answered. `certs` is the operator's kit."""
    center = RemoteCenter(address, None if certs is None else Path(certs))
    center.status()
    return center


class RemoteCenter:
    """Runs jobs at a center, with the center's sites in place of a local job's tables.

    Each call waits for its job, approvals included, and works inside a running event loop too.
    A result holds what the center learned: the sites keep their own models and reports.
    """

    def __init__(self, address: str, certs: Path | None = None) -> None:
        self._address = address
        self._operator = Operator(address, certs)

    def __repr__(self) -> str:
        return f"copac.connect({self._address!r})"

    def train(self, sites: WhichSites = None, label: str | None = None, **options: Any) -> Result:
        """Learns a model for each site. The label is by default each player's own.

        `options` are the job options of `copac run` with underscores, `out` and `on_status`.
        """
        return self.run("train", sites, label=label, **options)

    def evaluate(
        self,
        model: str | os.PathLike[str] | Predictor,
        sites: WhichSites = None,
        label: str | None = None,
        **options: Any,
    ) -> Result:
        """Measures a model, or a model file, on all the rows of each site's table."""
        if model is None:
            raise InputError("evaluate needs a model")
        return self.run("evaluate", sites, label=label, model_file=model, **options)

    def describe(
        self, sites: WhichSites = None, label: str | None = None, **options: Any
    ) -> Result:
        """Gives the baseline table of all sites' rows; with `time`, their curves."""
        return self.run("describe", sites, label=label, **options)

    def regression(
        self,
        sites: WhichSites = None,
        label: str | None = None,
        family: str | None = None,
        **options: Any,
    ) -> Result:
        """Fits a logistic, linear, poisson or cox regression to all sites' rows."""
        return self.run("regression", sites, label=label, family=family, **options)

    def study(
        self,
        file: str | os.PathLike[str],
        sites: WhichSites = None,
        *,
        site: WhichSites = None,
        out: Folder = None,
        on_status: OnStatus = None,
    ) -> Result:
        """Runs the analyses of a study file as one job, which each site approves once.

        With `out`, a second call picks that job up, or runs what it left unfinished.
        """
        study = read_study(file)
        choice = SiteChoice.of(sites, site)
        for analysis in study.analyses:
            choice.check_covers(analysis)
        folder = None if out is None else Path(out)
        progress = Progress(study, folder, lambda each: (self._address, choice.narrowed_to([each])))
        if self._is_in_state(progress.superseded_job, "waiting", "running"):
            log.warning(
                "Job %s is of this study as it was before, and goes on until `copac cancel`.",
                progress.superseded_job,
            )
        while left := progress.left():
            if not self._is_in_state(progress.job, "waiting", "running", "done"):
                progress.note_job(new_job_id())
                settings = replace(study, analyses=tuple(left))
                self.submit(settings, choice.narrowed_to(left), progress.job)
            again = "run the same study again to pick it up"
            ended = self.follow(progress.job, on_status, again)
            for name, report in ended.report["analyses"].items():
                progress.add(name, ended.analyses.get(name) or Result(report))
            progress.note_job("")
        return progress.end()

    def status(self, job: str = "") -> dict[str, Any]:
        """Returns the players and the jobs, or one job, as `copac status --json` prints them."""
        return plain(block_on(self._operator.status(job)))

    def cancel(self, job: str) -> dict[str, Any]:
        """Stops a job that is waiting or running, and returns its status."""
        return plain(block_on(self._operator.cancel(job)))

    def run(
        self,
        kind: str,
        sites: WhichSites,
        *,
        site: WhichSites = None,
        out: Folder = None,
        on_status: OnStatus = None,
        **options: Any,
    ) -> Result:
        """Runs one job of any kind."""
        if of_sites := sorted(options.keys() & fields_of(SiteOptions).keys() - {"label"}):
            raise InputError(f"{of_sites[0]!r} is an option of each site's player, not of a job")
        choice = SiteChoice.of(sites, site)
        settings = checked_settings({**options, "kind": kind})
        if out is not None:
            check_writable(Path(out))
        result = self.follow(self.submit(settings, choice), on_status)
        if out is not None:
            result.save(out)
        return result

    def submit(self, settings: JobSettings, choice: SiteChoice, job: str = "") -> str:
        """Queues a job, and returns its id."""
        return block_on(self._operator.submit(settings, choice.count, choice.names, job))

    def follow(
        self, job: str, on_status: OnStatus = None, way_on: str = "see `copac watch`"
    ) -> Result:
        """Waits for a job's end, and returns its result. An interruption leaves the job running."""
        try:
            return finished(block_on(self._operator.follow(job, on_status or _log_waiting())))
        except KeyboardInterrupt:
            raise CopacError(f"job {job} goes on: {way_on}, or use `copac cancel`") from None

    def _is_in_state(self, job: str, *states: str) -> bool:
        """Returns whether the center knows a job, and has it in one of these states."""
        if not job:
            return False
        self.status()  # so that a wrong kit is not taken for an unknown job
        try:
            return self.status(job)["jobs"][0]["state"] in states
        except InputError:  # it was never submitted, or has been pruned
            return False


def _log_waiting() -> Callable[[pb.JobStatus], None]:
    """Returns a function that logs what a job waits for, so that a call never hangs in silence."""
    logged: set[str] = set()

    def show(status: pb.JobStatus) -> None:
        lines = approval_steps(status)
        if not lines and status.state == "waiting" and not status.detail.endswith(BRIEF_WAITS):
            lines = [f"Job {status.job} is {status.detail}."]
        text = "\n".join(map(printable, lines))
        if text and text not in logged:
            logged.add(text)
            log.warning("%s", text)

    return show
