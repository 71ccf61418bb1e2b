"""Splits a cohort's rows into training, steering and certificate rows.

A row is assigned by a hash of its cells and the seed. So a copy at another site lands in the same
part, and neither site certifies on what the other trained on, without their comparing anything.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from copac.common.arrays import Array, Ints, Random, random_source
from copac.common.data.cells import Cells, Texts, normalize_text
from copac.common.settings.train import TrainSettings
from copac.player.tables.closeness import agreement
from copac.player.tables.subjects import first_rows, raw_values, renumbered

STEERING_SHARE = 0.1
COINCIDENCE = 1e-6  # a chance of two rows being equal, below which equal rows pass for copies
CERTIFICATE, STEERING, TRAINING = range(3)


class Parts(NamedTuple):
    """The places of each part's rows, shuffled. No subject is in two parts."""

    training: Ints
    steering: Ints  # the validation rows
    certificate: Ints  # one row of each of its subjects


def split(
    features: Mapping[str, Cells],
    label: Cells,
    subjects: Ints | None,
    settings: TrainSettings,
    site: str,
    min_group: int,
) -> Parts:
    if settings.privacy == "exact":
        return split_by_rank(features, subjects, settings, min_group)
    return split_by_hash({**features, "": label}, subjects, settings, site)


def split_by_hash(
    columns: Mapping[str, Cells], subjects: Ints | None, settings: TrainSettings, site: str
) -> Parts:
    """Assigns each subject by its own hash, so that adding or removing one moves no other.

    Noise could not hide a subject otherwise. The parts' sizes vary with the seed.
    """
    hashes = scramble(salted_sums(columns, settings.seed, "parts"))
    subject = np.arange(len(hashes)) if subjects is None else renumbered(subjects)
    of_subjects = told_apart(combined(hashes, subject), settings.seed, site)[subject]
    limits = [settings.holdout, settings.holdout + STEERING_SHARE]
    order = scramble(scramble(of_subjects) + hashes).argsort(kind="stable").astype(np.int32)
    part = np.digitize(of_subjects[order] / 2**64, limits)
    certificate = order[part == CERTIFICATE]
    certificate = certificate[np.sort(first_rows(subject[certificate]))]
    return Parts(order[part == TRAINING], order[part == STEERING], certificate)


def told_apart(hashes: Array, seed: int, site: str) -> Array:
    """Gives equal subjects different hashes, by their number among themselves.

    Removing one of them then removes just the last number. All but the first get hashes of the
    site's own: rows that are equal by chance must not be held back at every site alike.
    """
    number = number_among_equals(hashes)
    salt = random_source(seed, "parts", "equal", site).integers(2**64, dtype=np.uint64)
    return np.where(number > 0, scramble(hashes + salt + number), hashes)


def number_among_equals(keys: Array) -> Array:
    """Returns how many keys before each are equal to it."""
    order = keys.argsort(kind="stable")
    ordered, numbers = keys[order], np.empty(len(keys), np.uint64)
    numbers[order] = np.arange(len(keys)) - ordered.searchsorted(ordered)
    return numbers


def split_by_rank(
    features: Mapping[str, Cells], subjects: Ints | None, settings: TrainSettings, min_group: int
) -> Parts:
    """Gives the parts fixed sizes, for an exact job.

    There, one more row must move many others, or else two jobs' sums would differ by just that
    row. The label plays no part, so correcting one moves no row.
    """
    count = len(next(iter(features.values())))
    random = random_source(settings.seed, "split", count)
    rows = random.permutation(count).astype(np.int32)
    hashes = row_hashes(features, settings.seed)[rows]
    subject, is_first = np.arange(count), np.ones(count, bool)
    if subjects is not None:
        _, firsts, inverse = np.unique(subjects[rows], return_index=True, return_inverse=True)
        subject, is_first = inverse, np.isin(np.arange(count), firsts)
        hashes = combined(hashes, subject)
    parts, by_hash = parts_by_rank(hashes, settings.holdout, min_group, random)
    part = parts[subject]
    steering = np.flatnonzero(part == STEERING)
    steering = steering[np.argsort(by_hash[subject][steering], kind="stable")]  # the drawn first
    return Parts(rows[part == TRAINING], rows[steering], rows[(part == CERTIFICATE) & is_first])


def parts_by_rank(
    hashes: Array, holdout: float, min_group: int, random: Random
) -> tuple[Ints, Array]:
    """Gives each part a fixed number of subjects.

    Returns each subject's part, and whether its hash decided that. The lowest hashes certify. The
    next ones steer, since another site's cut-off may be higher. The other steering subjects are
    drawn at random.
    """
    count = len(hashes)
    certified = round(count * holdout)
    held_out = certified + round(count * STEERING_SHARE)
    if count - certified >= 3 * min_group:  # it can spare enough rows to report a loss on
        held_out = max(held_out, certified + min_group)
    shuffled = random.permutation(count)
    lowest = hashes.argsort()[: (certified + held_out) // 2]
    rank = np.empty(count, np.intp)
    rank[np.r_[lowest, shuffled[~np.isin(shuffled, lowest)]]] = np.arange(count)
    return np.digitize(rank, [certified, held_out]), rank < len(lowest)


def row_hashes(columns: Mapping[str, Cells], seed: int) -> Array:
    """Returns a seeded 64-bit hash of each row, or random numbers if rows often coincide."""
    count = len(next(iter(columns.values())))
    if often_coincide(columns):
        # Sites have equal rows by chance here, and must not all hold back the same ones.
        return random_source(seed, "lots").integers(2**64, size=count, dtype=np.uint64)
    keys = salted_sums(columns, seed, "lots")
    return scramble(keys + number_among_equals(keys))


def often_coincide(columns: Mapping[str, Cells]) -> bool:
    chance = 1.0
    for cells in columns.values():
        chance *= agreement(raw_values(cells))
        if chance <= COINCIDENCE:
            return False
    return True


def salted_sums(columns: Mapping[str, Cells], seed: int, *purpose: str) -> Array:
    """Adds up a hash of each filled cell of a row, so that the columns' order does not matter."""
    sums = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for name, cells in columns.items():
        salt = random_source(seed, *purpose, normalize_text(name)).integers(2**64, dtype=np.uint64)
        np.add(sums, scramble(bits(cells) ^ salt), out=sums, where=cells.filled)
    return sums


def combined(hashes: Array, subjects: Ints) -> Array:
    """Returns a hash of each subject, given those of its rows."""
    totals = np.zeros(subjects.max(initial=-1) + 1, np.uint64)
    np.add.at(totals, subjects, hashes)
    return scramble(totals)


def bits(cells: Cells) -> Array:
    """Encodes each filled cell as a 64-bit integer that is the same in any table.

    Numbers count to seven digits, since a copy may have passed through single precision.
    """
    if isinstance(cells, Texts):
        digests = [hashlib.sha256(normalize_text(w).encode()).digest()[:8] for w in cells.words]
        return np.frombuffer(b"".join(digests) + bytes(8), "<u8").take(cells.codes, mode="clip")
    return (cells.values.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # -0 + 0 is 0


def scramble(keys: Array) -> Array:
    """Mixes the keys by SplitMix64's finaliser: each output bit depends on every input bit."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(keys ^ keys >> np.uint64(31))
