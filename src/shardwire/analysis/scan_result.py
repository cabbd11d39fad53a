"""What a scan found, as the commands, gates, `diff` and the export work with it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.memory import MEMORY
from shardwire.analysis.placement import Placement
from shardwire.analysis.tables import FILES, applies
from shardwire.analysis.tensors import tensor_ids
from shardwire.batch.forks import require_polars_threads
from shardwire.formats.declarations import Table
from shardwire.formats.models import Models, PlacedModels, once
from shardwire.frames import conformed
from shardwire.sharding.rules import CommonRule
from shardwire.sources.file import ModelFile
from shardwire.text import path_text

_ROWS_AT_A_TIME = 1 << 18


class ScanResult:
    def __init__(self, files: list[ModelFile], groups: list[Models]) -> None:
        self.files = files
        self.groups = groups
        self._tables: dict[str, pl.DataFrame] = {}

    @property
    def placed(self) -> list[PlacedModels]:
        return [models for models in self.groups if isinstance(models, PlacedModels)]

    @property
    def unread(self) -> list[ModelFile]:
        """Models that were skipped for want of their framework, or because of their form."""
        return [file for file in self.files if file.is_unread]

    def table(self, table: Table) -> pl.DataFrame:
        """Its query runs once."""
        if table.name not in self._tables:
            self._tables[table.name] = self.query(table)
        return self._tables[table.name].clone()

    def query(self, table: Table) -> pl.DataFrame:
        parts = [self._file_rows()] if table is FILES else list(self._parts(table))
        if table is FINDINGS:
            parts.append(self._broken_files())
        rows = _in_file_order(parts) if parts else pl.DataFrame(schema=table.schema)
        if table.worst_first:
            return rows.sort(table.worst_first, descending=True, nulls_last=True, maintain_order=True)
        return rows

    def in_steps(self, table: Table) -> Iterator[pl.DataFrame]:
        """A table, in pieces of a bounded size if it goes with the number of devices."""
        if table is not MEMORY:
            yield self.table(table)
            return
        waiting: list[pl.DataFrame] = []
        for part in self._parts(table):
            waiting.append(part)
            if sum(map(len, waiting)) > _ROWS_AT_A_TIME:
                yield _in_file_order(waiting)
                waiting = []
        if waiting:
            yield _in_file_order(waiting)

    def placement_of(self, tensor_id: int) -> Placement:
        for models in self.placed:
            known = tensor_ids(models)
            row = np.searchsorted(known, tensor_id)
            if row < len(known) and known[row] == tensor_id:
                mesh = models.meshes[models.tensors["configuration_id"][int(row)]] if models.meshes else None
                return Placement(models.geometry.take(np.array([row])), mesh)
        raise KeyError(f"no tensor has the id {tensor_id}")

    def _parts(self, table: Table) -> Iterator[pl.DataFrame]:
        require_polars_threads()
        for models in self.groups:
            if applies(table, models):
                result = table.query(models)
                for part in [result] if isinstance(result, pl.DataFrame) else result:
                    yield conformed(with_files(part, models), _numbered(table))

    def _file_rows(self) -> pl.DataFrame:
        rows = [
            (file.number, path_text(file.path), file.kind, file.status, file.detail and path_text(file.detail))
            for file in self.files
        ]
        schema = {"number": pl.Int64, **dict.fromkeys(["file", "kind", "status", "detail"], pl.String)}
        table = pl.DataFrame(rows, schema, orient="row")
        if overviews := list(self._parts(FILES)):
            known = pl.concat(overviews).select("number", "file", "module", "phase", "num_devices")
            table = table.join(known, on=["number", "file"], how="left", maintain_order="left")
        return conformed(table, _numbered(FILES))

    def _broken_files(self) -> pl.DataFrame:
        rows = [
            (file.number, path_text(file.path), path_text(file.detail or ""))
            for file in self.files
            if file.status == "error"
        ]
        broken = pl.DataFrame(rows, {"number": pl.Int64, "file": pl.String, "message": pl.String}, orient="row")
        rule = CommonRule.BROKEN_FILE
        return conformed(
            broken.with_columns(rule=pl.lit(rule.label), severity=pl.lit(rule.severity)), _numbered(FINDINGS)
        )


def with_files(table: pl.DataFrame, models: Models) -> pl.DataFrame:
    """Adds each row's `file`, and its `number` among all the files."""
    return table.hstack(_names_of(models)[table["file_id"]])


@once
def _names_of(models: Models) -> pl.DataFrame:
    rows = [(file.number, path_text(file.path)) for file in models.files]
    return pl.DataFrame(rows, {"number": pl.Int64, "file": pl.String}, orient="row")


def _numbered(table: Table) -> pl.Schema:
    return pl.Schema([("number", pl.Int64()), *table.schema.items()])


def _in_file_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    table = pl.concat(parts)
    return (table if table["number"].is_sorted() else table.sort("number", maintain_order=True)).drop("number")
