"""Subsets on the wire, and which of their members share masks."""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from copac.common import pb
from copac.common.errors import require

ALL_PAIRS = 32  # members, beyond which each has only some neighbours


def to_wire(weights: Mapping[int, float]) -> pb.Subset:
    places = sorted(weights)
    members = np.packbits(np.bincount(places).astype(bool), bitorder="little").tobytes()
    listed = [weights[place] for place in places]
    return pb.Subset(members=members, weights=listed if min(listed) < 1 else ())


def from_wire(subset: pb.Subset, members: int) -> dict[int, float]:
    """Each member's weight, by its place."""
    bits = np.unpackbits(np.frombuffer(subset.members, np.uint8), bitorder="little")
    places = np.flatnonzero(bits).tolist()
    weights = list(subset.weights) or [1.0] * len(places)
    require(max(places, default=members) < members, "a subset has an unknown member")
    require(
        len(weights) == len(places) and 0 <= min(weights) <= max(weights) <= 1, "a wrong weight"
    )
    return dict(zip(places, weights, strict=True))


def ring(keys: Sequence[bytes]) -> list[int]:
    """The members in an order that follows from all their keys, which the center cannot pick."""
    seed = hashlib.sha256(b"".join(keys)).digest()
    return sorted(range(len(keys)), key=lambda place: hashlib.sha256(seed + keys[place]).digest())


def neighbours(place: int, subset: Sequence[int]) -> list[int]:
    """A member's neighbours in a Harary graph (Bell et al., 2020), of a subset in ring order."""
    if len(subset) <= ALL_PAIRS:
        return [other for other in subset if other != place]
    reach, at = math.ceil(math.log2(len(subset))), subset.index(place)
    return [subset[(at + step) % len(subset)] for step in range(-reach, reach + 1) if step]
