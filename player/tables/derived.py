"""A table with a job's derived columns, and what may be said of those under noise."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.cells import MOST_CATEGORIES, Cells, Numbers, Texts, normalize_text
from copac.common.expressions.operations import Type
from copac.common.expressions.terms import Term
from copac.player.tables.possible_values import CommonValues, PossibleValues, Values
from copac.player.tables.scope import Scope
from copac.player.tables.table import Table

KINDS = {
    Type.NUMBER: pb.KIND_NUMBER,
    Type.DATE: pb.KIND_DATE,
    Type.TEXT: pb.KIND_TEXT,
    Type.BOOLEAN: pb.KIND_TEXT,
    Type.NULL: pb.KIND_UNSPECIFIED,
}


@dataclass(frozen=True)
class DerivedOutline:
    """All that is said of a derived column under noise without a charge. No row has a say in it."""

    categories: tuple[str, ...] | None  # unset if neither its expression nor the outline tells
    has_more: bool = False  # it could take more values than a column may name
    is_flag: bool = False  # it can be only 0 or 1
    is_counted: bool = False  # its categories are left to noised counts, as all are at `strict`


@dataclass(frozen=True)
class DerivedColumn:
    term: Term
    sources: frozenset[str]  # the table's own columns that it is made from
    values: Cells  # in every row, with text spelled exactly as the expression gave it
    outline: DerivedOutline | None  # unset in an exact job

    def summary(self, name: str, as_text: bool, rows: Ints) -> pb.Summary:
        """Describes the column under noise, as the text or numbers that the job takes it for."""
        outline = self.outline
        assert outline
        if as_text and outline.is_counted:
            return self._counted_summary(name, rows)
        if as_text:
            words = sorted(outline.categories or (), key=normalize_text)
            kind = pb.KIND_TEXT if words else pb.KIND_UNSPECIFIED
            column = pb.Column(name=name, kind=kind, categories=words)
            return pb.Summary(column=column, declared=True)
        is_boolean = self.term.type is Type.BOOLEAN
        kind = pb.KIND_NUMBER if is_boolean else KINDS[self.term.type]
        return pb.Summary(
            column=pb.Column(name=name, kind=kind),
            whole=self.term.whole or is_boolean,
            other_kind=pb.KIND_TEXT if outline.is_flag else pb.KIND_UNSPECIFIED,
        )

    def _counted_summary(self, name: str, rows: Ints) -> pb.Summary:
        """Counts each spelling apart, so that one row cannot decide how a name is spelled."""
        cells = as_texts(self.values[rows])
        counts = np.bincount(cells.codes[cells.filled], minlength=len(cells.words))
        held = [i for i in np.flatnonzero(counts) if normalize_text(cells.words[i])]
        words = [cells.words[i].strip() for i in held]
        column = pb.Column(name=name, kind=pb.KIND_TEXT, categories=words)
        return pb.Summary(column=column, counts=counts[held].tolist())


@dataclass(frozen=True, eq=False)
class DerivedTable(Table):
    """Every row of a table, with the derived columns beside its own or in their place."""

    derived: dict[str, DerivedColumn] = field(default_factory=dict)
    original: Table = field(kw_only=True)

    def sources(self, name: str) -> frozenset[str]:
        """Returns the original columns behind a column, which may be just itself."""
        return self.derived[name].sources if name in self.derived else frozenset([name])

    def outline(self, name: str) -> DerivedOutline | None:
        """Returns the outline of a column that was derived under noise, and else None."""
        return self.derived[name].outline if name in self.derived else None


class Outliner:
    """Makes the outlines of a job's derived columns."""

    def __init__(
        self, scope: Scope, common_values: CommonValues, privacy: str, as_text: Collection[str]
    ) -> None:
        """`as_text` names the columns that the job takes as categories, even if numbers."""
        self._with_outline = PossibleValues(scope, common_values)
        self._by_expression = PossibleValues(scope, lambda name: None)
        self._counts = privacy == "strict"
        self._as_text = as_text

    def outline(self, name: str, term: Term) -> DerivedOutline:
        values = self._by_expression.of(term)
        is_flag = term.type is Type.BOOLEAN or (values is not None and set(values) <= {0.0, 1.0})
        needs_names = term.type is Type.TEXT or (term.type is Type.NUMBER and name in self._as_text)
        if values is None and needs_names:
            values = self._with_outline.of(term)
        if values is not None:
            words = distinct_words(spelled(values))
            return DerivedOutline(words[:MOST_CATEGORIES], len(words) > MOST_CATEGORIES, is_flag)
        if needs_names and self._counts:
            return DerivedOutline((), is_counted=True)
        return DerivedOutline(None)


