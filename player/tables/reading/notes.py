"""What the reader had to assume or leave out."""

from dataclasses import dataclass

from copac.common.phrases import counted


@dataclass(frozen=True)
class Note:
    text: str  # for the report: it may name a column, and has {} for the count, but quotes no cell
    count: int = 0
    thing: str = "cell"
    detail: str = ""  # follows the text in the site's own log, and may quote a cell

    def __str__(self) -> str:
        return self.text.replace("{}", counted(self.count, self.thing)) + self.detail

    def public(self, min_group: int) -> str:
        """Returns the text for the report, which gives no count under `min_group`."""
        few = "fewer than " * (self.count < min_group)
        return self.text.replace("{}", few + counted(max(self.count, min_group), self.thing))
