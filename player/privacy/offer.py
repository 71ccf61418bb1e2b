"""What a site says of its columns in the clear: their types, and their common categories."""

from collections.abc import Callable

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.dictionary import Declared
from copac.common.data.rows import subject_counts
from copac.common.data.schema import MISSING
from copac.common.data.table import Cells, Numbers, normalize_text


def summarize(
    name: str,
    cells: Cells,
    rows: Ints,
    subjects: Ints | None,
    min_group: int,
    declared: Declared | None = None,
) -> pb.Summary:
    """Describes a column of some rows, given the subject of each. The gate picks its categories."""
    summary, filled = pb.Summary(column=pb.Column(name=name)), cells.filled[rows]
    if declared and declared.categories and not isinstance(cells, Numbers):
        summary.column.kind, summary.declared = pb.KIND_TEXT, True
        summary.column.categories.extend(sorted(declared.categories[:MISSING], key=normalize_text))
        return summary
    if subject_counts(filled.astype(np.intp), 2, subjects)[1] < min_group:
        return summary
    if isinstance(cells, Numbers):
        summary.column.kind = pb.KIND_DATE if cells.date else pb.KIND_NUMBER
        values = cells.values[rows][filled]
        summary.whole = bool((values == values.round()).all())
        if declared and declared.range:
            summary.declared = True
            summary.column.cuts.extend(np.unique(np.array(declared.range, np.float32)).tolist())
        return summary
    summary.column.kind = pb.KIND_TEXT
    if cells.words:
        codes = cells.codes[rows].astype(np.intp) + 1
        counts = subject_counts(codes, len(cells.words) + 1, subjects)[1:]
        summary.column.categories.extend(cells.words[i] for i in np.flatnonzero(counts))
        summary.counts.extend(counts[counts > 0].tolist())
    return summary


def counted_columns(offer: pb.Offer) -> list[pb.Summary]:
    """The columns whose categories come from the rows, and not from the site's dictionary."""
    texts = (s for s in (*offer.columns, offer.label) if s.column.kind == pb.KIND_TEXT)
    return [summary for summary in texts if not summary.declared]


def name_common(offer: pb.Offer, threshold: float, noise: Callable[[Floats], Floats]) -> pb.Offer:
    """Keeps the categories whose noised counts reach a threshold, in alphabetical order."""
    summaries = counted_columns(offer)
    counts = np.array([count for summary in summaries for count in summary.counts], float)
    noised = iter((counts + noise(counts)).tolist())
    for summary in summaries:
        found = sorted(((next(noised), word) for word in summary.column.categories), reverse=True)
        words = [word for count, word in found[:MISSING] if count >= threshold]
        summary.column.categories[:] = sorted(words, key=normalize_text)
        summary.ClearField("counts")
    return offer
