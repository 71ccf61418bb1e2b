"""A model's columns as tensors: what the reader and `Schema` do to a table, in ONNX."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from copac.common import pb
from copac.common.data.cells import NO, NUMBER, YES, Texts, find_name, normalize_text
from copac.common.data.dictionary import Declared
from copac.common.data.schema import CLIP, places_in
from copac.common.models.file import ModelFile
from copac.export.graph import Graph, Tensor
from copac.player.tables.reading.notation import LARGEST
from copac.player.tables.reading.values import EMPTY

NAN = np.float32("nan")
# Spaces and invisible marks, which may stand around any letter of a word.
IGNORED = r"[\s\x{a0}\x{ad}\x{2000}-\x{200b}\x{200e}\x{200f}\x{202f}\x{3000}\x{feff}]*"


class Columns:
    """The views of the input rows that models take."""

    def __init__(self, graph: Graph, file: ModelFile) -> None:
        self.graph = graph
        self.schema = file.schema
        self.encoded: list[Tensor] = []  # as `Schema.encode` gives them
        names = list(file.dictionary)
        for column in file.schema.columns:
            places = find_name(column.name, names)
            declared = file.dictionary[names[places[0]]] if places else Declared()
            if column.kind == pb.KIND_TEXT:
                found = category(graph, column, spellings(column, declared))
                if column.takes_others:
                    found = with_others(graph, column, declared, found)
            else:
                found = number(graph, column, declared)
            if column.left_empty:
                found = graph.op("Mul", found, NAN)
            self.encoded.append(found)

    @cached_property
    def x(self) -> Tensor:
        """Floats of shape (rows, columns)."""
        return self.graph.op("Concat", *self.encoded, axis=1)

    @cached_property
    def design(self) -> Tensor:
        """Doubles of shape (rows, features), as `Schema.design` gives them."""
        op = self.graph.op
        double = self.graph.double
        blocks = []
        for column, values in zip(self.schema.columns, self.encoded, strict=True):
            empty = op("IsNaN", values)
            if column.kind == pb.KIND_TEXT:
                places = np.arange(len(column.categories), dtype=np.float32)
                blocks.append(double(op("Equal", values, places)))
            else:
                standard = op("Div", op("Sub", double(values), column.center), column.scale)
                blocks.append(op("Where", empty, 0.0, op("Clip", standard, -CLIP, CLIP)))
            if column.gappy:
                blocks.append(double(empty))
        # The last feature is the constant 1.
        return op("Pad", op("Concat", *blocks, axis=1), [0, 0, 0, 1], 1.0)


def number(graph: Graph, column: pb.Column, declared: Declared) -> Tensor:
    """Applies the dictionary's codes and scale to a column of numbers."""
    op = graph.op
    given = column.name  # the graph's input
    found = op("Where", op("Less", op("Abs", given), np.float32(LARGEST)), given, NAN)
    for old, new in respellings(declared).items():
        if column.kind == pb.KIND_NUMBER and NUMBER.fullmatch(old.lower()):
            value = np.float32(new) if NUMBER.fullmatch(new.lower()) else NAN
            found = op("Where", op("Equal", given, np.float32(old)), value, found)
    return op("Mul", found, np.float32(declared.scale)) if declared.scale else found


def category(graph: Graph, column: pb.Column, words: dict[int, list[str]]) -> Tensor:
    """Gives each cell its category's place, or NaN if it is empty or unknown."""
    op = graph.op
    found = op("Expand", NAN, op("Shape", column.name))
    for place, some in words.items():
        matches = op("RegexFullMatch", column.name, pattern=pattern(some))
        found = op("Where", matches, np.float32(place), found)
    return found


def with_others(graph: Graph, column: pb.Column, declared: Declared, places: Tensor) -> Tensor:
    """Gives the last category to the cells that have none, but are not empty."""
    op = graph.op
    empty = pattern(empty_spellings(declared))
    is_filled = op("Not", op("RegexFullMatch", column.name, pattern=empty))
    last = np.float32(len(column.categories) - 1)
    return op("Where", op("And", op("IsNaN", places), is_filled), last, places)


def empty_spellings(declared: Declared) -> set[str]:
    return EMPTY | {old for old, new in respellings(declared).items() if not new}


def spellings(column: pb.Column, declared: Declared) -> dict[int, list[str]]:
    """Lists the ways in which a cell may spell each category, by its place."""
    plain = {*column.categories, *declared.values, *YES, *NO}
    plain |= {word.removesuffix(".0") for word in plain}
    plain |= {f"{word}.0" for word in plain if word.lstrip("-").isdigit()}
    meant = {normalize_text(old): new for old, new in respellings(declared).items()}
    found: dict[int, list[str]] = {}
    for word in sorted(plain):
        cell = Texts(np.zeros(1, np.int32), (meant.get(normalize_text(word), word),))
        (place,) = places_in(column.categories, cell)
        if place >= 0:
            found.setdefault(int(place), []).append(word)
    return found


def respellings(declared: Declared) -> dict[str, str]:
    return {**declared.values, **dict.fromkeys(declared.missing or (), "")}


def pattern(words: Iterable[str]) -> str:
    """Writes an RE2 pattern for any of the words, in any letter case and spacing."""
    forms = {
        "".join(unicodedata.normalize(form, cased).split())
        for word in words
        for cased in (word, word.casefold())
        for form in ("NFC", "NFD", "NFKC")
    }
    spaced = ("".join(rf"\x{{{ord(c):x}}}{IGNORED}" for c in form) for form in sorted(forms))
    return f"(?i){IGNORED}(?:{'|'.join(spaced)})"
