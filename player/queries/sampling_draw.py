"""The three ways in which a site draws rows to send, within its allowance."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require
from copac.player.jobs.site import Site, handles
from copac.player.queries.sampling import Course, Exchanged

MOST_DRAWS = 2**24


@handles(pb.DrawNext)
def draw_next(site: Site, post: pb.DrawNext) -> pb.Sample:
    exchanged, size = site.state(Exchanged), site.reservoir.training.size
    unsent = exchanged.unsent(len(exchanged.sent) + post.count if size is None else size)
    return share(site, np.flatnonzero(unsent)[: post.count])


@handles(pb.DrawWeighted)
def draw_weighted(site: Site, post: pb.DrawWeighted) -> pb.Sample:
    require(post.count <= MOST_DRAWS, "too many draws")
    logs = site.state(Course).logs
    places = np.flatnonzero(site.policy.may_share(len(logs)))
    if not len(places):
        return share(site, places)
    weights = np.exp(logs[places] - logs[places].max())
    return share(site, site.random.choice(places, post.count, p=weights / weights.sum()))


@handles(pb.DrawUnsent)
def draw_unsent(site: Site, post: pb.DrawUnsent) -> pb.Sample:
    logs = site.state(Course).logs
    places = np.flatnonzero(site.state(Exchanged).unsent(len(logs)))
    # The largest of log weight plus Gumbel noise are a draw by weight without replacement.
    keys = logs[places] + site.random.gumbel(size=len(places))
    return share(site, places[np.argsort(-keys)[: post.count]])


def share(site: Site, draw: Ints) -> pb.Sample:
    exchanged, pile = site.state(Exchanged), site.reservoir.training
    sample, allowed = site.share(draw)
    exchanged.sent = np.union1d(exchanged.sent, allowed)
    sample.spent = not site.policy.may_share(pile.size or pile.used + 1).all()
    return sample
