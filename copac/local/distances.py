"""Reads the matrix that `--distances` names."""

from contextlib import closing
from pathlib import Path

import numpy as np

from copac.common.data.cells import Numbers
from copac.common.errors import InputError
from copac.common.settings.train import Distances
from copac.player.tables.reading.inference import Want
from copac.player.tables.reading.reader import read
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.text import TextRows

EXPECTED_SHAPE = (
    "it needs a header of site names, then a row with a distance to each site for each site"
)


def read_distances(path: Path) -> Distances:
    """Reads a header of site names, then a row for each, in that order or led by its name."""
    try:
        with path.open("rb") as file, closing(TextRows(file)) as text:
            rows = [[cell.strip() for cell in row] for _, row in text]
        return as_matrix([row for row in rows if any(row)])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_matrix(rows: list[list[str]]) -> Distances:
    """Parses the matrix. Site names may be numbers, so only its shape tells them from distances."""
    if len(rows) < 2:
        raise InputError(EXPECTED_SHAPE)
    header, *body = rows
    sites = header[-len(body) :]  # without a corner cell above the rows' names
    rows_are_named = all(len(row) == len(sites) + 1 for row in body)
    if rows_are_named:
        by_site = {row[0]: row[1:] for row in body}
        body = [by_site.get(site, []) for site in sites]
    if any(len(row) != len(body) for row in [sites, *body]):
        raise InputError(EXPECTED_SHAPE)
    cells = [cell for row in body for cell in row]
    line_numbers = [2 + i // len(sites) for i in range(len(cells))]
    # As one column of a table, the cells are read by the same rules as any other numbers.
    sheet = Sheet(["distance"], iter([(line_numbers, [cells])]))
    column = read(sheet, {0: Want.NUMBER})[0]
    if not isinstance(column, Numbers) or np.isnan(column.values).any():
        raise InputError(EXPECTED_SHAPE)
    # By way of text, so that 0.1 stays within a --radius of 0.1.
    return Distances(tuple(sites), tuple(column.values.astype(str).astype(float).tolist()))
