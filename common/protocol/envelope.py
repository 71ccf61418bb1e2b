"""Posts and replies in and out of their envelopes, and what any message holds."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

from google.protobuf.message import Message

from copac.common import pb
from copac.common.errors import MalformedError

E = TypeVar("E", pb.Post, pb.Reply)
M = TypeVar("M", bound=Message)


def wrap(message: Message, envelope: type[E]) -> E:
    """Puts a message in a `Post` or a `Reply`, by way of its family's envelope if it has one."""
    outer = envelope()
    inner: Message = outer
    for field in _paths(envelope.DESCRIPTOR)[message.DESCRIPTOR]:
        inner = getattr(inner, field)
    inner.SetInParent()
    inner.MergeFrom(message)
    return outer


def unwrap(message: Message) -> Message:
    """Returns the message inside a post or a reply."""
    while _is_envelope(message.DESCRIPTOR):
        field = message.WhichOneof("body")
        if field is None:
            raise MalformedError("a message is empty, or of a kind that this version does not know")
        message = getattr(message, field)
    return message


def rows_in(message: Message) -> int:
    """Counts the rows of a table that a message holds, at any depth."""
    return sum(rows.count for rows in _find_rows(message))


def without_rows(message: M) -> M:
    """Returns a copy that keeps the counts of its rows and none of their cells."""
    copy = type(message)()
    copy.CopyFrom(message)
    for rows in _find_rows(copy):
        rows.ClearField("cells")
    return copy


def is_finite(message: Message) -> bool:
    """Whether every number in a message is finite, at any depth."""
    for field, value in message.ListFields():
        values = value if field.is_repeated else (value,)
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            if not all(map(math.isfinite, values)):
                return False
        elif field.message_type and not all(map(is_finite, values)):
            return False
    return True


def _find_rows(message: Message) -> Iterator[pb.Rows]:
    if isinstance(message, pb.Rows):
        yield message
    for field, value in message.ListFields():
        if field.message_type and _may_hold_rows(field.message_type):
            for part in value if field.is_repeated else (value,):
                yield from _find_rows(part)


@cache
def _may_hold_rows(kind: Any, outer: tuple[Any, ...] = ()) -> bool:
    """Whether `Rows` can occur in a kind of message. `outer` has the kinds being searched."""
    if kind is pb.Rows.DESCRIPTOR:
        return True
    searched = (*outer, kind)  # a kind may hold itself
    inner_kinds = {field.message_type for field in kind.fields if field.message_type}
    return any(_may_hold_rows(inner, searched) for inner in inner_kinds if inner not in searched)


@cache
def _is_envelope(kind: Any) -> bool:
    return kind.name.endswith(("Post", "Reply")) and "body" in kind.oneofs_by_name


@cache
def _paths(envelope: Any) -> dict[Any, tuple[str, ...]]:
    """Returns the fields that lead from an envelope to each kind of message inside it."""
    if not _is_envelope(envelope):
        return {envelope: ()}
    return {
        kind: (field.name, *path)
        for field in envelope.oneofs_by_name["body"].fields
        for kind, path in _paths(field.message_type).items()
    }


def erased(reply: pb.Reply) -> pb.Reply:
    """Returns a reply's kind and size, without its content."""
    kind = type(unwrap(reply)).__name__
    return pb.Reply(erased=pb.Erased(kind=kind, bytes=reply.ByteSize(), rows=rows_in(reply)))
