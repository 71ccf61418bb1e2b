"""Loads a site's table: its features, its label, and the columns that must stay at the site."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from copac.common.arrays import Ints, Mask
from copac.common.data.dictionary import Declared, read_dictionary
from copac.common.data.table import Cells, Numbers, Texts, fold_text, near_twins
from copac.common.errors import InputError
from copac.common.phrases import counted, listed
from copac.common.settings.site import SiteOptions
from copac.player.tables.identifiers import hints_at_id, is_repeating_id, named_as_id
from copac.player.tables.reading.column import Want
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.tables import opened, read
from copac.player.tables.subjects import doubt, screen


@dataclass(frozen=True, eq=False)
class Dataset:
    features: dict[str, Cells]
    label_name: str  # empty if the site has no --label; the label is then all zeros
    label: Cells  # has no empty cells; numbers only if they are too many to be classes
    subjects: Ints | None  # unset when every row is its own subject
    doubt: str | None  # why the rows may not be independent
    withheld: dict[str, str]  # columns that stay at the site, with the reason
    unlabelled: int  # rows left out for want of a label
    quoted: bool = False  # the labels were typed as text, whatever they look like
    copies: bool = False  # the subjects are only sets of twins, and may be coincidences
    # The dictionary's entries, by the names in `features` and `label_name`.
    declared: dict[str, Declared] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()  # what was assumed or left out

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def fingerprint(self) -> bytes:
        """A SHA-256 of the content, independent of the file's format and column order."""
        digest = hashlib.sha256()
        columns = {fold_text(name): cells for name, cells in self.features.items()}
        for name, cells in [*sorted(columns.items()), ("", self.label)]:
            words = [*map(fold_text, cells.words)] if isinstance(cells, Texts) else cells.date
            digest.update(repr((name, words, len(cells))).encode())
            digest.update((cells.codes if isinstance(cells, Texts) else cells.values).data)
        if self.subjects is not None:
            digest.update(self.subjects.data)
        return digest.digest()


def load(data: Any, options: SiteOptions) -> Dataset:
    """Loads a dataset from a path or a data frame."""
    dictionary = read_dictionary(options.dictionary)
    with opened(data, [*filter(None, [options.label])], options.encoding, dictionary) as sheet:
        return from_sheet(sheet, options)


def from_sheet(sheet: Sheet, options: SiteOptions) -> Dataset:
    label_index = find_one(sheet, options.label, "--label") if options.label else len(sheet.names)
    group_index = find_one(sheet, options.group, "--group") if options.group else None
    if label_index == group_index:
        raise InputError("--label and --group name the same column")
    excluded = {j for name in options.exclude for j in sheet.find(name, "--exclude")}
    if label_index in excluded:
        raise InputError("--label and --exclude name the same column")
    kept = {j for name in options.keep for j in sheet.find(name, "--keep")}
    indices = [j for j in range(len(sheet.names)) if j not in {label_index, group_index, *excluded}]
    names = sheet.titles()
    if twins := [names[j] for j in indices if sheet.names[j] not in ("", names[j])]:
        sheet.notes.append(Note(f"numbered the columns that repeat a name: {listed(twins)}"))

    wants = {
        j: Want.KEY if named_as_id(sheet.names[j]) and j not in kept else Want.ANY for j in indices
    }
    # Excluding an id does not make its rows independent, so it is still checked for repeats.
    excluded_ids = [j for j in excluded - {group_index} if hints_at_id(sheet.names[j])]
    wants |= {j: Want.KEY for j in (*excluded_ids, group_index) if j is not None}
    if options.label:
        columns = read(sheet, wants | {label_index: Want.LABEL})
        label_name = sheet.names[label_index] or str(label_index + 1)
    else:
        columns, label_name = read(sheet, wants), ""
        rows = max(map(len, columns.values()), default=1)
        columns[label_index] = Numbers(np.zeros(rows, np.float32))
    unlabelled = drop_unlabelled(columns, label_index, label_name)
    if unlabelled:
        # The report has this count from the offer.
        sheet.notes.append(Note("", detail=f"left out {counted(unlabelled, 'row')} with no label"))

    label = columns.pop(label_index)
    group = None if group_index is None else columns.pop(group_index)
    assert not isinstance(group, Numbers)
    if isinstance(label, Texts) and (similar := near_twins(label.words)):
        raise InputError(
            f"the labels {listed(similar)} in column {label_name!r} differ only in punctuation; "
            "spell them alike"
        )
    repeating_ids = [j for j in excluded_ids if is_repeating_id(sheet.names[j], columns.pop(j))]
    features = {names[j]: c for j, c in columns.items() if sheet.names[j] or c.filled.any()}
    screening = screen(features, label, group, {names[j] for j in kept}, options)
    features = {name: cells for name, cells in features.items() if name not in screening.withheld}
    if not features:
        hint = f"; {listed(list(screening.withheld))} must stay at the site (see --keep)"
        raise InputError(f"it has no column to learn from{hint if screening.withheld else ''}")
    if repeating_ids and not (options.group or options.independent_rows):
        screening.doubt = doubt("a column given to --exclude", "with its name")
    if group_index is not None and group_index not in excluded:
        screening.withheld[names[group_index]] = "it names each row's subject"
    sheet.notes += screening.notes
    names[label_index : label_index + 1] = [label_name]
    declared = {names[j]: entry for j, entry in sheet.declared.items()}
    return Dataset(
        features,
        label_name,
        label,
        screening.subjects,
        screening.doubt,
        screening.withheld,
        unlabelled,
        quoted=label_index in sheet.strings,
        copies=screening.copies,
        declared={name: declared[name] for name in (*features, label_name) if name in declared},
        notes=tuple(sheet.notes),
    )


def find_one(sheet: Sheet, name: str, option: str) -> int:
    indices = sheet.find(name, option)
    if len(indices) > 1:
        raise InputError(f"two columns are named {name!r}; give {option} the position of one")
    return indices[0]


def drop_unlabelled(columns: dict[int, Cells], label_index: int, label_name: str) -> int:
    labelled: Mask = columns[label_index].filled
    if not labelled.any():
        raise InputError(f"no row has a label in column {label_name!r}")
    if not labelled.all():
        for j in columns:  # one at a time, so that the table is never held twice
            columns[j] = columns[j][labelled]
    return int(np.count_nonzero(~labelled))
