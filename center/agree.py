"""Merges the sites' offers into one schema."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from copac.common import limits, pb
from copac.common.errors import InputError, require
from copac.common.grid import spread
from copac.common.schema import MISSING, Schema
from copac.common.table import NUMBER, fold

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
    """The schema, and a note on each column that had to be left out."""
    by_column: dict[str, dict[str, pb.Summary]] = {}
    for site, offer in offers.items():
        for summary in offer.columns:
            by_column.setdefault(fold(summary.column.name), {})[site] = summary
    columns, notes = [], []
    for _, summaries in sorted(by_column.items()):
        if len(summaries) < len(offers):
            name = next(iter(summaries.values())).column.name
            lacking = some([site for site in offers if site not in summaries])
            notes.append(f"Column {name!r} was left out, as {lacking} did not offer it.")
        elif (column := merge(summaries, cuts)).kind:
            columns.append(column)
    if not columns:
        raise InputError(
            "the sites have no column in common, besides the label, with enough values to learn "
            "from; `copac inspect` shows how each file is read"
        )
    label = merge({site: offer.label for site, offer in offers.items()}, 0)
    if task == "classify" and not 2 <= len(label.categories) <= limits.CLASSES:
        raise InputError(
            f"the label {label.name!r} needs 2 to {limits.CLASSES} classes that each have at least "
            f"--min-group training rows at some site, and has {len(label.categories)}"
        )
    return Schema(pb.Schema(columns=columns, label=label)), notes


def merge(summaries: Mapping[str, pb.Summary], cuts: int) -> pb.Column:
    name = next(iter(summaries.values())).column.name
    kinds = {s.column.kind: site for site, s in reversed(list(summaries.items())) if s.column.kind}
    if len(kinds) > 1:
        found = " but ".join(f"{KINDS[kind]} at {site}" for kind, site in sorted(kinds.items()))
        raise InputError(f"column {name!r} holds {found}; mend it, or leave it out with --exclude")
    known = [summary for summary in summaries.values() if summary.counts]
    if not known:
        return pb.Column(name=name)
    column = merge_words(known) if pb.KIND_TEXT in kinds else merge_numbers(known, cuts)
    column.name, column.kind = name, next(iter(kinds))
    column.gappy = any(summary.column.gappy for summary in summaries.values())
    return column


def merge_words(summaries: list[pb.Summary]) -> pb.Column:
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for summary in summaries:
        for word, count in zip(summary.column.categories, summary.counts, strict=True):
            counts[spelling.setdefault(fold(word), word)] += count
    words = sorted(counts, key=lambda word: (-counts[word], fold(word)))[:MISSING]
    numeric = all(NUMBER.fullmatch(word) for word in words)
    return pb.Column(categories=sorted(words, key=float) if numeric else sorted(words, key=fold))


def merge_numbers(summaries: list[pb.Summary], most: int) -> pb.Column:
    rows = np.array([sum(summary.counts) for summary in summaries], float)
    centers, scales = np.array([(s.column.center, s.column.scale) for s in summaries]).T
    center = np.average(centers, weights=rows)
    spreads = (
        scales**2 + (centers - centers[0] - np.average(centers - centers[0], weights=rows)) ** 2
    )
    scale = np.float32(np.sqrt(np.average(spreads, weights=rows)))
    offered = [np.array(summary.column.cuts) for summary in summaries]
    if not any(map(len, offered)):
        # The column is constant at each site, and may still tell the sites apart.
        levels = np.unique(centers)
        offered, rows = [(levels[1:] + levels[:-1]) / 2], rows[:1]
    weights = [
        np.full(len(cuts), n / max(len(cuts), 1)) for cuts, n in zip(offered, rows, strict=True)
    ]
    grid, place = np.unique(np.concatenate(offered).astype(np.float32), return_inverse=True)
    grid = grid[spread(np.bincount(place, np.concatenate(weights)), most)]
    return pb.Column(cuts=grid.tolist(), center=float(center), scale=float(scale) or 1)


def some(sites: list[str], most: int = 8) -> str:
    more = f" and {len(sites) - most} more" if len(sites) > most else ""
    return ", ".join(sites[:most]) + more
