"""Parses a regression's formula, as in `died ~ age + factor(stage, ref='II') * arm`.

    formula     = name "~" sum
    sum         = product {"+" product}
    product     = interaction {"*" interaction}
    interaction = atom {":" atom}
    atom        = name | factor | spline | "1" | "(" sum ")"
    factor      = "factor(" name ["," "ref" "=" (string | number)] ")"
    spline      = "spline(" name "," (["df" "="] number | "knots" "=" "[" numbers "]") ")"

The operators are those of Wilkinson and Rogers (1973), as R has them. Nothing is evaluated: a
formula only names columns.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from copac.common.errors import InputError

LONGEST = 10_000  # characters
DEEPEST = 10  # parentheses within each other
MOST_EFFECTS = 300
HIGHEST_ORDER = 4  # the variables of one interaction
SPLINE_TERMS = range(2, 11)

TOKEN = re.compile(
    r"""(?P<number>-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?(?![\w.]))
      | (?P<name>\w[\w.]*)
      | (?P<quoted>`[^`]+`|"[^"]+")
      | (?P<string>'[^']*')
      | (?P<sign>\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Variable:
    """A column, and how the formula reads it."""

    column: str
    position: int = field(default=0, compare=False)  # of its name in the formula, from 1
    is_factor: bool = False  # it has categories, even if they are numbers
    reference: str | None = None
    spline_terms: int = 0  # none if it is no spline
    knots: tuple[float, ...] = ()  # none if they are to be found

    @property
    def option(self) -> str:
        """What a message calls the place where the variable is named."""
        return f"--formula (at character {self.position})" if self.position else "--columns"


Effect: TypeAlias = tuple[Variable, ...]
"""A main effect, which has one variable, or an interaction."""


@dataclass(frozen=True)
class ModelFormula:
    outcome: Variable
    effects: tuple[Effect, ...]  # the main effects, and then the interactions by their order

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for effect in self.effects for variable in effect))


class Token(NamedTuple):
    kind: str  # a group of TOKEN, or "end"
    text: str
    position: int

    @property
    def value(self) -> str:
        """The text, without its quotes if it has any."""
        return self.text[1:-1] if self.kind in ("quoted", "string") else self.text


def parse_formula(text: str) -> ModelFormula:
    """Parses a formula, and multiplies it out. Raises with the position of its first mistake."""
    if len(text) > LONGEST:
        raise InputError(f"--formula takes at most {LONGEST:,} characters, not {len(text):,}")
    formula = FormulaParser(text).formula()
    check_variables(formula)
    return formula


def mistake(position: int, text: str) -> InputError:
    return InputError(f"--formula (at character {position}): {text}")


class FormulaParser:
    """A recursive descent, with a method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self._tokens = [Token(m.lastgroup or "", m[0], m.start() + 1) for m in TOKEN.finditer(text)]
        self._tokens.append(Token("end", "", len(text) + 1))
        self._place = 0
        self._depth = 0

    def formula(self) -> ModelFormula:
        outcome = self._column()
        if self._next.text == "(":
            raise mistake(
                outcome.position,
                "the outcome is a column's name: make one with --derive, or give cox its --time",
            )
        self._expect("~")
        start = self._next.position
        effects = [effect for effect in self._sum() if effect]
        if self._next.kind != "end":
            raise self._unexpected("'+', ':' or '*'")
        if not effects:
            raise mistake(start, "there must be a column after '~'")
        return ModelFormula(outcome, tuple(sorted(effects, key=len)))

    def _sum(self) -> list[Effect]:
        effects = self._product()
        while self._accept("+"):
            effects = self._distinct([*effects, *self._product()])
        return effects

    def _product(self) -> list[Effect]:
        effects = self._interaction()
        while self._accept("*"):
            right = self._interaction()
            effects = self._distinct([*effects, *right, *self._crossed(effects, right)])
        return effects

    def _interaction(self) -> list[Effect]:
        effects = self._atom()
        while self._accept(":"):
            effects = self._crossed(effects, self._atom())
        return effects

    def _atom(self) -> list[Effect]:
        position = self._next.position
        if self._accept("1"):  # the intercept, which every model has
            return [()]
        if self._accept("("):
            self._depth += 1
            if self._depth > DEEPEST:
                raise mistake(position, f"parentheses go at most {DEEPEST} deep")
            effects = self._sum()
            self._expect(")")
            self._depth -= 1
            return effects

        variable = self._column()
        if not self._accept("("):
            return [(variable,)]
        if variable.column == "factor":
            variable = self._factor()
        elif variable.column == "spline":
            variable = self._spline()
        else:
            raise mistake(
                position,
                f"the functions are factor and spline, not {variable.column[:60]!r}: make any "
                "other column with --derive",
            )
        self._expect(")")
        return [(variable,)]

    def _factor(self) -> Variable:
        named = self._column()
        reference = None
        if self._accept(","):
            self._expect("ref")
            self._expect("=")
            reference = self._take("a category in quotes", "string", "quoted", "number").value
        return Variable(named.column, named.position, is_factor=True, reference=reference)

    def _spline(self) -> Variable:
        named = self._column()
        self._expect(",")
        position = self._next.position
        knots: tuple[float, ...] = ()
        if self._accept("knots"):
            self._expect("=")
            knots = self._knots()
            terms = float(len(knots) - 1)
        else:
            if self._accept("df"):
                self._expect("=")
            terms = self._number()
        if terms not in SPLINE_TERMS:
            allowed = f"{SPLINE_TERMS[0]} to {SPLINE_TERMS[-1]}"
            raise mistake(position, f"a spline has {allowed} terms, and one knot more than that")
        return Variable(named.column, named.position, spline_terms=int(terms), knots=knots)

    def _knots(self) -> tuple[float, ...]:
        position = self._next.position
        self._expect("[")
        knots = [self._number()]
        while self._accept(","):
            knots.append(self._number())
        self._expect("]")
        if any(low >= high for low, high in pairwise(knots)):
            raise mistake(position, "the knots must rise")
        return tuple(knots)

    def _number(self) -> float:
        token = self._take("a number", "number")
        if not math.isfinite(float(token.text)):
            raise mistake(token.position, "the number is too large")
        return float(token.text)

    def _column(self) -> Variable:
        token = self._take("a column's name", "name", "quoted")
        return Variable(token.value, token.position)

    def _crossed(self, left: list[Effect], right: list[Effect]) -> list[Effect]:
        """Returns the interaction of each effect on the left with each on the right."""
        self._check_count(len(left) * len(right))
        effects = [tuple(dict.fromkeys(one + other)) for one in left for other in right]
        if max(map(len, effects)) > HIGHEST_ORDER:
            position = self._tokens[self._place - 1].position
            raise mistake(position, f"an interaction has at most {HIGHEST_ORDER} variables")
        return self._distinct(effects)

    def _distinct(self, effects: Iterable[Effect]) -> list[Effect]:
        """Keeps the first of the effects that have the same variables, in whatever order."""
        by_variables: dict[frozenset[Variable], Effect] = {}
        for effect in effects:
            by_variables.setdefault(frozenset(effect), effect)
        self._check_count(len(by_variables))
        return list(by_variables.values())

    def _check_count(self, effects: int) -> None:
        if effects > MOST_EFFECTS:
            position = self._tokens[self._place - 1].position
            raise mistake(position, f"this multiplies out to more than {MOST_EFFECTS} effects")

    @property
    def _next(self) -> Token:
        return self._tokens[self._place]

    def _accept(self, text: str) -> bool:
        """Moves past the next token if it is this one, and returns whether it was."""
        if self._next.text != text:
            return False
        self._place += 1
        return True

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(repr(text))

    def _take(self, wanted: str, *kinds: str) -> Token:
        token = self._next
        if token.kind not in kinds:
            raise self._unexpected(wanted)
        self._place += 1
        return token

    def _unexpected(self, wanted: str) -> InputError:
        token = self._next
        found = "the end" if token.kind == "end" else repr(token.text[:60])
        advice = ""
        if token.text in ("0", "-1"):
            advice = "; the intercept cannot be removed"
        elif token.kind != "end":
            advice = "; a name with spaces or signs goes in `backquotes`"
        return mistake(token.position, f"expected {wanted}, and found {found}{advice}")


def check_variables(formula: ModelFormula) -> None:
    """Raises if a column is on both sides, or is read in two ways that do not go together.

    A number may stand beside its own spline, as in `spline(age, 4) + age:arm`.
    """
    readings: dict[str, list[Variable]] = {}
    for variable in formula.variables:
        name = variable.column
        if name.casefold() == formula.outcome.column.casefold():
            raise mistake(variable.position, f"{name!r} is the outcome")
        earlier = readings.setdefault(name.casefold(), [])
        for other in earlier:
            one_is_spline = bool(variable.spline_terms) != bool(other.spline_terms)
            if variable.is_factor or other.is_factor or not one_is_spline:
                first, second = sorted((other.position, variable.position))
                raise mistake(
                    second,
                    f"{name!r} is written in another way at character {first}: write it alike "
                    "in both places, or copy it with --derive",
                )
        earlier.append(variable)
