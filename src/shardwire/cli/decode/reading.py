"""One file of `shardwire decode`, as a series of batches."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from shardwire.analysis.messages.extract import extract
from shardwire.batch.core import Batch
from shardwire.batch.functions import decode, encode
from shardwire.batch.streams import iter_delimited, open_stream
from shardwire.cli.decode.framing import is_stream
from shardwire.codec.decoding import Header
from shardwire.codec.frames import Framing
from shardwire.files import when_readable
from shardwire.formats.loading import recognizer_of
from shardwire.formats.registry import FORMATS
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.schema import schema_of
from shardwire.sources.contents import Head
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.source import LocalFile

_SAMPLE = 1 << 20
_BATCH_BYTES = 1 << 20


class Reader(NamedTuple):
    kind: Any
    fields: list[str] | None
    delimited: bool | None
    framing: Framing
    header: Header

    def batches(self, path: str) -> Iterator[Batch]:
        kind, fields, delimited, framing, header = self
        with _opened(path) as file:
            head = Head(file)
            if delimited is None and header is None and Path(path).is_file() and _is_model(kind, path, head):
                yield decode(kind, encode(extract(kind, [path])[0]), fields)
                return
            if delimited is None:
                is_whole = not head.reach(_SAMPLE)
                delimited = is_stream(kind, bytes(head.data), is_whole, header)
            if delimited:
                stream = _Resumed(head, file)
                yield from iter_delimited(kind, stream, _BATCH_BYTES, fields, "mask", framing=framing, header=header)
                return
            head.reach(MAX_MESSAGE_SIZE + 1)
        if head.damage:
            raise ValueError(f"the compressed data is damaged: {head.damage}")
        yield decode(kind, [head.data], fields, "mask", header=header)


class _Resumed(io.RawIOBase):
    """A file from its start, although its head has been read."""

    def __init__(self, head: Head, rest: Any) -> None:
        self._head = io.BytesIO(head.data)
        self._damage = head.damage
        self._rest = rest

    def readinto(self, buffer: Any) -> Any:
        if count := self._head.readinto(buffer):
            return count
        if self._damage:
            raise self._damage
        return when_readable(self._rest, getattr(self._rest, "readinto1", self._rest.readinto), buffer)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    if path == "-":
        yield sys.stdin.buffer
        return
    with open_stream(path) as (file, _):
        yield file


def _is_model(kind: Any, path: str, head: Head) -> bool:
    """Whether the type sits somewhere inside what the file holds."""
    try:
        encoding = recognizer_of(FORMATS).encoding_of(ModelFile(0, path, LocalFile(path), is_named=True), head)
    except UnreadableError as error:
        raise ValueError(str(error)) from None
    if encoding is None or encoding.load or encoding.message is kind:
        return False
    return schema_of(kind) in encoding.selection.schema.reachable
