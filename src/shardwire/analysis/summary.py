"""Whether each model fits, and how much it sends."""

import re

import polars as pl

from shardwire.analysis.totals import fullest_devices
from shardwire.formats.declarations import Table
from shardwire.formats.models import PlacedModels, once, overview_of
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.text import byte_size, distinguishing

_ALLOCATED = ["argument_bytes", "output_bytes", "alias_bytes", "temp_bytes", "constant_bytes", "host_bytes"]


@once
def summary(models: PlacedModels) -> pl.DataFrame:
    """By configuration."""
    table = models.configurations.select("file_id", "configuration", num_devices="partitions")
    overview = overview_of(models)[table["file_id"]]
    own_devices = pl.col("num_devices")
    file_devices = overview.get_column("num_devices", default=table["num_devices"])  # with the replicas
    meshes = [str(mesh) or None if mesh is not None else None for mesh in models.meshes] or [None] * len(table)
    table = table.with_columns(
        kind=pl.lit(models.kind),
        module=overview["module"],
        num_devices=pl.when(pl.col("configuration").is_null()).then(file_devices).otherwise(own_devices),
        mesh=pl.Series(meshes, dtype=pl.String),
        weight_bytes=fullest_devices(models)["most"],
    )
    own_columns = format_of_kind(models.kind).totals
    return table.hstack(own_columns(models)) if own_columns else table


SUMMARY = Table(
    name="summary",
    doc="A row for each model and configuration: the bytes that its fullest device needs, and those that it sends.",
    columns={
        **dict.fromkeys(["kind", "module", "configuration"], pl.String),
        "num_devices": pl.Int64,
        "mesh": pl.String,
        **dict.fromkeys(["weight_bytes", *_ALLOCATED, "total_bytes", "peak_bytes", "sent_bytes"], pl.Int64),
    },
    query=summary,
)


def is_program() -> pl.Expr:
    """Of a table with `kind`: whether its format tells what a model needs and sends."""
    return pl.col("kind").is_in([each.kind for each in FORMATS if each.totals])


def with_labels(models: pl.DataFrame) -> pl.DataFrame:
    """Adds `label` to rows of `summary()`: the part of the path that differs, and the configuration."""
    files = models.unique("file", maintain_order=True)
    paths = [
        re.sub(format_of_kind(kind).phase_in_name or "", "", path) for path, kind in files.select("file", "kind").rows()
    ]
    names = pl.col("file").replace_strict(files["file"], distinguishing(paths), return_dtype=pl.String)
    if len(files) == 1 and paths[0] != files["file"][0]:  # A dump's long name says no more than its module's.
        names = pl.col("module")
    return models.with_columns(label=pl.coalesce(pl.format("{} ({})", names, "configuration"), names))


def ranking(models: pl.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Rows of `summary()` for people, heaviest first, and their heading. A column that says nothing is left out."""
    ranked = with_labels(models).sort(
        pl.coalesce("total_bytes", "weight_bytes"), descending=True, nulls_last=True, maintain_order=True
    )
    is_told = ranked.select(pl.col("label").str.contains(pl.col("module"), literal=True).all()).item()
    texts = {"model": "label", "module": "module", "mesh": "mesh", "devices": "num_devices"}
    sizes = {"needs": "total_bytes", "peak": "peak_bytes", "sends": "sent_bytes", "weights": "weight_bytes"}
    if is_told or (len(ranked) > 1 and ranked["module"].n_unique() == 1):
        del texts["module"]
    table = {
        name: ranked[column].cast(pl.String).fill_null("").to_list()
        for name, column in texts.items()
        if ranked[column].count()
    }
    table |= {name: list(map(byte_size, ranked[column])) for name, column in sizes.items() if ranked[column].count()}
    return list(table), list(map(list, zip(*table.values(), strict=True)))
