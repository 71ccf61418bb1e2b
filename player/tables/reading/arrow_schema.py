"""Finds the durations in the Arrow schema that pandas, Polars and R store in a Parquet file.

Parquet has no type for durations, so they are plain integers there, and only this schema has their
unit. It is a FlatBuffers message, laid out by `Message.fbs` and `Schema.fbs` of Apache Arrow.
"""

import struct
from base64 import b64decode
from dataclasses import dataclass

CONTINUATION = b"\xff\xff\xff\xff"  # this and the message's length come before it
# The numbers of the fields that are read, in their tables.
MESSAGE_HEADER = 2
SCHEMA_FIELDS = 1
FIELD_TYPE_TAG = 2
FIELD_TYPE = 3
DURATION_UNIT = 0
DURATION_TAG = 18
MILLISECONDS = 1  # the default unit; the units are seconds, milli-, micro- and nanoseconds


@dataclass(frozen=True)
class FlatTable:
    """A table in a FlatBuffers message."""

    message: bytes
    start: int

    def number(self, field: int, form: str, default: int) -> int:
        at = self._place(field)
        return self._read(form, at) if at else default

    def table(self, field: int) -> "FlatTable":
        return FlatTable(self.message, self.follow(self._place(field)))

    def tables(self, field: int) -> list["FlatTable"]:
        vector = self.follow(self._place(field))
        places = (vector + 4 * (i + 1) for i in range(self._read("<I", vector)))
        return [FlatTable(self.message, self.follow(at)) for at in places]

    def follow(self, at: int) -> int:
        """Returns the place that the offset at this place points to."""
        return at + self._read("<I", at)

    def _place(self, field: int) -> int:
        """Looks a field up in the table's index. Returns 0 if it was left at its default."""
        index = self.start - self._read("<i", self.start)
        entry = 4 + 2 * field
        if entry >= self._read("<H", index):
            return 0
        offset = self._read("<H", index + entry)
        return self.start + offset if offset else 0

    def _read(self, form: str, at: int) -> int:
        try:
            return int(struct.unpack_from(form, self.message, at)[0])
        except struct.error as error:
            raise ValueError(error) from None


def duration_ticks(encoded: bytes) -> dict[int, int]:
    """Returns how many of its units make a second, for each column of durations by its index.

    Raises `ValueError` if the schema is damaged.
    """
    message = b64decode(encoded).removeprefix(CONTINUATION)[4:]
    root = FlatTable(message, FlatTable(message, 0).follow(0))
    ticks = {}
    for j, field in enumerate(root.table(MESSAGE_HEADER).tables(SCHEMA_FIELDS)):
        if field.number(FIELD_TYPE_TAG, "<B", 0) == DURATION_TAG:
            unit = field.table(FIELD_TYPE).number(DURATION_UNIT, "<H", MILLISECONDS)
            if unit > 3:
                raise ValueError("a duration has no known unit")
            ticks[j] = 1000**unit
    return ticks
