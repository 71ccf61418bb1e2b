"""One job, from the queue to its end."""

import asyncio
import logging
from functools import partial
from typing import TYPE_CHECKING

from copac.center import registry
from copac.center.runtime.blackboard import Blackboard
from copac.center.runtime.budget import Budget
from copac.center.runtime.dispatcher import Dispatcher
from copac.center.runtime.journal import Journal
from copac.center.runtime.meter import traffic
from copac.center.runtime.report import add_traffic
from copac.center.sites import Sites
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_from_wire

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
        self._dispatcher: Dispatcher | None = None
        self._task: asyncio.Task[None] | None = None
        self._cancelled = self._ending = False
        self._final: pb.JobStatus | None = None
        self.hellos = center.store.members(self._job)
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
        absent = sorted(self.hellos.keys() - present.keys() - self._board.lost.keys())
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
            await self._journal.save(partial(store.start_job, job, hellos.values()))
            self.hellos, self._journal = hellos, Journal(job, store)
        log.info("job running", extra={"job": job, "sites": len(self.hellos)})
        self._dispatcher = Dispatcher(job, self._roster, store, self._center.timeouts)
        self._board = Blackboard(job, self._journal, self._dispatcher, Budget(settings.max_bytes))
        self._center.meter[job] = self._journal.account
        try:
            report = await registry.run(Sites(self._board, dict.fromkeys(self.hellos, 1)), settings)
        finally:
            del self._center.meter[job], self._roster.listeners[job]
        await self._journal.save()
        return add_traffic(report, self._board, store)

    async def _end(
        self, state: str, detail: str = "", bad_input: bool = False, report: pb.Report | None = None
    ) -> None:
        self._ending = True
        if self._dispatcher and self._board:
            self._dispatcher.dismiss(self._board.lost if report else self.hellos)
        self._journal.try_to_save()  # on a full disk, ending the job is what makes room
        status = self.status()
        status.state, status.detail, status.bad_input = state, detail, bad_input
        await self._journal.save(partial(self._store.end_job, status, report))
        await self._journal.save(self._store.flush)
        log.info("job ended", extra={"job": self._job, "state": state, "detail": detail})
        self._final = status
        self.ended.set()
