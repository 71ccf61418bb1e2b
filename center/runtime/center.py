"""The center: takes jobs, runs each once its sites are free, and says how they stand."""

import asyncio
import logging
import re
import secrets
import time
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
from copac.common.net.expiry import DAY, Expiries, moment
from copac.common.protocol.convert import settings_from_wire, settings_to_wire
from copac.common.settings.options import within
from copac.common.settings.site import check_name

log = logging.getLogger(__name__)

LATEST = 20  # ended jobs that Status lists
POLL = 0.1
RESCHEDULE_SECONDS = 0.5  # how soon a site that one job dropped is offered to the others


class UnknownJobError(InputError):
    pass


class QueueFullError(CopacError):
    pass


class Center:
    def __init__(
        self, store: Store, timeouts: Timeouts | None = None, expiries: Expiries | None = None
    ) -> None:
        self.store = store
        self.meter: Meter = {}
        self.timeouts = timeouts or Timeouts()
        self._runs: dict[str, Run] = {}  # the unfinished jobs, oldest first
        self.roster = Roster(self._runs, store.starts)
        self.expiries = expiries or Expiries()
        with suppress(StoreError):
            store.flush()  # in case a crash came between a job's end and the erasure of its rows
        for request in store.unfinished():
            self._enqueue(request)

    async def work(self) -> None:
        """Runs until cancelled. A job that this cuts short goes on at the next start."""
        try:
            while True:
                self.roster.changed.clear()
                self.store.check_present()
                self._schedule()
                with suppress(TimeoutError):
                    async with asyncio.timeout(RESCHEDULE_SECONDS):
                        await self.roster.changed.wait()
        finally:
            tasks = [run.task for run in self._runs.values() if run.task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def busy(self) -> dict[str, str]:
        """Returns the job of each site that is in one."""
        return {site: job for job, run in self._runs.items() for site in run.engaged}

    def submit(self, request: pb.SubmitRequest) -> str:
        job = request.job or secrets.token_hex(6)
        if not re.fullmatch(limits.JOB_ID, job):
            raise InputError("a job's id is twelve hexadecimal digits")
        if job in self._runs or self.store.status(job):
            return job
        settings = settings_from_wire(request.settings)
        registry.check(settings)
        names = sorted(set(map(check_name, request.names)))
        if names and request.sites:
            raise InputError("give --sites or --site, not both")
        within("--sites", request.sites or len(names), 1, limits.SITES)
        if len(self._runs) >= limits.QUEUED_JOBS:
            raise QueueFullError(f"{limits.QUEUED_JOBS} jobs are queued already, the most allowed")
        request = pb.SubmitRequest(
            job=job, sites=request.sites, names=names, settings=settings_to_wire(settings)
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
        players = self._players()
        duplicates = [
            f"A second player tried to join as {p.name!r} on {moment(p.duplicate_time)}."
            for p in players
            if p.duplicate_time > time.time() - DAY
        ]
        return pb.StatusResponse(
            players=players,
            jobs=jobs,
            time=time.time(),
            warnings=[*self.expiries.warnings(), *duplicates],
            certificates=[
                pb.CertificateStatus(holder=holder, expires=expires)
                for holder, expires in sorted(self.expiries.times.items())
            ],
        )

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

    def _schedule(self) -> None:
        """Forgets the jobs that have ended, and starts those that can start, oldest first."""
        for job, run in list(self._runs.items()):
            if run.task and run.task.done():
                run.task.result()  # a job that could not even record its end stops the center
                del self._runs[job]
        present, busy = self.roster.present(), self.busy()
        for job, run in self._runs.items():
            run.start_if_ready(present, busy)
            busy = {site: other for site, other in busy.items() if other != job}
            busy |= dict.fromkeys(run.engaged, job)

    def _players(self) -> list[pb.PlayerStatus]:
        hellos = {name: hello for run in self._runs.values() for name, hello in run.hellos.items()}
        hellos |= {name: connection.hello for name, connection in self.roster.connections.items()}
        players, busy = [], self.busy()
        for name, hello in sorted(hellos.items()):
            connection, job = self.roster.connections.get(name), busy.get(name, "")
            connected = connection is not None and connection.left is None
            since = connection.since if connection else None
            counts = self.meter[job].by_site[name] if job in self.meter else {}
            players.append(
                pb.PlayerStatus(
                    name=name,
                    connected=connected,
                    rows=hello.rows,
                    traffic=pb.Traffic(**counts),
                    job=job,
                    since=since,
                    drop_time=self._runs[job].drop_time(since) if job and not connected else None,
                    duplicate_time=connection.duplicate_time if connection else None,
                )
            )
        return players

    def _enqueue(self, request: pb.SubmitRequest) -> None:
        self._runs[request.job] = Run(request, self)
        self.roster.changed.set()
