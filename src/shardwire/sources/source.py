"""The bytes of one file, wherever they are."""

import hashlib
import io
import os
import stat
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from shardwire.remote import open_url


class Status(NamedTuple):
    size: int
    version: object  # changes whenever the contents may have
    is_regular: bool = True
    is_pipe: bool = False
    has_size: bool = True
    modified: float = 0.0  # in seconds, if that is known


class Source(ABC):
    """It can be pickled, and then opened in another process."""

    @abstractmethod
    def status(self) -> Status: ...

    @abstractmethod
    def open(self) -> BinaryIO:
        """The bytes as they are stored. A regular file can seek."""


@dataclass(frozen=True)
class LocalFile(Source):
    location: str  # absolute, for a process that works elsewhere

    def status(self) -> Status:
        info = os.stat(self.location)
        version = info.st_mtime_ns, info.st_ctime_ns
        is_regular, is_pipe = stat.S_ISREG(info.st_mode), stat.S_ISFIFO(info.st_mode)
        return Status(info.st_size, version, is_regular, is_pipe, modified=info.st_mtime)

    def open(self) -> BinaryIO:
        return open(self.location, "rb")


@dataclass(frozen=True)
class InMemory(Source):
    data: bytes

    def status(self) -> Status:
        return Status(len(self.data), hashlib.sha256(self.data).digest())

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)


@dataclass(frozen=True)
class RemoteFile(Source):
    url: str = field(repr=False)
    size: int | None  # as listed, if the server tells
    version: str | None

    def status(self) -> Status:
        return Status(self.size or 0, self.version or time.time_ns(), has_size=self.size is not None)

    def open(self) -> BinaryIO:
        return open_url(self.url, self.size)
