"""What the center of a two-class job can work out from its log: each total, with its noise."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.protocol import fixed_point, levels, subsets
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.envelope import unwrap


@dataclass(frozen=True)
class Total:
    query: object
    weights: dict[str, float]  # of the sites in it
    values: Floats
    noise: float  # with the grid's rounding
    bound: float


def read(entries: Sequence[pb.Entry]) -> Iterator[object]:
    """Every told post, and in its place every sum of learning that all its sites answered."""
    waiting, replies = defaultdict(deque), defaultdict(dict)
    for entry in entries:
        for site in entry.sites:
            if entry.HasField("asked"):
                waiting[site].append(entry.position)
            elif entry.HasField("replied"):
                replies[waiting[site].popleft()][site] = entry.replied.addend.words
    mu = levels.job_mu(settings_from_wire(unwrap(entries[0].told).settings))
    names, weights = [], {}
    for entry in entries:
        if entry.HasField("told"):
            post = unwrap(entry.told)
            if isinstance(post, pb.HoldOut):  # what follows reads no training row
                return
            if isinstance(post, pb.Members):
                names = list(post.names)
            elif isinstance(post, pb.Subset):
                weights = {names[i]: w for i, w in subsets.from_wire(post, len(names)).items()}
            yield post
        elif entry.asked.HasField("grid") and replies[entry.position].keys() == weights.keys():
            grid, terms, parts = entry.asked.grid, entry.asked.terms, replies[entry.position]
            size = 8 * len(next(iter(parts.values()))) // grid.bits
            words = sum(fixed_point.unpack(part, grid.bits, size) for part in parts.values())
            each = levels.deviation(terms.bound, terms.share, mu) * levels.site_part(len(parts))
            noise = np.sqrt(len(parts) * (each**2 + grid.step**2 / 12))
            values = fixed_point.decode(words, grid)
            yield Total(unwrap(entry.asked), weights, values, noise, terms.bound)
