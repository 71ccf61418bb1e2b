"""Secure aggregation: pairwise masks that cancel in a subset's total (Bonawitz et al., 2017).

A mask is bound to the job, the members, the subset and the posts that all of it must have had.
If the center tells two sites different things, their masks differ and the total is noise.
A member's `place` is its index in the job's list of members.
"""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from copac.common import limits, pb
from copac.common.arrays import Array
from copac.common.errors import MalformedError, require
from copac.common.protocol import subsets
from copac.player.privacy import keystream

if TYPE_CHECKING:  # X.509 is slow to import, and only a site under TLS needs it
    from copac.player.privacy.signer import Signer

PUBLIC_KEY_BYTES = 32


class Masks:
    """One site's masks in one job."""

    def __init__(
        self, *, name: str, job: str, key: bytes, table_digest: bytes, signer: "Signer | None"
    ) -> None:
        self._name = name
        self._job = job
        self._table_digest = table_digest
        self._signer = signer
        self._private = X25519PrivateKey.from_private_bytes(keystream.derive(key, "masks", job))
        self._public = self._private.public_key().public_bytes_raw()

        # Set once, when the members come.
        self._members: pb.Members | None = None
        self._place = 0
        self._ring: list[int] = []
        self.roster = b""  # a digest of the members and their keys

        self.tables = b""  # a digest of the members and their tables, the same in an identical job
        self._proofs: dict[bytes, pb.Key] = {}  # by public key
        self._pair_keys: dict[int, bytes] = {}  # by place, with each neighbour so far

        # Set anew for each subset.
        self._neighbours: list[int] = []
        self.subset = b""  # serialized
        self.sites = 0  # how many it has
        self.weight = 1.0  # of this site in its totals

    def introduction(self) -> pb.Key:
        """Returns the site's public key for this job, signed if the site has a certificate."""
        key = pb.Key(public=self._public, table=self._table_digest)
        if self._signer:
            key.certificate, key.signature = self._signer.sign(self._claim(self._name, key.public))
        return key

    def set_members(self, members: pb.Members) -> None:
        require(self._members is None, "the members came twice")
        require(_well_formed(members), "the members are malformed")
        own_entry = (self._name, self._public, self._table_digest)
        entries = zip(members.names, members.keys, members.tables, strict=False)
        require(own_entry in entries, "this site's key was swapped")
        self._members = members
        self._place = list(members.names).index(self._name)
        self._ring = subsets.ring(list(members.keys))
        self.roster = hashlib.sha256(members.SerializeToString()).digest()
        lasting = pb.Members(names=members.names, tables=members.tables)
        self.tables = hashlib.sha256(lasting.SerializeToString()).digest()

    def add_proofs(self, proofs: pb.Proofs) -> None:
        for proof in proofs.keys:
            self._proofs[proof.public] = proof

    def set_subset(self, subset: pb.Subset) -> None:
        """Joins the subset over which the next sums are taken."""
        members = self._members
        if members is None:
            raise MalformedError("a subset came before the members")
        weights = subsets.from_wire(subset, len(members.keys))
        require(self._place in weights, "this site is not in its own subset")
        self.subset = subset.SerializeToString()
        self.sites = len(weights)
        self.weight = weights[self._place]
        in_ring_order = [place for place in self._ring if place in weights]
        self._neighbours = subsets.neighbours(self._place, in_ring_order)
        for place in self._neighbours:
            if place not in self._pair_keys:
                self._pair_keys[place] = self._pair_key(members.names[place], members.keys[place])

    def mask(self, count: int, history: bytes) -> Array:
        """Returns words to add to a sum. Of each pair, one adds a stream and one subtracts it."""
        total = np.zeros(count, np.uint64)
        context = hashlib.sha256(history + self.subset).digest()
        for place in self._neighbours:
            stream = keystream.words(keystream.derive(self._pair_keys[place], context), count)
            if place > self._place:
                total += stream
            else:
                total -= stream
        return total

    def _pair_key(self, name: str, public: bytes) -> bytes:
        """Agrees on a key with a neighbour, by X25519."""
        if self._signer:
            proof = self._proofs.get(public, pb.Key())
            signed = self._signer.verify(name, proof, self._claim(name, public))
            require(signed, f"the key of {name[:100]!r} is not signed by its certificate")
        try:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(public))
        except ValueError:
            raise MalformedError(f"the key of {name[:100]!r} is a weak one") from None
        return keystream.derive(shared, self._job, self.roster)

    def _claim(self, name: str, public: bytes) -> bytes:
        """Returns what a site signs to say that a key is its own in this job."""
        return f"copac masks\0{self._job}\0{name}\0".encode() + public


def _well_formed(members: pb.Members) -> bool:
    """Returns whether each member has a name and a key of its own."""
    count = len(members.names)
    return (
        0 < count <= limits.SITES
        and len(members.keys) == count
        and len(set(members.names)) == count
        and len(set(members.keys)) == count
        and all(len(key) == PUBLIC_KEY_BYTES for key in members.keys)
    )
