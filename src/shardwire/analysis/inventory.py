"""`scan`, and the tables that it gives."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import polars as pl

from shardwire.analysis.placement import Placement
from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.scanning import scan_paths
from shardwire.analysis.summary import is_program, ranking, with_labels
from shardwire.analysis.tables import bounded_tables, public_tables
from shardwire.analysis.tensors import SHARDS, shards
from shardwire.files import PathLike
from shardwire.formats.declarations import Options, Table
from shardwire.formats.registry import format_tables
from shardwire.sources.finding import Paths
from shardwire.text import counted, html_table, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Phases = Literal["last", "all"]

_SHOWN_FILES, _SHOWN_MODELS = 10, 30


def scan(
    paths: Paths,
    dims: Mapping[str, int] | None = None,
    phases: Phases = "last",
    modules: str | None = None,
    mesh: Mapping[str, int] | None = None,
) -> "Inventory":
    """Reads ONNX models, XLA programs and TensorFlow clustering results.

    `paths` is a file, folder, glob, archive or URL, text, or JAX's `Lowered` or `Compiled`; a list of these; or a dict
    from label to these. `dims` binds ONNX's symbolic sizes. The files of one XLA program are joined unless
    `phases="all"`. `modules` is a glob for the programs to keep, and `mesh` names the axes of those that have no
    names. Broken files get the status `error`, and one warning.
    """
    inventory = Inventory(scan_paths(paths, Options.of(dims, phases, modules, mesh)))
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
        return self.result.placement_of(ids[0])

    def plot_memory(self, file: PathLike | None = None, configuration: str | None = None) -> "Figure":
        """What fills a device. Without a buffer assignment: the weights on each device. Needs the `plot` extra."""
        from shardwire.plot import charts, programs

        models = charts.of_file(self.summary(), file, "devices")
        if configuration is not None or not models["total_bytes"].count():
            return charts.plot_memory(self.memory(), file, configuration)
        timeline = self.result.table(format_tables()["timeline"])
        return programs.plot_memory(with_labels(models.filter(is_program())), self.buffers(), timeline)

    def plot_traffic(self, file: PathLike | None = None) -> "Figure":
        """The bytes that a device sends in a step, by mesh axis. Needs the `plot` extra."""
        from shardwire.plot import charts, programs

        routes = charts.of_file(self.result.table(format_tables()["routes"]), file, "collectives")
        return programs.plot_traffic(
            with_labels(charts.of_file(self.summary().filter(is_program()), file, "programs")), routes
        )

    def plot_summary(self) -> "Figure":
        """Memory against traffic, with a point for each program. Needs the `plot` extra."""
        from shardwire.plot.programs import plot_summary

        return plot_summary(with_labels(self.summary().filter(is_program())))

    def plot_clusters(self, file: PathLike | None = None) -> "Figure":
        """The largest clusters, and the ops inside and outside of clusters. Needs the `plot` extra."""
        from shardwire.plot.charts import plot_clusters

        return plot_clusters(self.clusters(), self.clustering(), file)

    def _overview(self) -> "_Overview":
        files, summary = self.files(), self.summary()
        counts = [f"{count:,} {status}" for status, count in files["status"].value_counts().sort("status").rows()]
        held = sum(len(models.tensors) for models in self.result.placed)
        title = f"Inventory of {counted(len(files), 'file')} ({', '.join(counts) or 'none'}), {counted(held, 'tensor')}"
        heading, rows = ranking(summary) if len(summary) else ([], [])
        others = files.filter(~pl.col("file").is_in(summary["file"].implode()))
        if len(summary) or (others["status"] != "skipped").any():
            others = others.filter(pl.col("status") != "skipped")
        shown = others.sort("status", maintain_order=True).head(_SHOWN_FILES).select("file", "kind", "detail")
        remarks = [f"and {len(rows) - _SHOWN_MODELS:,} lighter ones: see summary()"] * (len(rows) > _SHOWN_MODELS)
        remarks += [f"{path}: {', '.join(filter(None, words))}" for path, *words in shown.rows()]
        remarks += [f"and {len(others) - len(shown):,} more: see files()"] * (len(others) > len(shown))
        return _Overview(title, heading, rows[:_SHOWN_MODELS], remarks)

    def __repr__(self) -> str:
        title, heading, rows, remarks = self._overview()
        cells = [list(map(printable, row)) for row in [heading, *rows] if row]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n  ".join([title, *lines, *map(printable, remarks)])

    def _repr_html_(self) -> str:
        title, heading, rows, remarks = self._overview()
        return html_table(title, heading, rows, *remarks)


class _Overview(NamedTuple):
    title: str
    heading: list[str]
    rows: list[list[str]]
    remarks: list[str]  # on the files that have no row, with the broken ones first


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
