"""Works out which values a derived column can take, from its expression and the outline alone.

Under noise these are its categories. Counting its rows instead would let a job ask a question:
whether `CASE WHEN age = 97 THEN diagnosis END` names a diagnosis would tell of a few patients.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import TypeAlias

import numpy as np

from copac.common.data.cells import Cells, Numbers, Texts
from copac.common.expressions.evaluation import TRUTHS, evaluate
from copac.common.expressions.operations import Type
from copac.common.expressions.terms import Term
from copac.player.tables.scope import Scope

Values: TypeAlias = list[str] | list[float]  # distinct ones, and none for an empty cell
CommonValues: TypeAlias = Callable[[str], Values | None]
"""Gives those values of one of the table's columns that its outline names, if it names any."""

MOST_COMBINATIONS = 20_000  # of its arguments' values, on which an operation is tried


class PossibleValues:
    """A literal has its own value, a CASE those of its results, and a condition true and false.

    A column of the table has its common values, and any other operation is tried on all
    combinations of its arguments' values.
    """

    def __init__(self, scope: Scope, common_values: CommonValues) -> None:
        self._scope = scope
        self._common_values = common_values
        self._by_key: dict[str, Values | None] = {}

    def of(self, term: Term) -> Values | None:
        """Returns a term's values, or None if the outline does not tell, or they are too many."""
        if term.type is Type.BOOLEAN:
            return list(TRUTHS)
        if term.type is Type.NULL:
            return []
        if term.type not in (Type.NUMBER, Type.TEXT):
            return None
        if term.column is not None:
            return self._of_column(term.column)
        if term.quoted is not None:
            return [term.quoted]
        if term.picks:
            return self._of_choice([term.arguments[place] for place in term.picks])
        return self._of_operation(term)

    def _of_column(self, key: str) -> Values | None:
        if key not in self._by_key:
            definition = self._scope.definitions.get(key)
            found = self._common_values(key) if definition is None else self.of(definition)
            self._by_key[key] = found
        return self._by_key[key]

    def _of_choice(self, choices: list[Term]) -> Values | None:
        """Puts the shorter lists first, so that literals are named if there is no room for all."""
        found = [self.of(choice) for choice in choices]
        known = sorted((values for values in found if values is not None), key=len)
        if len(known) < len(found):
            return None
        return list(dict.fromkeys(value for values in known for value in values))  # type: ignore[return-value]

    def _of_operation(self, term: Term) -> Values | None:
        varying = {}
        for place, argument in enumerate(term.arguments):
            if argument.columns:
                values = self.of(argument)
                if values is None:
                    return None
                varying[place] = values
        if math.prod(len(values) + 1 for values in varying.values()) > MOST_COMBINATIONS:
            return None

        # Each argument's place in its values, where -1 is for an empty cell.
        combinations = np.array(list(product(*(range(-1, len(v)) for v in varying.values()))))
        arguments = list(term.arguments)
        columns = {}
        for picks, (place, values) in zip(combinations.T, varying.items(), strict=True):
            kind = arguments[place].type
            arguments[place] = Term(kind, column=str(place))
            columns[str(place)] = cells_of(values, picks, kind)
        tried = replace(term, arguments=tuple(arguments))
        return distinct(evaluate(tried, columns, len(combinations)))


def cells_of(values: Values, picks: np.ndarray, kind: Type) -> Cells:
    if kind is Type.NUMBER:
        return Numbers(np.array([*values, np.nan], float)[picks])
    return Texts(picks, tuple(map(str, values)))


def distinct(cells: Cells) -> Values:
    if isinstance(cells, Texts):
        return sorted(cells.words)
    return [float(value) for value in np.unique(cells.values[cells.filled])]
