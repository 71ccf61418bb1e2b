"""The center's collection of the rows that sites have sent, and the models fitted to them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from google.protobuf.message import Message

from copac.center.job import BudgetSpentError, Job
from copac.center.learners.sizes import row_bytes
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require
from copac.common.models import Forest, Model
from copac.common.pool import carry_out, digest, no_rows
from copac.common.rows import Rows


class Collection:
    """Lasts the whole job, so that a row is sent once and named ever after."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = no_rows(job.schema)
        self._arrived: dict[str, list[Rows]] = defaultdict(list)  # and not yet in the pool
        self._shown = dict.fromkeys(job.members, 0)  # how much of the pool each player holds
        self.places = {site: np.empty(0, np.intp) for site in job.members}  # in the pool
        self.spent: set[str] = set()  # the sites whose allowance has run out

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

    def affordable(self, sites: int) -> float:
        """How many more rows fit in half of the bytes that are left; models need the rest."""
        copies = 1 + sites if self._job.settings.fit_at == "players" else 1
        return self._job.board.bytes_left / 2 / (copies * row_bytes(self._job.schema))

    async def fit(self, order: pb.Fit, sites: Iterable[str]) -> None:
        """Leaves the model that `order` describes with each site, as its candidate."""
        sites, board = list(sites), self._job.board
        model = await asyncio.to_thread(carry_out, order, self._pool)
        if self._job.settings.fit_at == "center":
            model = cut_to(model, 0.8 * board.bytes_left / len(sites))
            board.tell(pb.Candidate(model=model.to_wire()), sites)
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


def cut_to(model: Model, size: float) -> Model:
    """Drops a forest's last trees until it takes no more bytes than `size`."""
    if not isinstance(model, Forest) or size == np.inf or not model.trees:
        return model
    sizes = np.cumsum([tree.ByteSize() + 3 for tree in model.to_wire().forest.trees])
    if sizes[0] > size:
        raise BudgetSpentError
    return Forest(model.base, model.trees[: sizes.searchsorted(size, "right")])
