"""Opens files and decodes them, many at a time. A file that fails gets a cause and stops no other."""

import contextlib
import gzip
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from shardwire.batch.core import Batch
from shardwire.batch.functions import decode
from shardwire.codec.skimming import read_selected
from shardwire.columns.arrays import Array
from shardwire.compression import DAMAGE, is_gzip
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.schema import Selection, schema_of
from shardwire.sources import kinds
from shardwire.sources.finding import ModelFile
from shardwire.sources.kinds import Format, UnreadableError
from shardwire.sources.signatures import Head
from shardwire.sources.walking import leads_nowhere

_SMALL_FILE = 1 << 20  # quicker to read whole
_GROUP_BYTES = 1 << 26
_GROUP_FILES = 4096
_TOO_LARGE = "the file is larger than protobuf's limit of 2 GiB: save the weights as external data"

# For each text format: from an open file to the messages in it, serialized.
Converters = Mapping[Format, Callable[[ModelFile, IO[bytes]], list[bytes]]]
Fields = Mapping[type, list[str]]  # what to decode of each root type, where not all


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


def load_groups(files: Iterable[ModelFile], converters: Converters, fields: Fields) -> Iterator[Group]:
    """Decodes the files that are still `ok`, and records on each what became of it."""
    waiting: dict[Format, list[tuple[ModelFile, Any]]] = {}
    size = count = 0
    for file in files:
        if file.status == "ok" and (opened := _open(file, converters, fields)):
            form, payloads = opened
            waiting.setdefault(form, []).extend((file, payload) for payload in payloads)
            size += sum(map(len, payloads))
            count += 1
        if size > _GROUP_BYTES or count >= _GROUP_FILES:
            yield from _decode_all(waiting, fields)
            size = count = 0
    yield from _decode_all(waiting, fields)


def _decode_all(waiting: dict[Format, list[tuple[ModelFile, Any]]], fields: Fields) -> Iterator[Group]:
    for form in list(waiting):
        yield from _decode(form, waiting.pop(form), fields.get(form.root))


def _decode(form: Format, rows: list[tuple[ModelFile, Any]], fields: list[str] | None) -> Iterator[Group]:
    files = [file for file, _ in rows]
    try:
        batch = decode(form.root, [payload for _, payload in rows], fields, "mask")
    except MemoryError:
        if len(rows) == 1:
            _fail_for_memory(files[0])
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
            yield from _decode(form, half, fields)
        return
    rows.clear()  # The bytes are not held while the group is worked on.
    for error in batch.errors:
        files[error.row].fail(error.detail)
    group = Group(form, files, batch).still_ok()
    if form.kind == "onnx":
        group = group.keeping(group.batch.has("graph"), "the model has no graph: it is cut short, or not an ONNX model")
    if group.files:
        yield group


def _fail_for_memory(file: ModelFile) -> None:
    file.fail("there is not enough memory to read it")
    file.may_pass = True


def _open(file: ModelFile, converters: Converters, fields: Fields) -> tuple[Format, list[Any]] | None:
    if file.obstacle and leads_nowhere(file.obstacle) and not kinds.is_named_like_a_model(file):
        file.skip("a link that leads nowhere")
        return None
    try:
        if file.obstacle:
            raise file.obstacle
        opened = _read(file, converters, fields) if kinds.is_candidate(file) else None
    except ImportError as error:
        file.skip(str(error))
        file.needs_install = True
        return None
    except MemoryError:
        _fail_for_memory(file)
        return None
    except (UnreadableError, *DAMAGE) as error:
        file.may_pass = bool(getattr(error, "errno", None))
        promised = kinds.promised_format(file)
        file.kind = file.kind or (promised and promised.kind)
        is_damage = not isinstance(error, UnreadableError) and not getattr(error, "errno", None)
        file.fail(f"the gzip data is damaged: {error}" if is_damage else getattr(error, "strerror", None) or str(error))
        return None
    if opened is None and file.status == "ok":
        file.kind = None
        file.skip("not an ONNX model, an HLO module or a TensorFlow clustering result")
    return opened


def _read(file: ModelFile, converters: Converters, fields: Fields) -> tuple[Format, list[Any]] | None:
    info = os.stat(file.location)
    is_regular = stat.S_ISREG(info.st_mode)
    if not is_regular and not (file.is_named and stat.S_ISFIFO(info.st_mode)):
        return None
    with contextlib.ExitStack() as files:
        stream: Any = files.enter_context((gzip.open if is_gzip(file.location) else open)(file.location, "rb"))
        head = Head(stream)
        form = kinds.format_of(file, head)
        if form is None or (form.is_text and form not in converters):
            return None
        file.kind = form.kind
        size = info.st_size
        if not is_regular or (is_gzip(file.location) and not form.is_text):
            spool = files.enter_context(tempfile.SpooledTemporaryFile(_SMALL_FILE))
            stream, size = spool, _spool(head, stream, spool)
        stream.seek(0)
        selection = Selection.of(schema_of(form.root), fields.get(form.root))
        payloads = converters[form](file, stream) if form.is_text else [_contents(stream, size, selection)]
    return (form, payloads) if payloads else None


def _spool(head: Head, stream: Any, spool: IO[bytes]) -> int:
    """Large contents go to disk, where they can be stepped over as in any other file."""
    if head.damage:
        raise head.damage
    size = spool.write(head.data)
    while size <= MAX_MESSAGE_SIZE and (part := stream.read(_SMALL_FILE)):
        size += spool.write(part)
    if size > MAX_MESSAGE_SIZE:
        raise UnreadableError(_TOO_LARGE)
    return size


def _contents(stream: Any, size: int, selection: Selection) -> bytes | Array:
    if size > MAX_MESSAGE_SIZE:
        raise UnreadableError(_TOO_LARGE)
    return bytes(stream.read()) if size <= _SMALL_FILE else read_selected(selection, stream, size)
