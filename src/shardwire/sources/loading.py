"""Opens files and decodes them, many at a time. A file that fails gets a cause and stops no other."""

import gzip
import mmap
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from shardwire.batch.core import Batch
from shardwire.batch.functions import decode
from shardwire.files import is_gzip
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.sources import kinds
from shardwire.sources.finding import ModelFile
from shardwire.sources.kinds import Format, UnreadableError

_MAPPED_FROM = 1 << 20  # Smaller files are quicker to read whole.
_GROUP_BYTES = 1 << 26
_GROUP_MAPS = 64  # Each map holds a file descriptor.
_GROUP_FILES = 4096
_TOO_LARGE = "the file is larger than protobuf's limit of 2 GiB: save the weights as external data"

# For each text format: from an open file to the messages in it, serialized.
Converters = Mapping[Format, Callable[[ModelFile, IO[bytes]], list[bytes]]]


class Group(NamedTuple):
    """Files of one format. Row i of the batch came from `files[i]`; a log may give several rows."""

    format: Format
    files: list[ModelFile]
    batch: Batch

    def keeping(self, is_good: Iterable[bool], detail: str) -> "Group":
        """Fails the other files."""
        for file, good in zip(self.files, is_good, strict=True):
            if not good:
                file.fail(detail)
        return self.still_ok()

    def still_ok(self) -> "Group":
        rows = [row for row, file in enumerate(self.files) if file.status == "ok"]
        return (
            self
            if len(rows) == len(self.files)
            else Group(self.format, [self.files[r] for r in rows], self.batch[rows])
        )


def load_groups(
    files: Iterable[ModelFile], converters: Converters, fields: Mapping[type, list[str]] | None = None
) -> Iterator[Group]:
    """Decodes the files that are still `ok`, and records on each what became of it."""
    waiting: dict[Format, list[tuple[ModelFile, Any]]] = {}
    size = maps = count = 0
    for file in files:
        if file.status == "ok" and (opened := _open(file, converters)):
            form, payloads = opened
            waiting.setdefault(form, []).extend((file, payload) for payload in payloads)
            size += sum(map(len, payloads))
            maps += isinstance(payloads[0], mmap.mmap)
            count += 1
        if size > _GROUP_BYTES or maps >= _GROUP_MAPS or count >= _GROUP_FILES:
            yield from _decode_all(waiting, fields or {})
            size = maps = count = 0
    yield from _decode_all(waiting, fields or {})


def _decode_all(
    waiting: dict[Format, list[tuple[ModelFile, Any]]], fields: Mapping[type, list[str]]
) -> Iterator[Group]:
    for form in list(waiting):
        files = [file for file, _ in waiting[form]]
        batch = decode(form.root, [payload for _, payload in waiting.pop(form)], fields.get(form.root), "mask")
        for error in batch.errors:
            files[error.row].fail(error.detail)
        if (group := Group(form, files, batch).still_ok()).files:
            yield group


def _open(file: ModelFile, converters: Converters) -> tuple[Format, list[Any]] | None:
    try:
        if os.path.isdir(file.location):
            os.listdir(file.location)  # Only a folder that cannot be listed comes this far.
        opened = _read(file, converters) if kinds.is_candidate(file) else None
    except ImportError as error:
        file.skip(str(error))
        file.needs_install = True
        return None
    except (UnreadableError, OSError, EOFError, zlib.error) as error:
        promised = kinds.promised_format(file)
        file.kind = file.kind or (promised and promised.kind)
        is_damage = not isinstance(error, UnreadableError) and not getattr(error, "errno", None)
        file.fail(f"the gzip data is damaged: {error}" if is_damage else getattr(error, "strerror", None) or str(error))
        return None
    if opened is None and file.status == "ok":
        file.kind = None
        file.skip("not an ONNX model, an HLO module or a TensorFlow clustering result")
    return opened


def _read(file: ModelFile, converters: Converters) -> tuple[Format, list[Any]] | None:
    info = os.stat(file.location)
    is_regular = stat.S_ISREG(info.st_mode)
    if not is_regular and not (file.is_named and stat.S_ISFIFO(info.st_mode)):
        return None
    stream: Any
    with gzip.open(file.location) if is_gzip(file.location) else open(file.location, "rb") as stream:
        head = stream.read(kinds.HEAD_SIZE)
        form = kinds.format_of(file, head)
        if form is None or (form.is_text and form not in converters):
            return None
        file.kind = form.kind
        if is_regular and (form.is_text or not is_gzip(file.location)):
            stream.seek(0)
            payloads = converters[form](file, stream) if form.is_text else [_contents(stream, info.st_size)]
        else:
            with tempfile.SpooledTemporaryFile(_MAPPED_FROM) as spool:
                size = _spool(head, stream, spool)
                payloads = converters[form](file, spool) if form.is_text else [_contents(spool, size)]
    return (form, payloads) if payloads else None


def _spool(head: bytes, stream: Any, spool: IO[bytes]) -> int:
    """Large contents go to disk, where they can be mapped like any other file."""
    size = spool.write(head)
    while size <= MAX_MESSAGE_SIZE and (part := stream.read(_MAPPED_FROM)):
        size += spool.write(part)
    spool.seek(0)
    return size


def _contents(stream: Any, size: int) -> bytes | mmap.mmap:
    if size > MAX_MESSAGE_SIZE:
        raise UnreadableError(_TOO_LARGE)
    if size <= _MAPPED_FROM:
        return bytes(stream.read())
    mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_RANDOM"):
        mapped.madvise(mmap.MADV_RANDOM)  # Reading ahead would fetch the weights.
    return mapped
