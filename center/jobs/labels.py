"""The label's classes: which is the event, and that the sites spell them and categories alike."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from copac.common import limits, pb
from copac.common.data.cells import (
    NUMBER,
    Texts,
    is_yes_no,
    looks_typed,
    near_twins,
    normalize_text,
    yes_and_no,
)
from copac.common.data.schema import places_in
from copac.common.errors import InputError
from copac.common.phrases import listed

IF_A_QUANTITY = "; if it is a quantity, use --task regress"
# A label with fractions is a quantity if its common values cover less than this share of the rows.
LEAST_SHARE_IN_CLASSES = 1 / 3
# Names such as CNSR, os_censored and cens, but not census or license.
CENSORING = re.compile(r"censor|cnsr|(?<![a-z])cens(?![a-z])", re.IGNORECASE)
# Beside a time to the event, these flag censoring too: alive, is_living and event_free.
NO_EVENT_YET = re.compile(r"alive|living|survived|survivor|(event|disease|relapse).?free", re.I)


def find_class(classes: Sequence[str], word: str) -> int | None:
    """Returns a word's place among the classes, as a cell with that word would be matched."""
    one_cell = Texts(codes=np.zeros(1, np.int32), words=(word,))
    place = int(places_in(classes, one_cell)[0])
    return place if place >= 0 else None


def class_coded_as_one(offers: Iterable[pb.Offer]) -> str | None:
    """Returns the class that the value labels of the sites' files code as 1, if they agree."""
    words = [offer.label.coded_as_one for offer in offers]
    distinct = {normalize_text(word): word for word in words if word}
    return distinct.popitem()[1] if len(distinct) == 1 else None


def named_event(
    label: pb.Column, positive: str | None, coded_as_one: str | None = None, timed: bool = False
) -> str | None:
    """Returns the class that is the event: `--positive`, or else yes or 1 if the label is that.

    Of two other classes, 1 is the one that the sites' files code so. Returns None if nothing
    tells: training then takes the rarer class, and the other kinds of job ask. Raises if
    `--positive` is no class, or is needed because the label plainly flags censoring. A
    `timed` job is about the time until the event.
    """
    classes = list(label.categories)
    one = None
    if is_yes_no(classes):
        yes = yes_and_no(classes).get(True)
        one = "1" if yes is None else classes[yes]
    elif coded_as_one and len(classes) == 2:
        place = find_class(classes, coded_as_one)
        one = None if place is None else classes[place]

    if positive is None:
        names = f"{label.name} {one}"
        flags_censoring = CENSORING.search(names) or (timed and NO_EVENT_YET.search(names))
        if one is not None and flags_censoring:
            zero = next((word for word in classes if word != one), "0")
            raise InputError(
                f"the label {label.name!r} seems to flag censoring, so say which class is the "
                f"event: --positive {zero!r} if {one!r} means censored, or else --positive {one!r}"
            )
        return one
    place = find_class(classes, positive)
    if place is not None:
        return classes[place]
    if positive == "1" and one is not None:
        return one
    if len(classes) > 1:
        raise InputError(
            f"--positive {positive!r} is no class of {label.name!r}: {listed(classes)}"
        )
    return positive  # the sites named only one class, and the event may be too rare to name


def notes_on_competing(label: str, event: str, others: Sequence[str]) -> list[str]:
    """Names the classes that count as censored, if there are several."""
    if len(others) < 2:
        return []
    return [
        f"The label {label!r} has several classes besides the event {event!r}: "
        f"{listed(list(others), 20)}. They all count as censored. If one is an event that "
        "competes, such as death from another cause, the risks are those of a world without it, "
        "and so are higher than the shares that will be seen."
    ]


def event_class(
    label: pb.Column, positive: str | None, shares: Sequence[float], coded_as_one: str | None = None
) -> int | None:
    """Returns the place of a model's event: the `named_event`, or else the rarer of two classes."""
    classes = list(label.categories)
    if not classes and positive is not None:
        raise InputError(f"--positive {positive!r} is no class: the label is a quantity")
    named = named_event(label, positive, coded_as_one)
    if named is not None:
        return find_class(classes, named)
    if len(classes) == 2 and any(map(CENSORING.search, classes)):  # the rarer may be that one
        raise InputError(
            f"the label {label.name!r} is {listed(classes)}: say with --positive which of them is "
            "the event"
        )
    if len(classes) != 2:
        return None
    return 0 if shares and shares[0] < shares[1] else 1


