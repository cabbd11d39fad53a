"""Opens files and decodes them, many at a time. A file that fails gets a cause and stops no other."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

from shardwire.batch.core import records_of
from shardwire.batch.functions import decode
from shardwire.compression import DAMAGE
from shardwire.formats.declarations import Encoding, Format, Group
from shardwire.formats.models import Models
from shardwire.formats.recognition import Recognizer
from shardwire.sources.contents import opened
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.walking import leads_nowhere
from shardwire.text import one_of

_GROUP_BYTES = 1 << 26
_GROUP_FILES = 4096

_Loaded = tuple[Encoding, Sequence[Any]]
_Rows = list[tuple[ModelFile, Any]]


def recognizer_of(formats: Sequence[Format]) -> Recognizer:
    return Recognizer({encoding: each.kind for each in formats for encoding in each.encodings})


def load_groups(files: Iterable[ModelFile], formats: Sequence[Format]) -> Iterator[Group]:
    """Loads the files that are still `ok`, and records on each what became of it."""
    recognizer = recognizer_of(formats)
    no_model = f"not {one_of([each.phrase for each in formats])}"
    waiting: dict[Encoding, _Rows] = {}
    size = count = 0
    for file in files:
        if file.status != "ok":
            continue
        if loaded := _try_to_load(file, recognizer, formats):
            encoding, rows = loaded
            models = file.split(len(rows)) if encoding.is_model_by_row else [file] * len(rows)
            waiting.setdefault(encoding, []).extend(zip(models, rows, strict=True))
            size += sum(len(row) for row in rows if isinstance(row, Sized))
            count += 1
        elif file.status == "ok":
            file.kind = None
            file.skip(no_model)
        if size > _GROUP_BYTES or count >= _GROUP_FILES:
            yield from _groups_of(waiting)
            size = count = 0
    yield from _groups_of(waiting)


def _try_to_load(file: ModelFile, recognizer: Recognizer, formats: Sequence[Format]) -> _Loaded | None:
    is_dead_link = isinstance(file.obstacle, OSError) and leads_nowhere(file.obstacle)
    if is_dead_link and not recognizer.is_named_like_a_model(file):
        file.skip("a link that leads nowhere")
        return None
    with failing(file):
        return _load(file, recognizer, formats)
    if file.kind is None and file.status == "error" and (promised := recognizer.promised(file)):
        file.kind = recognizer.kinds[promised]
    return None


@contextlib.contextmanager
def failing(file: ModelFile) -> Iterator[None]:
    """What keeps the file from being read is recorded on it, and not raised."""
    try:
        yield
    except ImportError as error:
        file.skip(str(error))
        file.is_unread = True
    except MemoryError:
        _fail_for_memory(file)
    except (UnreadableError, *DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:
            file.fail(error.strerror or str(error))
            file.may_pass = True
        else:
            compression = "gzip" if file.own_name.lower().endswith(".gz") else "compressed"
            is_explained = isinstance(error, UnreadableError)
            file.fail(str(error) if is_explained else f"the {compression} data is damaged: {error}")


def _load(file: ModelFile, recognizer: Recognizer, formats: Sequence[Format]) -> _Loaded | None:
    if file.obstacle:
        raise file.obstacle
    with opened(file) if recognizer.is_worth_opening(file) else contextlib.nullcontext() as contents:
        if contents and (encoding := recognizer.encoding_of(file, contents.head)):
            file.kind = recognizer.kinds[encoding]
            if rows := encoding.load(file, contents) if encoding.load else [contents.message(encoding.selection)]:
                return encoding, rows
        for each in formats:
            if file.status == "ok" and each.explain and (explanation := each.explain(file, contents)):
                file.kind = None
                file.skip(explanation)
                file.is_unread = file.is_named
    return None


def _fail_for_memory(file: ModelFile) -> None:
    file.fail("there is not enough memory to read it")
    file.may_pass = True


def _groups_of(waiting: dict[Encoding, _Rows]) -> Iterator[Group]:
    """Empties `waiting` as it goes."""
    for encoding in list(waiting):
        for group in _decoded(encoding, waiting.pop(encoding)):
            sifted = encoding.sift(group) if encoding.sift else group
            if sifted.files:
                yield sifted


def _decoded(encoding: Encoding, rows: _Rows) -> Iterator[Group]:
    files = [file for file, _ in rows]
    if encoding.message is None:
        yield Group(encoding, files, [row for _, row in rows])
        return
    try:
        batch = decode(encoding.message, [payload for _, payload in rows], encoding.fields, "mask")
    except MemoryError:
        if len(rows) == 1:
            _fail_for_memory(files[0])
            return
        yield from _decoded(encoding, rows[: len(rows) // 2])
        yield from _decoded(encoding, rows[len(rows) // 2 :])
        return
    rows.clear()  # The bytes are not held while the group is worked on.
    for error in batch.errors:
        files[error.row].fail(error.detail)
    yield Group(encoding, files, records_of(batch)).still_ok()


def load_companions(files: Iterable[ModelFile], encodings: Sequence[Encoding]) -> Iterator[Group]:
    """For a reader that takes more from other files."""
    unread = Format(kind="companion", title="", phrase="a model", encodings=encodings, read=lambda *_: Models(files=[]))
    return load_groups(files, [unread])
