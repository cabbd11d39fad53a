"""`scan`, and the tables that it gives."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from shardwire.analysis import clustering, collectives, onnx_flow, splits, tensors
from shardwire.analysis.findings import findings
from shardwire.analysis.memory import memory
from shardwire.analysis.schemas import SCHEMAS, conformed
from shardwire.analysis.totals import totals
from shardwire.batch.forks import require_polars_threads
from shardwire.columns.arrays import Array
from shardwire.files import PathLike
from shardwire.placement.place import Placement
from shardwire.sources.clusters import ClusterModels
from shardwire.sources.finding import ModelFile, Paths
from shardwire.sources.hlo_reader import HloModels
from shardwire.sources.models import Models, PlacedModels
from shardwire.sources.names import path_text
from shardwire.sources.onnx_reader import OnnxModels
from shardwire.sources.phases import survey
from shardwire.sources.reading import checked_symbols, read_models
from shardwire.text import counted, html_table, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Phases = Literal["last", "all"]
Progress = Callable[[list[ModelFile]], Iterable[ModelFile]]

_SHOWN_FILES = 10
_ROWS_AT_A_TIME = 1 << 18
_QUERIES: dict[str, tuple[type[Models], Callable[..., pl.DataFrame | Iterator[pl.DataFrame]]]] = {
    "tensors": (PlacedModels, tensors.tensors),
    "totals": (PlacedModels, totals),
    "shards": (PlacedModels, tensors.shards),
    "replicated": (PlacedModels, tensors.replicated),
    "memory": (PlacedModels, memory),
    "splits": (HloModels, splits.splits),
    "collectives": (HloModels, collectives.collectives),
    "reshards": (OnnxModels, onnx_flow.reshards),
    "stages": (OnnxModels, onnx_flow.stages),
    "clusters": (ClusterModels, clustering.clusters),
    "clustering": (ClusterModels, clustering.clustering),
    "findings": (Models, findings),
}


def scan(paths: Paths, dims: Mapping[str, int] | None = None, phases: Phases = "last") -> "Inventory":
    """Reads the ONNX models, HLO modules and TensorFlow clustering results under files, folders or globs.

    `dims` binds ONNX's symbolic sizes. Of a module that XLA dumped many times, only the last phase
    is read unless `phases="all"`. Broken files get the status `error`, and one warning.
    """
    inventory = Inventory.read(survey(paths, phases), dims)
    warn_of_broken(inventory.files())
    return inventory


def warn_of_broken(files: pl.DataFrame) -> None:
    broken = files.filter(pl.col("status") == "error")
    if len(broken):
        shown = broken.select("file", "detail").head(_SHOWN_FILES)
        lines = [printable(f"  {path!r}: {detail}") for path, detail in shown.rows()]
        warnings.warn("\n".join([f"{len(broken)} of the files could not be read; see files():", *lines]), stacklevel=3)


class Inventory:
    """What a scan found. Each method gives a polars table; docs/tables.md explains the columns."""

    def __init__(self, files: list[ModelFile], groups: list[Models]) -> None:
        self._files = files
        self._groups = [models for models in groups if models.files]
        self._tables: dict[str, pl.DataFrame] = {}

    @classmethod
    def read(cls, files: list[ModelFile], dims: Mapping[str, int] | None, progress: Progress = iter) -> "Inventory":
        return cls(files, list(read_models(progress(files), checked_symbols(dims))))

    def _placed(self) -> Iterator[PlacedModels]:
        return (models for models in self._groups if isinstance(models, PlacedModels))

    @cached_property
    def _tensor_ids(self) -> list[tuple[PlacedModels, Array]]:
        """Ascending within each group."""
        return [(models, tensors.tensor_ids(models)) for models in self._placed()]

    def _unread(self) -> list[ModelFile]:
        """Models that were skipped for want of their framework."""
        return [file for file in self._files if file.needs_install]

    def _parts(self, name: str, *args: Any) -> Iterator[pl.DataFrame]:
        """A table a part at a time, with each row's file `number`."""
        require_polars_threads()
        kind, query = _QUERIES[name]
        schema = pl.Schema([("number", pl.Int64()), *SCHEMAS[name].items()])
        for models in self._groups:
            if not isinstance(models, kind):
                continue
            result = query(models, *args)
            for part in [result] if isinstance(result, pl.DataFrame) else result:
                yield conformed(with_files(part, models), schema)

    def _query(self, name: str, *args: Any) -> pl.DataFrame:
        schema = pl.Schema([("number", pl.Int64()), *SCHEMAS[name].items()])
        parts = list(self._parts(name, *args))
        if name == "findings":
            broken = self._file_table().filter(pl.col("status") == "error")
            parts.append(
                conformed(broken.with_columns(rule=pl.lit("broken-file"), severity="status", message="detail"), schema)
            )
        return _in_file_order(parts or [pl.DataFrame(schema=schema)])

    def _in_steps(self, name: str) -> Iterator[pl.DataFrame]:
        """A table, in pieces of a bounded size if it goes with the number of devices."""
        if name != "memory":
            yield getattr(self, name)()
            return
        waiting: list[pl.DataFrame] = []
        for part in self._parts(name):
            waiting.append(part)
            if sum(map(len, waiting)) > _ROWS_AT_A_TIME:
                yield _in_file_order(waiting)
                waiting = []
        if waiting:
            yield _in_file_order(waiting)

    def _table(self, name: str) -> pl.DataFrame:
        if name not in self._tables:
            self._tables[name] = conformed(self._file_table(), SCHEMAS[name]) if name == "files" else self._query(name)
        return self._tables[name].clone()

    def _file_table(self) -> pl.DataFrame:
        rows = [
            (file.number, path_text(file.path), file.kind, file.status, file.detail and path_text(file.detail))
            for file in self._files
        ]
        schema = {"number": pl.Int64, **dict.fromkeys(["file", "kind", "status", "detail"], pl.String)}
        table = pl.DataFrame(rows, schema, orient="row")
        summaries = [
            models.summary.with_columns(number=np.array([f.number for f in models.files])) for models in self._groups
        ]
        return (
            table.join(pl.concat(summaries, how="diagonal"), on="number", how="left", maintain_order="left")
            if summaries
            else table
        )

    def files(self) -> pl.DataFrame:
        """Every file met, with its kind and what became of it."""
        return self._table("files")

    def tensors(self) -> pl.DataFrame:
        """A row for each tensor, configuration and distinct placement."""
        return self._table("tensors")

    def shards(self, tensors: pl.DataFrame | None = None) -> pl.DataFrame:
        """A row for each piece on each device. That can be many: pass some rows of `tensors()` to narrow it."""
        return self._query("shards", None if tensors is None else _ids_of(tensors))

    def memory(self) -> pl.DataFrame:
        """The bytes of weights and parameters on each device. Temporaries are not counted."""
        return self._table("memory")

    def replicated(self) -> pl.DataFrame:
        """The weights and parameters that are held more than once, worst first."""
        return self._table("replicated").sort("redundant_bytes", descending=True, nulls_last=True, maintain_order=True)

    def splits(self) -> pl.DataFrame:
        """XLA's split configs, which divide one buffer among memories."""
        return self._table("splits")

    def clusters(self) -> pl.DataFrame:
        """TensorFlow's XLA clusters."""
        return self._table("clusters")

    def clustering(self) -> pl.DataFrame:
        """A row for each TensorFlow graph: how much of it is clustered."""
        return self._table("clustering")

    def findings(self) -> pl.DataFrame:
        """A row for each problem. docs/checks.md lists the rules."""
        return self._table("findings")

    def collectives(self) -> pl.DataFrame:
        """HLO's collectives. An asynchronous pair counts once, and so does one in a loop's body."""
        return self._table("collectives")

    def reshards(self) -> pl.DataFrame:
        """ONNX edges whose producer and consumer place the tensor differently."""
        return self._table("reshards")

    def stages(self) -> pl.DataFrame:
        """The nodes and weights in each ONNX pipeline stage."""
        return self._table("stages")

    def placement(self, tensor: int | pl.DataFrame) -> Placement:
        """One tensor's `Placement`, given its `tensor_id` or its row of `tensors()`."""
        ids = _ids_of(tensor) if isinstance(tensor, pl.DataFrame) else np.array([tensor])
        if len(ids) != 1:
            raise ValueError(f"placement takes one row of tensors(), not {len(ids)}")
        for models, known in self._tensor_ids:
            rows = np.searchsorted(known, ids)
            if rows[0] < len(known) and known[rows[0]] == ids[0]:
                return Placement(models.geometry.take(rows))
        raise KeyError(f"no tensor has the id {ids[0]}")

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
        held = sum(len(models.tensors) for models in self._placed())
        title = f"Inventory of {counted(len(files), 'file')} ({', '.join(counts) or 'none'}), {counted(held, 'tensor')}"
        read = files.filter(pl.col("status") != "skipped")
        shown = (read if len(read) else files).sort("status", maintain_order=True).head(_SHOWN_FILES)
        return title, shown, f"and {len(files) - len(shown):,} more: see files()" * (len(files) > len(shown))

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


def _in_file_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    table = pl.concat(parts)
    return (table if table["number"].is_sorted() else table.sort("number", maintain_order=True)).drop("number")


def with_files(table: pl.DataFrame, models: Models) -> pl.DataFrame:
    """Adds each row's `file`, and its `number` among all the files."""
    rows = [(file.number, path_text(file.path)) for file in models.files]
    return table.hstack(pl.DataFrame(rows, {"number": pl.Int64, "file": pl.String}, orient="row")[table["file_id"]])


def _ids_of(table: Any) -> Any:
    if not isinstance(table, pl.DataFrame) or "tensor_id" not in table.columns:
        raise TypeError("expected rows of tensors(), with their tensor_id column")
    return table["tensor_id"].to_numpy()
