"""Files behind URLs, through fsspec. Nothing is imported or contacted until a URL is given."""

import contextlib
import errno
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

_URL = re.compile(r"(?:[a-zA-Z][a-zA-Z0-9+]+::)*[a-zA-Z][a-zA-Z0-9+_-]+://")
_SECRETS = re.compile(r"(?<=://)[^/@:]*:[^/@]*@|(?<=://)[^/@:]{20,}@|\?[^/]*=.*")  # a password, a token, a signature
_FIRST_FETCH, _LARGEST_FETCH = 1 << 14, 1 << 24


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def without_secrets(url: str) -> str:
    """For tables and messages."""
    return _SECRETS.sub("", url)


def file_system_of(url: str) -> tuple[Any, str]:
    """The driver, and the path within it. It keeps no listings, since other processes write there too."""
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise ImportError(f"{without_secrets(url)} needs a driver for fsspec: {error}") from None
    system.invalidate_cache()
    return system, path


def local_path_of(url: str) -> str | None:
    """For a URL such as `file:///data`, which is written like any local path."""
    system, path = file_system_of(url)
    return path if getattr(system, "local_file", False) else None


@contextlib.contextmanager
def as_os_errors(url: str) -> Iterator[None]:
    """Each driver has errors of its own, and their texts may repeat the URL's secrets."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "it is not there, or out of reach", without_secrets(url)) from None
    except Exception as error:
        cause = re.sub(r"\w+://\S+", lambda found: without_secrets(found[0]), str(error)) or type(error).__name__
        raise OSError(errno.EIO, f"the transfer failed: {cause}", without_secrets(url)) from None


class _Ranges(io.RawIOBase):
    """Fetches more at a time while reading goes straight on, and little after a seek."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0
        self._held = b""
        self._held_from = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._held_from < len(self._held):
            self._fill(len(target))
        part = memoryview(self._held)[self._position - self._held_from :][: len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _fill(self, wanted: int) -> None:
        goes_on = self._position == self._held_from + len(self._held)
        length = min(max(wanted, _FIRST_FETCH, 2 * len(self._held) * goes_on), _LARGEST_FETCH)
        stop = min(self._position + length, self._size)
        data = self._fetch(self._position, stop)
        is_whole_file = len(data) == self._size  # A plain web server ignores ranges.
        if len(data) != stop - self._position and not is_whole_file:
            raise OSError(errno.EIO, "the download was cut short, or the file changed while it was read")
        self._held, self._held_from = data, 0 if is_whole_file else self._position


def open_url(url: str, size: int | None = None) -> BinaryIO:
    """For reading. It can seek, and what is stepped over is not fetched."""
    system, path = file_system_of(url)

    def fetch(start: int | None, stop: int | None) -> bytes:
        with as_os_errors(url):
            return bytes(system.cat_file(path, start=start, end=stop))

    if size is None:
        with as_os_errors(url):
            size = system.size(path)
    if size is None:
        data = fetch(None, None)
        return io.BufferedReader(_Ranges(lambda start, stop: data, len(data)))
    return io.BufferedReader(_Ranges(fetch, size))


class RemotePath:
    """The few methods of `Path` that writing a folder takes."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.name = self.url.rpartition("/")[2]

    def __str__(self) -> str:
        return without_secrets(self.url)

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(f"{self.url}/{name}")

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        system, path = file_system_of(self.url)
        with as_os_errors(self.url):
            return getattr(system, method)(path, *arguments, **options)

    def _type(self) -> str | None:
        """The drivers' own `isfile` and `isdir` take a failed request for a no."""
        try:
            return str(self._call("info")["type"])
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def iterdir(self) -> list["RemotePath"]:
        return [self / path.rstrip("/").rpartition("/")[2] for path in self._call("ls", detail=False)]

    def open(self, mode: str = "rb") -> BinaryIO:
        return open_url(self.url)

    def read_bytes(self) -> bytes:
        return bytes(self._call("cat_file"))

    def replace(self, target: Any) -> None:
        self._call("cp_file", file_system_of(target.url)[1])
        self.unlink()

    def unlink(self, missing_ok: bool = True) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm_file")

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        self._call("makedirs", exist_ok=True)

    def rmdir(self) -> None:
        self._call("rmdir")
