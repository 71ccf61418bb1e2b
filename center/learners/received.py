"""The center's collection of the rows that sites have sent, and the models fitted to them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import Message

from copac.center.job import BudgetSpentError, Job, Mixture
from copac.center.learners.sizes import most_rows, row_bytes
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.request import digest, fit_request, no_rows


class Collection:
    """Lasts the whole job, so that a row is sent once and named ever after."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = no_rows(job.schema)
        self._arrived: dict[str, list[Rows]] = defaultdict(list)  # and not yet in the pool
        self._shown = dict.fromkeys(job.members, 0)  # how much of the pool each player holds
        self.places = {site: np.empty(0, np.intp) for site in job.members}  # in the pool
        self.spent: set[str] = set()  # the sites whose allowance has run out
        self.pinched = False  # --max-bytes has cut a sample or a model short

    def held(self, sites: Mixture) -> Ints:
        """The places in the pool of all rows that these sites have sent."""
        return np.concatenate([self.places[site] for site in sites])

    async def gather(self, draws: Mapping[str, Message]) -> dict[str, Ints]:
        """Asks each site for its draw, and returns the draws as places in the pool."""
        samples = await self._job.board.ask_each(draws, pb.Sample, self._receive)
        parts, end = [self._pool], len(self._pool)
        for site, arrived in sorted(self._arrived.items()):
            start, end = end, end + sum(map(len, arrived))
            self.places[site] = np.append(self.places[site], np.arange(start, end))
            parts += arrived
        self._pool = Rows.concat(parts)
        self._arrived.clear()
        return {site: self.places[site][np.array(s.picks, np.intp)] for site, s in samples.items()}

    def _receive(self, site: str, sample: pb.Sample) -> None:
        """Takes rows as they come: their site will not send them again if another is lost."""
        if sample.HasField("fresh"):
            self._arrived[site].append(Rows.from_wire(sample.fresh, self._job.schema))
        held = len(self.places[site]) + sum(map(len, self._arrived[site]))
        require(max(sample.picks, default=-1) < held, "a draw names a row that was never sent")
        if sample.spent:
            self.spent.add(site)

    async def top_up(self, counts: Mapping[str, int], mixture: Mixture) -> dict[str, Ints]:
        """Each site's first rows. Under a budget they come by instalments, as they pack well."""
        board = self._job.board
        lacking = {s: count - len(self.places[s]) for s, count in counts.items()}
        floor = board.bytes_left - self.purse(mixture) if board.bytes_left < math.inf else 0
        while lacking := {site: count for site, count in lacking.items() if count > 0}:
            if (most := self.affordable(board.bytes_left - floor, len(lacking))) < 1:
                self._pinch()
                break
            posts = {site: pb.DrawNext(count=min(count, most)) for site, count in lacking.items()}
            drawn = await self.gather(posts)
            lacking = {s: count - most for s, count in lacking.items() if len(drawn[s]) == most}
        if self.pinched and not len(self.held(mixture)):
            raise BudgetSpentError
        return {site: self.places[site][:count] for site, count in counts.items()}

    def purse(self, sites: Mixture) -> float:
        """The bytes that may go on rows coming up. The rest is for what goes down."""
        copies = 2 * len(sites) if self._job.settings.fit_at == "players" else 1
        return self._job.board.bytes_left / (1 + copies)

    def affordable(self, purse: float, sites: int) -> int:
        """How many rows each of so many sites may send at once."""
        schema = self._job.schema
        return int(min(purse / max(sites, 1) / row_bytes(schema), most_rows(schema)))

    def _pinch(self) -> None:
        self.pinched = True
        note(self._job, "The sample or the model was cut short to stay within --max-bytes.")

    async def fit(self, order: pb.Fit, sites: Mixture) -> None:
        """Leaves the model that `order` describes with each site, as its candidate."""
        board = self._job.board
        model = await asyncio.to_thread(fit_request, order, self._pool)
        if self._job.settings.fit_at == "center":
            wire, room = model.to_wire(), 0.8 * board.bytes_left / len(sites)
            while len(wire.forest.trees) > 1 and wire.ByteSize() > room:
                del wire.forest.trees[len(wire.forest.trees) * 9 // 10 :]
                self._pinch()
            board.tell(pb.Candidate(model=wire), sites)
            return
        expected = digest(model)

        def compare(_: str, reply: pb.Digest) -> None:
            require(reply.sha256 == expected, "it fitted a different model to the same rows")

        for start in sorted({self._shown[site] for site in sites}):
            post = pb.Fit(start=start, fresh=self._pool[start:].to_wire())
            post.MergeFrom(order)
            behind = [site for site in sites if self._shown[site] == start]
            await board.ask(post, behind, pb.Digest, compare)
        self._shown.update(dict.fromkeys(sites, len(self._pool)))


def note(job: Job, text: str) -> None:
    if text not in job.notes:
        job.notes.append(text)
