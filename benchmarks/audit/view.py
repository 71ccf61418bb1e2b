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


@dataclass(frozen=True, kw_only=True)
class Total:
    query: object
    weights: dict[str, float]  # of the sites in it
    values: Floats
    noise: float  # its standard deviation, with the grid's rounding
    bound: float


def read(entries: Sequence[pb.Entry]) -> Iterator[object]:
    """Yields every told post, and in its place every total, and every site's own noised sum."""
    replies = _replies_by_question(entries)
    mu = levels.job_mu(settings_from_wire(unwrap(entries[0].told).settings))
    names: list[str] = []
    last_subset: dict[str, dict[str, float]] = {}  # that each site was told, with its weights
    for entry in entries:
        if entry.HasField("told"):
            post = unwrap(entry.told)
            if isinstance(post, pb.Members):
                names = list(post.names)
            elif isinstance(post, pb.Subset):
                by_place = subsets.from_wire(post, len(names))
                weights = {names[place]: weight for place, weight in by_place.items()}
                last_subset |= dict.fromkeys(entry.sites, weights)
            yield post
        elif entry.asked.HasField("grid"):
            weights = last_subset[entry.sites[0]]
            if replies[entry.position].keys() == weights.keys():
                addends = [reply.addend.words for reply in replies[entry.position].values()]
                yield _total(entry.asked, addends, weights, mu)
        elif entry.asked.terms.share:
            for site, reply in replies[entry.position].items():
                if isinstance(unwrap(reply), pb.Numbers):
                    yield _own_sum(entry.asked, site, unwrap(reply), mu)


def _replies_by_question(entries: Sequence[pb.Entry]) -> dict[int, dict[str, pb.Reply]]:
    """Returns each site's reply, by the position of the question that it answers."""
    unanswered = defaultdict(deque)  # by site: a site answers in the order in which it was asked
    replies = defaultdict(dict)
    for entry in entries:
        for site in entry.sites:
            if entry.HasField("asked"):
                unanswered[site].append(entry.position)
            elif entry.HasField("replied"):
                question = unanswered[site].popleft()
                replies[question][site] = entry.replied
    return replies


def _own_sum(asked: pb.Post, site: str, reply: pb.Numbers, mu: float) -> Total:
    return Total(
        query=unwrap(asked),
        weights={site: 1.0},
        values=np.array(reply.values),
        noise=levels.deviation(asked.terms.bound, asked.terms.share, mu),
        bound=asked.terms.bound,
    )


def _total(asked: pb.Post, addends: list[bytes], weights: dict[str, float], mu: float) -> Total:
    grid = asked.grid
    sites = len(addends)
    size = 8 * len(addends[0]) // grid.bits
    words = sum(fixed_point.unpack(addend, grid.bits, size) for addend in addends)
    deviation = levels.deviation(asked.terms.bound, asked.terms.share, mu)
    site_variance = (deviation * levels.site_part(sites)) ** 2
    rounding_variance = grid.step**2 / 12
    return Total(
        query=unwrap(asked),
        weights=weights,
        values=fixed_point.decode(words, grid),
        noise=np.sqrt(sites * (site_variance + rounding_variance)),
        bound=asked.terms.bound,
    )
