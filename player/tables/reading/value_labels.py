"""Turns what a statistics file says of a column's codes into a dictionary entry.

Codes are a site's own: 0 may be the drug at one site and the placebo at another. So a labelled
column is read as its labels, by which the sites then match.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from copac.common.data.cells import MOST_CATEGORIES, NUMBER, normalize_text
from copac.common.data.dictionary import Declared, advice
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.values import NO_VALUE


@dataclass(frozen=True)
class ValueLabels:
    """What a file declares about the codes that occur in one column."""

    labels: Mapping[str, str]  # by the code, as `spell` writes it
    distinct: int  # codes, with a label or without
    nominal: bool  # the file says that the codes are no quantity

    @property
    def for_values(self) -> list[str]:
        """The codes whose label is no word for a missing value, as `unknown` and `refused` are."""
        return [code for code, text in self.labels.items() if normalize_text(text) not in NO_VALUE]

    @property
    def are_categories(self) -> bool:
        """Whether the column is nominal or mostly labelled, unlike a scale with labelled ends."""
        if self.nominal and self.distinct <= MOST_CATEGORIES:
            return True
        unlabelled = self.distinct - len(self.labels)
        return len(self.for_values) > unlabelled

    def entry(self, declared: Declared, as_text: bool) -> Declared:
        """Returns the site's own entry with the labels added. Its own lines outrank them.

        Those lines may name a cell by its code or by its label.
        """
        if any(category in self.labels for category in declared.categories or ()):
            return declared  # it lists the codes themselves
        labels = dict(self.labels)
        as_text = as_text or declared.type == "text" or bool(declared.categories)
        if as_text or (self.are_categories and not declares_quantity(declared)):
            declared = replace(declared, type="text")
        else:
            for code in self.for_values:
                del labels[code]
        own = {normalize_text(old): new for old, new in declared.values.items()}
        own |= {normalize_text(code): "" for code in declared.missing or ()}
        values = {code: own.get(normalize_text(text), text) for code, text in labels.items()}
        return replace(declared, values=values | dict(declared.values))

    def notes(self, name: str, declared: Declared) -> list[Note]:
        """Returns a note where the file leaves room for another reading."""
        if declared.type or declared.categories or declares_quantity(declared):
            return []
        if self.are_categories:
            if self.labels or self.distinct <= 2:
                return []
            text = "its numbers are taken as categories, as the file declares them nominal"
            remedy = "; if they are a quantity, " + advice(name, 'type = "number"')
        else:
            if not self.for_values or declared.missing is not None:
                return []
            text = "few of its values have a label in the file, so all are taken as numbers"
            line = f"missing = [{', '.join(self.for_values)}]"
            remedy = f'; if those mean no value, {advice(name, line)}, or `type = "text"` for codes'
        return [Note(f"column {name!r}: {text}", detail=remedy, column=name)]


def declares_quantity(declared: Declared) -> bool:
    """Tells whether a dictionary entry takes a column's codes for numbers."""
    if declared.type or declared.categories:
        return declared.type in ("number", "date")
    recodes = [
        NUMBER.fullmatch(old) and NUMBER.fullmatch(new) for old, new in declared.values.items()
    ]
    return bool(declared.converts or declared.range or (recodes and all(recodes)))
