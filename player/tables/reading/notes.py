"""What the reader had to assume or leave out, and how that is said without quoting a cell."""

from dataclasses import dataclass

from copac.common.errors import InputError
from copac.common.phrases import counted


@dataclass(frozen=True)
class Note:
    text: str  # for the report: it may name a column, and has {} for the count, but quotes no cell
    count: int = 0
    thing: str = "cell"
    detail: str = ""  # follows the text in the site's own log, and may quote a cell
    column: str | None = None  # unset if the note is about the whole table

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
