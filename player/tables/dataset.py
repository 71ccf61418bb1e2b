"""A site's table, loaded: its features, its label, and what must stay at the site."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from copac.common.arrays import Ints, Mask
from copac.common.data.table import Cells, Numbers, Texts, near_twins, normalize_text
from copac.common.errors import InputError
from copac.common.phrases import counted, listed
from copac.common.settings import SiteOptions
from copac.player.tables.identifiers import hints_at_id, is_repeating_id, named_as_id
from copac.player.tables.reading.column import Want
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.tables import opened, read, refuse_twin_names
from copac.player.tables.subjects import doubt, screen


@dataclass(frozen=True, eq=False)
class Dataset:
    features: dict[str, Cells]
    label_name: str
    label: Cells  # has no empty cells; numbers only if they are too many to be classes
    subjects: Ints | None  # unset when every row is its own subject
    doubt: str | None  # why the rows may not be independent
    withheld: dict[str, str]  # columns that stay at the site, with the reason
    unlabelled: int  # rows left out for want of a label
    quoted: bool = False  # the labels were typed as text, whatever they look like
    copies: bool = False  # the subjects are only sets of equal rows, and may be coincidences

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes with the content, but not with the file's format or the order of columns."""
        digest = hashlib.sha256()
        columns = {normalize_text(name): cells for name, cells in self.features.items()}
        for name, cells in [*sorted(columns.items()), ("", self.label)]:
            words = [*map(normalize_text, cells.words)] if isinstance(cells, Texts) else cells.date
            digest.update(repr((name, words, len(cells))).encode())
            digest.update((cells.codes if isinstance(cells, Texts) else cells.values).data)
        if self.subjects is not None:
            digest.update(self.subjects.data)
        return digest.digest()


def load(data: Any, options: SiteOptions) -> Dataset:
    """Reads a path or a data frame."""
    with opened(data, [options.label], options.encoding) as sheet:
        return gather(sheet, options)


def gather(sheet: Sheet, options: SiteOptions) -> Dataset:
    label_place = only(sheet, options.label, "--label")
    group_place = only(sheet, options.group, "--group") if options.group else None
    if label_place == group_place:
        raise InputError("--label and --group name the same column")
    excluded = {j for name in options.exclude for j in sheet.find(name, "--exclude")}
    if label_place in excluded:
        raise InputError("--label and --exclude name the same column")
    kept = {j for name in options.keep for j in sheet.find(name, "--keep")}
    places = [j for j in range(len(sheet.names)) if j not in {label_place, group_place, *excluded}]
    refuse_twin_names([sheet.names[j] for j in places])

    wants = {
        j: Want.KEY if named_as_id(sheet.names[j]) and j not in kept else Want.ANY for j in places
    }
    # Excluding an id does not make its rows independent, so it is still checked for repeats.
    unseen = [j for j in excluded - {group_place} if hints_at_id(sheet.names[j])]
    wants |= {j: Want.KEY for j in (*unseen, group_place) if j is not None}
    columns = read(sheet, wants | {label_place: Want.LABEL})
    label_name = sheet.names[label_place] or str(label_place + 1)
    unlabelled = drop_unlabelled(columns, label_place, label_name)
    if unlabelled:
        sheet.notes.append(f"left out {counted(unlabelled, 'row')} with no label")

    label = columns.pop(label_place)
    group = None if group_place is None else columns.pop(group_place)
    assert not isinstance(group, Numbers)
    if isinstance(label, Texts) and (twins := near_twins(label.words)):
        raise InputError(
            f"the labels {listed(twins)} in column {label_name!r} differ only in punctuation; "
            "spell them alike"
        )
    hidden = [j for j in unseen if is_repeating_id(sheet.names[j], columns.pop(j))]
    names = [name or f"Unnamed: {j}" for j, name in enumerate(sheet.names)]
    features = {names[j]: c for j, c in columns.items() if sheet.names[j] or c.filled.any()}
    found = screen(features, label, group, {names[j] for j in kept}, options)
    features = {name: cells for name, cells in features.items() if name not in found.withheld}
    if not features:
        stay = f"; {listed(list(found.withheld))} must stay at the site (see --keep)"
        raise InputError(f"it has no column to learn from{stay if found.withheld else ''}")
    if hidden and not (found.doubt or options.group or options.independent_rows):
        found.doubt = doubt("a column given to --exclude", "with its name")
    if group_place is not None and group_place not in excluded:
        found.withheld[names[group_place]] = "it names each row's subject"
    sheet.notes += found.notes
    return Dataset(
        features,
        label_name,
        label,
        found.subjects,
        found.doubt,
        found.withheld,
        unlabelled,
        quoted=label_place in sheet.strings,
        copies=found.copies,
    )


def only(sheet: Sheet, name: str, option: str) -> int:
    places = sheet.find(name, option)
    refuse_twin_names([sheet.names[j] for j in places])
    return places[0]


def drop_unlabelled(columns: dict[int, Cells], label_place: int, label_name: str) -> int:
    labelled: Mask = columns[label_place].filled
    if not labelled.any():
        raise InputError(f"no row has a label in column {label_name!r}")
    if not labelled.all():
        for j in columns:  # one at a time, so that the table is never held twice
            columns[j] = columns[j][labelled]
    return int(np.count_nonzero(~labelled))
