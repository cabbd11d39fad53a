"""Opening and writing files."""

import contextlib
import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

PathLike = str | os.PathLike[str]
DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.shardwire-draft")


def is_gzip(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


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
    """A file that takes the path's place once it is complete. A pipe or a device is written directly."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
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
