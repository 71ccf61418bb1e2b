"""The rows that sites have sent in a job. A row is sent once, and named ever after."""

from collections.abc import Iterable, Mapping

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import require


class ReceivedRows:
    """Keeps all sites' rows in one pool, in which a row is known by its place."""

    def __init__(self, schema: Schema, sites: Iterable[str]) -> None:
        self.pool = Rows.none(schema)
        self.places = {site: np.empty(0, np.intp) for site in sites}  # of its rows in the pool
        self.shown = dict.fromkeys(sites, 0)  # how much of the pool each player holds
        self.spent: set[str] = set()  # the sites whose allowance has run out

    def places_of(self, sites: Iterable[str]) -> Ints:
        """Returns the places in the pool of all rows that these sites have sent."""
        return np.concatenate([np.empty(0, np.intp), *(self.places[site] for site in sites)])

    def check(self, site: str, sample: pb.Sample) -> None:
        """Raises unless a sample's fresh rows are sound, and it picks only rows that were sent."""
        sent = len(self.places[site]) + len(Rows.from_wire(sample.fresh, self.pool.schema))
        require(max(sample.picks, default=-1) < sent, "a draw names a row that was never sent")

    def add(self, samples: Mapping[str, pb.Sample]) -> dict[str, Ints]:
        """Takes the fresh rows, and returns each site's draw as places in the pool."""
        parts = [self.pool]
        size = len(self.pool)
        drawn: dict[str, Ints] = {}
        for site, sample in samples.items():
            parts.append(Rows.from_wire(sample.fresh, self.pool.schema))
            fresh_places = np.arange(size, size + sample.fresh.count)
            size += sample.fresh.count
            self.places[site] = np.append(self.places[site], fresh_places)
            drawn[site] = self.places[site][np.array(sample.picks, np.intp)]
            if sample.spent:
                self.spent.add(site)
        self.pool = Rows.concat(parts)
        return drawn
