"""Merges the sites' offers into one schema."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from copac.center.jobs.labels import check_categories, check_classes, check_labels
from copac.common import limits, pb
from copac.common.data.grid import even_places
from copac.common.data.schema import MISSING, Schema
from copac.common.data.table import NUMBER, normalize_text
from copac.common.errors import InputError, require
from copac.common.losses import LOSSES
from copac.common.phrases import joined, listed

KINDS = {pb.KIND_NUMBER: "numbers", pb.KIND_DATE: "dates", pb.KIND_TEXT: "text"}


def check_offer(site: str, offer: pb.Offer) -> None:
    require(len(offer.columns) <= limits.COLUMNS, "too many columns")
    for summary in (*offer.columns, offer.label):
        column, bins = summary.column, len(summary.counts)
        require(bins <= MISSING and column.scale >= 0 and all(summary.counts), "a wrong summary")
        if column.kind == pb.KIND_TEXT:
            require(bins == len(column.categories), "categories do not match their counts")
        elif column.kind:
            require(column.kind in KINDS, "a column of no known kind")
            require(bins == len(column.cuts) + 1, "cuts do not match their counts")


def agree(offers: Mapping[str, pb.Offer], task: str, cuts: int) -> tuple[Schema, list[str]]:
    """The schema, and notes on what was left out or looks amiss."""
    check_positions(offers)
    shared, notes = shared_columns(offers)
    columns, scarce = [], []
    for summaries in shared:
        column = merge(summaries, cuts)
        if column.kind:
            columns.append(column)
            notes += check_categories({site: s.column for site, s in summaries.items()})
        else:
            scarce.append(column.name)
    if not columns:
        raise InputError(
            "no column has a value in at least --min-group training rows (or subjects) of a "
            "site: the tables are too small, and `copac inspect` shows how each is read"
        )
    if scarce:
        notes.append(f"Left out {listed(scarce)}: no site has enough rows with a value to offer.")

    labels = {site: offer.label for site, offer in offers.items()}
    label = merge(labels, 0)
    label.quoted = all(summary.column.quoted for summary in labels.values() if summary.counts)
    notes += check_labels({site: summary.column for site, summary in labels.items()})
    if LOSSES[task].categorical:
        check_classes(label, offers.values())
    counts = word_counts(labels.values())
    shares = [counts[normalize_text(word)] / counts.total() for word in label.categories]
    return Schema(pb.Schema(columns=columns, label=label, task=task, shares=shares)), notes


def shared_columns(offers: Mapping[str, pb.Offer]) -> tuple[list[dict[str, pb.Summary]], list[str]]:
    """Each site's summary of the columns that all offer, and notes on the others."""
    by_column: dict[str, dict[str, pb.Summary]] = {}
    for site, offer in offers.items():
        for summary in offer.columns:
            by_column.setdefault(normalize_text(summary.column.name), {})[site] = summary
    by_lacking: dict[str, list[str]] = {}
    shared = []
    for _, summaries in sorted(by_column.items()):
        if lacking := joined([site for site in offers if site not in summaries]):
            by_lacking.setdefault(lacking, []).append(next(iter(summaries.values())).column.name)
        else:
            shared.append(summaries)
    gaps = [f"{listed(names)}, which {sites} did not offer" for sites, names in by_lacking.items()]
    if not shared:
        raise InputError(
            f"the sites have no column in common besides the label; there are only "
            f"{'; '.join(gaps[:3])}. Columns are matched by name: see `copac inspect`"
        )
    return shared, [f"Left out {gap}." for gap in gaps]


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


def merge(summaries: Mapping[str, pb.Summary], cuts: int) -> pb.Column:
    name = next(iter(summaries.values())).column.name
    kinds = {s.column.kind: site for site, s in reversed(list(summaries.items())) if s.column.kind}
    if len(kinds) > 1:
        found = " but ".join(f"{KINDS[kind]} at {site}" for kind, site in sorted(kinds.items()))
        raise InputError(
            f"column {name!r} holds {found}; `copac inspect` shows how a site reads it. "
            "Mend it, or leave it out with --exclude"
        )
    known = [summary for summary in summaries.values() if summary.counts]
    if not known:
        return pb.Column(name=name)
    column = merge_words(known) if pb.KIND_TEXT in kinds else merge_numbers(known, cuts)
    column.name, column.kind = name, next(iter(kinds))
    column.gappy = any(summary.column.gappy for summary in summaries.values())
    return column


def word_counts(summaries: Iterable[pb.Summary]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for summary in summaries:
        words = map(normalize_text, summary.column.categories)
        counts.update(dict(zip(words, summary.counts, strict=False)))
    return counts


def merge_words(summaries: list[pb.Summary]) -> pb.Column:
    counts = word_counts(summaries)
    spelling = {normalize_text(w): w for s in reversed(summaries) for w in s.column.categories}
    words = [spelling[key] for key in sorted(counts, key=lambda key: (-counts[key], key))[:MISSING]]
    numeric = all(NUMBER.fullmatch(word.lower()) for word in words)
    return pb.Column(categories=sorted(words, key=float if numeric else normalize_text))


def merge_numbers(summaries: list[pb.Summary], most: int) -> pb.Column:
    rows = np.array([sum(summary.counts) for summary in summaries], float)
    centers, scales = np.array([(s.column.center, s.column.scale) for s in summaries]).T
    center = np.average(centers, weights=rows)
    shifts = centers - centers[0]  # exactly zero where they agree
    spreads = scales**2 + (shifts - np.average(shifts, weights=rows)) ** 2
    scale = np.float32(np.sqrt(np.average(spreads, weights=rows)))
    offered = [np.array(summary.column.cuts) for summary in summaries]
    if not any(map(len, offered)):
        # The column is constant at each site, and may still tell the sites apart.
        levels = np.unique(centers)
        offered, rows = [(levels[1:] + levels[:-1]) / 2], rows[:1]
    weights = [np.full(len(c), n / max(len(c), 1)) for c, n in zip(offered, rows, strict=True)]
    grid, place = np.unique(np.concatenate(offered).astype(np.float32), return_inverse=True)
    grid = grid[even_places(np.bincount(place, np.concatenate(weights)), most)]
    return pb.Column(cuts=grid.tolist(), center=float(center), scale=float(scale) or 1)
