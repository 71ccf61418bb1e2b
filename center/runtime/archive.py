"""Rewrites an earlier release's blackboards as JSON, using that release's own messages.

A release's messages are frozen in a descriptor set beside this file. This command, in a checkout
of the release, makes one:

    python -m grpc_tools.protoc -Iproto --include_imports \\
        --descriptor_set_out=wire-0.2.0.binpb proto/copac/common/wire/center.proto
"""

import json
from importlib.resources import files
from sqlite3 import Connection
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from copac.common import pb
from copac.common.errors import MalformedError
from copac.common.protocol.envelope import unwrap

VERBS = ("told", "asked", "replied")  # the fields of an entry that hold a post or a reply
HEADER = ("position", "round", "step", "sites")  # the fields that an archived entry keeps


class FrozenMessages:
    """The wire messages of an earlier release, in a pool apart from the current ones."""

    def __init__(self, release: str) -> None:
        data = files("copac.center.runtime").joinpath(f"wire-{release}.binpb").read_bytes()
        self._pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(data).file:
            self._pool.Add(file)
        self._entry = self._message_class("copac.v1.Entry")

    def entry(self, data: bytes) -> Any:
        """Decodes an entry that the release stored."""
        return self._entry.FromString(data)

    def query(self, name: str) -> Any | None:
        """Returns the `query` option that the release declared on a message, if it had one."""
        try:
            message = self._pool.FindMessageTypeByName(f"copac.v1.{name}")
        except KeyError:
            return None
        # `GetOptions` decodes the option with the current `Query`, so decode it again.
        data = message.GetOptions().SerializeToString()
        options = self._message_class("google.protobuf.MessageOptions").FromString(data)
        return options.Extensions[self._pool.FindExtensionByName("copac.v1.query")]

    def _message_class(self, name: str) -> Any:
        return GetMessageClass(self._pool.FindMessageTypeByName(name))


def archive_blackboards(db: Connection, messages: FrozenMessages) -> None:
    """Turns every stored post and reply into an `Archived`, with one entry in memory at a time."""
    following = "SELECT rowid, entry FROM entries WHERE rowid > ? ORDER BY rowid LIMIT 1"
    rowid = 0
    while row := db.execute(following, (rowid,)).fetchone():
        rowid, data = row
        entry = messages.entry(data)
        if entry.WhichOneof("body") in VERBS:
            archived = _archived(entry).SerializeToString()
            db.execute("UPDATE entries SET entry = ? WHERE rowid = ?", (archived, rowid))


def _archived(old: Any) -> pb.Entry:
    verb = old.WhichOneof("body")
    fields = MessageToDict(old, preserving_proto_field_name=True)
    content = {name: value for name, value in fields.items() if name not in HEADER}
    archived = pb.Archived(
        verb=verb, kind=_kind(getattr(old, verb)), json=json.dumps(content, separators=(",", ":"))
    )
    return pb.Entry(
        position=old.position, round=old.round, step=old.step, sites=old.sites, archived=archived
    )


def _kind(envelope: Message) -> str:
    """Names the message inside a post or a reply. An empty one has no name."""
    try:
        return type(unwrap(envelope)).__name__
    except MalformedError:
        return ""
