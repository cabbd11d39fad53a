"""The bytes of one file, wherever they are."""

import hashlib
import io
import os
import stat
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple


class Status(NamedTuple):
    size: int
    version: object  # changes whenever the contents may have
    is_regular: bool = True
    is_pipe: bool = False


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
        return Status(info.st_size, version, stat.S_ISREG(info.st_mode), stat.S_ISFIFO(info.st_mode))

    def open(self) -> BinaryIO:
        return open(self.location, "rb")


@dataclass(frozen=True)
class InMemory(Source):
    data: bytes

    def status(self) -> Status:
        return Status(len(self.data), hashlib.sha256(self.data).digest())

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)
