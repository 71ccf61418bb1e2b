"""Agrees on the columns of a job of any kind, by merging the sites' offers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.binning import Cells
from copac.center.jobs.labels import check_categories, check_labels
from copac.center.jobs.spelling import reconcile
from copac.center.sites import Sites
from copac.common import limits, pb
from copac.common.data.schema import MISSING
from copac.common.data.table import NUMBER, normalize_text
from copac.common.errors import InputError, require
from copac.common.phrases import joined, listed
from copac.common.settings.jobs import JobSettings

OUTCOME_BYTES = 800  # the most that it takes to finish at a site
NAMING_SHARE = 0.12  # of a strict job's privacy budget, to find the common categories
KINDS = {pb.KIND_NUMBER: "numbers", pb.KIND_DATE: "dates", pb.KIND_TEXT: "text"}


def check_offer(site: str, offer: pb.Offer) -> None:
    require(len(offer.columns) <= limits.COLUMNS, "too many columns")
    require(offer.rows_per_subject >= 0, "a wrong summary")
    for column in (summary.column for summary in (*offer.columns, offer.label)):
        require(not column.kind or column.kind in KINDS, "a column of no known kind")
        require(max(len(column.categories), len(column.cuts)) <= MISSING, "too many bins")
        require(column.scale >= 0 and (np.diff(column.cuts) > 0).all(), "a wrong summary")


@dataclass
class Agreement:
    """The columns that the sites have agreed on, as far as their types and categories go."""

    offers: dict[str, pb.Offer]  # with names and spellings that agree
    columns: list[Cells]  # one that some sites lack is `optional`
    label: Cells | None  # unset in a job that has none
    summaries: dict[str, dict[str, pb.Summary]]  # by column and then by site; the label's too
    notes: list[str]
    gaps: list[str]  # in words: the optional columns, and which sites lack them


async def agree_on_columns(sites: Sites, settings: JobSettings, cuts: int = 0) -> Agreement:
    """Asks each site for its offer, and merges them. Raises where they cannot be merged."""
    sites.budget.spend(OUTCOME_BYTES * len(sites))
    share = NAMING_SHARE if settings.privacy == "strict" else 0
    return merge_offers(await sites.each(pb.Summarize(cuts=cuts), pb.Offer, check_offer, share))


def merge_offers(offers: Mapping[str, pb.Offer]) -> Agreement:
    offers = reconcile(offers)
    check_positions(offers)
    offered, gaps = offered_columns(offers)
    agreement, scarce = Agreement(offers, [], None, {}, [], gaps), []
    for summaries in offered:
        cells = merge(summaries)
        column = cells.column
        if not column.kind:
            scarce.append(column.name)
            continue
        column.optional = len(summaries) < len(offers)
        column.gappy |= column.optional
        agreement.columns.append(cells)
        agreement.summaries[column.name] = summaries
        agreement.notes += check_categories({site: s.column for site, s in summaries.items()})
    if not agreement.columns:
        raise InputError(
            "no column has a value in at least --min-group rows (or subjects) of a site: the "
            "tables are too small, and `copac inspect` shows how each is read"
        )
    if scarce:
        reason = "no site has enough rows with a value to offer"
        agreement.notes.append(f"Left out {listed(scarce)}: {reason}.")
    labels = {site: offer.label for site, offer in offers.items()}
    if any(summary.column.name for summary in labels.values()):
        agreement.label = label = merge(labels)
        named = [summary.column for summary in labels.values() if summary.column.categories]
        label.column.quoted = bool(named) and all(column.quoted for column in named)
        agreement.summaries[label.column.name] = labels
        agreement.notes += check_labels({site: s.column for site, s in labels.items()})
    return agreement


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
        names = [s.column.name for s in (*offer.columns, offer.label) if s.column.name]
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
