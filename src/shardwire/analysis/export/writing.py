"""`export`."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from shardwire.analysis.export.folder import ExportFolder, is_own_name
from shardwire.analysis.export.parts import Part, deal, digest_of
from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.inventory import Phases, warn_of_broken
from shardwire.analysis.scanning import read_files, survey
from shardwire.analysis.tables import FILES, bounded_tables
from shardwire.extras import require
from shardwire.files import PathLike
from shardwire.formats.declarations import Options
from shardwire.frames import conformed
from shardwire.remote import RemotePath, is_url, local_path_of, without_secrets
from shardwire.sharding.rules import CommonRule
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Paths, labelled
from shardwire.text import path_text

_RETRIES = 3
_PART_SUFFIX = r"#\d+$"  # of each model in a file that holds several
_ROWS_KEPT = "; the other tables keep its rows from an earlier export"


def export(
    paths: Paths,
    to: PathLike,
    dims: Mapping[str, int] | None = None,
    phases: Phases = "last",
    scheduler: Any = None,
    modules: str | None = None,
    mesh: Mapping[str, int] | None = None,
) -> pl.DataFrame:
    """Scans like `scan`, in bounded memory, and writes `to/<table>/*.parquet`. Returns the `files` table.

    Run again with the same paths, it does only what is missing or has changed. `scheduler` is the
    address of a Dask scheduler, or a client, whose workers can reach the same paths and URLs.
    """
    files = write_datasets(paths, to, Options.of(dims, phases, modules, mesh), scheduler, lambda steps, total: steps)
    warn_of_broken(files)
    return files


def write_datasets(
    paths: Paths,
    to: PathLike,
    options: Options,
    scheduler: Any,
    progress: Callable[[Iterable[Any], int], Iterable[Any]],
) -> pl.DataFrame:
    paths = paths if isinstance(paths, Mapping) else [item for _, item in labelled(paths)]
    request = digest_of(sorted(label or _name_of(item) for label, item in labelled(paths)))
    folder = ExportFolder(_folder_at(to), request)
    files = survey(paths, options, ignore=is_own_name)
    old = folder.parts()
    parts = deal(files, old, request, options)
    missing = [part for part in parts if not folder.is_published(part)]
    outdated = set(old) - {part.name for part in parts}
    # A run that only adds rows shows each part when it is ready. Any other changes nothing until all are.
    only_adds = not outdated and not any(part.name in old for part in missing)

    with _client(scheduler) as client:
        folder.prepare(missing)
        try:
            for part in progress(_stage_all(missing, folder, options, client), len(missing)):
                if only_adds:
                    folder.publish([part])
        except Exception:  # After Ctrl-C or a kill, what is staged serves the next run.
            folder.tidy()
            raise
    if not only_adds:
        folder.publish(missing, outdated)
    folder.tidy()
    return _files_table(folder, parts, files)


def _name_of(item: Any) -> str:
    if is_url(item):
        return without_secrets(item)
    is_path = isinstance(item, bytes | os.PathLike) or (isinstance(item, str) and "\n" not in item)
    return os.path.abspath(os.fsdecode(item)) if is_path else "in memory"


def _folder_at(to: PathLike) -> Path | RemotePath:
    if not is_url(to):
        return Path(to).absolute()
    local_path = local_path_of(str(to))
    return Path(local_path) if local_path else RemotePath(str(to))


def _stage_all(parts: list[Part], folder: ExportFolder, options: Options, client: Any) -> Iterator[Part]:
    """Yields each part once it is staged."""
    if client is None:
        for part in parts:
            stage_part(part, folder, options)
            yield part
        return
    futures = {client.submit(stage_part, part, folder, options, pure=False, retries=_RETRIES): part for part in parts}
    try:
        for future in require("distributed").as_completed(futures, loop=client.loop):
            future.result()
            yield futures[future]
    finally:
        client.cancel(list(futures))


def stage_part(part: Part, folder: ExportFolder, options: Options) -> None:
    if folder.is_staged(part):
        return
    files = copy.deepcopy(part.files)  # A retry must start from the same files.
    result = read_files(files, options)
    out_of_reach = [file for file in files if file.may_pass or file.is_unread]
    kept = _with_earlier_rows(out_of_reach, folder.read("files", part.name)) if out_of_reach else []
    for name, table in bounded_tables().items():
        rows: Iterable[pl.DataFrame] = result.in_steps(table)
        if kept and table is not FILES:
            earlier = conformed(folder.read(name, part.name), table.schema).filter(_among(kept))
            if table is FINDINGS:
                earlier = earlier.filter(pl.col("rule") != CommonRule.BROKEN_FILE.label)
            rows = chain(rows, [earlier])
        folder.stage(name, part, rows, is_final=not out_of_reach)


def _among(paths: list[str]) -> pl.Expr:
    return pl.col("file").is_in(paths) | pl.col("file").str.replace(_PART_SUFFIX, "").is_in(paths)


def _with_earlier_rows(files: list[ModelFile], earlier: pl.DataFrame) -> list[str]:
    """Those of the files that an earlier run has read. Nothing says that their rows are wrong, so they stay."""
    paths = earlier.filter((pl.col("status") == "ok") | pl.col("detail").str.ends_with(_ROWS_KEPT))["file"]
    had_rows = {*paths, *paths.str.replace(_PART_SUFFIX, "")}
    kept = [file for file in files if path_text(file.path) in had_rows]
    for file in kept:
        file.detail = f"{file.detail}{_ROWS_KEPT}"
    return [path_text(file.path) for file in kept]


def _files_table(folder: ExportFolder, parts: list[Part], files: list[ModelFile]) -> pl.DataFrame:
    """In the order of a scan, with the files that are out of sight last."""
    places = {path_text(file.path): place for place, file in enumerate(files)}
    names = pl.col("file"), pl.col("file").str.replace(_PART_SUFFIX, "")
    order = pl.coalesce(name.replace_strict(places, default=None, return_dtype=pl.Int64) for name in names)
    table = pl.concat(folder.read("files", part.name) for part in parts)
    return table.sort(order, nulls_last=True, maintain_order=True) if places else table


@contextlib.contextmanager
def _client(scheduler: Any) -> Iterator[Any]:
    if isinstance(scheduler, str):
        if not scheduler.strip():
            raise ValueError("the scheduler's address is blank: give one such as tcp://host:8786")
        with require("distributed").Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        yield scheduler
