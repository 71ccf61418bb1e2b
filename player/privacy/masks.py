"""Secure aggregation: pairwise masks that cancel in a subset's total (Bonawitz et al., 2017).

A mask is bound to the job, the members, the subset and the posts that all of it must have had.
If the center tells two sites different things, their masks differ and the total is noise.
"""

import hashlib

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from copac.common import limits, pb
from copac.common.arrays import Array
from copac.common.errors import MalformedError, require
from copac.common.protocol import subsets
from copac.player.privacy import keystream
from copac.player.privacy.policy import Policy


class Masks:
    def __init__(self, name: str, job: str, key: bytes, policy: Policy) -> None:
        self.table = b""  # a keyed digest of the table, once the job has read it
        self._name, self._job, self._signer = name, job, policy.signer
        self._private = X25519PrivateKey.from_private_bytes(keystream.derive(key, "masks", job))
        self._public = self._private.public_key().public_bytes_raw()
        self._members: pb.Members | None = None
        self._proofs: dict[bytes, pb.Key] = {}
        self._shared: dict[int, bytes] = {}  # a key with each neighbour so far
        self._neighbours: list[int] = []
        self.roster = b""  # a digest of the members and their keys
        self.subset, self.sites, self.weight = b"", 0, 1.0

    def introduction(self) -> pb.Key:
        key = pb.Key(public=self._public, table=self.table)
        if self._signer:
            key.certificate, key.signature = self._signer.sign(self._claim(self._name, key.public))
        return key

    def meet(self, members: pb.Members) -> None:
        names, keys = list(members.names), list(members.keys)
        require(self._members is None, "the members came twice")
        distinct = len(set(names)) == len(names) == len(set(keys)) == len(keys) <= limits.SITES
        require(distinct and {len(key) for key in keys} == {32}, "the members are malformed")
        listed = zip(names, keys, members.tables, strict=False)
        require((self._name, self._public, self.table) in listed, "this site's key was swapped")
        self._members, self._place = members, names.index(self._name)
        self._ring = subsets.ring(keys)
        self.roster = hashlib.sha256(members.SerializeToString()).digest()

    def hold(self, proofs: pb.Proofs) -> None:
        self._proofs |= {key.public: key for key in proofs.keys}

    def join(self, subset: pb.Subset) -> None:
        if (members := self._members) is None:
            raise MalformedError("a subset came before the members")
        weights = subsets.from_wire(subset, len(members.keys))
        require(self._place in weights, "this site is not in its own subset")
        self.subset, self.sites = subset.SerializeToString(), len(weights)
        self.weight = weights[self._place]
        in_ring = [place for place in self._ring if place in weights]
        self._neighbours = subsets.neighbours(self._place, in_ring)
        for place in set(self._neighbours) - self._shared.keys():
            self._shared[place] = self._agree(members.names[place], members.keys[place])

    def mask(self, count: int, transcript: bytes) -> Array:
        total = np.zeros(count, np.uint64)
        context = hashlib.sha256(transcript + self.subset).digest()
        for place in self._neighbours:
            stream = keystream.words(keystream.derive(self._shared[place], context), count)
            total += stream if place > self._place else -stream
        return total

    def _agree(self, name: str, public: bytes) -> bytes:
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
        return f"copac masks\0{self._job}\0{name}\0".encode() + public
