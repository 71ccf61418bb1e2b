"""Counts the serialized messages that really pass between the center and its players."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from copac.common import pb
from copac.common.protocol.envelope import rows_in

UP = 0  # towards the center
DOWN = 1
CHUNK_BITS = 16  # a mark is a position on the blackboard, followed by this many bits of chunk


class Reading(NamedTuple):
    """What passed to and from one site during part of one step."""

    site: str
    round: int
    step: int
    marks: tuple[int, int]  # the furthest that has passed, up and down
    counts: Counter[str]  # by the names of the fields of `pb.Traffic`


class Account:
    """One job's traffic. What passes a second time is counted, and marked as repeated."""

    def __init__(self, sites: Iterable[str], earlier: Iterable[Reading] = ()) -> None:
        self.round = 0
        self.step = 0
        self.by_site: dict[str, Counter[str]] = {site: Counter() for site in sites}
        self.total: Counter[str] = Counter()
        self._marks = {site: [0, 0] for site in self.by_site}  # the furthest, up and down
        self._unsaved: defaultdict[tuple[str, int, int], Counter[str]] = defaultdict(Counter)
        for reading in earlier:
            self.by_site[reading.site].update(reading.counts)
            self.total.update(reading.counts)
            self._marks[reading.site] = list(reading.marks)

    def advance(self, site: str, direction: int, position: int, chunk: int) -> bool:
        """Notes that a part of the blackboard passes, and returns whether it is the first time."""
        marks = self._marks[site]
        mark = (position << CHUNK_BITS) | chunk
        last_asked = marks[DOWN] >> CHUNK_BITS
        if direction == UP and position > last_asked:  # an answer to what was never asked
            return False
        if mark <= marks[direction]:
            return False
        marks[direction] = mark
        return True

    def add(self, site: str, direction: int, size: int, rows: int, first: bool) -> None:
        """Counts one message, in all, for its site and for the current step."""
        for counts in (self.total, self.by_site[site], self._unsaved[site, self.round, self.step]):
            counts["messages"] += 1
            counts["bytes_down" if direction == DOWN else "bytes_up"] += size
            if not first:
                counts["bytes_repeated"] += size
                counts["rows_repeated"] += rows
            elif rows:
                counts["rows_down" if direction == DOWN else "rows_sent"] += rows

    def unsaved(self) -> list[Reading]:
        """Returns what has been counted since `mark_saved`."""
        return [
            Reading(site, round_, step, (self._marks[site][UP], self._marks[site][DOWN]), counts)
            for (site, round_, step), counts in self._unsaved.items()
        ]

    def mark_saved(self) -> None:
        self._unsaved.clear()


Meter: TypeAlias = dict[str, Account]
"""The account of each job that is running."""


@dataclass
class _Flow:
    """The state of one direction of a stream."""

    chunks: int = 0  # how many chunks of the current large frame have passed
    job: str = ""  # the job of the last message counted
    first: bool = False  # whether that message passed for the first time


class Tap:
    """The center's serializer and deserializer for one stream, so each message is counted once."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._hello: tuple[str, int] | None = None  # the name in the first frame, and its size
        self._site = ""  # known once the center has welcomed the player
        self._flows = {UP: _Flow(), DOWN: _Flow()}

    def serialize(self, frame: pb.Frame) -> bytes:
        data = frame.SerializeToString()
        if not self._site and self._hello and frame.HasField("welcome"):
            self._site, hello_size = self._hello
            self._count(UP, pb.Frame(), hello_size)
        self._count(DOWN, frame, len(data))
        return data

    def deserialize(self, data: bytes) -> pb.Frame:
        frame = pb.Frame.FromString(data)
        if self._hello is None:
            self._hello = (frame.hello.name, len(data))
        self._count(UP, frame, len(data))
        return frame

    def _count(self, direction: int, frame: pb.Frame, size: int) -> None:
        flow = self._flows[direction]
        opposite = self._flows[DOWN if direction == UP else UP]
        body = frame.WhichOneof("body")
        chunk = flow.chunks
        if body == "chunk":
            flow.chunks = 0 if frame.chunk.last else chunk + 1
        # An acknowledgement belongs with its chunk, and a greeting to the site's oldest job.
        job = opposite.job if body == "ack" else frame.job
        job = job or self._oldest_job()
        account = self._meter.get(job)
        if account is None or self._site not in account.by_site:
            return
        if body == "ack":
            first = opposite.first
        else:
            first = account.advance(self._site, direction, frame.position, chunk)
            flow.job = job
            flow.first = first
        rows = frame.chunk.rows if body == "chunk" else rows_in(frame)
        account.add(self._site, direction, size, rows, first)

    def _oldest_job(self) -> str:
        for job, account in self._meter.items():
            if self._site in account.by_site:
                return job
        return ""
