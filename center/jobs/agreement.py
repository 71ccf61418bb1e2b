"""Agrees on the columns of a job of any kind, by merging the sites' offers.

An offer has each column's name and type, and its common categories. It has no ranges of numbers
but declared ones: `binning.py` finds those afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from copac.center.jobs.cohort import KINDS, check_cohort, count_cohort
from copac.center.jobs.labels import check_categories, check_labels
from copac.center.jobs.spelling import reconcile
from copac.center.sites import Sites
from copac.common import limits, pb
from copac.common.data.cells import NUMBER, normalize_text
from copac.common.data.schema import MISSING
from copac.common.errors import InputError, require
from copac.common.phrases import joined, listed
from copac.common.protocol.sealed_names import unseal
from copac.common.settings.base import JobSettings

OUTCOME_BYTES = 800  # the most that it takes to finish at a site
NAMING_SHARE = 0.12  # of a strict job's privacy budget, to find the common categories
POSITION_DIGITS = 4  # the most in the name of a column that is known only by its position


@dataclass(frozen=True, eq=False)
class AgreedColumn:
    """A column whose name, type and categories the sites agree on."""

    column: pb.Column  # with no kind if no site has enough values to offer
    summaries: dict[str, pb.Summary]  # what each site that has the column offered
    whole: bool  # its numbers are whole at every site
    declared_range: tuple[float, float] | None = None  # spans those of the sites' dictionaries


def is_flag(agreed: AgreedColumn) -> bool:
    """Returns whether a column's numbers are all 0 or 1, at every site that has any."""
    with_values = [summary for summary in agreed.summaries.values() if summary.column.kind]
    return all(summary.other_kind == pb.KIND_TEXT for summary in with_values)


@dataclass
class Agreement:
    """The columns that the sites have agreed on, as far as their types and categories go."""

    offers: dict[str, pb.Offer]  # with names and spellings that agree
    gaps: list[str]  # in words: the optional columns, and which sites lack them
    columns: list[AgreedColumn] = field(default_factory=list)  # `optional` if some sites lack one
    label: AgreedColumn | None = None  # unset in a job that has none
    notes: list[str] = field(default_factory=list)
    left_empty: list[pb.LeftEmpty] = field(default_factory=list)  # as being in other units
    sources: list[pb.Column] = field(default_factory=list)  # that `--derive` reads
    cohort: list[pb.CohortStep] = field(default_factory=list)  # the rows left after each step
    varying_share: float = 1.0  # of the rows, whose label is not a value that most rows have


async def agree_on_columns(sites: Sites, settings: JobSettings, cuts: int = 0) -> Agreement:
    """Asks each site for its offer, and merges them. Raises where they cannot be merged."""
    sites.budget.spend(OUTCOME_BYTES * len(sites))
    share = NAMING_SHARE if settings.privacy == "strict" else 0
    sources = await check_cohort(sites, settings)
    offers = await sites.each(pb.Summarize(cuts=cuts), pb.Offer, check_offer, share)
    cohort = await count_cohort(sites, settings, offers)
    agreement = merge_offers({site: offers[site] for site in sites})
    agreement.sources, agreement.cohort = sources, cohort
    return agreement


def check_offer(site: str, offer: pb.Offer) -> None:
    """Raises if an offer is malformed."""
    require(offer.rows_per_subject >= 0, "a wrong summary")
    for summary in (*offer.columns, offer.label):
        column = summary.column
        require(not column.kind or column.kind in KINDS, "a column of no known kind")
        require(max(len(column.categories), len(column.cuts)) <= MISSING, "too many bins")
        require(len(summary.sealed) <= MISSING, "too many bins")
        require(column.scale >= 0 and (np.diff(column.cuts) > 0).all(), "a wrong summary")


def merge_offers(offers: Mapping[str, pb.Offer]) -> Agreement:
    """Matches the sites' columns by name, and merges each."""
    for site, offer in offers.items():
        if len(offer.columns) > limits.COLUMNS:
            raise InputError(
                f"{site} has {len(offer.columns):,} columns, and a job takes at most "
                f"{limits.COLUMNS:,}: leave some out with --exclude"
            )
    open_shared_names(offers)
    offers = reconcile(offers)
    check_positions(offers)
    offered = summaries_by_column(offers)
    agreement = Agreement(offers, describe_gaps(offered, list(offers)))
    if offered and all(len(summaries) < len(offers) for summaries in offered):
        raise InputError(
            f"the sites have no column in common besides the label; there are only "
            f"{'; '.join(agreement.gaps[:3])}. Columns are matched by name: see `copac inspect`"
        )

    without_values = []
    for summaries in offered:
        agreed = merge_column(summaries)
        if not agreed.column.kind:
            without_values.append(agreed.column.name)
            continue
        if len(summaries) < len(offers):
            agreed.column.optional = True
            agreed.column.gappy = True
        if any(not summary.column.kind for summary in summaries.values()) or agreed.column.optional:
            agreed.column.often_empty = True
        agreement.columns.append(agreed)
        agreement.notes += check_categories(columns_by_site(summaries))
    if offered and not agreement.columns:
        raise InputError(
            "no column has a value in at least --min-group rows (or subjects) of a site: the "
            "tables are too small, and `copac inspect` shows how each is read"
        )
    if without_values:
        reason = "no site has enough rows with a value to offer"
        agreement.notes.append(f"Left out {listed(without_values)}: {reason}.")

    labels = {site: offer.label for site, offer in offers.items()}
    if any(summary.column.name for summary in labels.values()):
        agreement.label = merge_label(labels)
        agreement.notes += check_labels(columns_by_site(labels))
    return agreement


