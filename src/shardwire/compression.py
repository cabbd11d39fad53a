"""Compressed files, told by the ends of their names."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from shardwire.files import PathLike, replacing, shown_path

# What damaged data raises. An `OSError` is damage only if it has no `errno`.
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, OSError)
_NOT_WRITTEN = (".7z", ".br", ".lz", ".lzma", ".snappy", ".sz", ".tar", ".tgz", ".z", ".zip")


class Compression(NamedTuple):
    name: str
    magic: bytes
    reader: Callable[[IO[bytes]], Any]
    writer: Callable[[IO[bytes]], Any]  # Closing the writer leaves the file open.


class _LeftOpen(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)


def _through_arrow(name: str, magic: bytes) -> Compression:
    def reader(file: IO[bytes]) -> Any:
        import pyarrow as pa

        return pa.CompressedInputStream(file, name)

    def writer(file: IO[bytes]) -> Any:
        import pyarrow as pa

        return pa.CompressedOutputStream(_LeftOpen(file), name)

    return Compression(name, magic, reader, writer)


GZIP = Compression("gzip", b"\x1f\x8b", gzip.open, lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0))
_ZSTANDARD = _through_arrow("zstd", b"\x28\xb5\x2f\xfd")
_BY_SUFFIX = {
    ".gz": GZIP,
    ".bz2": Compression("bzip2", b"BZh", bz2.open, partial(bz2.open, mode="wb")),
    ".xz": Compression("xz", b"\xfd7zXZ\0", lzma.open, partial(lzma.open, mode="wb")),
    ".zst": _ZSTANDARD,
    ".zstd": _ZSTANDARD,
    ".lz4": _through_arrow("lz4", b"\x04\x22\x4d\x18"),
}


def _suffix(path: PathLike) -> str:
    return os.path.splitext(shown_path(path))[1].lower()


def without_compression(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in _BY_SUFFIX else name


def _compression_to_write(path: PathLike) -> Compression | None:
    if _suffix(path) in _NOT_WRITTEN:
        known = ", ".join(_BY_SUFFIX)
        raise ValueError(f"{shown_path(path)}: shardwire does not compress as {_suffix(path)}; it writes {known}")
    return _BY_SUFFIX.get(_suffix(path))


def compression_to_read(path: PathLike, head: bytes) -> Compression | None:
    """Release 0.1 compressed only gzip, and wrote plain streams under the other names."""
    compression = _BY_SUFFIX.get(_suffix(path))
    is_compressed = compression is GZIP or (compression is not None and head.startswith(compression.magic))
    return compression if is_compressed else None


@contextlib.contextmanager
def replacing_compressed(path: PathLike) -> Iterator[Any]:
    """As `replacing`, and compressed as the name says."""
    compression = _compression_to_write(path)
    with replacing(path) as file, (compression.writer if compression else contextlib.nullcontext)(file) as sink:
        yield sink
