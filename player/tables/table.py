"""Loads a site's table: its typed columns, its subjects, and the columns that stay at the site."""

import hashlib
import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from copac.common.arrays import Ints
from copac.common.data.cells import Cells, Texts, find_name, fold_text
from copac.common.data.dictionary import Declared, read_dictionary
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.common.settings.site import SiteOptions
from copac.player.tables.database import located
from copac.player.tables.identifiers import hints_at_id, named_as_id
from copac.player.tables.label import check_label
from copac.player.tables.reading.inference import Want
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.reader import opened, read
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.screening import Screening, Withheld, screen
from copac.player.tables.subjects import subjects_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Table:
    """Every row of a site's file, read once. No column is the label until a job says so."""

    columns: dict[str, Cells]  # those that a job may use, by their names
    declared: dict[str, Declared] = field(default_factory=dict)  # the dictionary's entries
    subjects: Ints | None = None  # each row's, by `--group`; unset if every row is its own
    screening: Screening = field(default_factory=Screening)  # what looks like an identifier
    notes: tuple[Note, ...] = ()  # what the reader assumed or skipped
    aliases: dict[str, str] = field(default_factory=dict)  # positions, and names as written
    kept: frozenset[str] = frozenset()  # the columns of `--keep`
    typed_as_text: frozenset[str] = frozenset()  # the columns that the file's format says are text
    codes: dict[str, Cells] = field(default_factory=dict)  # labelled columns, without the labels

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def find(self, name: str, option: str) -> str:
        """Returns the name of the column that an option means, which may be a withheld one."""
        names = [*self.columns, *self.screening.withheld]
        found = {names[j] for j in find_name(name, names)}
        if not found:
            others = list(self.aliases)
            found = {self.aliases[others[j]] for j in find_name(name, others)}
        if len(found) > 1:
            raise InputError(f"{option} {name!r} could be any of {listed(sorted(found))}")
        if not found:
            raise InputError(f"{option} names {name!r}, which is not one of the table's columns")
        return found.pop()

    @property
    def usable(self) -> dict[str, Cells]:
        """The columns, and the withheld ones that an option could declare to be quantities."""
        withheld = self.screening.withheld.items()
        return self.columns | {name: w.cells for name, w in withheld if w.cells is not None}

    @cached_property
    def fingerprint(self) -> bytes:
        """A SHA-256 of the content, whatever the file's format and the order of its columns."""
        digest = hashlib.sha256()
        columns = {fold_text(name): cells for name, cells in self.usable.items()}
        for name, cells in sorted(columns.items()):
            if isinstance(cells, Texts):
                digest.update(repr((name, [*map(fold_text, cells.words)], len(cells))).encode())
                digest.update(cells.codes.astype("<i4").data)
            else:
                digest.update(repr((name, cells.date, len(cells))).encode())
                digest.update(cells.values.data)
        if self.subjects is not None:
            digest.update(self.subjects.data)
        return digest.digest()


def load(data: Any, options: SiteOptions, needs_label: bool = True) -> Table:
    """Loads a site's table from a path, a database's URL or a data frame.

    A player does not need its own label, since each job may name or derive one.
    """
    data = located(data, options.query)
    dictionary = read_dictionary(options.dictionary)
    expected = [options.label] if options.label else []  # it helps to find the header
    with opened(data, expected, options.encoding, dictionary) as sheet:
        if options.label and not needs_label:
            try:
                sheet.find(options.label, "--label")
            except InputError as error:
                log.warning("%s; so each job must name its label", error)
                options = replace(options, label="")
        table = from_sheet(sheet, options)
        if options.label:  # a fault in the site's own label shows now, and not in its first job
            name = table.find(options.label, "--label")
            if len(table.columns) == 1:
                raise InputError(f"it has no column to learn from{table.screening.hint()}")
            check_label(name, table.columns[name], table.declared.get(name, Declared()))
        return table


@dataclass(frozen=True)
class Named:
    """The places in a sheet of the columns that a site's options name."""

    label: int | None
    group: int | None
    excluded: set[int]
    kept: set[int]

    @property
    def trusted(self) -> set[int]:
        """The columns that are not screened for identifiers."""
        return self.kept if self.label is None else self.kept | {self.label}

    @staticmethod
    def find(sheet: Sheet, options: SiteOptions) -> "Named":
        label = find_one(sheet, options.label, "--label") if options.label else None
        group = find_one(sheet, options.group, "--group") if options.group else None
        excluded = {j for name in options.exclude for j in sheet.find(name, "--exclude")}
        kept = {j for name in options.keep for j in sheet.find(name, "--keep")}
        if label is not None:
            if label == group:
                raise InputError("--label and --group name the same column")
            if label in excluded:
                raise InputError("--label and --exclude name the same column")
        return Named(label, group, excluded, kept)


def find_one(sheet: Sheet, name: str, option: str) -> int:
    places = sheet.find(name, option)
    if len(places) > 1:
        raise InputError(f"two columns are named {name!r}; give {option} the position of one")
    return places[0]


def from_sheet(sheet: Sheet, options: SiteOptions) -> Table:
    named = Named.find(sheet, options)
    if named.label is not None and not sheet.names[named.label]:
        sheet.names[named.label] = str(named.label + 1)
    titles = sheet.titles()
    offered = [j for j in range(len(titles)) if j != named.group and j not in named.excluded]
    if repeated := [titles[j] for j in offered if sheet.names[j] not in ("", titles[j])]:
        sheet.notes.append(Note(f"numbered the columns that repeat a name: {listed(repeated)}"))

    # Excluding an id does not make its rows independent, so it is still checked for repeats.
    excluded_ids = [j for j in named.excluded - {named.group} if hints_at_id(sheet.names[j])]
    keys = [j for j in offered if named_as_id(sheet.names[j]) and j not in named.trusted]
    keys += excluded_ids if named.group is None else [*excluded_ids, named.group]
    cells = read(sheet, dict.fromkeys(offered, Want.ANY) | dict.fromkeys(keys, Want.KEY))

    columns = {titles[j]: cells[j] for j in offered if sheet.names[j] or cells[j].filled.any()}
    group = None if named.group is None else cells[named.group]
    screening = screen(
        columns,
        kept={titles[j] for j in named.trusted},
        excluded={titles[j]: cells[j] for j in excluded_ids},
        group=group,
    )
    if named.group is not None and named.group not in named.excluded:
        screening.withheld[titles[named.group]] = Withheld("it names each row's subject")
    columns = {name: each for name, each in columns.items() if name not in screening.withheld}
    if not columns:
        raise InputError(f"it has no column to learn from{screening.hint()}")
    return Table(
        columns,
        declared={titles[j]: entry for j, entry in sheet.declared.items() if j in offered},
        subjects=None if group is None else subjects_of(group),
        screening=screening,
        notes=tuple(sheet.notes),
        aliases=aliases(sheet, [j for j in offered if sheet.names[j]]),
        kept=frozenset(titles[j] for j in named.kept),
        typed_as_text=frozenset(titles[j] for j in sheet.strings),
        codes={titles[j]: codes for j, codes in sheet.codes.items()},
    )


def aliases(sheet: Sheet, places: list[int]) -> dict[str, str]:
    """Maps each column's position, and its name before the dictionary's, to its name."""
    titles = sheet.titles()
    by_position = {str(j + 1): titles[j] for j in places}
    return by_position | {sheet.written[j]: titles[j] for j in places}
