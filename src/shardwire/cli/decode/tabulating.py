"""Turns the batches of many files into the parts of one table, each of a bounded size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.batch.arrow_out import ERROR_COLUMN
from shardwire.batch.core import Batch
from shardwire.batch.exporter import UnfitError
from shardwire.batch.functions import concat, decode
from shardwire.batch.style import Style
from shardwire.cli import output
from shardwire.cli.decode.reading import Reader
from shardwire.cli.progress import progress
from shardwire.columns.arrays import Array
from shardwire.compression import DAMAGE
from shardwire.frames import labels
from shardwire.text import path_text

_PART_BYTES = 1 << 24  # of a table, roughly
_SAMPLED_ROWS = 64


class _Rows(NamedTuple):
    """Good rows of one file."""

    batch: Batch
    path: str
    numbers: Array


class Tabulator:
    """Names each bad row and each bad file as it meets them, and goes on."""

    def __init__(self, reader: Reader, style: Style, explode: str | None, form: str, names_files: bool) -> None:
        self.has_failed = False
        self._reader = reader
        self._style = style
        self._explode = explode
        self._form = form
        self._names_files = names_files or form != "table"
        blanks = decode(reader.kind, [b""] * _SAMPLED_ROWS, reader.fields)
        self._nothing = _Rows(blanks[:0], "", np.arange(0))
        self._blank_row_bytes = 32 + blanks.to_arrow("keep").nbytes // _SAMPLED_ROWS
        self._table([self._nothing])  # A wrong path to explode shows before anything is read.

    def parts(self, files: tuple[str, ...]) -> Iterator[pl.DataFrame]:
        """At least one."""
        waiting, size = [self._nothing], 0
        for rows in self._good_rows(files):
            if size >= _PART_BYTES:
                if self._form in ("csv", "parquet") and self._style.unknown == "auto":
                    self._style = replace(self._style, unknown="keep")  # Later rows may have some.
                yield self._table(waiting)
                waiting, size = [], 0
            waiting.append(rows)
            size += rows.batch.nbytes + (len(rows.batch) + _SAMPLED_ROWS) * self._blank_row_bytes
        yield self._table(waiting)

    def _good_rows(self, files: tuple[str, ...]) -> Iterator[_Rows]:
        with progress("Reading") as track:
            for path in track(files, len(files)):
                try:
                    yield from self._good_rows_of(path)
                except (ValueError, *DAMAGE) as error:
                    self._report(path, str(error))

    def _good_rows_of(self, path: str) -> Iterator[_Rows]:
        first, most_rows = 0, max(1, _PART_BYTES // self._blank_row_bytes)
        for whole in self._reader.batches(path):
            for start in range(0, len(whole), most_rows):
                batch = whole[start : start + most_rows]
                for fault in batch.errors:
                    self._report(path, str(fault) if fault.place else fault.detail)
                good = self._fit_rows(batch, path, first)
                yield _Rows(batch if len(good) == len(batch) else batch[good], path, first + good)
                first += len(batch)

    def _fit_rows(self, batch: Batch, path: str, first: int) -> Array:
        """The valid rows. One with a value that no table can hold is bad too."""
        good = np.flatnonzero(batch.valid)
        while True:
            kept = batch if len(good) == len(batch) else batch[good]
            try:
                kept.to_arrow(self._style.unknown, "numbers", self._style.well_known)
            except UnfitError as error:
                for row in good[error.rows].tolist():
                    self._report(path, f"row {first + row}: {error.cause}")
                good = np.delete(good, error.rows)
            else:
                return good

    def _report(self, path: str, cause: str) -> None:
        self.has_failed = True
        output.remark(f"{path}: {cause.removeprefix(f'{path}: ')}")

    def _table(self, waiting: list[_Rows]) -> pl.DataFrame:
        batches, paths, numbers = zip(*waiting, strict=True)
        batch, style = concat(batches), self._style
        files = labels(list(map(path_text, paths)), np.repeat(np.arange(len(paths)), list(map(len, batches))))
        where = pl.DataFrame({"file": files, "row": np.concatenate(numbers)})
        if self._explode:
            table = batch.explode(self._explode, enums=style.enums, well_known=style.well_known)
            where, table = where[table["row"]], table.drop("row")
        else:
            table = batch.to_polars(style.unknown, style.enums, style.well_known)
            if ERROR_COLUMN not in batch:  # The bad rows are gone.
                table = table.drop(ERROR_COLUMN, strict=False)
        where = where if self._names_files else where.drop("file")
        where = where.rename({name: f"_{name}" for name in where.columns if name in table.columns})
        if self._form == "table" and not self._explode:  # Wide types have many fields that are never set.
            table = table.select(name for name in table.columns if batch.has(name).any())
        return where.hstack(table)
