"""Detects columns that look like identifiers, by their name or by their values alone."""

import re
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Ints
from copac.common.data.cells import Cells, Numbers, Texts
from copac.player.tables.reading.codes import TERMS_NAME, TIME_NAME
from copac.player.tables.subjects import raw_values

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
LONGEST_MATCHED = 100  # characters of a word that a pattern is tried on


@dataclass(frozen=True)
class IdSigns:
    """What makes a column's values look like identifiers."""

    fewest_values: int = 5  # distinct ones, for their form or their counts to say anything
    most_categories: float = 8  # effective values; fewer are a category, as `admission_type_id` is
    most_rows: int = 40  # that a subject typically has
    # Chance does not give categories the same small size.
    uniform_values: int = 8  # distinct ones, at least
    uniform_rows: int = 12  # that each has, at most
    uniform_share: float = 0.8  # of the values, which have just as many rows
    sampled_words: int = 200  # on which a pattern is tried
    matching_share: float = 0.8  # of those, which must match it
    # Record numbers.
    smallest_record: int = 10**6
    fewest_records: int = 10  # distinct ones
    enough_records: int = 50  # distinct ones, however many the rows
    # Text whose values each have few rows.
    fewest_names: int = 10  # distinct ones
    many_names: float = 20  # effective values
    rows_a_name: float = 30  # the most rows for each of those
    row_numbers: float = 40  # rows² over the range; by chance, half as many pairs would be equal


@dataclass(frozen=True)
class TermSigns:
    """What makes a column's values look like the terms of a clinical vocabulary."""

    initials: int = 4  # different first letters, which serial numbers do not have
    first_codes: int = 8  # that show whether the codes count up from the start
    run: int = 4  # codes are consecutive if more than so many share all but their last character
    drug_share: float = 0.25  # of the words, which must have a generic drug's ending


IDS = IdSigns()
TERMS = TermSigns()


def bare_name(name: str) -> str:
    """Returns a name's letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name.lower())


def named_as_id(name: str) -> bool:
    """Tells whether the name is one that identifiers have, such as `mrn` or `surname`."""
    return bool(PERSONAL.fullmatch(bare_name(TWIN.sub("", name))))


def is_subject_id(name: str) -> bool:
    """Tells whether the name says that each subject has one such id, unlike a phone number."""
    return bool(SUBJECT_ID.fullmatch(bare_name(name)))


def has_id_word(name: str) -> bool:
    return bool(ID_WORD.search(TWIN.sub("", name)))


def hints_at_id(name: str) -> bool:
    """Tells whether the name may be an identifier's, as `ward_id` may."""
    return named_as_id(name) or has_id_word(name)


def are_terms(name: str, cells: Cells) -> bool:
    """Tells whether the column holds a vocabulary's terms, such as diagnosis codes or drugs."""
    if isinstance(cells, Numbers) or not cells.words or named_as_id(name):
        return False
    if hints_at_id(name):
        return "concept" in name.lower()  # OMOP's name for a term
    if TERMS_NAME.search(name):
        return True
    if 2 * len(cells.words) >= len(cells):
        return False
    if most_match(TERM, cells):
        return not are_serial_codes(cells.words)
    drugs = sum(bool(DRUG.match(word[:LONGEST_MATCHED])) for word in cells.words)
    return drugs >= TERMS.drug_share * len(cells.words)


def are_serial_codes(words: tuple[str, ...]) -> bool:
    """Tells serial numbers such as P042 from diagnosis codes, which have the same form.

    They have a letter or two, and count up from the start, or lie in runs.
    """
    if len({word[:1] for word in words}) >= TERMS.initials:
        return False
    # P and S stand for patient and subject.
    if all(word[1:2] == "0" or word[:1] in "PS" for word in words[: TERMS.first_codes]):
        return True
    return TERMS.run * len({word[:-1] for word in words}) < len(words)


