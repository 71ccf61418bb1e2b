"""Respells the sites' offers where they plainly mean the same. Each site matches its own cells."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy

from copac.common import pb
from copac.common.data.table import SERIAL_1970, normalize_name, normalize_text, truth, yes_and_no


def reconcile(offers: Mapping[str, pb.Offer]) -> dict[str, pb.Offer]:
    """Returns offers that agree in the punctuation of names, in yes and no, and in dates."""
    offers = deepcopy(dict(offers))
    by_name: dict[str, list[pb.Summary]] = {}
    for offer in offers.values():
        twins = Counter(normalize_name(summary.column.name) for summary in offer.columns)
        for summary in offer.columns:
            name = summary.column.name
            key = normalize_name(name) if twins[normalize_name(name)] == 1 else normalize_text(name)
            by_name.setdefault(key, []).append(summary)
    for summaries in by_name.values():
        for summary in summaries:
            summary.column.name = summaries[0].column.name
        match_kinds(summaries)
        match_answers([summary.column for summary in summaries])
    match_answers([offer.label.column for offer in offers.values()])
    return offers


def match_kinds(summaries: list[pb.Summary]) -> None:
    """Reads 0 and 1 as answers, and serial numbers as dates, where another site has those."""
    columns = [summary.column for summary in summaries]
    answers = any(yes_and_no(column.categories) for column in columns)
    dates = any(column.kind == pb.KIND_DATE for column in columns)
    for summary, column in zip(summaries, columns, strict=True):
        if column.kind and answers and summary.other_kind == pb.KIND_TEXT:
            summary.declared = False
            column.CopyFrom(pb.Column(name=column.name, kind=pb.KIND_TEXT, categories=["0", "1"]))
        elif column.kind and dates and summary.other_kind == pb.KIND_DATE:
            column.kind = pb.KIND_DATE
            column.cuts[:] = [cut - SERIAL_1970 for cut in column.cuts]


def match_answers(columns: list[pb.Column]) -> None:
    """Gives yes one spelling, and no one, at the sites whose categories are such answers."""

    def precedence(column: pb.Column) -> tuple[bool, bool]:
        # A site with Y, N and T keeps its spelling, or another's T for true would merge with its
        # own. Otherwise words say more than digits.
        has_others = sum(truth(word) is not None for word in column.categories) > 2
        return not has_others, min(column.categories)[:1].isdecimal()

    answering = sorted((c for c in columns if yes_and_no(c.categories)), key=precedence)
    spelling: dict[bool, str] = {}
    for column in answering:
        for meaning, place in yes_and_no(column.categories).items():
            column.categories[place] = spelling.setdefault(meaning, column.categories[place])
