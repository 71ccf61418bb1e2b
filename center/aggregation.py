"""The center's part in secure aggregation: it passes keys on, and tells each site its subset."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from copac.common import pb
from copac.common.errors import require
from copac.common.protocol import subsets

if TYPE_CHECKING:
    from copac.center.sites import Sites

SPENDABLE = 0.999  # of a privacy budget, since shares are rounded as they travel


class Aggregation:
    def __init__(self, keys: Mapping[str, pb.Key], mu: float) -> None:
        self.mu = mu
        self.left = {site: [SPENDABLE, SPENDABLE] for site in keys}  # for training, and steering
        self._keys = list(keys.values())
        self._members = pb.Members(names=list(keys), keys=[key.public for key in self._keys])
        self._members.tables.extend(key.table for key in self._keys)
        self._places = {site: place for place, site in enumerate(keys)}
        self._ring = subsets.ring(self._members.keys)
        self._subsets: dict[str, pb.Subset] = {}  # that each site was last told
        self._proven: dict[str, set[int]] = {}  # the members whose signed keys each site has
        self._serial = 0

    def settle(self) -> None:
        """Ends the set-up, which the steering rows pay for as well."""
        for left in self.left.values():
            left[1] = left[0]

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def convene(self, sites: "Sites", weights: Mapping[str, float]) -> None:
        """Tells the sites whatever they lack to mask a sum among themselves."""
        places = {self._places[site]: weight for site, weight in weights.items()}
        subset = subsets.to_wire(places) if places else None
        if not (untold := [site for site in weights if self._subsets.get(site) != subset]):
            return
        assert subset
        sites.only(new := [site for site in untold if site not in self._proven]).tell(self._members)
        self._proven |= {site: set() for site in new}
        in_ring = [place for place in self._ring if place in places]
        for site in untold if any(key.signature for key in self._keys) else ():
            if lacking := set(subsets.neighbours(self._places[site], in_ring)) - self._proven[site]:
                sites.tell({site: pb.Proofs(keys=[self._keys[place] for place in sorted(lacking)])})
                self._proven[site] |= lacking
        sites.only(untold).tell(subset)
        self._subsets |= dict.fromkeys(untold, subset)


def check_key(site: str, key: pb.Key) -> None:
    require(
        (len(key.public), len(key.table)) == (32, 8) and key.ByteSize() < 4096,
        "a key has the wrong size",
    )