def derived_table(scope: Scope, outliner: Outliner | None = None) -> DerivedTable:
    """Works out the derived columns. Under noise, an `outliner` describes them."""
    table = scope.table
    columns = {name: table.columns[name] for name, key in scope.keys.items() if key == name}
    own = {*columns, *table.screening.withheld} - scope.derived.keys()
    derived = {}
    for name, key in scope.derived.items():
        term = scope.definitions[key]
        outline = outliner.outline(name, term) if outliner else None
        derived[name] = DerivedColumn(term, scope.sources(term), scope.cells(key), outline)
        columns[name] = as_column(scope.cells(key), outline)

    withheld = {name: why for name, why in table.screening.withheld.items() if name in own}
    parts = {each.name: getattr(table, each.name) for each in fields(Table)}
    parts |= {
        "columns": columns,
        "declared": {name: entry for name, entry in table.declared.items() if name in own},
        "screening": replace(table.screening, withheld=withheld),
        "typed_as_text": table.typed_as_text & own,
        "codes": {name: codes for name, codes in table.codes.items() if name in own},
    }
    return DerivedTable(**parts, derived=derived, original=table)


def as_column(cells: Cells, outline: DerivedOutline | None) -> Cells:
    """Returns an expression's values as a table holds a column."""
    if isinstance(cells, Texts):
        return folded(cells, None if outline is None else outline.categories or ())
    if outline is None:
        return cells
    if outline.categories is None:  # no row may decide whether the numbers are few enough to name
        return replace(cells, written=nameless(cells))
    return replace(cells, written=folded(as_texts(cells), outline.categories))


def as_texts(cells: Cells) -> Texts:
    """Spells numbers out, however many they are."""
    if isinstance(cells, Texts):
        return cells
    values = np.unique(cells.values[cells.filled])
    codes = np.where(cells.filled, values.searchsorted(cells.values), -1)
    return Texts(codes, tuple(spelled(values.tolist())))


def nameless(cells: Numbers) -> Texts:
    """Returns numbers as text whose words were too many to keep."""
    filled = cells.filled
    if filled.all():  # the codes then take no memory
        return Texts(np.broadcast_to(np.int8(0), len(cells)), ())
    return Texts(filled.astype(np.int8) - 1, ())


def folded(cells: Texts, named: Sequence[str] | None) -> Texts:
    """Makes one word of the spellings that fold alike, and puts those of the outline first.

    The others stay, as another site may name them.
    """
    words = distinct_words([*(named or ()), *sorted(cells.words)])
    place_of = {normalize_text(word): place for place, word in enumerate(words)}
    places = [place_of.get(normalize_text(word), -1) for word in cells.words]
    codes = np.array([*places, -1], np.int32)[cells.codes]
    return Texts(codes, words, None if named is None else len(named))


def spelled(values: Values) -> list[str]:
    """Writes values as the names of categories."""
    return [v if isinstance(v, str) else np.format_float_positional(v, trim="-") for v in values]


def distinct_words(words: Sequence[str]) -> tuple[str, ...]:
    """Keeps the first of the spellings that fold alike, and none that is blank."""
    by_form: dict[str, str] = {}
    for word in words:
        by_form.setdefault(normalize_text(word), word.strip())
    by_form.pop("", None)
    return tuple(by_form.values())
