"""The one place where model files are opened."""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

from shardwire.codec.skimming import read_selected
from shardwire.columns.arrays import Array
from shardwire.compression import DAMAGE, Compression, compression_to_read, without_compression
from shardwire.files import read_some, text_of
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.schema import Selection
from shardwire.sources.file import ModelFile, UnreadableError

_FIRST_READ, _LARGEST_READ = 1 << 12, 1 << 16
_SMALL_FILE = 1 << 20  # quicker to read whole
_TOO_LARGE = "the file is larger than protobuf's limit of 2 GiB: save the weights as external data"
TEXT_TOO_LARGE = "the text is larger than the limit of 2 GiB: save the model as a binary proto"
_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```).*|/\*(?s:.*?)\*/)*+")
_CODE_FENCE = re.compile(r"(?m)^```\w*[ \t]*$")


def without_preamble(text: str) -> str:
    """Without the blank lines, comments and code fence at its start."""
    return _PREAMBLE.sub("", text, count=1)


class Head:
    """The start of a file, read only as far as it is looked at."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.data = bytearray()
        self.damage: Exception | None = None  # what ended a compressed file early
        self.reach(_FIRST_READ)

    def reach(self, size: int) -> bool:
        """Whether the file has that many bytes."""
        while len(self.data) < size and self._stream is not None:
            try:
                part = read_some(self._stream, min(max(size - len(self.data), _FIRST_READ), _LARGEST_READ))
            except DAMAGE as error:
                if getattr(error, "errno", None):
                    raise
                part, self.damage = b"", error
            self.data += part
            if not part:
                self._stream = None
        return len(self.data) >= size

    @cached_property
    def beginnings(self) -> tuple[str, str]:
        """The text from its first word on, and from its very start: what looks like a comment may tell a format."""
        with text_of(io.BytesIO(self.data)) as decoded:
            text = decoded.read()
        return without_preamble(text), text

    @property
    def text(self) -> str:
        return self.beginnings[0]


class Contents:
    """An open file, decompressed."""

    def __init__(self, stream: Any, size: int | None, can_seek: bool, cleanup: contextlib.ExitStack) -> None:
        self.head = Head(stream)
        self._stream = stream
        self._size = size
        self._can_seek = can_seek
        self._cleanup = cleanup

    def stream(self) -> IO[bytes]:
        """At its start. It can seek, though backwards that may be slow."""
        if not self._can_seek:
            self._spool()
        stream: IO[bytes] = self._stream
        stream.seek(0)
        return stream

    def start(self, size: int) -> bytes:
        """Up to that many bytes. Of a pipe, only what has been looked at."""
        return self.stream().read(size) if self._can_seek else bytes(self.head.data)

    def message(self, selection: Selection) -> bytes | Array:
        """All of it, but for long fields that are not selected."""
        size = self._spool() if self._size is None else self._size
        if size > MAX_MESSAGE_SIZE:
            raise UnreadableError(_TOO_LARGE)
        return self.stream().read() if size <= _SMALL_FILE else read_selected(selection, self.stream(), size)

    def text(self) -> str:
        """All of it, without what copying from a web page adds."""
        stream = self.stream()
        stream.seek(MAX_MESSAGE_SIZE)  # This takes no memory, even in a compressed file.
        if stream.read(1):
            raise UnreadableError(TEXT_TOO_LARGE)
        with text_of(stream) as decoded:
            text = decoded.read().replace("\u00a0", " ")
        return _CODE_FENCE.sub("", text) if "`" in text else text

    def _spool(self) -> int:
        """Large contents go to a temporary file, where they can be stepped over as in any other."""
        if self.head.damage:
            raise self.head.damage
        spool = self._cleanup.enter_context(tempfile.SpooledTemporaryFile(_SMALL_FILE))  # noqa: SIM115
        size = spool.write(self.head.data)
        while size <= MAX_MESSAGE_SIZE and (part := self._stream.read(_SMALL_FILE)):
            size += spool.write(part)
        if size > MAX_MESSAGE_SIZE:
            raise UnreadableError(_TOO_LARGE)
        self._stream, self._size, self._can_seek = spool, size, True
        return size


@contextlib.contextmanager
def opened(file: ModelFile) -> Iterator[Contents | None]:
    """None for a device, or for a pipe that was not named: reading it might never end."""
    status = file.source.status()
    if not status.is_regular and not (status.is_pipe and file.is_named):
        yield None
        return
    with contextlib.ExitStack() as cleanup:
        stream: Any = cleanup.enter_context(file.source.open())
        size = status.size if status.is_regular and status.has_size else None
        can_seek = status.is_regular
        if compression := _compression_of(file, stream):
            stream, size = cleanup.enter_context(compression.reader(stream)), None
            can_seek &= stream.seekable()
        yield Contents(stream, size, can_seek, cleanup)


def _compression_of(file: ModelFile, stream: Any) -> Compression | None:
    if without_compression(file.own_name) == file.own_name:
        return None
    return compression_to_read(file.own_name, stream.peek() if hasattr(stream, "peek") else stream.getvalue()[:8])
