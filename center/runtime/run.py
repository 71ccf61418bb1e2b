"""One job, from the queue to its end."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from copac.center import registry
from copac.center.runtime.blackboard import Blackboard, refused
from copac.center.runtime.budget import Budget
from copac.center.runtime.canvass import Canvass
from copac.center.runtime.dispatcher import Dispatcher
from copac.center.runtime.journal import Journal
from copac.center.runtime.meter import traffic
from copac.center.runtime.outcomes import findings
from copac.center.runtime.report import add_traffic, note_changed_tables
from copac.center.runtime.store import StoreError
from copac.center.sites import Sites
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_from_wire, without_model
from copac.common.protocol.plan import plan_in_words

if TYPE_CHECKING:
    from copac.center.runtime.center import Center

log = logging.getLogger(__name__)

CANCEL_SECONDS = 5


class Run:
    def __init__(self, request: pb.SubmitRequest, center: "Center") -> None:
        self._request, self._job, self._center = request, request.job, center
        self._store, self._roster = center.store, center.roster
        self._journal = Journal(self._job, center.store)
        self._board: Blackboard | None = None
        self._canvass: Canvass | None = None  # until the job starts
        self._cancelled = self._ending = False
        self._final: pb.JobStatus | None = None
        self._times = center.store.times(self._job)
        self._resumed = time.time()  # absence counts from here, or from when a site left
        self.hellos = center.store.members(self._job)
        self.task: asyncio.Task[None] | None = None
        self.ended = asyncio.Event()

    @property
    def engaged(self) -> set[str]:
        """The sites that this job keeps from other jobs."""
        if self._canvass:
            return set(self._canvass.starting)
        lost = self._board.lost if self._board else ()
        return set() if self._final else self.hellos.keys() - lost

    def start_if_ready(self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]) -> None:
        """Starts the job if its sites are free and consent, or it had them before a restart."""
        if self.task:
            return
        try:
            self.hellos = self.hellos or self._consenting(present, busy)
        except CopacError as error:
            self._launch(self._end("failed", str(error), isinstance(error, InputError)))
        if self.hellos:
            self._canvass = None
            self._roster.listeners.pop(self._job, None)
            self._launch(self._run_and_end())

    def drop_time(self, absent_since: float | None) -> float:
        """Returns when an absent site's grace runs out."""
        return max(self._resumed, absent_since or 0) + self._center.timeouts.grace

    async def cancel(self) -> None:
        if (task := self.task) is None:
            self._launch(self._end("cancelled"))
        elif not (self._cancelled or self._ending):
            self._cancelled = True
            # Only once the task has begun can it catch this, and record its end.
            asyncio.get_running_loop().call_soon(lambda: self._ending or task.cancel())
        try:
            await asyncio.wait_for(self.ended.wait(), CANCEL_SECONDS)
        except TimeoutError:
            raise CopacError(
                f"job {self._job} has stopped, but is {self._journal.trouble}"
            ) from None

    def status(self) -> pb.JobStatus:
        if self._final:
            return pb.JobStatus.FromString(self._final.SerializeToString())
        account, detail = self._journal.account, self._journal.trouble or self._hold_up()
        history = self._board.history if self._board else []
        status = pb.JobStatus(
            job=self._job,
            state="waiting" if detail else "running",
            detail=detail,
            round=account.round,
            step=account.step,
            totals=traffic(account.by_site.values()),
            settings=self._request.settings,
            error=history[-1].error if history else None,
            estimate=self._board.estimate if self._board else "",
            participants=self.hellos,
            dropped=sorted(self._board.lost) if self._board else (),
            unapproved=sorted(self._canvass.unapproved) if self._canvass else (),
        )
        status.MergeFrom(self._times)
        without_model(status.settings).ClearField("distances")
        for name, counts in account.by_site.items():
            status.sites.add(name=name, traffic=pb.Traffic(**counts))
        return status

    def _launch(self, work: Coroutine[None, None, None]) -> None:
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(lambda _: self._roster.changed.set())

    def _consenting(
        self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]
    ) -> dict[str, pb.Hello]:
        """Asks the sites, and returns them once all agree to start. Raises if one refuses."""
        request, seconds = self._request, self._center.timeouts.step
        if self._canvass is None:
            start = registry.opening(settings_from_wire(request.settings))
            self._canvass = Canvass(self._job, start, self._roster, self._fix_sites)
        if self._canvass.refusals:
            raise refused(self._canvass.refusals)
        if late := self._canvass.overdue(seconds):
            raise CopacError(f"{joined(late)} gave no reply within {seconds:g} s (--step-timeout)")
        names = list(request.names or (present if len(present) >= request.sites else ()))
        return self._canvass.advance(names, free=not self._obstacle(present, busy))

    def _fix_sites(self, names: Sequence[str]) -> None:
        """Turns `--sites K` into these sites, since an approval is of them and no others."""
        if not self._request.names:
            self._request.names[:], self._request.sites = names, 0
            with suppress(StoreError):
                self._store.change_job(self._request)

    def _obstacle(self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]) -> str:
        """Says what keeps the job from starting, if anything does."""
        names, wanted = self._request.names, self._request.sites
        if missing := [name for name in names if name not in present]:
            return f"waiting for {joined(missing)} to connect"
        if len(present) < wanted:
            return f"waiting for players: {len(present)} of {wanted} are connected"
        if taken := [name for name in names or present if busy.get(name, self._job) != self._job]:
            jobs = sorted({f"job {busy[name]}" for name in taken})
            return f"waiting for {joined(taken)} to finish {joined(jobs)}"
        return ""

    def _hold_up(self) -> str:
        present = self._roster.present()
        if self._canvass and self._canvass.unapproved:
            return f"waiting for approval at {joined(sorted(self._canvass.unapproved))}"
        if self._canvass and self._canvass.starting and self._canvass.silent:
            return f"waiting for {joined(sorted(self._canvass.silent))} to check the table"
        if not self.hellos:
            return self._obstacle(present, self._center.busy()) or "starting"
        absent = sorted(self.engaged - present.keys())
        return f"waiting for {joined(absent)} to come back" if absent else ""

    async def _run_and_end(self) -> None:
        try:
            report = await self._run()
        except asyncio.CancelledError:
            if not self._cancelled:  # the center is stopping, and will take the job up again
                self._journal.try_to_save()
                raise
            await self._end("cancelled")
        except CopacError as error:
            await self._end("failed", str(error), isinstance(error, InputError))
        except Exception as error:
            log.exception("unexpected error", extra={"job": self._job})
            await self._end("failed", f"the center met a {type(error).__name__}: see its log")
        else:
            await self._end("done", report=report)

    async def _run(self) -> pb.Report:
        if any(hello.protocol != limits.PROTOCOL for hello in self.hellos.values()):
            raise CopacError(
                "another release of copac started the job, and this one cannot go on with it: "
                "submit it again"
            )
        job, store, settings = self._job, self._store, settings_from_wire(self._request.settings)
        if not self._times.HasField("started"):
            await self._journal.save(partial(store.start_job, job, self.hellos.values()))
            self._journal, self._times = Journal(job, store), store.times(job)
        self._resumed = time.time()
        log.info("job running", extra={"job": job, "sites": len(self.hellos)})
        dispatcher = Dispatcher(job, self._roster, store, self._center.timeouts)
        self._board = Blackboard(job, self._journal, dispatcher, Budget(settings.max_bytes))
        self._center.meter[job] = self._journal.account
        try:
            report = await registry.run(Sites(self._board, dict.fromkeys(self.hellos, 1)), settings)
        finally:
            del self._center.meter[job], self._roster.listeners[job]
        await self._journal.save()
        report.queries.extend(plan_in_words(report.plan, report.settings.privacy))
        note_changed_tables(report, self.hellos, store)
        return add_traffic(report, self._board, store)

    async def _end(
        self, state: str, detail: str = "", bad_input: bool = False, report: pb.Report | None = None
    ) -> None:
        self._ending = True
        if self._canvass:
            self._canvass.withdraw()
        self._roster.dismiss(self._job, self.hellos)
        self._journal.try_to_save()  # on a full disk, ending the job is what makes room
        status = self.status()
        status.state, status.detail, status.bad_input = state, detail, bad_input
        status.ended = time.time()
        if report:
            status.MergeFrom(findings(report))
        await self._journal.save(partial(self._store.end_job, status, report))
        await self._journal.save(self._store.flush)
        log.info("job ended", extra={"job": self._job, "state": state, "detail": detail})
        self._final = status
        self.ended.set()
