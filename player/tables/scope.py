"""The columns that a job's expressions can name: the table's own, and those derived so far."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from copac.common.data.cells import Cells, Numbers, find_name
from copac.common.errors import InputError
from copac.common.expressions.derivations import Derivation
from copac.common.expressions.evaluation import evaluate
from copac.common.expressions.operations import Type
from copac.common.expressions.syntax import Expression, Node, nearest_name
from copac.common.expressions.terms import Term, condition, typed
from copac.player.tables.table import Table

DERIVED = "\0"  # starts the key of a derived column, and no name in a table
EQUALITIES = ("=", "<>", "IN", "NOT IN", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")


class Scope:
    """Checks expressions against a table's outline, and runs them only when their cells are wanted.

    A term knows a column by a key. That of a table's own column is its name. Each derivation has
    a new one, so what was derived from a column stays so when another column takes its name.
    """

    def __init__(self, table: Table, derivations: Sequence[Derivation]) -> None:
        self.table = table
        self.keys = {name: name for name in table.columns}  # by the columns' names
        self.definitions: dict[str, Term] = {}  # of the derived columns, by their keys
        # Each of the table's own columns that is compared with some literals, and those.
        self.compared: list[tuple[str, list[str]]] = []
        self._cells: dict[str, Cells] = dict(table.columns)  # by their keys
        self._terms: dict[str, Term] = {}  # that stand for the columns, by their keys
        for derivation in derivations:
            self._add(derivation)

    def _add(self, derivation: Derivation) -> None:
        expression = derivation.expression
        term = typed(expression, partial(self._column, expression))
        self._note_comparisons(expression)
        key = f"{DERIVED}{len(self.definitions)}"
        self.definitions[key] = term
        self._terms[key] = Term(term.type, column=key, whole=term.whole, length=term.length)
        names = list(self.keys)
        for place in find_name(derivation.name, names)[:1]:
            del self.keys[names[place]]
        self.keys[derivation.name] = key

    @property
    def derived(self) -> dict[str, str]:
        """The keys of the derived columns, by their names."""
        return {name: key for name, key in self.keys.items() if key in self.definitions}

    def condition(self, expression: Expression) -> Term:
        term = condition(expression, partial(self._column, expression))
        self._note_comparisons(expression)
        return term

    def _note_comparisons(self, expression: Expression) -> None:
        for node in expression.tree.walk():
            if node.kind == "operation" and node.text in EQUALITIES:
                literals = [each.text for each in node.arguments if each.kind == "text"]
                names = [self.find(each.text) for each in node.arguments if each.kind == "column"]
                self.compared += [(name, literals) for name in names if self.keys[name] == name]

    def find(self, name: str) -> str:
        """Returns the name of the column that is meant, which may be a withheld one.

        Raises with words that follow the option's name. An excluded column is as one that the
        table never had.
        """
        names = list(self.keys)
        places = find_name(name, names)
        if len(places) == 1 and self.keys[names[places[0]]] in self.definitions:
            return names[places[0]]
        try:
            found = self.table.find(name, "")
        except InputError as error:
            problem = str(error).strip()
            if not places and (nearest := nearest_name(name, names)):
                problem += f"; the nearest is {nearest!r}"
            raise InputError(problem) from None
        if found in self.keys or found not in self.table.columns:
            return found
        return names[find_name(found, names)[0]]  # which has replaced it

    def _column(self, expression: Expression, node: Node) -> Term:
        try:
            name = self.find(node.text)
        except InputError as error:
            raise expression.mistake(node.position, f"it {error}") from None
        if name not in self.keys:
            reason = self.table.screening.withheld[name].reason
            problem = f"{name!r} stays at the site, as {reason}: see --keep"
            raise expression.mistake(node.position, problem)
        key = self.keys[name]
        if key not in self._terms:
            cells = self._cells[key]
            if not isinstance(cells, Numbers) and not cells.words and cells.filled.any():
                raise expression.mistake(node.position, f"{name!r} has too many different values")
            self._terms[key] = replace(own_term(cells), column=key)
        return self._terms[key]

    def term(self, key: str) -> Term:
        """Returns the term of a column that some expression has named or made."""
        return self._terms[key]

    def sources(self, term: Term) -> frozenset[str]:
        """Returns the table's own columns that a term reads, itself or through derived ones."""
        keys = term.columns
        for key in reversed(self.definitions):  # each reads only earlier ones
            if key in keys:
                keys = keys - {key} | self.definitions[key].columns
        return frozenset(keys)

    def cells(self, key: str) -> Cells:
        if key not in self._cells:
            self._cells[key] = self.evaluate(self.definitions[key])
        return self._cells[key]

    def evaluate(self, term: Term) -> Cells:
        """Returns a term's value in every row of the table."""
        return evaluate(term, {key: self.cells(key) for key in term.columns}, len(self.table))


def own_term(cells: Cells) -> Term:
    """Returns the type of one of a table's own columns."""
    values = cells.values[cells.filled] if isinstance(cells, Numbers) else cells.codes[cells.filled]
    if not len(values):
        return Term(Type.NULL, whole=True)
    if not isinstance(cells, Numbers):
        return Term(Type.TEXT)
    whole = bool((values == np.rint(values)).all())
    return Term(Type.DATE if cells.date else Type.NUMBER, whole=whole)
