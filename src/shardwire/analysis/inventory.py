"""`scan`, and the tables that it gives."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from shardwire.analysis.placement import Placement
from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.scanning import scan_paths
from shardwire.analysis.tables import bounded_tables, public_tables
from shardwire.analysis.tensors import SHARDS, shards
from shardwire.files import PathLike
from shardwire.formats.declarations import Options, Table
from shardwire.sources.finding import Paths
from shardwire.text import counted, html_table, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Phases = Literal["last", "all"]

_SHOWN_FILES = 10


def scan(paths: Paths, dims: Mapping[str, int] | None = None, phases: Phases = "last") -> "Inventory":
    """Reads the ONNX models, HLO modules and TensorFlow clustering results under files, folders or globs.

    `dims` binds ONNX's symbolic sizes. Of a module that XLA dumped many times, only the last phase
    is read unless `phases="all"`. Broken files get the status `error`, and one warning.
    """
    inventory = Inventory(scan_paths(paths, Options.of(dims, phases)))
    warn_of_broken(inventory.files())
    return inventory


def warn_of_broken(files: pl.DataFrame) -> None:
    broken = files.filter(pl.col("status") == "error")
    if len(broken):
        shown = broken.select("file", "detail").head(_SHOWN_FILES)
        lines = [printable(f"  {path!r}: {detail}") for path, detail in shown.rows()]
        warnings.warn("\n".join([f"{len(broken)} of the files could not be read; see files():", *lines]), stacklevel=3)


class Inventory:
    """What a scan found. It has a method for each table, which docs/tables.md explains. It can be pickled."""

    def __init__(self, result: ScanResult) -> None:
        self.result = result  # the inner face, for the rest of shardwire

    if TYPE_CHECKING:  # The methods are made from the tables' declarations, below.

        def __getattr__(self, name: str) -> Callable[[], pl.DataFrame]: ...

    def table(self, name: str) -> pl.DataFrame:
        """A table by its name: `table("tensors")` is `tensors()`."""
        tables = public_tables()
        if name not in tables:
            raise KeyError(f"there is no table {name!r}; there are {', '.join(tables)}")
        return self.shards() if tables[name] is SHARDS else self.result.table(tables[name])

    def shards(self, tensors: pl.DataFrame | None = None) -> pl.DataFrame:
        """A row for each piece on each device. That can be many: pass some rows of `tensors()` to narrow it."""
        wanted_ids = None if tensors is None else _ids_of(tensors)
        return self.result.query(dataclasses.replace(SHARDS, query=partial(shards, wanted_ids=wanted_ids)))

    def placement(self, tensor: int | pl.DataFrame) -> Placement:
        """One tensor's `Placement`, given its `tensor_id` or its row of `tensors()`."""
        ids = _ids_of(tensor) if isinstance(tensor, pl.DataFrame) else [tensor]
        if len(ids) != 1:
            raise ValueError(f"placement takes one row of tensors(), not {len(ids)}")
        return Placement(self.result.geometry_of(ids[0]))

    def plot_memory(self, file: PathLike | None = None, configuration: str | None = None) -> "Figure":
        """Bytes per device, a panel for each model and configuration. Needs the `plot` extra."""
        from shardwire.plot.charts import plot_memory

        return plot_memory(self.memory(), file, configuration)

    def plot_clusters(self, file: PathLike | None = None) -> "Figure":
        """The largest clusters, and the ops inside and outside of clusters. Needs the `plot` extra."""
        from shardwire.plot.charts import plot_clusters

        return plot_clusters(self.clusters(), self.clustering(), file)

    def _overview(self) -> tuple[str, pl.DataFrame, str]:
        """A title, the first files with the broken ones ahead, and a remark on the rest."""
        files = self.files()
        counts = [f"{count:,} {status}" for status, count in files["status"].value_counts().sort("status").rows()]
        held = sum(len(models.tensors) for models in self.result.placed)
        title = f"Inventory of {counted(len(files), 'file')} ({', '.join(counts) or 'none'}), {counted(held, 'tensor')}"
        read = files.filter(pl.col("status") != "skipped")
        shown = (read if len(read) else files).sort("status", maintain_order=True).head(_SHOWN_FILES)
        left_out = len(files) - len(shown)
        return title, shown, f"and {left_out:,} more: see files()" if left_out else ""

    def __repr__(self) -> str:
        title, files, remark = self._overview()
        lines = [title]
        for row in files.iter_rows(named=True):
            words = row["kind"], row["num_devices"] and counted(row["num_devices"], "device"), row["detail"]
            lines.append(printable(f"{row['file']}: {', '.join(filter(None, words))}"))
        return "\n  ".join(filter(None, [*lines, remark]))

    def _repr_html_(self) -> str:
        title, files, remark = self._overview()
        files = files.select(column for column in files if column.count())
        return html_table(title, files.columns, files.rows(), remark)


def _add_method(table: Table) -> None:
    def method(self: Inventory) -> pl.DataFrame:
        return self.table(table.name)

    method.__name__, method.__qualname__, method.__doc__ = table.name, f"Inventory.{table.name}", table.doc
    setattr(Inventory, table.name, method)


for _table in bounded_tables().values():
    _add_method(_table)


def _ids_of(table: Any) -> Any:
    if not isinstance(table, pl.DataFrame) or "tensor_id" not in table.columns:
        raise TypeError("expected rows of tensors(), with their tensor_id column")
    return table["tensor_id"].to_numpy()
