"""Writes the tables of any number of files as Parquet datasets.

The files are dealt into parts. A part's name is a digest of all that it depends on, and each of its
tables appears at once or not at all. So a part may be written twice, by any process, and a run can
tell finished parts from stale ones by their names.
"""

import contextlib
import copy
import errno
import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import shardwire
from shardwire.analysis.inventory import Inventory, Phases, warn_of_broken
from shardwire.analysis.schemas import TABLES
from shardwire.extras import require
from shardwire.files import DRAFT_NAME, PathLike, replacing
from shardwire.sources.finding import ModelFile, Paths, as_path_list
from shardwire.sources.phases import survey
from shardwire.sources.reading import checked_symbols

_PART_FILES = 256
_PART_BYTES = 1 << 26
_PART_NAME = re.compile(r"part-\d{6,}-[0-9a-f]{16}\.parquet")
_REQUEST_KEY = b"shardwire.export"  # in a part's metadata: a digest of the paths that were asked for
_PROVISIONAL_KEY = b"shardwire.provisional"  # on a part with a file that another try might read
_SYSTEM_ERRORS = frozenset(map(os.strerror, errno.errorcode))
_RETRIES = 3


class _Part(NamedTuple):
    name: str
    files: list[ModelFile]


def export(
    paths: Paths,
    to: PathLike,
    dims: Mapping[str, int] | None = None,
    phases: Phases = "last",
    scheduler: Any = None,
) -> pl.DataFrame:
    """Scans like `scan`, in bounded memory, and writes `to/<table>/*.parquet`. Returns the `files` table.

    Run again with the same paths, it does only what is missing or has changed. `scheduler` is the
    address of a Dask scheduler, or a client, whose workers share this file system.
    """
    files = write_datasets(paths, to, dims, phases, scheduler, lambda steps, total: steps)
    warn_of_broken(files)
    return files


def write_datasets(
    paths: Paths,
    to: PathLike,
    dims: Mapping[str, int] | None,
    phases: str,
    scheduler: Any,
    progress: Callable[[Iterable[Any], int], Iterable[Any]],
) -> pl.DataFrame:
    paths, symbols, folder = as_path_list(paths), checked_symbols(dims), Path(to).absolute()
    request = _digest(sorted(map(os.path.abspath, paths)))
    files = survey(paths, phases, ignore=lambda name: bool(_PART_NAME.fullmatch(name) or DRAFT_NAME.fullmatch(name)))
    parts = list(_parts(files, symbols))
    with _client(scheduler) as client:
        finished = _prepare(folder, {part.name for part in parts}, request)
        missing = [part for part in parts if part.name not in finished]
        if client is None:
            for part in progress(missing, len(missing)):
                write_part(part, folder, symbols, request)
        else:
            futures = [
                client.submit(write_part, part, folder, symbols, request, pure=False, retries=_RETRIES)
                for part in missing
            ]
            for future in progress(require("distributed").as_completed(futures, loop=client.loop), len(futures)):
                future.result()
    _remove_drafts(folder)
    return pl.concat(pl.read_parquet((folder / "files" / part.name).read_bytes()) for part in parts)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _parts(files: list[ModelFile], symbols: dict[str, int]) -> Iterator[_Part]:
    """At least one, so that every table has a file with its columns."""
    members: list[ModelFile] = []
    stamps: list[Any] = []
    size = count = 0
    for file in [*files, None]:
        if file is None or len(members) >= _PART_FILES or size >= _PART_BYTES:
            yield _Part(
                f"part-{count:06}-{_digest((shardwire.__version__, sorted(symbols.items()), members, stamps))}.parquet",
                members,
            )
            members, stamps, size, count = [], [], 0, count + 1
        if file is not None:
            members.append(file)
            with contextlib.suppress(OSError):  # Reading it will tell why.
                info = os.stat(file.location)
                stamps.append((info.st_size, info.st_mtime_ns, info.st_ctime_ns))
                size += info.st_size * (file.status == "ok")


def _metadata_of(path: Path) -> dict[bytes, bytes]:
    if _PART_NAME.fullmatch(path.name) and path.is_file():
        with contextlib.suppress(pa.ArrowException, OSError), open(path, "rb") as file:
            return pq.read_metadata(file).metadata or {}
    return {}


def _contents(folder: Path) -> list[Path]:
    return [path for table in TABLES if (folder / table).is_dir() for path in (folder / table).iterdir()]


def _prepare(folder: Path, wanted: set[str], request: str) -> set[str]:
    """Returns the finished parts. Removes outdated ones, but only after making sure that nothing stands in the way."""
    stale, tables_done = [], Counter[str]()
    for path in _contents(folder):
        metadata = _metadata_of(path)
        if _REQUEST_KEY not in metadata:
            if path.name in wanted:
                raise FileExistsError(f"{path} was not written by shardwire and is in the way: move it")
        elif metadata[_REQUEST_KEY] != request.encode():
            raise FileExistsError(f"{folder} holds an export of other paths: choose another folder, or empty this one")
        elif path.name not in wanted:
            stale.append(path)
        elif _PROVISIONAL_KEY not in metadata:
            tables_done[path.name] += 1
    for table in TABLES:
        (folder / table).mkdir(parents=True, exist_ok=True)
    for path in stale:
        path.unlink(missing_ok=True)
    return {name for name, count in tables_done.items() if count == len(TABLES)}


def _remove_drafts(folder: Path) -> None:
    """Those that killed processes left behind."""
    for path in _contents(folder):
        if DRAFT_NAME.fullmatch(path.name):
            path.unlink(missing_ok=True)


def write_part(part: _Part, folder: Path, symbols: dict[str, int], request: str) -> None:
    files = copy.deepcopy(part.files)  # A retry must start from the same files.
    inventory, metadata = Inventory.read(files, symbols), {_REQUEST_KEY: request}
    if any(file.needs_install or file.detail in _SYSTEM_ERRORS for file in files):
        metadata[_PROVISIONAL_KEY] = ""
    for name in TABLES:
        table = getattr(inventory, name)().to_arrow().replace_schema_metadata(metadata)
        with replacing(folder / name / part.name) as file:
            pq.write_table(table, file, compression="zstd")


@contextlib.contextmanager
def _client(scheduler: Any) -> Iterator[Any]:
    if isinstance(scheduler, str):
        if not scheduler.strip():
            raise ValueError("the scheduler's address is blank: give one such as tcp://host:8786")
        with require("distributed").Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        yield scheduler
