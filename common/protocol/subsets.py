"""Subsets of a job's sites on the wire, and which of their members share masks.

A member's `place` is its index in the job's list of members.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from copac.common import pb
from copac.common.errors import require

ALL_PAIRS = 32  # members, beyond which each has only some neighbours


def to_wire(weights: Mapping[int, float]) -> pb.Subset:
    """Packs the members as one bit for each place. Weights are left out if all are 1."""
    places = sorted(weights)
    is_member = np.zeros(places[-1] + 1, bool)
    is_member[places] = True
    subset = pb.Subset(members=np.packbits(is_member, bitorder="little").tobytes())
    if min(weights.values()) < 1:
        subset.weights.extend(weights[place] for place in places)
    return subset


def from_wire(subset: pb.Subset, members: int) -> dict[int, float]:
    """Returns the weight at each place of a subset, in a job of so many members."""
    bits = np.unpackbits(np.frombuffer(subset.members, np.uint8), bitorder="little")
    places = np.flatnonzero(bits).tolist()
    weights = list(subset.weights) or [1.0] * len(places)
    require(places and max(places) < members, "a subset has an unknown member")
    in_range = all(0 <= weight <= 1 for weight in weights)
    require(len(weights) == len(places) and in_range, "a wrong weight")
    return dict(zip(places, weights, strict=True))


def ring(keys: Sequence[bytes]) -> list[int]:
    """Returns the places in an order that follows from all keys, so the center cannot pick it."""
    seed = hashlib.sha256(b"".join(keys)).digest()
    return sorted(range(len(keys)), key=lambda place: hashlib.sha256(seed + keys[place]).digest())


def neighbours(place: int, subset: Sequence[int]) -> list[int]:
    """Returns the places with which a member shares masks, given its subset in ring order.

    In a large subset these are the nearest on each side: a Harary graph (Bell et al., 2020).
    """
    if len(subset) <= ALL_PAIRS:
        return [other for other in subset if other != place]
    each_side = math.ceil(math.log2(len(subset)))
    own_index = subset.index(place)
    offsets = [offset for offset in range(-each_side, each_side + 1) if offset != 0]
    return [subset[(own_index + offset) % len(subset)] for offset in offsets]
