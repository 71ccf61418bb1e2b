"""The center's part in secure aggregation: it passes keys on, and tells each site its subset.

A site masks its part of a sum with secrets that it shares with a few neighbours in a ring of the
subset's members. The masks cancel in the total, so the center learns nothing else.
"""

from collections.abc import Iterable, Mapping
from copy import copy

from google.protobuf.message import Message

from copac.center.board import Board
from copac.common import pb
from copac.common.errors import require
from copac.common.protocol import subsets
from copac.common.protocol.envelope import wrap

PUBLIC_KEY_BYTES = 32
TABLE_TAG_BYTES = 8
KEY_MESSAGE_BYTES = 4096  # a key with its signature and certificate takes fewer


class Aggregation:
    """Remembers what each site has been told, so that nothing is sent twice."""

    def __init__(self, board: Board, keys: Mapping[str, pb.Key]) -> None:
        self._board = board
        self._keys = list(keys.values())
        self._signed = any(key.signature for key in self._keys)
        self._members = pb.Members(
            names=list(keys),
            keys=[key.public for key in self._keys],
            tables=[key.table for key in self._keys],
        )
        self._places = {site: place for place, site in enumerate(keys)}
        self._ring = subsets.ring(self._members.keys)
        self._last_subset: dict[str, pb.Subset] = {}  # that each site was told
        self._proofs_sent: dict[str, set[int]] = {}  # the places whose signed keys each site has
        self._serial = 0

    def for_fold(self, board: Board) -> "Aggregation":
        """Returns the aggregation of a fold, which has the job's keys and a subset of its own."""
        fold = copy(self)
        fold._board = board
        fold._last_subset = {}
        return fold

    def next_serial(self) -> int:
        """Returns a new number for a sum, so that no mask is used twice."""
        self._serial += 1
        return self._serial

    def prepare(self, weights: Mapping[str, float]) -> None:
        """Tells these sites whatever they lack to mask a weighted sum among themselves."""
        if not weights:
            return
        by_place = {self._places[site]: weight for site, weight in weights.items()}
        subset = subsets.to_wire(by_place)
        untold = [site for site in weights if self._last_subset.get(site) != subset]
        if not untold:
            return
        newcomers = [site for site in untold if site not in self._proofs_sent]
        self._tell(self._members, newcomers)
        self._proofs_sent |= {site: set() for site in newcomers}
        if self._signed:
            ring = [place for place in self._ring if place in by_place]
            for site in untold:
                self._send_proofs(site, ring)
        self._tell(subset, untold)
        self._last_subset |= dict.fromkeys(untold, subset)

    def _send_proofs(self, site: str, ring: list[int]) -> None:
        """Sends a site the signed keys of its neighbours in the ring, if it lacks them."""
        lacking = set(subsets.neighbours(self._places[site], ring)) - self._proofs_sent[site]
        if lacking:
            self._tell(pb.Proofs(keys=[self._keys[place] for place in sorted(lacking)]), [site])
            self._proofs_sent[site] |= lacking

    def _tell(self, message: Message, sites: Iterable[str]) -> None:
        self._board.post(wrap(message, pb.Post), sites)


def check_key(site: str, key: pb.Key) -> None:
    require(
        len(key.public) == PUBLIC_KEY_BYTES
        and len(key.table) == TABLE_TAG_BYTES
        and key.ByteSize() < KEY_MESSAGE_BYTES,
        "a key has the wrong size",
    )
