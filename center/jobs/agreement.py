"""Merges the sites' offers into one schema."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from copac.center.jobs.binning import Binning, Cells
from copac.center.jobs.labels import check_categories, check_classes, check_labels
from copac.center.jobs.spelling import reconcile
from copac.center.sites import SiteLostError, Sites
from copac.common import limits, pb
from copac.common.arrays import random_source
from copac.common.data.schema import MISSING, Schema
from copac.common.data.table import NUMBER, normalize_text
from copac.common.errors import InputError, require
from copac.common.families import has_classes
from copac.common.phrases import joined, listed
from copac.common.settings.jobs import TrainSettings

UNNAMED = "for --privacy strict to name them: declare them in --dictionary, as `categories`"
KINDS = {pb.KIND_NUMBER: "numbers", pb.KIND_DATE: "dates", pb.KIND_TEXT: "text"}


def check_offer(site: str, offer: pb.Offer) -> None:
    require(len(offer.columns) <= limits.COLUMNS, "too many columns")
    require(offer.rows_per_subject >= 0, "a wrong summary")
    for column in (summary.column for summary in (*offer.columns, offer.label)):
        require(not column.kind or column.kind in KINDS, "a column of no known kind")
        require(max(len(column.categories), len(column.cuts)) <= MISSING, "too many bins")
        require(column.scale >= 0 and (np.diff(column.cuts) > 0).all(), "a wrong summary")


async def agree(
    sites: Sites, offers: Mapping[str, pb.Offer], settings: TrainSettings, cuts: int
) -> tuple[Schema, list[str]]:
    """The schema, and notes on what was left out or looks amiss."""
    named = {word for offer in offers.values() for word in offer.label.column.categories}
    if settings.privacy == "strict" and has_classes(settings.task) and len(named) < 2:
        raise InputError(f"the sites have too few rows of each class {UNNAMED}")
    columns, label, notes = merge_offers(offers, settings.task)
    binning = Binning(sites, offers, random_source(settings.seed, "grid"))
    numbers = [
        cells for cells in columns if cells.column.kind != pb.KIND_TEXT and not cells.column.scale
    ]
    quantity = None if label.column.categories or label.column.scale else label
    counting = None
    if label.column.categories and not all(offer.endless for offer in offers.values()):
        counting = binning.count_classes(label.column)
    unplaced = await binning.fill(numbers, quantity, cuts)
    names = listed([cells.column.name for cells in unplaced])
    if label in unplaced or len(unplaced) == len(columns):
        raise InputError(
            f"the tables have too few rows to find the range of {names}"
            + (": add rows, or use --privacy exact" if sites.noised else "")
        )
    if unplaced:
        notes.append(f"Left out {names}: too few rows have a value for its range to be found.")
    wire = pb.Schema(
        columns=[c.column for c in columns if c not in unplaced],
        label=label.column,
        task=settings.task,
    )
    with suppress(SiteLostError):  # the classes then start out equally likely
        if counting:
            counts = (await counting).clip(1)
            check_classes(label.column, 1 - counts[-1] / counts.sum())
            if settings.privacy == "strict" and counts[-1] > max(3 * binning.class_noise, 5):
                rare = f"About {counts[-1]:,.0f} training rows have classes that are too rare"
                notes.append(f"{rare} {UNNAMED}. They were left out.")
            wire.shares.extend((counts[:-1] / counts[:-1].sum()).tolist())
    return Schema(wire), notes


def merge_offers(offers: Mapping[str, pb.Offer], task: str) -> tuple[list[Cells], Cells, list[str]]:
    """The columns and the label, as far as their types and categories go; and notes."""
    check_positions(offers := reconcile(offers))
    offered, gaps = offered_columns(offers)
    notes = [f"Used {gap}: those cells count as empty there." for gap in gaps]
    columns, scarce = [], []
    for summaries in offered:
        cells = merge(summaries)
        cells.column.optional = len(summaries) < len(offers)
        cells.column.gappy |= cells.column.optional
        if cells.column.kind:
            columns.append(cells)
            notes += check_categories({site: s.column for site, s in summaries.items()})
        else:
            scarce.append(cells.column.name)
    if not columns:
        raise InputError(
            "no column has a value in at least --min-group training rows (or subjects) of a "
            "site: the tables are too small, and `copac inspect` shows how each is read"
        )
    if scarce:
        notes.append(f"Left out {listed(scarce)}: no site has enough rows with a value to offer.")

    labels = {site: offer.label for site, offer in offers.items()}
    label = merge(labels)
    named = [summary.column for summary in labels.values() if summary.column.categories]
    label.column.quoted = all(column.quoted for column in named) and bool(named)
    notes += check_labels({site: summary.column for site, summary in labels.items()})
    if has_classes(task):
        check_classes(label.column)
    return columns, label, notes


def offered_columns(
    offers: Mapping[str, pb.Offer],
) -> tuple[list[dict[str, pb.Summary]], list[str]]:
    """Each site's summary of each column that it offers; and in words, those that some do not."""
    by_column: dict[str, dict[str, pb.Summary]] = {}
    for site, offer in offers.items():
        for summary in offer.columns:
            by_column.setdefault(normalize_text(summary.column.name), {})[site] = summary
    by_lacking: dict[str, list[str]] = {}
    offered = [summaries for _, summaries in sorted(by_column.items())]
    for summaries in offered:
        if lacking := joined([site for site in offers if site not in summaries]):
            by_lacking.setdefault(lacking, []).append(next(iter(summaries.values())).column.name)
    gaps = [f"{listed(names)}, which {sites} did not offer" for sites, names in by_lacking.items()]
    if all(len(summaries) < len(offers) for summaries in offered):
        raise InputError(
            f"the sites have no column in common besides the label; there are only "
            f"{'; '.join(gaps[:3])}. Columns are matched by name: see `copac inspect`"
        )
    return offered, gaps


