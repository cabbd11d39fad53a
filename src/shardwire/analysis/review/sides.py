"""Reduces a scan to what `diff` compares, which is also what a baseline stores."""

import os
from collections.abc import Mapping

import numpy as np
import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.analysis.scan_result import ScanResult, with_files
from shardwire.analysis.scanning import scan_paths
from shardwire.analysis.summary import summary
from shardwire.analysis.tensors import mesh_words
from shardwire.analysis.totals import fullest_devices
from shardwire.compression import replacing_compressed
from shardwire.files import PathLike, shown_path
from shardwire.formats.baseline import TENSORS_SCHEMA, TOTALS_SCHEMA, Baselines, Comparison, as_json
from shardwire.formats.declarations import Options
from shardwire.formats.models import ACTIVATION, ROLES, WEIGHT, PlacedModels
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.frames import as_series, conformed, labels, row_numbers
from shardwire.sharding.geometry import Identity
from shardwire.sharding.shardings import UNANNOTATED
from shardwire.sharding.wording import describe
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Paths
from shardwire.sources.source import LocalFile
from shardwire.text import one_of, path_text, printable


class NotComparableError(ValueError):
    """One side of a comparison holds no model, or one that could not be read."""


def baseline(
    paths: Inventory | Paths,
    to: PathLike,
    dims: Mapping[str, int] | None = None,
    modules: str | None = None,
    mesh: Mapping[str, int] | None = None,
) -> None:
    """Writes what `diff` compares of the models, as JSON for git. `diff` then takes that file in their place."""
    write_baseline(scanned(paths, Options.of(dims, modules=modules, mesh=mesh)), to)


def write_baseline(result: ScanResult, to: PathLike) -> None:
    for unread in result.unread:
        raise NotComparableError(printable(f"{path_text(unread.path)} cannot be recorded: {unread.detail}"))
    text = as_json(comparison_of(result, "there is"))
    read = [file.source for models in result.placed for file in models.files]
    if os.path.realpath(to) in (os.path.realpath(each.location) for each in read if isinstance(each, LocalFile)):
        raise FileExistsError(f"{shown_path(to)} is one of the models: give the baseline another name")
    with replacing_compressed(to) as target:
        target.write(text.encode())


def scanned(side: Inventory | Paths, options: Options) -> ScanResult:
    return side.result if isinstance(side, Inventory) else scan_paths(side, options)


def comparison_of(side: ScanResult, subject: str) -> Comparison:
    """`subject` begins the sentence that says that there is no model."""
    for file in side.files:
        if file.status == "error":
            raise ValueError(printable(path_text(f"{file.path}: {file.detail}")))
    stored = [each for models in side.groups if isinstance(models, Baselines) for each in models.comparisons]
    if len(stored) + bool(side.placed) > 1:
        raise NotComparableError("a baseline must stand alone on its side")
    if stored:
        return stored[0]
    if not side.placed:
        titles = [each.title for each in FORMATS if each.has_tensors]
        raise NotComparableError(f"{subject} no {one_of(titles)}")

    models = _in_pairing_order(side)
    read_from = models.select(model=row_numbers(), file="read_from")

    def by_model(tables: list[pl.DataFrame], schema: pl.Schema) -> pl.DataFrame:
        rows = pl.concat(conformed(table, pl.Schema({"file": pl.String(), **schema})) for table in tables)
        return read_from.join(rows.drop("model"), "file", maintain_order="left_right").drop("file")

    totals = by_model([with_files(_totals(each), each) for each in side.placed], TOTALS_SCHEMA)
    tensors = by_model([with_files(_tensors(each), each) for each in side.placed], TENSORS_SCHEMA)
    is_single = len(side.files) == 1 and side.files[0].is_named
    return Comparison(is_single, models.select("module", "label", "file"), totals, tensors)


def _in_pairing_order(side: ScanResult) -> pl.DataFrame:
    """The models, and the file that each was read from: for a link, its target."""
    modules: dict[ModelFile, str | None] = {}
    for models in side.placed:
        names = models.overview.get_column("module", default=[None] * len(models.files))
        modules.update(zip(models.files, names, strict=True))
    rows = []
    folders: dict[str, int] = {}
    for place, file in enumerate(side.files):
        read = file.same_as or file
        if read in modules and file.suffix == read.suffix:
            folder = folders.setdefault(os.path.dirname(file.path), len(folders))
            module = path_text(file.relative_path) if modules[read] is None else modules[read]
            rows.append(
                ((folder, file.sequence, place), (path_text(read.path), path_text(file.path), module, file.label))
            )
    schema = dict.fromkeys(["read_from", "file", "module", "label"], pl.String)
    return pl.DataFrame([row for _, row in sorted(rows)], schema, orient="row")


def _totals(models: PlacedModels) -> pl.DataFrame:
    """What is unannotated counts in full: to lose an annotation is not to shrink."""
    fullest = fullest_devices(models)
    return summary(models).with_columns(
        weight_bytes=(fullest["most"].cast(pl.Int128) + fullest["unannotated_bytes"]).cast(pl.Int64, strict=False),
        unknown_tensors=fullest["unknown_tensors"],
        is_program=format_of_kind(models.kind).totals is not None,
    )


def _tensors(models: PlacedModels) -> pl.DataFrame:
    role = models.tensors["role"].to_numpy()
    rows = np.flatnonzero(role != ACTIVATION)
    geometry = models.geometry.take(rows)
    table = models.tensors.with_columns(
        name=models.pairing_key(),
        place=pl.col("value_id").rank("dense").over("file_id", "role") - 1,
        is_on_host=models.is_on_host,
        is_donated=models.tensors.get_column("is_donated", default=None),
    )
    if "reuses" in table.columns:
        table = table.with_columns(reuses=pl.col("place").gather("reuses"))
    table = table[rows].hstack(pl.DataFrame(geometry.identity()._asdict()))
    words = mesh_words(models)["spec"].gather(rows).fill_null(pl.Series(describe(geometry, True), dtype=pl.String))
    is_placed = pl.Series(geometry.kind != UNANNOTATED)
    return table.with_columns(
        *(pl.when(is_placed).then(name) for name in Identity._fields),
        # Subgraphs may each have a weight of one name.
        namesake=pl.when(pl.col("name").is_not_null()).then(pl.col("value_id").rank("dense").over("file_id", "name")),
        place=pl.when((pl.col("role") != WEIGHT) | pl.col("name").is_null()).then("place"),
        role=labels(ROLES, role[rows]),
        shape=models.compared_shapes(rows).to_series(),
        shard_shape=geometry.shard_shapes.to_series(),
        bytes=as_series(geometry.shard_bytes),
        placement=words,
        is_only_local=geometry.is_only_local,
    )
