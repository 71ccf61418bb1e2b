"""The center: takes jobs, runs them one after another, and says how they stand."""

import asyncio
import logging
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

from copac.center import registry
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.meter import Meter
from copac.center.runtime.roster import Roster
from copac.center.runtime.run import Run
from copac.center.runtime.store import Store, StoreError
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.protocol.convert import settings_from_wire, settings_to_wire
from copac.common.settings import within

log = logging.getLogger(__name__)

LATEST = 20  # ended jobs that Status lists
POLL = 0.1


class UnknownJobError(InputError):
    pass


class QueueFullError(CopacError):
    pass


class Center:
    def __init__(self, store: Store, timeouts: Timeouts | None = None) -> None:
        self.store = store
        self.meter: Meter = {}
        self.timeouts = timeouts or Timeouts()
        self._runs: dict[str, Run] = {}  # the unfinished jobs, oldest first
        self.roster = Roster(self._runs)
        self._submitted = asyncio.Event()
        with suppress(StoreError):
            store.flush()  # in case a crash came between a job's end and the erasure of its rows
        for request in store.unfinished():
            self._enqueue(request)

    async def work(self) -> None:
        """Runs until cancelled. A job that this cuts short goes on at the next start."""
        while True:
            self._submitted.clear()
            for job, run in list(self._runs.items()):
                await run.to_end()
                self._runs.pop(job, None)
            await self._submitted.wait()

    def submit(self, request: pb.SubmitRequest) -> str:
        job = request.job or secrets.token_hex(6)
        if not re.fullmatch(limits.JOB_ID, job):
            raise InputError("a job's id is twelve hexadecimal digits")
        if job in self._runs or self.store.status(job):
            return job
        settings = settings_from_wire(request.settings)
        registry.check(settings)
        within("--sites", request.sites, 1, limits.SITES)
        if len(self._runs) >= limits.QUEUED_JOBS:
            raise QueueFullError(f"{limits.QUEUED_JOBS} jobs are queued already, the most allowed")
        request = pb.SubmitRequest(
            job=job, sites=request.sites, settings=settings_to_wire(settings)
        )
        try:
            self.store.add_job(request)
        except StoreError as error:
            raise CopacError(f"the center cannot write its state folder: {error}") from error
        self._enqueue(request)
        log.info("job submitted", extra={"job": job})
        return job

    async def cancel(self, job: str) -> pb.JobStatus:
        if job in self._runs:
            await self._runs[job].cancel()
            self._runs.pop(job, None)
        return self.job_status(job)

    def job_status(self, job: str) -> pb.JobStatus:
        status = self._runs[job].status() if job in self._runs else self.store.status(job)
        if status is None:
            raise UnknownJobError(f"the center has no job {job[:40]!r}")
        return status

    def status(self, job: str = "") -> pb.StatusResponse:
        if job:
            jobs = [self.job_status(job)]
        else:
            live = [run.status() for run in self._runs.values()]
            jobs = [s for s in self.store.latest(LATEST) if s.job not in self._runs] + live
            for status in jobs:
                status.ClearField("sites")
        traffic = {site: n for each in self.meter.values() for site, n in each.by_site.items()}
        hellos = {name: hello for run in self._runs.values() for name, hello in run.hellos.items()}
        hellos |= {name: connection.hello for name, connection in self.roster.connections.items()}
        present = self.roster.present()
        players = [
            pb.PlayerStatus(
                name=name,
                connected=name in present,
                rows=hello.rows,
                traffic=pb.Traffic(**traffic[name]) if name in traffic else pb.Traffic(),
            )
            for name, hello in sorted(hellos.items())
        ]
        return pb.StatusResponse(players=players, jobs=jobs)

    async def watch(self, job: str) -> AsyncIterator[pb.WatchResponse]:
        last = None
        while (run := self._runs.get(job)) and not run.ended.is_set():
            status = run.status()
            status.ClearField("sites")
            if status != last:
                yield pb.WatchResponse(status=(last := status))
            with suppress(TimeoutError):
                await asyncio.wait_for(run.ended.wait(), POLL)
        yield pb.WatchResponse(status=self.job_status(job), report=self.store.report(job))

    async def subscribe(self, job: str, cursor: int) -> AsyncIterator[pb.Entry]:
        self.job_status(job)
        while True:
            ended = job not in self._runs
            for entry in self.store.entries(job, min(cursor, 2**62), with_rows=False):
                cursor = entry.position
                yield entry
            if ended:
                return
            await asyncio.sleep(POLL)

    def _enqueue(self, request: pb.SubmitRequest) -> None:
        self._runs[request.job] = Run(request, self)
        self._submitted.set()
