"""Tells a post that another processor has rounded otherwise from one that is really different."""

from typing import Any

import numpy as np
from google.protobuf.message import Message

RELATIVE_TOLERANCE = 1e-5  # of a field's largest number: some tens of single precision's steps
ABSOLUTE_TOLERANCE = 1e-12  # for a number that should be 0
DIGEST_FIELD = "told"  # of earlier posts, so it changes with their last bits


def differs_only_by_rounding(first: Message, second: Message) -> bool:
    """Returns whether two messages of one kind are equal, but for their numbers' last digits."""
    if first == second:
        return True
    for field in first.DESCRIPTOR.fields:
        if field.has_presence:
            if first.HasField(field.name) != second.HasField(field.name):
                return False
            if not first.HasField(field.name):
                continue
        values = [getattr(message, field.name) for message in (first, second)]
        if values[0] == values[1]:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            return False
        ours, theirs = (list(value) if field.is_repeated else [value] for value in values)
        if len(ours) != len(theirs) or not _match(field, ours, theirs):
            return False
    return True


def _match(field: Any, ours: list[Any], theirs: list[Any]) -> bool:
    """Compares equally many values of one field."""
    if field.message_type:
        return all(map(differs_only_by_rounding, ours, theirs))
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        tolerance = RELATIVE_TOLERANCE * np.abs(theirs).max(initial=0) + ABSOLUTE_TOLERANCE
        return bool(np.allclose(ours, theirs, rtol=0, atol=tolerance))
    is_digest = field.name == DIGEST_FIELD and field.type == field.TYPE_BYTES
    return is_digest or ours == theirs
