"""What the reader had to assume or leave out, and how that is said without quoting a cell."""

from dataclasses import dataclass

from copac.common.errors import InputError
from copac.common.phrases import counted

LONGEST_QUOTE = 40  # characters of a cell


@dataclass(frozen=True)
class Note:
    text: str  # for the report: it may name a column, and has {} for the count, but quotes no cell
    count: int = 0
    thing: str = "cell"
    detail: str = ""  # follows the text in the site's own log, and may quote a cell
    column: str | None = None  # unset if the note is about the whole table
    only_as_numbers: bool = False  # it is untrue where a job takes the column for categories

    def __str__(self) -> str:
        return self.text.replace("{}", counted(self.count, self.thing)) + self.detail

    def public(self, min_group: int) -> str:
        """Returns the text for the report, which gives no count under `min_group`."""
        if self.count < min_group:
            return self.text.replace("{}", f"fewer than {counted(min_group, self.thing)}")
        return self.text.replace("{}", counted(self.count, self.thing))


class CellError(InputError):
    """An error that quotes a cell. Only its `public` wording may leave the site."""

    def __init__(self, message: str, public: str) -> None:
        super().__init__(message)
        self.public = public


def note_on_rows(text: str, rows: list[int]) -> Note:
    """Returns a note that counts some rows, and in the site's log gives the first one's number."""
    return Note(text, len(rows), "row", f", first at row {rows[0]}")


def quoted(cell: str, row: int) -> str:
    """Words a cell and its place for a message that stays at the site."""
    return f"{cell[:LONGEST_QUOTE]!r} at row {row}"
