"""The center: takes jobs, runs each once its sites are free, and says how they stand."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from copac.center import launch
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.meter import Meter
from copac.center.runtime.pacing import MANY_SITES
from copac.center.runtime.pruning import answer_requests
from copac.center.runtime.roster import Roster
from copac.center.runtime.run import Run
from copac.center.runtime.store import Store, StoreError
from copac.common import limits, pb
from copac.common.errors import CopacError, InputError
from copac.common.net.expiry import DAY, Expiries, moment
from copac.common.net.tasks import until_first
from copac.common.protocol.convert import settings_from_wire, settings_to_wire
from copac.common.settings.options import within
from copac.common.settings.site import check_name

log = logging.getLogger(__name__)

LISTED_JOBS = 20  # ended jobs that Status lists
POLL_SECONDS = 0.1  # how often Watch and Subscribe look for news
LAST_POSITION = 2**62  # a cursor is cut to this, as SQLite's integers are signed
RESCHEDULE_SECONDS = 0.5  # how soon a site that one job dropped is offered to the others
GATHER_SECONDS = 0.1  # between passes over many sites, so that a crowd which joins costs few passes


class UnknownJobError(InputError):
    """The center has no job with that id."""


class QueueFullError(CopacError):
    """The center holds as many unfinished jobs as it may."""


class Center:
    """Schedules jobs and answers the operator, whatever the transport."""

    def __init__(
        self, store: Store, timeouts: Timeouts | None = None, expiries: Expiries | None = None
    ) -> None:
        self.store = store
        self.meter: Meter = {}
        self.timeouts = timeouts or Timeouts()
        self._runs: dict[str, Run] = {}  # the unfinished jobs, oldest first
        self.roster = Roster(self._runs, store.starts, self._remember_player)
        self.expiries = expiries or Expiries()
        with suppress(StoreError):
            store.flush()  # in case a crash came between a job's end and the erasure of its rows
        for request in store.unfinished():
            self._enqueue(request)

    async def work(self) -> None:
        """Schedules jobs until cancelled. A job that this cuts short goes on at the next start."""
        duties = [self._keep_scheduling()]
        if self.store.path:
            duties.append(answer_requests(self.store, self.store.path.parent))
        try:
            await until_first(*duties)
        finally:
            tasks = [run.task for run in self._runs.values() if run.task]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def busy(self) -> dict[str, str]:
        """Returns the job of each site that is in one."""
        return {site: job for job, run in self._runs.items() for site in run.engaged}

    def submit(self, request: pb.SubmitRequest) -> str:
        """Checks and queues a job, and returns its id. A known id is not queued again."""
        job = request.job or secrets.token_hex(6)
        if not re.fullmatch(limits.JOB_ID, job):
            raise InputError("a job's id is twelve hexadecimal digits")
        if job in self._runs or self.store.status(job):
            return job
        settings = settings_from_wire(request.settings)
        launch.check(settings)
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
        """Cancels a job unless it has ended, and returns its status."""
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
        """Returns the players' status with one job's, or with the unfinished and latest jobs'."""
        if job:
            jobs = [self.job_status(job)]
        else:
            ended = self.store.latest(LISTED_JOBS)
            jobs = [status for status in ended if status.job not in self._runs]
            for status in jobs:
                status.ClearField("sites")
            jobs += [run.status(by_site=False) for run in self._runs.values()]
        players = self._players()
        duplicates = [
            f"A second player tried to join as {player.name!r} on {moment(player.duplicate_time)}."
            for player in players
            if player.duplicate_time > time.time() - DAY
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
        """Yields a job's status whenever it changes, and at its end also its report."""
        last = None
        run = self._runs.get(job)
        while run and not run.ended.is_set():
            status = run.status(by_site=False)
            if status != last:
                last = status
                yield pb.WatchResponse(status=status)
            with suppress(TimeoutError):
                await asyncio.wait_for(run.ended.wait(), POLL_SECONDS)
        yield pb.WatchResponse(status=self.job_status(job), report=self.store.report(job))

    async def subscribe(self, job: str, cursor: int) -> AsyncIterator[pb.Entry]:
        """Yields a job's entries after the cursor, without rows, until the job ends."""
        self.job_status(job)  # raises if there is no such job
        while True:
            ended = job not in self._runs
            for entry in self.store.entries(job, min(cursor, LAST_POSITION), with_rows=False):
                cursor = entry.position
                yield entry
            if ended:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def _keep_scheduling(self) -> None:
        while True:
            self.roster.changed.clear()
            self.store.check_present()
            self._schedule()
            if len(self.roster.connections) >= MANY_SITES:
                await asyncio.sleep(GATHER_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(RESCHEDULE_SECONDS):
                    await self.roster.changed.wait()

    def _schedule(self) -> None:
        """Forgets the jobs that have ended, and starts those that can start, oldest first."""
        for job, run in list(self._runs.items()):
            if run.task and run.task.done():
                run.task.result()  # a job that could not even record its end stops the center
                del self._runs[job]
        present = self.roster.present()
        busy = self.busy()
        for job, run in self._runs.items():
            run.start_if_ready(present, busy)
            # The job may just have taken or freed sites, which the next job must see.
            busy = {site: other for site, other in busy.items() if other != job}
            busy |= dict.fromkeys(run.engaged, job)

    def _remember_player(self, hello: pb.Hello) -> None:
        with suppress(StoreError):  # a full disk must not keep a player out
            self.store.add_player(hello)

    def _players(self) -> list[pb.PlayerStatus]:
        """Lists each player that has joined, also before a restart, or is in an unfinished job."""
        hellos = self.store.players()
        hellos |= {name: hello for run in self._runs.values() for name, hello in run.hellos.items()}
        hellos |= {name: connection.hello for name, connection in self.roster.connections.items()}
        busy = self.busy()
        return [self._player(hellos[name], busy.get(name, "")) for name in sorted(hellos)]

    def _player(self, hello: pb.Hello, job: str) -> pb.PlayerStatus:
        counts = self.meter[job].by_site[hello.name] if job in self.meter else {}
        player = pb.PlayerStatus(
            name=hello.name, rows=hello.rows, job=job, traffic=pb.Traffic(**counts)
        )
        connection = self.roster.connections.get(hello.name)
        if connection:
            player.connected = connection.left is None
            player.since = connection.since
            if connection.duplicate_time is not None:
                player.duplicate_time = connection.duplicate_time
        if job and not player.connected:
            player.drop_time = self._runs[job].drop_time(connection.since if connection else None)
        return player

    def _enqueue(self, request: pb.SubmitRequest) -> None:
        self._runs[request.job] = Run(
            request, self.store, self.roster, self.meter, self.timeouts, self.busy
        )
        self.roster.changed.set()
