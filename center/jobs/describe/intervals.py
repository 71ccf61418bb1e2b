"""The counts behind curves and their test: events and censored rows, by group and interval."""

import numpy as np

from copac.center.jobs.describe.contents import Contents, with_total
from copac.common import pb
from copac.common.arrays import Floats

EVENTS, CENSORED_INSIDE, CENSORED_AT_END = range(3)  # the counts of an interval
SIMULATIONS = 400  # of the noise, to find how far it moves a figure


def follow_up(contents: Contents, edges: Floats) -> tuple[pb.FollowUp, tuple[int, int]]:
    """Returns the query for the counts in some intervals, and the shape of its reply."""
    query = pb.FollowUp(
        time=contents.time, event=contents.event, edges=edges.tolist(), by=contents.by
    )
    return query, (len(contents.groups), 3 * (len(edges) + 1) + 1)


def by_interval(reply: Floats) -> Floats:
    """Returns a `FollowUp`'s counts by stratum, interval and kind, without the rows left out."""
    return with_total(reply[:, :-1].reshape(len(reply), -1, 3))


def entering(counts: Floats) -> Floats:
    """Returns the rows at risk at the start of each interval: those that leave in it or later."""
    leaving = counts.sum(axis=-1)
    return np.asarray(np.flip(np.flip(leaving, -1).cumsum(axis=-1), -1))
