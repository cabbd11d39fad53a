"""The folder of an export: what it holds, and how a part gets into it.

A part is written aside, and then takes the place of its older self by a rename for each table.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from shardwire.analysis.export.parts import Members, Part
from shardwire.analysis.tables import bounded_tables
from shardwire.files import DRAFT_NAME, replacing
from shardwire.remote import RemotePath

Location = Path | RemotePath

_PART_NAME = re.compile(r"part-\d{6,}-[0-9a-f]{16}\.parquet")
_STAGED_NAME = re.compile(rf"\w+\.{_PART_NAME.pattern}\.staged")
_STAGING = ".shardwire-staging"

# In a part's metadata. Version 1 has only the first.
_REQUEST_KEY = b"shardwire.export"  # a digest of the paths that were asked for
_DIGEST_KEY = b"shardwire.contents"  # missing if another try might read more
_MEMBERS_KEY = b"shardwire.members"  # only in the table of files


def is_own_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_PART_NAME, _STAGED_NAME, DRAFT_NAME))


def _metadata_of(path: Location) -> dict[bytes, bytes]:
    if path.is_file():
        with contextlib.suppress(pa.ArrowException, OSError), path.open("rb") as file:
            return pq.read_metadata(file).metadata or {}
    return {}


def _contents(folder: Location) -> list[Location]:
    return sorted(folder.iterdir(), key=str) if folder.is_dir() else []


def _is_taken(path: Location) -> bool:
    return os.path.lexists(path) if isinstance(path, Path) else path.exists()


def _swap(moves: list[tuple[Location, Location]], old: list[Location]) -> None:
    for source, target in moves:
        source.replace(cast(Any, target))
    for path in old:
        path.unlink(missing_ok=True)


class ExportFolder:
    def __init__(self, path: Location, request: str) -> None:
        self._path = path
        self._request = request.encode()
        self._schemas = {name: table.schema for name, table in bounded_tables().items()}

    def _published(self, table: str, name: str) -> Location:
        return self._path / table / name

    def _staged(self, table: str, name: str) -> Location:
        return self._path / _STAGING / f"{table}.{name}.staged"

    def _is_own(self, path: Location) -> bool:
        request = _metadata_of(path).get(_REQUEST_KEY)
        if request not in (None, self._request):
            advice = "choose another folder, or empty this one"
            raise FileExistsError(f"{self._path} holds an export of other paths: {advice}")
        return request is not None

    def parts(self) -> dict[str, Members]:
        """Each part that any table has. One that does not tell its files has no members."""
        paths = (path for table in self._schemas for path in _contents(self._path / table))
        names = {path.name for path in paths if _PART_NAME.fullmatch(path.name) and self._is_own(path)}
        listed = {name: _metadata_of(self._published("files", name)).get(_MEMBERS_KEY, b"{}") for name in sorted(names)}
        return {name: json.loads(members) for name, members in listed.items()}

    def prepare(self, parts: Iterable[Part]) -> None:
        for path in (self._published(table, part.name) for part in parts for table in self._schemas):
            if _is_taken(path) and not self._is_own(path):
                raise FileExistsError(f"{path} was not written by shardwire and is in the way: move it")
        for name in (*self._schemas, _STAGING):
            (self._path / name).mkdir(parents=True, exist_ok=True)

    def is_published(self, part: Part) -> bool:
        return self._are_current((self._published(table, part.name) for table in self._schemas), part)

    def is_staged(self, part: Part) -> bool:
        return self._are_current((self._staged(table, part.name) for table in self._schemas), part)

    @staticmethod
    def _are_current(paths: Iterator[Location], part: Part) -> bool:
        return all(_metadata_of(path).get(_DIGEST_KEY) == part.digest.encode() for path in paths)

    def read(self, table: str, name: str) -> pl.DataFrame:
        """Empty if there is no such part."""
        path = self._published(table, name)
        return pl.read_parquet(path.read_bytes()) if path.is_file() else pl.DataFrame(schema=self._schemas[table])

    def stage(self, table: str, part: Part, rows: Iterable[pl.DataFrame], is_final: bool) -> None:
        metadata = {_REQUEST_KEY: self._request}
        if is_final:
            metadata[_DIGEST_KEY] = part.digest.encode()
        if table == "files":
            metadata[_MEMBERS_KEY] = json.dumps({file.path: file.number for file in part.files}).encode()
        schema = pl.DataFrame(schema=self._schemas[table]).to_arrow().schema.with_metadata(metadata)
        path = self._staged(table, part.name)
        with (
            replacing(path if isinstance(path, Path) else path.url) as file,
            pq.ParquetWriter(file, schema, compression="zstd") as writer,
        ):
            for some_rows in rows:
                writer.write_table(some_rows.to_arrow())

    def publish(self, staged: list[Part], outdated: Iterable[str] = ()) -> None:
        """Once begun, it is carried through even after Ctrl-C: half of it could show a row twice."""
        old = [
            path for name in outdated for table in self._schemas if self._is_own(path := self._published(table, name))
        ]
        moves = [
            (self._staged(table, part.name), self._published(table, part.name))
            for part in staged
            for table in self._schemas
        ]
        try:
            _swap(moves, old)
        except KeyboardInterrupt:
            _swap([(source, target) for source, target in moves if source.exists()], old)
            raise

    def tidy(self) -> None:
        """Removes what is staged, and the drafts that killed processes left behind."""
        for path in (path for name in (*self._schemas, _STAGING) for path in _contents(self._path / name)):
            if _STAGED_NAME.fullmatch(path.name) or DRAFT_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (self._path / _STAGING).rmdir()
