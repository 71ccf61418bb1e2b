"""Checks that the label is categorical, and that the sites spell classes and categories alike."""

from collections.abc import Mapping

from copac.common import limits, pb
from copac.common.data.table import NUMBER, looks_typed, near_twins, normalize_text
from copac.common.errors import InputError
from copac.common.phrases import listed

QUANTITY = "; if it is a quantity, use --task regress"


def check_classes(label: pb.Column, in_classes: float = 1.0) -> None:
    """Takes the share of the rows that have one of the label's classes, once it is known."""
    classes = len(label.categories)
    if not 2 <= classes <= limits.CLASSES:
        raise InputError(
            f"the label {label.name!r} needs 2 to {limits.CLASSES} classes that each have at least "
            f"--min-group training rows at some site, and has {classes}"
            + (QUANTITY if classes != 1 else "")
        )
    fractions = any(NUMBER.fullmatch(word) and float(word) % 1 for word in label.categories)
    if fractions and 3 * in_classes < 1:
        raise InputError(
            f"most values of the label {label.name!r} have fewer than --min-group training rows "
            f"at their site{QUANTITY}"
        )


def check_labels(labels: Mapping[str, pb.Column]) -> list[str]:
    """Refuses spellings that would split a class by mistake; returns warnings for doubtful ones."""
    name = next(iter(labels.values())).name
    site_of = {word: site for site in reversed(list(labels)) for word in labels[site].categories}
    if similar := near_twins(sorted(site_of)):
        found = " but ".join(f"{word!r} at {site_of[word]}" for word in similar)
        raise InputError(
            f"the label {name!r} is spelled {found}; these differ only in punctuation, "
            "so spell them alike"
        )
    groups = vocabularies(labels)
    numeric = {looks_typed(labels[site].categories) for site in groups}
    # Many sites may each hold their own few classes, but two sets are two ways to write one.
    multiclass = [site for site, words in groups.items() if len(words) > 1]
    if len(numeric) > 1 or len(multiclass) == 2 or (len(multiclass) > 2 and numeric == {False}):
        first, second = (multiclass if len(multiclass) > 1 else list(groups))[:2]
        raise InputError(
            f"the label {name!r} is spelled differently at {first} and at {second}: they have no "
            "class in common, as with yes/no against 1/0; spell the classes alike"
        )
    classes = {normalize_text(word): word for word in sorted(site_of)}
    if len(classes) > 2 and all(len(label.categories) <= 2 for label in labels.values()):
        return [
            f"No site offered more than two classes of {name!r}, but together they have "
            f"{listed(sorted(classes.values()))}. If some mean the same, spell them alike."
        ]
    return []


def check_categories(columns: Mapping[str, pb.Column]) -> list[str]:
    several = [site for site, words in vocabularies(columns).items() if len(words) > 1]
    if len(several) < 2:
        return []
    return [
        f"Column {columns[several[0]].name!r} has no category in common at {several[0]} and at "
        f"{several[1]}. If some mean the same, spell them alike."
    ]


def vocabularies(columns: Mapping[str, pb.Column]) -> dict[str, set[str]]:
    """Groups sites that shared categories connect; maps each group's first site to its words."""
    groups: dict[str, set[str]] = {}
    for site, column in columns.items():
        words = set(map(normalize_text, column.categories))
        linked = [other for other, known in groups.items() if known & words]
        if words:
            groups[min([site, *linked])] = words.union(*map(groups.pop, linked))
    return dict(sorted(groups.items()))
