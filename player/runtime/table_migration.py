"""Carries the ledgers of format 2 over to the way in which a table is known today.

Up to format 2, a table was its labelled rows in single precision, and a released row was known by
its place among those. This step needs the table, so it runs when the player first reads that.
A table that reads differently today counts as a changed one, whose released rows still count.
"""

import hashlib
from sqlite3 import Connection

import numpy as np

from copac.common import limits
from copac.common.arrays import Array, Ints
from copac.common.data.cells import Cells, Numbers, Texts, as_categories, fold_text
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.privacy.near_tables import keyed, nearly_equal, sketch_of
from copac.player.runtime.exact_cohorts import subjects_key
from copac.player.runtime.state import State
from copac.player.tables.cohort import Cohort
from copac.player.tables.dependence import check_independence
from copac.player.tables.making import make_cohort
from copac.player.tables.recipe import Recipe
from copac.player.tables.split import combined, salted_sums, scramble
from copac.player.tables.subjects import renumbered
from copac.player.tables.table_source import TableSource

PENDING = "tables_of_format_2"  # the fact that the migration to format 3 leaves


def migrate_table(state: State, source: TableSource, options: SiteOptions, secret: bytes) -> None:
    """Gives the table its earlier jobs and released rows, and keeps the guard on near tables."""
    if not state.fact(PENDING):
        return
    note_stored_models(state)
    try:
        cohort = labelled_rows(source, options)
    except InputError:  # no job can have run with this label
        return
    label = cohort.label if cohort.label_name else Numbers(np.zeros(len(cohort)))
    columns = {**cohort.features, "": label}
    declared = None if cohort.subjects is None else renumbered(cohort.subjects)
    guessed = check_independence(cohort, options).sets  # format 2 could take these for subjects
    places = np.arange(len(source.table))[cohort.places]
    key = subjects_key(secret)
    last_exact = sketch_of(np.frombuffer(state.fact("last_exact") or b"", "<u8"))
    has_last_exact = bool(state.fact("last_exact"))
    with state.writing() as db:
        for subjects in (declared, guessed):
            rename_table(db, old_fingerprint(columns, subjects), source.fingerprint, places)
            old = sketch_of(keyed(old_subject_hashes(columns, subjects), key))
            is_near = nearly_equal(last_exact, old, options.min_group)
            if has_last_exact and (old == last_exact or is_near):
                new = keyed(source.subject_hashes(places), key)
                if is_near:  # it must go on differing from the table in a subject
                    new = new[1:]
                db.execute("INSERT INTO cohorts VALUES ('', x'', 1, ?)", (sketch_of(new),))
        db.execute("DELETE FROM facts WHERE name IN (?, 'last_exact')", (PENDING,))


def note_stored_models(state: State) -> None:
    """Notes the model files in the state folder as given by jobs, which format 2 did not do."""
    assert state.folder
    for pattern in ("models/*.json", "shared/*.json", "shared.json"):
        for path in state.folder.glob(pattern):
            state.note_given(path.read_text("utf-8", "replace"))


def labelled_rows(source: TableSource, options: SiteOptions) -> Cohort:
    if not options.label:
        return make_cohort(source.table, Recipe())
    table = source.table
    label = table.columns[table.find(options.label, "--label")]
    classes = as_categories(label)
    has_classes = classes is not None and len(classes.words) <= limits.CLASSES
    return make_cohort(table, Recipe(options.label, has_classes))


def old_fingerprint(columns: dict[str, Cells], subjects: Ints | None) -> bytes:
    digest = hashlib.sha256()
    features = {fold_text(name): cells for name, cells in columns.items() if name}
    for name, cells in [*sorted(features.items()), ("", columns[""])]:
        if isinstance(cells, Texts):
            digest.update(repr((name, [*map(fold_text, cells.words)], len(cells))).encode())
            digest.update(cells.codes.astype(np.int32).data)
        else:
            digest.update(repr((name, cells.date, len(cells))).encode())
            digest.update(cells.values.astype(np.float32).data)
    if subjects is not None:
        digest.update(subjects.data)
    return digest.digest()


def old_subject_hashes(columns: dict[str, Cells], subjects: Ints | None) -> Array:
    hashes = salted_sums(columns, 0)
    return hashes if subjects is None else combined(scramble(hashes), subjects)


def rename_table(db: Connection, old: bytes, new: bytes, places: Ints) -> None:
    for table in ("jobs", "pruned"):
        db.execute(f"UPDATE {table} SET fingerprint = ? WHERE fingerprint = ?", (new, old))
    query = "DELETE FROM released WHERE fingerprint = ? RETURNING place, job"
    released = db.execute(query, (old,)).fetchall()
    moved = ((new, int(places[place]), job) for place, job in released)
    db.executemany("INSERT INTO released VALUES (?, ?, ?)", moved)