def value_counts(cells: Cells) -> Ints:
    """Counts the rows that have each of the column's distinct values."""
    return np.unique(raw_values(cells)[cells.filled], return_counts=True)[1]


def effective_count(counts: Ints) -> float:
    """Returns the effective number of distinct values: the inverse Simpson index, 1 / Σp²."""
    return float(counts.sum() ** 2 / np.square(counts, dtype=float).sum())


def names_subjects(name: str, cells: Cells) -> bool:
    """Tells whether the column's name or the form of its values says that it identifies someone."""
    if isinstance(cells, Numbers) and not has_id_word(name):
        return False
    counts = value_counts(cells)
    if named_as_id(name):
        if "name" in name.lower():
            return len(counts) > 0
        return len(counts) > 2  # not `phone`, with yes and no
    if len(counts) < IDS.fewest_values:
        return False
    if hints_at_id(name) and effective_count(counts) >= IDS.most_categories:
        return True
    if isinstance(cells, Numbers) or np.median(counts) > IDS.most_rows:
        return False
    return are_uniform(counts) or most_match(PERSONS_NAME, cells) or most_match(CODE, cells)


def are_uniform(counts: Ints) -> bool:
    """Tells whether the values have the same few rows each, as subjects with fixed visits do."""
    usual = np.median(counts)
    if len(counts) < IDS.uniform_values or not 1 < usual <= IDS.uniform_rows:
        return False
    return bool((counts == usual).mean() >= IDS.uniform_share)


def is_long_number(name: str, cells: Cells) -> bool:
    """Tells whether whole numbers have the form of record numbers: many, long, and all as long."""
    if isinstance(cells, Texts) or cells.date or TIME_NAME.search(name):
        return False
    filled = cells[cells.filled]
    if not len(filled) or filled.values.min() < IDS.smallest_record or not is_whole(filled):
        return False
    values, counts = np.unique(filled.values, return_counts=True)
    if len(str(int(values[0]))) != len(str(int(values[-1]))):
        return False
    are_many = len(values) >= max(IDS.fewest_records, min(IDS.enough_records, len(cells) / 2))
    are_round = np.mean(values % 10 == 0) >= 0.5  # as amounts of money are
    return bool(are_many and np.median(counts) <= IDS.most_rows and not are_round)


def is_repeating_id(name: str, cells: Cells) -> bool:
    """Tells whether the column is an identifier that shows one subject in several rows."""
    is_id = names_subjects(name, cells) or is_long_number(name, cells)
    return is_id and value_counts(cells).max() > 1 and not SHARED.search(name)


def singles_out(cells: Cells) -> bool:
    """Tells whether each of the column's values belongs to so few rows that they may be names."""
    if isinstance(cells, Numbers):
        return is_row_number(cells)
    counts = value_counts(cells)
    if len(counts) < IDS.fewest_names:
        return False
    rows = int(counts.sum())
    if not cells.words or 2 * len(counts) > rows:  # too many to keep, or mostly unique
        return True
    return effective_count(counts) >= max(IDS.many_names, rows / IDS.rows_a_name)


def is_row_number(cells: Numbers) -> bool:
    """Tells whether the values are distinct integers that lie too densely for measurements."""
    values = cells.values
    if cells.date or not is_whole(cells):
        return False
    span = float(values.max()) - float(values.min()) + 1
    return len(values) ** 2 > IDS.row_numbers * span and len(np.unique(values)) == len(values)


def is_whole(cells: Numbers) -> bool:
    """Tells whether every cell has a whole number. The first few rule most columns out quickly."""
    first = cells.values[:100]
    return bool((first == first.round()).all() and (cells.values == cells.values.round()).all())


def most_match(pattern: re.Pattern[str], cells: Texts) -> bool:
    words = cells.words[:: len(cells.words) // IDS.sampled_words + 1]
    matches = sum(bool(pattern.fullmatch(word[:LONGEST_MATCHED])) for word in words)
    return matches > 0 and matches >= IDS.matching_share * len(words)
