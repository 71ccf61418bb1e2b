"""One job, from the queue to its end."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial

from copac.center import launch
from copac.center.runtime.approval import ApprovalRound
from copac.center.runtime.blackboard import Blackboard, refused
from copac.center.runtime.budget import MeteredBudget
from copac.center.runtime.dispatcher import Dispatcher, Timeouts
from copac.center.runtime.journal import Journal
from copac.center.runtime.meter import Meter
from copac.center.runtime.outcomes import outcome_status
from copac.center.runtime.report import add_stages_traffic, add_traffic, note_changed_tables
from copac.center.runtime.roster import Roster
from copac.center.runtime.store import Store, StoreError
from copac.center.sites import Sites
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_from_wire, without_model
from copac.common.protocol.plan import plan_in_words

log = logging.getLogger(__name__)

CANCEL_SECONDS = 5  # how long a cancellation waits for the job's end to be stored


class Run:
    """Takes one job through approval, running and its end, and says how it stands.

    `busy` returns the job of each site that is in one.
    """

    def __init__(
        self,
        request: pb.SubmitRequest,
        store: Store,
        roster: Roster,
        meter: Meter,
        timeouts: Timeouts,
        busy: Callable[[], Mapping[str, str]],
    ) -> None:
        self._request = request
        self._job = request.job
        self._store = store
        self._roster = roster
        self._meter = meter
        self._timeouts = timeouts
        self._busy = busy
        self._journal = Journal(self._job, store)
        self._board: Blackboard | None = None
        self._approval: ApprovalRound | None = None  # until the job starts
        self._cancelled = False
        self._ending = False
        self._final_status: pb.JobStatus | None = None
        self._times = store.times(self._job)
        self._resumed = time.time()  # absence counts from here, or from when a site left
        self.hellos = store.members(self._job)
        self.task: asyncio.Task[None] | None = None
        self.ended = asyncio.Event()

    @property
    def engaged(self) -> set[str]:
        """The sites that this job keeps from other jobs."""
        if self._approval:
            return set(self._approval.starting)
        if self._final_status:
            return set()
        lost = self._board.lost if self._board else ()
        return self.hellos.keys() - lost

    def start_if_ready(self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]) -> None:
        """Starts the job if its sites are free and consent, or it had them before a restart."""
        if self.task:
            return
        try:
            if not self.hellos:
                self.hellos = self._approved_sites(present, busy)
        except CopacError as error:
            self._launch(self._fail(error))
        if self.hellos:
            self._approval = None
            self._roster.listeners.pop(self._job, None)
            self._launch(self._run_and_end())

    def drop_time(self, absent_since: float | None) -> float:
        """Returns when an absent site's grace runs out."""
        return max(self._resumed, absent_since or 0) + self._timeouts.grace

    async def cancel(self) -> None:
        """Stops the job, and waits until its end is stored."""
        if self.task is None:
            self._launch(self._end("cancelled"))
        elif not (self._cancelled or self._ending):
            self._cancelled = True
            # Only once the task has begun can it catch this, and record its end.
            asyncio.get_running_loop().call_soon(self._interrupt, self.task)
        try:
            await asyncio.wait_for(self.ended.wait(), CANCEL_SECONDS)
        except TimeoutError:
            delay = self._journal.trouble or "still being erased from the store"
            raise CopacError(f"job {self._job} has stopped, but is {delay}") from None

    def status(self, by_site: bool = True) -> pb.JobStatus:
        """Returns how the job stands, in a message that the caller may change."""
        if self._final_status:
            status = pb.JobStatus.FromString(self._final_status.SerializeToString())
            if not by_site:
                status.ClearField("sites")
            return status
        account = self._journal.account
        detail = self._journal.trouble or self._waiting_for()
        status = pb.JobStatus(
            job=self._job,
            state="waiting" if detail else "running",
            detail=detail,
            round=account.round,
            step=account.step,
            totals=pb.Traffic(**account.total),
            settings=self._request.settings,
            participants=self.hellos,
        )
        if self._board:
            status.estimate = self._board.estimate
            status.dropped.extend(sorted(self._board.lost))
            if self._board.stages:
                status.stage = self._board.stages[-1].title
                status.round -= self._board.stages[-1].round
            elif self._board.history:
                status.error = self._board.history[-1].error
        if self._approval:
            status.unapproved.extend(sorted(self._approval.unapproved))
            status.needs.extend(self._approval.needs())
        status.MergeFrom(self._times)
        without_model(status.settings).ClearField("distances")
        if by_site:
            for name, counts in account.by_site.items():
                status.sites.add(name=name, traffic=pb.Traffic(**counts))
        return status

    def _interrupt(self, task: asyncio.Task[None]) -> None:
        if not self._ending:
            task.cancel()

    def _launch(self, work: Coroutine[None, None, None]) -> None:
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(lambda _: self._roster.changed.set())

    def _approved_sites(
        self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]
    ) -> dict[str, pb.Hello]:
        """Asks the sites, and returns them once all agree to start. Raises if one refuses."""
        request = self._request
        seconds = self._timeouts.step
        if self._approval is None:
            start = launch.opening(settings_from_wire(request.settings))
            self._approval = ApprovalRound(self._job, start, self._roster, self._fix_sites)
        if self._approval.refusals:
            raise refused(self._approval.refusals)
        if late := self._approval.overdue(seconds):
            raise CopacError(f"{joined(late)} gave no reply within {seconds:g} s (--step-timeout)")
        names = list(request.names)
        if not names and len(present) >= request.sites:
            names = list(present)
        return self._approval.advance(names, free=not self._unavailable_sites(present, busy))

    def _fix_sites(self, names: Sequence[str]) -> None:
        """Turns `--sites K` into these sites, since an approval is of them and no others."""
        if not self._request.names:
            self._request.names[:] = names
            self._request.sites = 0
            with suppress(StoreError):
                self._store.change_job(self._request)

    def _unavailable_sites(self, present: Mapping[str, pb.Hello], busy: Mapping[str, str]) -> str:
        """Says which sites keep the job from starting, by being absent or in another job."""
        names = self._request.names
        wanted = self._request.sites
        if missing := [name for name in names if name not in present]:
            return f"waiting for {joined(missing)} to connect"
        if len(present) < wanted:
            return f"waiting for players: {len(present)} of {wanted} are connected"
        taken = [name for name in names or present if name in busy and busy[name] != self._job]
        if taken:
            jobs = sorted({f"job {busy[name]}" for name in taken})
            return f"waiting for {joined(taken)} to finish {joined(jobs)}"
        return ""

    def _waiting_for(self) -> str:
        """Says what the job is waiting for. It is empty while the job runs."""
        present = self._roster.present()
        if self._approval and self._approval.unapproved:
            return f"waiting for approval at {joined(sorted(self._approval.unapproved))}"
        if self._approval and self._approval.starting and self._approval.unanswered:
            return f"waiting for {joined(sorted(self._approval.unanswered))} to check the table"
        if not self.hellos:
            return self._unavailable_sites(present, self._busy()) or "starting"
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
            await self._fail(error)
        except Exception as error:
            log.exception("unexpected error", extra={"job": self._job})
            await self._end("failed", f"the center met a {type(error).__name__}: see its log")
        else:
            await self._end("done", report=report)

    async def _run(self) -> pb.Report:
        """Runs the job's algorithm, first against its stored log if it has one."""
        if any(hello.protocol != limits.PROTOCOL for hello in self.hellos.values()):
            raise CopacError(
                "another release of copac started the job, and this one cannot go on with it: "
                "submit it again"
            )
        job = self._job
        store = self._store
        settings = settings_from_wire(self._request.settings)
        if not self._times.HasField("started"):
            await self._journal.save(partial(store.start_job, job, self.hellos.values()))
            self._journal = Journal(job, store)  # its account needs the members
            self._times = store.times(job)
        self._resumed = time.time()
        log.info("job running", extra={"job": job, "sites": len(self.hellos)})
        dispatcher = Dispatcher(job, self._roster, store, self._timeouts)
        self._board = Blackboard(job, self._journal, dispatcher, MeteredBudget(settings.max_bytes))
        self._meter[job] = self._journal.account
        sites = Sites(self._board, dict.fromkeys(self.hellos, 1))
        try:
            report = await self._board.runner.run(partial(launch.run, sites, settings))
        finally:
            del self._meter[job]
            del self._roster.listeners[job]
        await self._journal.save()
        report.queries.extend(plan_in_words(report.plan, report.settings.privacy))
        note_changed_tables(report, self.hellos, store)
        await add_traffic(report, self._board, store)
        await add_stages_traffic(report, self._board, store)
        return report

    async def _fail(self, error: CopacError) -> None:
        await self._end("failed", str(error), bad_input=isinstance(error, InputError))

    async def _end(
        self, state: str, detail: str = "", bad_input: bool = False, report: pb.Report | None = None
    ) -> None:
        """Dismisses the sites, stores the final status, and erases the job's replies and rows."""
        self._ending = True
        if self._approval:
            self._approval.withdraw()
        self._roster.dismiss(self._job, self.hellos)
        self._journal.try_to_save()  # on a full disk, ending the job is what makes room
        status = self.status()
        status.state = state
        status.stage = ""
        status.detail = detail
        status.bad_input = bad_input
        status.ended = time.time()
        if report:
            status.MergeFrom(outcome_status(report))
        await self._journal.save(partial(self._store.end_job, status, report))
        while self._store.unerased():
            await self._journal.save(self._store.erase_some)
            await asyncio.sleep(0)  # each part may be too short for a pause, and there are many
        await self._journal.save(self._store.flush)
        log.info("job ended", extra={"job": self._job, "state": state, "detail": detail})
        self._final_status = status
        self.ended.set()
