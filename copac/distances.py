"""Reads the matrix that `--distances` names."""

import csv
from pathlib import Path

from copac.common.errors import InputError
from copac.common.settings import Distances


def read_distances(path: Path) -> Distances:
    """A header of site names; then a row for each, in that order or led by its own name."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        separator = max(",;\t", key=text.strip().partition("\n")[0].count)
        rows = csv.reader(text.splitlines(), delimiter=separator)
        header, *body = ([cell.strip() for cell in row] for row in rows if "".join(row).strip())
        sites = header[-len(body) :]
        if all(len(row) == len(sites) + 1 for row in body):
            by_site = {row[0]: row[1:] for row in body}
            body = [by_site[site] for site in sites]
        values = tuple(float(cell.replace(",", ".")) for row in body for cell in row)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, csv.Error) as error:
        raise InputError(
            f"{path} needs a header of site names, then a row of distances for each: {error}"
        ) from error
    return Distances(tuple(sites), values)