def open_shared_names(offers: Mapping[str, pb.Offer]) -> None:
    """Adds to each offer's categories those that it sealed, and that another site holds too."""
    summaries = [(site, s) for site, offer in offers.items() for s in (*offer.columns, offer.label)]
    holders: dict[bytes, dict[str, pb.SealedName]] = defaultdict(dict)  # by tag, and then by site
    for site, summary in summaries:
        for sealed in summary.sealed:
            holders[sealed.tag][site] = sealed

    for site, summary in summaries:
        categories = summary.column.categories
        for sealed in summary.sealed:
            other = next((other for other in holders[sealed.tag] if other != site), None)
            name = other and unseal(site, sealed, other, holders[sealed.tag][other])
            if name and len(categories) < MISSING:
                categories.append(name)
        if summary.sealed:
            categories.sort(key=normalize_text)


def columns_by_site(summaries: Mapping[str, pb.Summary]) -> dict[str, pb.Column]:
    return {site: summary.column for site, summary in summaries.items()}


def name_of(summaries: Mapping[str, pb.Summary]) -> str:
    """Returns a column's name as the first site spells it."""
    return next(iter(summaries.values())).column.name


def summaries_by_column(offers: Mapping[str, pb.Offer]) -> list[dict[str, pb.Summary]]:
    """Returns for each column, in the order of their names, the summaries of those who have it."""
    by_name: dict[str, dict[str, pb.Summary]] = {}
    for site, offer in offers.items():
        for summary in offer.columns:
            by_name.setdefault(normalize_text(summary.column.name), {})[site] = summary
    return [by_name[name] for name in sorted(by_name)]


def describe_gaps(offered: list[dict[str, pb.Summary]], sites: list[str]) -> list[str]:
    """Says in words which columns some sites did not offer."""
    names_by_lacking: dict[str, list[str]] = {}
    for summaries in offered:
        lacking = [site for site in sites if site not in summaries]
        if lacking:
            names_by_lacking.setdefault(joined(lacking), []).append(name_of(summaries))
    return [
        f"{listed(names)}, which {lacking} did not offer"
        for lacking, names in names_by_lacking.items()
    ]


def check_positions(offers: Mapping[str, pb.Offer]) -> None:
    """Refuses tables with no header that differ in width: one more column shifts the rest."""
    site_by_width = {}
    for site, offer in offers.items():
        names = [s.column.name for s in (*offer.columns, offer.label) if s.column.name]
        names += [entry.column for entry in offer.withheld]
        if all(name.isdecimal() and len(name) <= POSITION_DIGITS for name in names):
            site_by_width[max(map(int, names))] = site
    if len(site_by_width) > 1:
        two_widths = sorted(site_by_width)[:2]
        found = " but ".join(f"{width} at {site_by_width[width]}" for width in two_widths)
        raise InputError(
            f"the tables have no header, and their last column is {found}; give them headers"
        )


def merge_label(summaries: dict[str, pb.Summary]) -> AgreedColumn:
    """Merges the sites' labels. Its classes count as quoted text only if they are at every site."""
    label = merge_column(summaries)
    with_classes = [s.column for s in summaries.values() if s.column.categories]
    label.column.quoted = bool(with_classes) and all(column.quoted for column in with_classes)
    return label


def merge_column(summaries: dict[str, pb.Summary]) -> AgreedColumn:
    """Merges what the sites offered of one column. A site with too few values has no say."""
    column = pb.Column(name=name_of(summaries), kind=common_kind(summaries))
    with_values = [summary for summary in summaries.values() if summary.column.kind]
    declared_range = None
    if column.kind == pb.KIND_TEXT:
        column.categories[:] = merge_categories(with_values)
        column.gappy = len(with_values) < len(summaries)
        if not column.categories:
            column.kind = pb.KIND_UNSPECIFIED
    elif with_values and all(summary.column.scale for summary in with_values):
        column.CopyFrom(with_values[0].column)  # a simulation's own grid
    else:
        ends = [end for summary in with_values if summary.declared for end in summary.column.cuts]
        if ends:
            declared_range = (min(ends), max(ends))
    whole = all(summary.whole for summary in with_values)
    return AgreedColumn(column, summaries, whole, declared_range)


def common_kind(summaries: Mapping[str, pb.Summary]) -> "pb.Kind.ValueType":
    """Returns whether a column holds numbers, dates or text. Raises if the sites differ."""
    first_site: dict[pb.Kind.ValueType, str] = {}
    for site, summary in summaries.items():
        if summary.column.kind:
            first_site.setdefault(summary.column.kind, site)
    if len(first_site) > 1:
        found = " but ".join(f"{KINDS[kind]} at {first_site[kind]}" for kind in sorted(first_site))
        raise InputError(
            f"column {name_of(summaries)!r} holds {found}; `copac inspect` shows how a site "
            "reads it. Mend it, or leave it out with --exclude"
        )
    return next(iter(first_site), pb.KIND_UNSPECIFIED)


def merge_categories(summaries: list[pb.Summary]) -> list[str]:
    """Returns the categories that the most sites name, sorted, each as the first site spells it."""
    sites_naming = Counter[str]()
    spelling: dict[str, str] = {}
    for summary in summaries:
        for word in summary.column.categories:
            key = normalize_text(word)
            sites_naming[key] += 1
            spelling.setdefault(key, word)
    commonest = sorted(sites_naming, key=lambda key: (-sites_naming[key], key))[:MISSING]
    words = [spelling[key] for key in commonest]
    if all(NUMBER.fullmatch(word.lower()) for word in words):
        return sorted(words, key=float)
    return sorted(words, key=normalize_text)
