"""Respells the sites' offers where they plainly mean the same. Each site matches its own cells."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy

from copac.common import pb
from copac.common.data.cells import SERIAL_1970, normalize_name, normalize_text, truth, yes_and_no


def reconcile(offers: Mapping[str, pb.Offer]) -> dict[str, pb.Offer]:
    """Returns offers that agree in the punctuation of names, in yes and no, and in dates."""
    offers = deepcopy(dict(offers))
    for summaries in same_columns(offers):
        for summary in summaries:
            summary.column.name = summaries[0].column.name
        match_kinds(summaries)
        match_answers([summary.column for summary in summaries])
    match_answers([offer.label.column for offer in offers.values()])
    return offers


def same_columns(offers: Mapping[str, pb.Offer]) -> list[list[pb.Summary]]:
    """Groups the sites' columns by their names, whatever the punctuation.

    Where two columns of one site differ only in punctuation, theirs counts.
    """
    by_name: dict[str, list[pb.Summary]] = {}
    for offer in offers.values():
        uses = Counter(normalize_name(summary.column.name) for summary in offer.columns)
        for summary in offer.columns:
            key = normalize_name(summary.column.name)
            if uses[key] > 1:
                key = normalize_text(summary.column.name)
            by_name.setdefault(key, []).append(summary)
    return list(by_name.values())


def match_kinds(summaries: list[pb.Summary]) -> None:
    """Reads 0 and 1 as no and yes, and serial numbers as dates, where another site has those."""
    some_have_answers = any(yes_and_no(summary.column.categories) for summary in summaries)
    some_have_dates = any(summary.column.kind == pb.KIND_DATE for summary in summaries)
    for summary in summaries:
        column = summary.column
        if not column.kind:
            continue
        if some_have_answers and summary.other_kind == pb.KIND_TEXT:
            summary.declared = False
            column.CopyFrom(pb.Column(name=column.name, kind=pb.KIND_TEXT, categories=["0", "1"]))
        elif some_have_dates and summary.other_kind == pb.KIND_DATE:
            column.kind = pb.KIND_DATE
            column.cuts[:] = [cut - SERIAL_1970 for cut in column.cuts]


def match_answers(columns: list[pb.Column]) -> None:
    """Gives yes one spelling, and no one, at the sites whose categories are such answers."""
    with_answers = [column for column in columns if yes_and_no(column.categories)]
    spelling: dict[bool, str] = {}
    for column in sorted(with_answers, key=spelling_rank):
        for meaning, place in yes_and_no(column.categories).items():
            column.categories[place] = spelling.setdefault(meaning, column.categories[place])


def spelling_rank(column: pb.Column) -> tuple[bool, bool]:
    """Returns a key that sorts first the site whose spelling of yes and no the others take.

    A site with Y, N and T keeps its spelling, or another's T for true would merge with its own.
    Otherwise words say more than digits.
    """
    answer_like = [word for word in column.categories if truth(word) is not None]
    has_only_two = len(answer_like) <= 2
    has_digits = min(column.categories)[:1].isdecimal()
    return has_only_two, has_digits
