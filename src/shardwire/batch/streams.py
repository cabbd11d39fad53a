"""Reading and writing streams of varint-length-delimited messages."""

import contextlib
import gzip
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

from shardwire.batch.core import Batch
from shardwire.batch.functions import OnError, concat, whole_records
from shardwire.batch.validity import Validity
from shardwire.codec.decoding import decode_records
from shardwire.codec.encoding import encode_records
from shardwire.codec.errors import DecodeError
from shardwire.codec.frames import FrameInput, Frames
from shardwire.columns import Records
from shardwire.files import is_gzip, replacing
from shardwire.schema import Selection, schema_of


def read_delimited(
    message_type: Any,
    source: Any,
    fields: Iterable[str] | None = None,
    on_error: OnError = "raise",
    threads: int | None = None,
) -> Batch:
    """Decodes a whole stream from a path (`.gz` too), a binary file or a buffer. A cut frame is one bad row."""
    selection = Selection.of(schema_of(message_type), fields)
    with _frames_of(source) as frames:
        return _read(selection, FrameInput(frames), on_error, threads)


def iter_delimited(
    message_type: Any,
    source: Any,
    batch_bytes: int = 1 << 24,
    fields: Iterable[str] | None = None,
    on_error: OnError = "raise",
    threads: int | None = None,
) -> Iterator[Batch]:
    """Like `read_delimited`, in bounded memory: each batch comes from about `batch_bytes` of the stream."""
    if batch_bytes < 1:
        raise ValueError(f"batch_bytes must be at least 1, not {batch_bytes}")
    selection = Selection.of(schema_of(message_type), fields)

    def batches() -> Iterator[Batch]:
        with _frames_of(source) as frames:
            while not frames.is_done:
                if len(batch := _read(selection, FrameInput(frames, int(batch_bytes)), on_error, threads)):
                    yield batch

    return batches()


def _read(selection: Selection, source: FrameInput, on_error: OnError, threads: int | None) -> Batch:
    try:
        records, faults = decode_records(selection, source, on_error, threads)
        batch, cut = Batch(records, Validity.of_faults(faults)), source.cut_frame(selection.schema.name)
        if cut and on_error == "raise":
            raise cut
    except DecodeError as error:
        raise error.moved(source.first_frame + error.row) from None
    return concat([batch, Batch(Records(selection, 1, {}), Validity.of_errors([cut.moved(0)]))]) if cut else batch


@contextlib.contextmanager
def _frames_of(source: Any) -> Iterator[Frames]:
    if isinstance(source, io.TextIOBase):
        raise TypeError("open the file in binary mode")
    if not isinstance(source, str | os.PathLike):
        yield Frames(source, name if isinstance(name := getattr(source, "name", ""), str) else "")
        return
    with gzip.open(source) if is_gzip(source) else open(source, "rb", buffering=0) as file:
        yield Frames(file, os.fsdecode(source), 0 if is_gzip(source) else os.fstat(file.fileno()).st_size)


def write_delimited(
    target: Any, batch: Batch | Iterable[Batch], packed: bool = False, threads: int | None = None
) -> int:
    """Writes one batch, or a series of them, to a path (`.gz` too), a binary file or a `bytearray`.

    A path gets the whole stream or stays as it was. Returns the number of messages.
    """
    count = 0
    with _writer_to(target) as write:
        for part in batch if isinstance(batch, Iterable) and not isinstance(batch, Batch) else [batch]:
            data = encode_records(whole_records(part), packed=packed, framed=True, threads=threads).data.data
            while data:  # An unbuffered file may take only a part.
                written = write(data)
                data = data[len(data) if written is None else written :]
            count += len(part)
    return count


@contextlib.contextmanager
def _writer_to(target: Any) -> Iterator[Any]:
    if isinstance(target, bytearray):
        yield target.extend
    elif isinstance(target, str | os.PathLike):
        with replacing(target) as file:
            if is_gzip(target):
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed:
                    yield compressed.write
            else:
                yield file.write
    elif hasattr(target, "write") and not isinstance(target, io.TextIOBase):
        yield target.write
    else:
        raise TypeError(f"the target must be a path, a binary file or a bytearray, not {type(target).__name__}")
