"""What a site says of its columns in the clear: their types, and their common categories."""

from collections.abc import Callable

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.data.cells import (
    SERIAL_DAYS,
    Cells,
    Numbers,
    Texts,
    is_yes_no,
    looks_typed,
    normalize_text,
)
from copac.common.data.dictionary import Declared
from copac.common.data.rows import subject_counts
from copac.common.data.schema import MISSING
from copac.common.phrases import counted
from copac.common.protocol.sealed_names import seal
from copac.common.settings.base import JobSettings
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.train import TrainSettings
from copac.player.tables.cohort import Cohort
from copac.player.tables.dependence import Dependence
from copac.player.tables.subjects import first_rows

# A name is sealed if it is on at most so many times --min-group rows, and this share of the table.
SEALED_GROUPS = 2
SEALED_SHARE = 0.2
MOST_NOTES = 50
MOST_BUDGETED_NOTES = 2  # under --max-bytes


def make_offer(
    cohort: Cohort, rows: Ints, sets: Ints | None, settings: JobSettings, min_group: int
) -> pb.Offer:
    """Describes the columns of some of a cohort's rows. The gate picks which categories leave.

    `sets` numbers the rows that may be one subject's, though no option says so.
    """
    subjects = cohort.subjects_of(rows)
    people = len(rows) if subjects is None else len(first_rows(subjects))
    offer = pb.Offer(
        training_rows=len(rows),
        rows_per_subject=len(rows) / people if people else 1,
        unlabelled_rows=cohort.unlabelled,
        few_unlabelled=settings.privacy == "exact" and cohort.has_few_unlabelled(min_group),
        withheld=[pb.Withheld(column=c, reason=reason) for c, reason in cohort.withheld.items()],
        min_group=min_group,
    )
    if subjects is not None and settings.privacy == "strict":  # a subject counts once a column
        rows, subjects = rows[first_rows(subjects)], None
    suspected = None if sets is None else sets[rows]

    def summary(name: str) -> pb.Summary:
        cells, declared = cohort.columns[name], cohort.declared(name)
        if cohort.table.outline(name):
            return cohort.table.derived[name].summary(name, isinstance(cells, Texts), rows)
        found = summarize(name, cells[rows], declared, subjects, suspected, min_group)
        if name != cohort.label_name:
            found.other_kind = other_kind(cells)
        return found

    offer.columns.extend(map(summary, sorted(cohort.features, key=normalize_text)))
    if cohort.label_name:
        offer.label.CopyFrom(summary(cohort.label_name))
        offer.label.coded_as_one = cohort.coded_as_one(cohort.label_name) or ""
        if cohort.label_name in cohort.table.typed_as_text:
            offer.label.column.quoted = looks_typed(offer.label.column.categories)
    return offer


def public_notes(
    cohort: Cohort, dependence: Dependence, settings: JobSettings, min_group: int
) -> list[str]:
    """Returns the notes on how the table was read, in words that quote no cell."""
    notes = []
    if isinstance(settings, RegressionSettings) and cohort.subjects is None and dependence.warning:
        notes.append(f"the intervals may be too narrow: {dependence.warning}")
    notes += [note.public(min_group) for note in cohort.notes]
    if isinstance(settings, TrainSettings):
        notes += [note.public(min_group) for note in dependence.notes]

    most = MOST_BUDGETED_NOTES if settings.max_bytes else MOST_NOTES
    if len(notes) > most:
        notes[most:] = [f"{counted(len(notes) - most, 'more note')} in the site's own log"]
    return notes


def seal_uncommon(offer: pb.Offer, site: str, min_group: int, own_label: bool) -> None:
    """Seals the names of the categories that may be text about one subject with many rows."""
    most_rows = min(SEALED_GROUPS * min_group, SEALED_SHARE * offer.training_rows)
    for summary in counted_columns(offer):
        words = list(summary.column.categories)
        if is_yes_no(words) or (own_label and summary is offer.label):
            continue
        counts = dict(zip(words, summary.counts, strict=True))
        common = [word for word in words if counts[word] > most_rows]
        uncommon = [w for w in words if min_group <= counts[w] <= most_rows]
        sealed = [seal(word, site) for word in uncommon[:MISSING]]
        summary.sealed.extend(sorted(sealed, key=lambda name: name.tag))
        summary.column.categories[:] = common
        summary.counts[:] = [counts[word] for word in common]


def summarize(
    name: str,
    cells: Cells,
    declared: Declared,
    subjects: Ints | None,
    suspected: Ints | None,
    min_group: int,
) -> pb.Summary:
    """Describes a column. With too few subjects that have a value, it does not even get a type."""
    summary = pb.Summary(column=pb.Column(name=name))
    summary.unit_declared = bool(declared.scale)
    column = summary.column
    if declared.categories and isinstance(cells, Texts):
        column.kind, summary.declared = pb.KIND_TEXT, True
        column.categories.extend(sorted(declared.categories[:MISSING], key=normalize_text))
    elif subject_counts(cells.filled.astype(np.intp), 2, subjects)[1] < min_group:
        pass
    elif isinstance(cells, Numbers):
        column.kind = pb.KIND_DATE if cells.date else pb.KIND_NUMBER
        values = cells.values[cells.filled]
        summary.whole = bool((values == values.round()).all())
        if declared.range:
            summary.declared = True
            column.cuts.extend(np.unique(np.array(declared.range, np.float32)).tolist())
    else:
        column.kind = pb.KIND_TEXT
        counts = word_counts(cells, subjects)
        if suspected is not None:  # one patient's remark on eight visits is no category
            counts[word_counts(cells, suspected) < min_group] = 0
        column.categories.extend(cells.words[i] for i in np.flatnonzero(counts))
        summary.counts.extend(counts[counts > 0].tolist())
    return summary


def word_counts(cells: Texts, subjects: Ints | None) -> Ints:
    """Counts the subjects that have each word."""
    if not cells.words:  # they were too many to keep
        return np.zeros(0, np.intp)
    return subject_counts(cells.codes.astype(np.intp) + 1, len(cells.words) + 1, subjects)[1:]


def other_kind(cells: Cells) -> "pb.Kind.ValueType":
    """Returns what else a column of numbers could hold: yes and no, or dates."""
    if isinstance(cells, Numbers) and not cells.date and cells.filled.any():
        if np.nanmin(cells.values) > SERIAL_DAYS[0] and np.nanmax(cells.values) < SERIAL_DAYS[1]:
            return pb.KIND_DATE
        if ((cells.values == 0) | (cells.values == 1) | ~cells.filled).all():
            return pb.KIND_TEXT
    return pb.KIND_UNSPECIFIED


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
    if offer.label.coded_as_one not in offer.label.column.categories:
        offer.label.ClearField("coded_as_one")
    return offer
