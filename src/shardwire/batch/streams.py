"""Reading and writing streams of length-delimited messages."""

import contextlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from shardwire.batch.core import Batch
from shardwire.batch.functions import OnError, concat, whole_records
from shardwire.batch.validity import Validity
from shardwire.codec.decoding import Header, decode_records
from shardwire.codec.encoding import encode_records
from shardwire.codec.errors import DecodeError
from shardwire.codec.frames import FrameInput, Frames, Framing, is_fixed, with_fixed_lengths
from shardwire.columns import Records
from shardwire.compression import compression_to_read, replacing_compressed
from shardwire.files import PathLike, flush, open_binary, shown_path, write_all
from shardwire.remote import is_url
from shardwire.schema import Selection, schema_of


def read_delimited(
    message_type: Any,
    source: Any,
    fields: Iterable[str] | None = None,
    on_error: OnError = "raise",
    threads: int | None = None,
    framing: Framing = "varint",
    header: Header = None,
) -> Batch:
    """Decodes a whole stream from a path or URL, a binary file or a buffer. A cut frame is one bad row.

    Each message comes after its length: a varint, or with `framing="fixed32"` four bytes, big-endian.
    """
    selection = Selection.of(schema_of(message_type), fields)
    with _frames_of(source, framing) as frames:
        return _read(selection, FrameInput(frames), on_error, threads, header)


def iter_delimited(
    message_type: Any,
    source: Any,
    batch_bytes: int = 1 << 24,
    fields: Iterable[str] | None = None,
    on_error: OnError = "raise",
    threads: int | None = None,
    framing: Framing = "varint",
    header: Header = None,
) -> Iterator[Batch]:
    """Like `read_delimited`, in bounded memory: each batch comes from about `batch_bytes` of the stream."""
    if batch_bytes < 1:
        raise ValueError(f"batch_bytes must be at least 1, not {batch_bytes}")
    is_fixed(framing)  # A wrong name is refused now, and not at the first batch.
    selection = Selection.of(schema_of(message_type), fields)

    def batches() -> Iterator[Batch]:
        with _frames_of(source, framing) as frames:
            while not frames.is_done:
                if len(batch := _read(selection, FrameInput(frames, int(batch_bytes)), on_error, threads, header)):
                    yield batch

    return batches()


def _read(selection: Selection, source: FrameInput, on_error: OnError, threads: int | None, header: Header) -> Batch:
    try:
        records, faults = decode_records(selection, source, on_error, threads, header)
        batch, cut = Batch(records, Validity.of_faults(faults, on_error)), source.cut_frame(selection.schema.name)
        if cut and on_error == "raise":
            raise cut
    except DecodeError as error:
        raise error.moved(source.first_frame + error.row) from None
    return concat([batch, Batch(Records(selection, 1, {}), Validity.of_errors([cut.moved(0)]))]) if cut else batch


@contextlib.contextmanager
def _frames_of(source: Any, framing: Framing) -> Iterator[Frames]:
    if isinstance(source, io.TextIOBase):
        raise TypeError("open the file in binary mode")
    if isinstance(source, str | os.PathLike):
        with open_stream(source) as (file, size):
            yield Frames(file, framing, shown_path(source), size)
        return
    name = getattr(source, "name", "")
    with contextlib.closing(Frames(source, framing, name if isinstance(name, str) else "")) as frames:
        yield frames


@contextlib.contextmanager
def open_stream(path: PathLike) -> Iterator[tuple[Any, int]]:
    """The file's contents, decompressed, and their size if it is known, or else 0."""
    with open_binary(path) as file:
        compression = compression_to_read(path, file.peek())
        if compression is None:
            yield file, 0 if is_url(path) else os.fstat(file.fileno()).st_size
            return
        with compression.reader(file) as contents:
            yield contents, 0


def write_delimited(
    target: Any,
    batch: Batch | Iterable[Batch],
    packed: bool = False,
    threads: int | None = None,
    framing: Framing = "varint",
) -> int:
    """Writes one batch, or a series of them, to a path, a binary file or a `bytearray`.

    A path gets the whole stream or stays as it was, and is compressed as its name says. Returns the number of messages.
    """
    count, has_fixed_lengths = 0, is_fixed(framing)
    with _writer_to(target) as write:
        for part in batch if isinstance(batch, Iterable) and not isinstance(batch, Batch) else [batch]:
            payloads = encode_records(whole_records(part), packed=packed, framed=not has_fixed_lengths, threads=threads)
            write((with_fixed_lengths(payloads) if has_fixed_lengths else payloads.data).data)
            count += len(part)
    return count


@contextlib.contextmanager
def _writer_to(target: Any) -> Iterator[Callable[[memoryview], None]]:
    if isinstance(target, bytearray):
        yield target.extend
    elif isinstance(target, str | os.PathLike):
        with replacing_compressed(target) as sink:
            yield partial(write_all, sink)
    elif hasattr(target, "write") and not isinstance(target, io.TextIOBase):
        yield partial(write_all, target)
        if isinstance(target, io.BufferedWriter):  # Closing a non-blocking one would drop what it still holds.
            flush(target)
    else:
        raise TypeError(f"the target must be a path, a binary file or a bytearray, not {type(target).__name__}")
