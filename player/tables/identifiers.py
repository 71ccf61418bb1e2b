"""Detects columns that look like identifiers, by their name or by their values alone."""

import re

import numpy as np

from copac.common.arrays import Ints
from copac.common.data.table import Cells, Numbers, Texts
from copac.player.tables.reading.codes import TERMS_NAME, TIME_NAME

PERSON = (
    "patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|client|user|"
    "member|student|employee|account|case|record|household|family|child|donor|animal|speaker"
)
PERSONAL = re.compile(
    rf"(({PERSON}|medicalrecord|nhs|passport|study)(id|identifier|no|nr|nbr|num|number|code|key)"
    rf"|({PERSON}|first|last|full|given|middle|sur|fore)?name|id|identifier|[pus]id|[ug]uid"
    r"|u?subjid|patient|subject|participant|person|individual|respondent|customer|client|user"
    r"|mrn|ssn|iban|e?mail(address)?|(tele|mobile|cell)?phone(no|number)?|(street|home)?address)"
)
SUBJECT_ID = re.compile(rf"({PERSON}|study)(id|no|nr|number)|u?subjid|patient|subject|id|mrn")
ID_WORD = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|mrn|ssn)$|^id[\W_])|[a-z](Id|ID)$")
# Unrelated people share these names, so a repeat does not imply the same subject.
SHARED = re.compile(r"(first|last|given|middle|sur|fore|family)[\W_]?name", re.IGNORECASE)
UNNAMED = re.compile(r"Unnamed: \d+")
PERSONS_NAME = re.compile(r"[^\W\d_a-z][\w'’.-]*,?( [^\W\d_a-z][\w'’.-]*){1,3}")
CODE = re.compile(r"[^\W\d]*[-_ #]?\d{3,}[\w-]*|[0-9a-f-]{8,}|\S+@\S+\.\w+", re.IGNORECASE)
# The forms of clinical vocabularies, whose many values each have few rows.
TERM = re.compile(r"[A-Z]\d\d(\.?[\dA-Z]{1,4})?")  # ICD-10 and ATC
# The stems of generic drug names, which few other words end in.
DRUG = re.compile(
    r"\w+(pril|olol|statin|sartan|azole|cillin|[mx]ycin|micin|oxacin|cycline|dipine|azepam|"
    r"parin|farin|xaban|formin|gliptin|flozin|semide|thiazide|profen|oxetine|[in]sone|olone|mab|"
    r"tinib|platin|vir|caine|terol|setron)\b",
    re.IGNORECASE,
)
TWIN = re.compile(r" \(\d+\)$")  # the number of a column that repeats a name


def named_as_id(name: str) -> bool:
    return bool(PERSONAL.fullmatch(re.sub(r"[\W_]", "", TWIN.sub("", name).lower())))


def is_subject_id(name: str) -> bool:
    """Whether the name says that each subject has one such id, unlike a phone number."""
    return bool(SUBJECT_ID.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def hints_at_id(name: str) -> bool:
    return named_as_id(name) or bool(ID_WORD.search(TWIN.sub("", name)))


def are_terms(name: str, cells: Cells) -> bool:
    """Whether the column holds terms of a vocabulary, such as diagnosis codes or drug names."""
    if isinstance(cells, Numbers) or not cells.words or named_as_id(name):
        return False
    if hints_at_id(name):
        return "concept" in name.lower()  # OMOP's name for a term
    if TERMS_NAME.search(name):
        return True
    if 2 * len(cells.words) >= len(cells):
        return False
    if most_match(TERM, cells):
        # Serial numbers such as P042 have a letter or two, and count up from the start.
        serial = all(word[1:2] == "0" or word[:1] in "PS" for word in cells.words[:8])
        return len({word[:1] for word in cells.words}) > 3 or not (serial or are_consecutive(cells))
    return 4 * sum(bool(DRUG.match(word[:100])) for word in cells.words) >= len(cells.words)


def are_consecutive(cells: Texts) -> bool:
    """Whether most codes share all but their last character with several others."""
    return 4 * len({word[:-1] for word in cells.words}) < len(cells.words)


def value_counts(cells: Cells) -> Ints:
    """Counts the rows that have each of the column's distinct values."""
    values = cells.codes if isinstance(cells, Texts) else cells.values
    return np.unique(values[cells.filled], return_counts=True)[1]


def effective_count(counts: Ints) -> float:
    """Returns the effective number of distinct values: the inverse Simpson index, 1 / Σp²."""
    return float(counts.sum() ** 2 / np.square(counts, dtype=float).sum())


def names_subjects(name: str, cells: Cells) -> bool:
    """Whether the column's name or the form of its values says that it identifies someone."""
    if isinstance(cells, Numbers) and not ID_WORD.search(TWIN.sub("", name)):
        return False
    counts = value_counts(cells)
    if named_as_id(name):
        # Not `phone`, with yes and no.
        return len(counts) > (0 if "name" in name.lower() else 2)
    if len(counts) < 5:
        return False
    if hints_at_id(name) and effective_count(counts) >= 8:
        return True  # fewer are a category, such as `admission_type_id`
    median = np.median(counts)
    if isinstance(cells, Numbers) or median > 40:
        return False
    # Chance does not give categories the same small size.
    uniform = len(counts) >= 8 and 1 < median <= 12 and (counts == median).mean() >= 0.8
    return bool(uniform or most_match(PERSONS_NAME, cells) or most_match(CODE, cells))


def is_long_number(name: str, cells: Cells) -> bool:
    """Whether whole numbers have the form of record numbers: many, long, and all as long."""
    if isinstance(cells, Texts) or cells.date or TIME_NAME.search(name):
        return False
    filled = cells[cells.filled]
    if not len(filled) or filled.values.min() < 10**6 or not is_whole(filled):
        return False
    values, counts = np.unique(filled.values, return_counts=True)
    if len(str(int(values[0]))) != len(str(int(values[-1]))):
        return False
    many = len(values) >= max(10, min(50, len(cells) / 2))
    return bool(many and np.median(counts) <= 40 and np.mean(values % 10 == 0) < 0.5)


def is_repeating_id(name: str, cells: Cells) -> bool:
    is_id = names_subjects(name, cells) or is_long_number(name, cells)
    return is_id and value_counts(cells).max() > 1 and not SHARED.search(name)


def singles_out(cells: Cells) -> bool:
    """Whether each of the column's values belongs to so few rows that they may be names."""
    if isinstance(cells, Numbers):
        return is_row_number(cells)
    counts = value_counts(cells)
    if len(counts) < 10:
        return False
    distinct, rows = effective_count(counts), int(counts.sum())
    return not cells.words or 2 * len(counts) > rows or 20 <= distinct >= rows / 30


def is_row_number(cells: Numbers) -> bool:
    """Whether the values look like row numbers: distinct integers, too dense for measurements."""
    values = cells.values
    if cells.date or not is_whole(cells):
        return False
    span = float(values.max()) - float(values.min()) + 1
    return len(values) ** 2 > 40 * span and len(np.unique(values)) == len(values)


def is_whole(cells: Numbers) -> bool:
    return all(bool((part == part.round()).all()) for part in (cells.values[:100], cells.values))


def most_match(pattern: re.Pattern[str], cells: Texts) -> bool:
    words = cells.words[:: len(cells.words) // 200 + 1]
    return bool(words) and sum(bool(pattern.fullmatch(word[:100])) for word in words) >= 0.8 * len(
        words
    )
