"""Counts the serialized messages that really pass between the center and its players."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from copac.common import pb
from copac.common.protocol.envelope import rows_in

UP, DOWN = 0, 1


class Reading(NamedTuple):
    """What passed to and from one site during part of one step."""

    site: str
    round: int
    step: int
    marks: tuple[int, int]
    counts: Counter[str]  # by the names of the fields of `pb.Traffic`


class Account:
    """One job's traffic. What passes a second time is counted, and marked as repeated."""

    def __init__(self, sites: Iterable[str], earlier: Iterable[Reading] = ()) -> None:
        self.round = self.step = 0
        self.by_site: dict[str, Counter[str]] = {site: Counter() for site in sites}
        self._marks = {site: [0, 0] for site in self.by_site}  # the furthest, up and down
        self._unsaved: defaultdict[tuple[str, int, int], Counter[str]] = defaultdict(Counter)
        for reading in earlier:
            self.by_site[reading.site].update(reading.counts)
            self._marks[reading.site] = list(reading.marks)

    def advance(self, site: str, direction: int, position: int, chunk: int) -> bool:
        """Whether this is the first time that this part of the blackboard passes."""
        marks, mark = self._marks[site], position << 16 | chunk
        unasked = direction == UP and position > marks[DOWN] >> 16
        if unasked or mark <= marks[direction]:
            return False
        marks[direction] = mark
        return True

    def add(self, site: str, direction: int, size: int, rows: int, first: bool) -> None:
        for counts in (self.by_site[site], self._unsaved[site, self.round, self.step]):
            counts["messages"] += 1
            counts["bytes_down" if direction == DOWN else "bytes_up"] += size
            if not first:
                counts["bytes_repeated"] += size
                counts["rows_repeated"] += rows
            elif rows:
                counts["rows_down" if direction == DOWN else "rows_sent"] += rows

    def unsaved(self) -> list[Reading]:
        return [
            Reading(site, round_, step, (self._marks[site][UP], self._marks[site][DOWN]), counts)
            for (site, round_, step), counts in self._unsaved.items()
        ]

    def saved(self) -> None:
        self._unsaved.clear()


Meter: TypeAlias = dict[str, Account]
"""The account of each job that is running."""


class Tap:
    """The center's serializer and deserializer for one stream, so each message is counted once."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._hello: tuple[str, int] | None = None
        self._site = ""  # known once the center has welcomed the player
        self._chunks = [0, 0]
        self._last = [("", False), ("", False)]  # each way: the job, and whether it was new

    def serialize(self, frame: pb.Frame) -> bytes:
        data = frame.SerializeToString()
        if not self._site and self._hello and frame.HasField("welcome"):
            self._site, size = self._hello
            self._count(UP, pb.Frame(), size)
        self._count(DOWN, frame, len(data))
        return data

    def deserialize(self, data: bytes) -> pb.Frame:
        frame = pb.Frame.FromString(data)
        self._hello = self._hello or (frame.hello.name, len(data))
        self._count(UP, frame, len(data))
        return frame

    def _count(self, direction: int, frame: pb.Frame, size: int) -> None:
        site, body = self._site, frame.WhichOneof("body")
        chunk = self._chunks[direction]
        if body == "chunk":
            self._chunks[direction] = 0 if frame.chunk.last else chunk + 1
        # An acknowledgement belongs with its chunk, and a greeting to the site's oldest job.
        job, first = self._last[1 - direction] if body == "ack" else (frame.job, False)
        job = job or next((job for job, each in self._meter.items() if site in each.by_site), "")
        account = self._meter.get(job)
        if account is None or site not in account.by_site:
            return
        if body != "ack":
            first = account.advance(site, direction, frame.position, chunk)
            self._last[direction] = job, first
        rows = frame.chunk.rows if body == "chunk" else rows_in(frame)
        account.add(site, direction, size, rows, first)


def traffic(parts: Iterable[Counter[str]]) -> pb.Traffic:
    total: Counter[str] = Counter()
    for counts in parts:
        total.update(counts)
    return pb.Traffic(**total)
