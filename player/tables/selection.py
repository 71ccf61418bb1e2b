"""Chooses a job's rows by `--where` and `--first`. A row's fate depends only on its own subject."""

from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.cells import NUMBER, Cells, Numbers, Texts
from copac.common.errors import InputError
from copac.common.expressions.terms import Term
from copac.player.tables.scope import Scope


def steps_passed(scope: Scope, conditions: Sequence[Term], first: str | None) -> Ints:
    """Returns how many steps each row passes: the conditions in turn, and then `first`."""
    passed = np.zeros(len(scope.table), np.int8)
    kept = np.ones(len(passed), bool)
    for condition in conditions:
        truths = scope.evaluate(condition)
        assert isinstance(truths, Texts)
        kept &= truths.codes == 1
        passed += kept
    if first is not None:
        assert scope.table.subjects is not None
        rows = np.flatnonzero(kept)
        order = sort_keys(scope, first)[rows]
        passed[rows[least_of_each(scope.table.subjects[rows], order)]] += 1
    return passed


def least_of_each(subjects: Ints, order: Floats) -> Ints:
    """Returns the place of each subject's least value. The earliest wins a tie, and NaN is last."""
    places = np.lexsort((order, subjects))
    return np.asarray(places[np.diff(subjects[places], prepend=-1) != 0])


def check_first(scope: Scope, name: str) -> None:
    """Raises unless the table has subjects, and a column whose order is known."""
    table = scope.table
    if table.subjects is None:
        raise InputError("--first needs the site's --group, which names each row's subject")
    if name in scope.derived:
        return
    cells = table.columns.get(name, table.screening.identifiers.get(name))
    if cells is None:
        raise InputError(
            f"--first {name!r} names the subjects: give a column that orders their rows"
        )
    if isinstance(cells, Texts) and not cells.words:
        raise InputError(
            f"--first {name!r} has no values, or too many different words to order by: see --keep"
        )


def sort_keys(scope: Scope, name: str) -> Floats:
    """Returns numbers in the order of a column, which may be withheld: only its order is used."""
    cells: Cells
    if name in scope.keys:
        cells = scope.cells(scope.keys[name])
    else:
        cells = scope.table.screening.identifiers[name]
    if isinstance(cells, Numbers):
        return cells.values
    # An id is read as text, whatever it holds. Of a derived column, no row may decide that.
    are_numbers = name not in scope.derived and all(map(NUMBER.fullmatch, cells.words))
    values = [float(word) for word in cells.words] if are_numbers else cells.words
    _, ranks = np.unique(np.array(values, object), return_inverse=True)
    return np.append(ranks, np.nan)[cells.codes]
