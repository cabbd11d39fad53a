"""Opening and writing files."""

import contextlib
import errno
import io
import json
import os
import re
import secrets
import selectors
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeVar

from shardwire.remote import as_os_errors, file_system_of, is_url, local_path_of, open_url, without_secrets

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.shardwire-draft")

_OWN_DESCRIPTORS = ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")
_MOST_LINKS = 40


@contextlib.contextmanager
def text_of(stream: IO[bytes]) -> Iterator[IO[str]]:
    """All of a file that stays open, in UTF-8 or, as PowerShell redirects it, UTF-16."""
    stream.seek(0)
    encoding = json.detect_encoding(stream.read(4).lstrip(b"\0"))  # A rotated log may start with zeros.
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, "backslashreplace")
    try:
        yield text
    finally:
        text.detach()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is complete.

    A pipe or a device is written directly. So is a name like `/dev/stdout`, from where its descriptor stands.
    """
    if is_url(path):
        with _upload_to(str(path)) as file:
            yield file
    elif (descriptor := _descriptor_named(os.fspath(path))) is not None:
        if descriptor == 1 and sys.stdout is not None:
            flush(sys.stdout)  # What was printed comes first.
        with open(descriptor, "wb", buffering=0, closefd=False) as raw, io.BufferedWriter(Blocking(raw)) as file:
            yield file
    elif os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
    else:
        with _draft_of(path) as file:
            yield file


@contextlib.contextmanager
def _upload_to(url: str) -> Iterator[BinaryIO]:
    """A bucket shows an object only once its upload is complete, and none begins until the contents are."""
    if local_path := local_path_of(url):
        with _draft_of(local_path) as file:
            yield file
        return
    system, path = file_system_of(url)
    with tempfile.TemporaryDirectory() as folder:
        draft = os.path.join(folder, "draft")
        with open(draft, "xb") as file:
            yield file
        with as_os_errors(url):
            system.put_file(draft, path)


def open_binary(path: PathLike) -> Any:
    return open_url(str(path)) if is_url(path) else open(path, "rb")


def _descriptor_named(path: str) -> int | None:
    own_folders = set(map(os.path.realpath, _OWN_DESCRIPTORS))
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) in own_folders:
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


@contextlib.contextmanager
def _draft_of(path: PathLike) -> Iterator[BinaryIO]:
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.shardwire-draft")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _wait_for(file: Any, to_write: bool) -> None:
    try:
        descriptor = file.fileno()
    except (AttributeError, io.UnsupportedOperation):
        raise BlockingIOError(errno.EAGAIN, "the file is non-blocking, and has no descriptor to wait on") from None
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_WRITE if to_write else selectors.EVENT_READ)
        selector.select()


def when_readable(file: Any, read: Callable[[Any], Result | None], argument: Any) -> Result:
    """Calls one of a file's methods for reading. Of a non-blocking file, `None` means "not yet", and not the end."""
    while (result := read(argument)) is None:
        _wait_for(file, to_write=False)
    return result


def read_some(file: Any, most: int) -> bytes:
    """At least one byte, unless the file has ended. Nothing that came before an error is lost."""
    buffer = bytearray(most)
    count = when_readable(file, getattr(file, "readinto1", file.readinto), buffer)
    return bytes(memoryview(buffer)[:count])


def write_all(file: Any, data: memoryview) -> None:
    """An unbuffered file may take only a part, and a non-blocking one nothing."""
    while data:
        try:
            written = file.write(data)
        except BlockingIOError as error:
            data = data[getattr(error, "characters_written", 0) :]
            _wait_for(file, to_write=True)
            continue
        if written is not None:
            data = data[written:]
        elif isinstance(file, io.RawIOBase):
            _wait_for(file, to_write=True)
        else:
            return  # Many objects with a `write` take everything and return nothing.


def flush(file: Any) -> None:
    while True:
        try:
            file.flush()
        except BlockingIOError:
            _wait_for(file, to_write=True)
        else:
            return


class Blocking(io.RawIOBase):
    """An unbuffered file that waits where it would have refused, for code that does not expect a refusal."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def fileno(self) -> int:
        return int(self._file.fileno())

    def isatty(self) -> bool:
        return bool(self._file.isatty())

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        write_all(self._file, view)
        return len(view)


def shown_path(path: PathLike) -> str:
    return without_secrets(str(path)) if is_url(path) else os.fsdecode(path)
