"""One job, from the queue to its end."""

import asyncio
import logging
from functools import partial

from copac.center.jobs.train import run_training
from copac.center.runtime.blackboard import Blackboard
from copac.center.runtime.budget import Budget
from copac.center.runtime.dispatcher import Dispatcher, Timeouts
from copac.center.runtime.journal import Journal
from copac.center.runtime.meter import Meter, traffic
from copac.center.runtime.report import build_report
from copac.center.runtime.roster import Roster
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_from_wire

log = logging.getLogger(__name__)

CANCEL_SECONDS = 5


class Run:
    def __init__(
        self,
        request: pb.SubmitRequest,
        store: Store,
        roster: Roster,
        meter: Meter,
        timeouts: Timeouts,
    ) -> None:
        self._request = request
        self._job = request.job
        self._store = store
        self._roster = roster
        self._meter = meter
        self._timeouts = timeouts
        self._journal = Journal(self._job, store)
        self._board: Blackboard | None = None
        self._dispatcher: Dispatcher | None = None
        self._task: asyncio.Task[None] | None = None
        self._cancelled = self._ending = False
        self._final: pb.JobStatus | None = None
        self.hellos = store.members(self._job)
        self.ended = asyncio.Event()

    async def to_end(self) -> None:
        self._task = self._task or asyncio.create_task(self._run_and_end())
        await self._task

    async def cancel(self) -> None:
        if (task := self._task) is None:
            self._task = asyncio.create_task(self._end("cancelled"))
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
        )
        status.settings.ClearField("distances")
        for name, counts in account.by_site.items():
            status.sites.add(name=name, traffic=pb.Traffic(**counts))
        return status

    def _hold_up(self) -> str:
        present = self._roster.present()
        if self._task is None:
            return "queued"
        if self._board is None:
            return f"waiting for players: {len(present)} of {self._request.sites} are connected"
        absent = [site for site in self._board.sites if site not in present]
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
        job, store, settings = self._job, self._store, settings_from_wire(self._request.settings)
        if not self.hellos:
            while len(hellos := self._roster.present()) < self._request.sites:
                self._roster.changed.clear()
                await self._roster.changed.wait()
            await self._journal.retry_write(partial(store.start_job, job, hellos.values()))
            self.hellos, self._journal = hellos, Journal(job, store)
        log.info("job running", extra={"job": job, "sites": len(self.hellos)})
        self._dispatcher = dispatcher = Dispatcher(
            job, self.hellos, self._roster, store, self._timeouts
        )
        self._board = Blackboard(job, self._journal, dispatcher, Budget(settings.max_bytes))
        self._meter.account = self._journal.account
        try:
            finished, outcomes = await run_training(self._board, settings, self.hellos)
        finally:
            self._meter.account = self._roster.on_reply = None
        await self._journal.save()
        return build_report(job, finished, self._board, outcomes, store)

    async def _end(
        self, state: str, detail: str = "", bad_input: bool = False, report: pb.Report | None = None
    ) -> None:
        self._ending = True
        if self._dispatcher:
            self._dispatcher.abandon()
        self._journal.try_to_save()  # on a full disk, ending the job is what makes room
        status = self.status()
        status.state, status.detail, status.bad_input = state, detail, bad_input
        await self._journal.retry_write(partial(self._store.end_job, status, report))
        await self._journal.retry_write(self._store.flush)
        log.info("job ended", extra={"job": self._job, "state": state, "detail": detail})
        self._final = status
        self.ended.set()
