"""What `copac inspect` shows: how a table is read, and the offer that the site would make."""

import logging
from typing import Any

import numpy as np

from copac.common import limits, pb
from copac.common.data.cells import Cells, Numbers, Texts, normalize_text
from copac.common.data.schema import MISSING
from copac.common.phrases import counted, listed
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.privacy.offer import name_common
from copac.player.tables.database import located
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.reports.terminal import print_table, say

log = logging.getLogger(__name__)


def describe(site: str, data: Any, options: SiteOptions, settings: TrainSettings) -> dict[str, Any]:
    data = located(data, options.query)
    source = TableSource(site, load(data, options), options)
    cohort, dependence = source.cohort(settings), source.dependence(settings)
    for note in cohort.notes:
        if note not in source.table.notes:  # the reader has logged its own
            log.warning("%s: %s", data, note)
    offer = name_common(source.offer(settings, MISSING - 1), options.min_group, np.zeros_like)
    columns = [column(cohort.columns[s.column.name], s) for s in offer.columns]
    return {
        "rows": len(cohort),
        "unlabelled_rows": cohort.unlabelled,
        "subjects": None if cohort.subjects is None else len(np.unique(cohort.subjects)),
        "training_rows": offer.training_rows,
        "steering_rows": offer.steering_rows,
        "certificate_rows": offer.certificate_rows,
        "label": column(cohort.label, offer.label),
        "columns": sorted(columns, key=sort_key),
        "withheld": cohort.withheld,
        "doubt": dependence.warning,
        "notes": [note.public(options.min_group) for note in (*cohort.notes, *dependence.notes)],
        "share_rows": "all" if options.share_rows is None else options.share_rows,
        "min_group": options.min_group,
    }


def sort_key(column: dict[str, Any]) -> str:
    """Sorts columns by name, and those that are named by their position as numbers."""
    name = normalize_text(column["name"])
    return name.rjust(len(str(limits.COLUMNS))) if name.isdecimal() else name


def column(cells: Cells, summary: pb.Summary) -> dict[str, Any]:
    """Only what is under `offered` leaves the site in the clear, with the name and the kind."""
    wire = summary.column
    words = cells.words if isinstance(cells, Texts) else ()
    kind = "text" if isinstance(cells, Texts) else "date" if cells.date else "number"
    numbers = wire.kind in (pb.KIND_NUMBER, pb.KIND_DATE)
    offered = {"range": list(wire.cuts) or None} if numbers else {"categories": [*wire.categories]}
    named = len(wire.categories) + len(summary.sealed)
    return {
        "name": wire.name,
        "kind": kind if cells.filled.any() else "empty",
        "empty": int(np.count_nonzero(~cells.filled)),
        "unreadable": cells.unreadable if isinstance(cells, Numbers) else 0,
        "sealed_categories": len(summary.sealed),
        "rare_categories": 0 if numbers else max(len(words) - named, 0),
        "offered": offered,
    }


def print_description(table: dict[str, Any]) -> None:
    subjects = f" of {counted(table['subjects'], 'subject')}" if table["subjects"] else ""
    say(
        f"{counted(table['rows'], 'row')}{subjects}: {table['training_rows']:,} to train on, "
        f"{table['steering_rows']:,} to steer by and {table['certificate_rows']:,} to certify on."
    )
    print()
    label = {**table["label"], "kind": "label"}
    rows = [[c["name"], c["kind"], gaps(c), leaves(c)] for c in (*table["columns"], label)]
    rows += [[name, "withheld", "", f"nothing: {why}"] for name, why in table["withheld"].items()]
    header = ["column", "read as", "empty", "what leaves besides its name"]
    width = max(len(row[-1]) for row in (header, *rows))
    header, *rows = ([*row[:-1], row[-1].ljust(width)] for row in (header, *rows))
    print_table(header, rows)
    print()
    shared = table["share_rows"]
    rows_out = "Any row" if shared == "all" else f"Up to {counted(shared, 'row')}"
    say(
        f"{rows_out if shared else 'No row'} may leave the site. A category is named if "
        f"{table['min_group']} rows or more have it; --json lists them. A sealed name is on so few "
        "rows that it may be about one subject: the center can read it only if another site holds "
        "it too. Counts leave only in sums, which get noise unless a job is exact."
    )
    if table["doubt"]:
        say(f"No bound will be given: {table['doubt']}.")


def gaps(column: dict[str, Any]) -> str:
    unreadable = f" ({column['unreadable']:,} unreadable)" if column["unreadable"] else ""
    return f"{column['empty']:,}{unreadable}"


def leaves(column: dict[str, Any]) -> str:
    offered = column["offered"]
    if "range" in offered:
        if not offered["range"]:
            return "masked counts"
        ends = " to ".join(f"{end:,.6g}" for end in offered["range"])
        return f"masked counts; its declared range, {ends}"
    parts = [listed(offered["categories"], 4)] if offered["categories"] else []
    if column["sealed_categories"]:
        parts.append(f"{column['sealed_categories']:,} sealed")
    if not parts:
        return "nothing: too few rows share a value"
    if column["rare_categories"]:
        parts.append(f"{column['rare_categories']:,} rare withheld")
    return "; ".join(parts)