def check_positions(offers: Mapping[str, pb.Offer]) -> None:
    """Refuses tables with no header that differ in width: one more column shifts the rest."""
    widths = {}
    for site, offer in offers.items():
        names = [s.column.name for s in (*offer.columns, offer.label)]
        names += [entry.column for entry in offer.withheld]
        if all(name.isdecimal() and len(name) < 5 for name in names):
            widths[max(map(int, names))] = site
    if len(widths) > 1:
        found = " but ".join(f"{width} at {site}" for width, site in sorted(widths.items())[:2])
        raise InputError(
            f"the tables have no header, and their last column is {found}; give them headers"
        )


def merge(summaries: Mapping[str, pb.Summary]) -> Cells:
    name = next(iter(summaries.values())).column.name
    kinds = {s.column.kind: site for site, s in reversed(list(summaries.items())) if s.column.kind}
    if len(kinds) > 1:
        found = " but ".join(f"{KINDS[kind]} at {site}" for kind, site in sorted(kinds.items()))
        raise InputError(
            f"column {name!r} holds {found}; `copac inspect` shows how a site reads it. "
            "Mend it, or leave it out with --exclude"
        )
    known = [summary for summary in summaries.values() if summary.column.kind]
    column = pb.Column(name=name, kind=next(iter(kinds), pb.KIND_UNSPECIFIED))
    cells = Cells(column, whole=all(summary.whole for summary in known))
    if column.kind == pb.KIND_TEXT:
        column.categories[:] = merge_words(known)
        column.gappy = len(known) < len(summaries)
        column.kind = column.kind if column.categories else pb.KIND_UNSPECIFIED
    elif known and all(summary.column.scale for summary in known):  # a simulation's own grid
        column.CopyFrom(known[0].column)
    elif ranges := [summary.column.cuts for summary in known if summary.declared]:
        cells.start(
            min(min(cuts, default=0) for cuts in ranges),
            max(max(cuts, default=0) for cuts in ranges),
        )
    return cells


def merge_words(summaries: list[pb.Summary]) -> list[str]:
    """The categories that the most sites name."""
    named = [(normalize_text(w), w) for s in summaries for w in s.column.categories]
    counts, spelling = Counter(key for key, _ in named), dict(reversed(named))
    words = [spelling[key] for key in sorted(counts, key=lambda key: (-counts[key], key))[:MISSING]]
    numeric = all(NUMBER.fullmatch(word.lower()) for word in words)
    return sorted(words, key=float if numeric else normalize_text)
