"""The files in a zip or tar archive. They are held in memory, compressed, and nothing is unpacked onto a disk."""

import hashlib
import io
import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, BinaryIO

import pyarrow as pa

from shardwire.compression import DAMAGE, compression_to_read
from shardwire.sources.file import UnreadableError
from shardwire.sources.source import Source, Status

ARCHIVE_NAME = re.compile(r"(?i)\.(zip|tgz|tbz2?|txz|tar(\.(gz|bz2|xz|zstd?|lz4))?)$")
MAX_UNPACKED = 1 << 32
MAX_MEMBERS = 1 << 18
_SHORT_NAMES = {".tgz": ".gz", ".tbz": ".bz2", ".tbz2": ".bz2", ".txz": ".xz"}
_DAMAGE = (*DAMAGE, tarfile.TarError, zipfile.BadZipFile, NotImplementedError, RuntimeError)  # or a password


@dataclass(frozen=True)
class Member(Source):
    packed: bytes
    size: int

    @classmethod
    def of(cls, stream: IO[bytes], size: int) -> "Member":
        packed = pa.BufferOutputStream()
        with pa.CompressedOutputStream(packed, "zstd") as packer:
            shutil.copyfileobj(stream, packer, 1 << 20)
        return cls(packed.getvalue().to_pybytes(), size)

    def status(self) -> Status:
        return Status(self.size, hashlib.sha256(self.packed).digest())

    def open(self) -> BinaryIO:
        return io.BytesIO(pa.decompress(self.packed, self.size, "zstd", asbytes=True) if self.size else b"")


def members_of(archive: Source, name: str) -> dict[str, Member]:
    """By their paths. A damaged archive gives none: what is missing from it cannot be told."""
    try:
        with archive.open() as stream:
            members = _zip_members(stream) if name.lower().endswith(".zip") else _tar_members(stream, name)
            return dict(sorted(dict(members).items()))
    except _DAMAGE as error:
        if getattr(error, "errno", None):
            raise
        raise UnreadableError(f"the archive is damaged or cut short: {error}") from None


def _check_limits(size: int, count: int) -> None:
    if size > MAX_UNPACKED or count > MAX_MEMBERS:
        limits = f"{MAX_UNPACKED >> 30} GiB or {MAX_MEMBERS:,} files"
        raise UnreadableError(f"the archive unpacks to more than the limit of {limits}: unpack what you need")


def _inner_path(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


def _zip_members(stream: BinaryIO) -> Iterator[tuple[str, Member]]:
    with zipfile.ZipFile(stream) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        _check_limits(sum(entry.file_size for entry in entries), len(entries))
        for entry in entries:
            with archive.open(entry) as contents:
                yield _inner_path(entry.filename), Member.of(contents, entry.file_size)


def _tar_members(stream: BinaryIO, name: str) -> Iterator[tuple[str, Member]]:
    suffix = posixpath.splitext(name)[1].lower()
    compression = compression_to_read("archive" + _SHORT_NAMES.get(suffix, suffix), stream.read(8))
    stream.seek(0)
    unpacked = compression.reader(stream) if compression else stream
    size = 0
    seen: dict[str, Member] = {}
    with tarfile.open(fileobj=unpacked, mode="r|", tarinfo=_StrictEntry) as archive:
        for count, entry in enumerate(archive, 1):
            size += entry.size
            _check_limits(size, count)
            path = _inner_path(entry.name)
            if entry.isfile() and (contents := archive.extractfile(entry)):
                seen[path] = Member.of(contents, entry.size)
                yield path, seen[path]
            elif entry.islnk() and _inner_path(entry.linkname) in seen:
                yield path, seen[_inner_path(entry.linkname)]
    unpacked.read(1 << 20)  # The checksum stands at the end.


class _StrictEntry(tarfile.TarInfo):
    """`tarfile` takes a header that is missing or damaged for the end of the archive."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_StrictEntry":
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):  # This is how a whole archive ends.
                raise
            raise tarfile.ReadError(str(error)) from None
