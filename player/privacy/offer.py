"""Describes a site's training rows without describing fewer than `min_group` of them."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.grid import even_places
from copac.common.data.rows import subject_counts
from copac.common.data.schema import MISSING
from copac.common.data.table import Cells, Numbers, Texts, normalize_text


def summarize(
    name: str, cells: Cells, rows: Ints, subjects: Ints | None, cuts: int, min_group: int
) -> pb.Summary:
    """Describes a column of some rows in random order, given the subject of each."""
    if isinstance(cells, Numbers):
        if subjects is not None:
            rows = rows[np.unique(subjects, return_index=True)[1]]
        summary = of_numbers(cells.values[rows], cuts, min_group)
        if cells.date and summary.column.kind:
            summary.column.kind = pb.KIND_DATE
    else:
        summary = of_words(cells, rows, subjects, min_group)
    summary.column.name = name
    # Counts must not give away, by subtraction from the total, how many rows were too few to name.
    counts = np.array(summary.counts, int)
    rest = (len(rows) if subjects is None else len(np.unique(subjects))) - counts.sum()
    if len(counts) and 0 < rest < min_group:
        counts[counts.argmax()] += rest
    summary.counts[:] = (counts // min_group * min_group).tolist()
    return summary


def of_words(cells: Texts, rows: Ints, subjects: Ints | None, min_group: int) -> pb.Summary:
    if not cells.words and cells.filled.any():
        return pb.Summary(column=pb.Column(kind=pb.KIND_TEXT))
    counts = subject_counts(cells.codes[rows].astype(np.intp) + 1, len(cells.words) + 1, subjects)
    common = {cells.words[i]: int(counts[i + 1]) for i in np.flatnonzero(counts[1:] >= min_group)}
    words = sorted(common, key=lambda word: (-common[word], normalize_text(word)))[:MISSING]
    if counts[1:].sum() < min_group:
        return pb.Summary(column=pb.Column(gappy=bool(counts[0] >= min_group)))
    column = pb.Column(kind=pb.KIND_TEXT, categories=words)
    return pb.Summary(column=column, counts=[common[word] for word in words])


def of_numbers(cells: Floats, most: int, min_group: int) -> pb.Summary:
    values = np.sort(cells[~np.isnan(cells)]).astype(float)
    size, gappy = len(values), len(cells) - len(values) >= min_group
    if size < min_group:
        return pb.Summary(column=pb.Column(gappy=gappy))
    ends = bin_ends(values, most, min_group)
    # The few lowest and highest values are drawn in, so that none shows through the mean.
    trim = min(min_group - 1, max(1, (size - min_group) // 2), (size - 1) // 2)
    tame = values.clip(values[trim], values[size - 1 - trim])
    center, scale = coarse(tame.mean(), tame.std()) if tame[0] < tame[-1] else (tame[0], 0)
    column = pb.Column(
        kind=pb.KIND_NUMBER,
        cuts=between(values[ends - 1], values[ends]).tolist(),
        center=center,
        scale=scale,
        gappy=gappy,
    )
    return pb.Summary(column=column, counts=np.diff([0, *ends, size]).tolist())


def coarse(mean: float, deviation: float) -> tuple[float, float]:
    """Rounds both, since an exact mean less a gradient's sum would show the extremes."""
    unit = 2.0 ** np.floor(np.log2(deviation / 4))
    return float(round(mean / unit) * unit), float(round(deviation / unit) * unit)


def bin_ends(values: Floats, most: int, min_group: int) -> Ints:
    """How many of the sorted values lie below each cut."""
    rises = np.flatnonzero(np.diff(values)) + 1
    rises = rises[(rises >= min_group) & (rises <= len(values) - min_group)]
    ends = [0]
    for end in rises[even_places(np.diff(rises, prepend=0), most)].tolist():
        if end - ends[-1] >= min_group:
            ends.append(end)
    return np.array(ends[1:], np.intp)


def between(low: Floats, high: Floats) -> Floats:
    """A round float32 near the middle of each gap: it tells little of the values beside it."""
    unit = 2 ** np.floor(np.log2((high - low) / 2))
    cuts = (np.round((low + high) / 2 / unit) * unit).astype(np.float32)
    return np.where(cuts < high, cuts, low)