def check_sensitivity(sensitivity: float | None, event: int | None) -> None:
    """Raises if a threshold is asked for, and no class is the event."""
    if sensitivity and event is None:
        raise InputError("with more than two classes, --sensitivity needs --positive CLASS")


def check_classes(label: pb.Column, share_in_classes: float = 1.0) -> None:
    """Refuses a label with too few or too many classes, or one that seems to be a quantity.

    `share_in_classes` is the share of the rows that have one of its classes, once that is known.
    """
    classes = len(label.categories)
    if not 2 <= classes <= limits.CLASSES:
        hint = "" if classes == 1 else IF_A_QUANTITY
        raise InputError(
            f"the label {label.name!r} needs 2 to {limits.CLASSES} classes that each have at least "
            f"--min-group training rows at some site, and has {classes}{hint}"
        )
    numbers = [float(word) for word in label.categories if NUMBER.fullmatch(word)]
    has_fractions = any(number % 1 for number in numbers)
    if has_fractions and share_in_classes < LEAST_SHARE_IN_CLASSES:
        raise InputError(
            f"most values of the label {label.name!r} have fewer than --min-group training rows "
            f"at their site{IF_A_QUANTITY}"
        )


def check_labels(labels: Mapping[str, pb.Column]) -> list[str]:
    """Refuses spellings that would split a class by mistake. Returns notes on doubtful ones."""
    name = next(iter(labels.values())).name
    first_site: dict[str, str] = {}
    for site, label in labels.items():
        for word in label.categories:
            first_site.setdefault(word, site)
    words = sorted(first_site)

    if twins := near_twins(words):
        found = " but ".join(f"{word!r} at {first_site[word]}" for word in twins)
        raise InputError(
            f"the label {name!r} is spelled {found}; these differ only in punctuation, "
            "so spell them alike"
        )
    if sites := sites_that_spell_differently(labels):
        raise InputError(
            f"the label {name!r} is spelled differently at {sites[0]} and at {sites[1]}: they have "
            "no class in common, as with yes/no against 1/0; spell the classes alike"
        )
    classes = {normalize_text(word): word for word in words}
    if len(classes) > 2 and all(len(label.categories) <= 2 for label in labels.values()):
        return [
            f"No site offered more than two classes of {name!r}, but together they have "
            f"{listed(sorted(classes.values()))}. If some mean the same, spell them alike."
        ]
    return []


def sites_that_spell_differently(labels: Mapping[str, pb.Column]) -> list[str]:
    """Returns two sites that seem to write the same classes in two ways, or else none.

    Many sites may each hold their own few numbered classes. But numbers beside words, two
    separate sets of classes, or several separate sets of words, are ways to write one set.
    """
    groups = vocabularies(labels)
    are_numbers = [looks_typed(labels[site].categories) for site in groups]
    with_several = [site for site, words in groups.items() if len(words) > 1]
    numbers_beside_words = any(are_numbers) and not all(are_numbers)
    sets_of_words = len(with_several) > 2 and not any(are_numbers)
    if not (numbers_beside_words or len(with_several) == 2 or sets_of_words):
        return []
    return with_several[:2] if len(with_several) > 1 else list(groups)[:2]


def check_categories(columns: Mapping[str, pb.Column]) -> list[str]:
    """Returns a note if two sites each have several categories of a column, and share none."""
    with_several = [site for site, words in vocabularies(columns).items() if len(words) > 1]
    if len(with_several) < 2:
        return []
    first, second = with_several[:2]
    return [
        f"Column {columns[first].name!r} has no category in common at {first} and at {second}. "
        "If some mean the same, spell them alike."
    ]


def vocabularies(columns: Mapping[str, pb.Column]) -> dict[str, set[str]]:
    """Groups the sites that shared categories connect. Maps a group's first site to its words."""
    groups: dict[str, set[str]] = {}
    for site, column in columns.items():
        words = {normalize_text(word) for word in column.categories}
        if not words:
            continue
        connected = [other for other, known in groups.items() if known & words]
        for other in connected:
            words |= groups.pop(other)
        groups[min([site, *connected])] = words
    return dict(sorted(groups.items()))
