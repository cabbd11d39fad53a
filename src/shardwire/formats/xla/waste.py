"""Warnings about large parameters that take more memory than they need."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.formats.models import OUTPUT, PARAMETER, once
from shardwire.formats.xla.leaves import LARGE
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.rules import XlaRule
from shardwire.frames import as_series
from shardwire.sharding.problems import Problems
from shardwire.text import byte_size

_ALIKE = ["file_id", "dtype", "shard_shape", "is_on_host"]


@once
def _signature(models: HloModels) -> pl.DataFrame:
    """The parameters and outputs."""
    role = models.tensors["role"].to_numpy()
    rows = np.flatnonzero((role == PARAMETER) | (role == OUTPUT))
    geometry = models.geometry.take(rows)
    return models.tensors[rows].with_columns(
        shape=geometry.shapes.to_series(),
        shard_shape=geometry.shard_shapes.to_series(),
        global_bytes=as_series(geometry.global_bytes),
        shard_bytes=as_series(geometry.shard_bytes),
        padded_bytes=as_series(models.layouts.padded_bytes[rows]),
        copies=as_series(geometry.shardings.copies[geometry.sharding]),
        sharding=pl.when(pl.Series(geometry.is_placed)).then(pl.Series(geometry.sharding)),
        is_large=(role[rows] == PARAMETER) & (geometry.shard_bytes >= LARGE),
    )


def _warnings(rule: XlaRule, table: pl.DataFrame, message: str, *columns: str) -> pl.DataFrame:
    sizes = table["shard_bytes"].unique()
    size = table["shard_bytes"].replace_strict(sizes, list(map(byte_size, sizes)), return_dtype=pl.String)
    problems = Problems()
    problems.add(rule, np.ones(len(table), bool), message, None, size=size, **table.select(columns).to_dict())
    return problems.at(table.select("file_id", "node", "tensor"))


def check_donations(models: HloModels) -> Iterator[pl.DataFrame]:
    table = _signature(models)
    outputs = table.filter(pl.col("role") == OUTPUT, pl.col("reuses").is_null(), pl.col("shard_shape").is_not_null())
    # Compiled text has lost the outputs' shardings. A partitioned output then counts by its shape on a device.
    outputs = outputs.select(*_ALIKE, "shape", "sharding").unique()
    pairs = table.filter("is_large", ~pl.col("is_donated")).join(
        outputs, _ALIKE, suffix="_output", maintain_order="left"
    )
    shardings = pl.concat([pairs["sharding"], pairs["sharding_output"]]).drop_nulls().unique()
    fingerprints = models.geometry.shardings.fingerprints(shardings.to_numpy())  # This lists devices, so only now.
    pairs = pairs.with_columns(pl.col("sharding", "sharding_output").replace(shardings, pl.Series(fingerprints)))
    may_be_same = [(pl.col(name) == pl.col(f"{name}_output")).fill_null(True) for name in ("sharding", "shape")]
    kept = pairs.filter(may_be_same).unique("value_id", maintain_order=True)
    message = "an output has its shape and placement, but takes another {size} a device; pass it in donate_argnums"
    yield _warnings(XlaRule.NOT_DONATED, kept, message)


def check_copies(models: HloModels) -> Iterator[pl.DataFrame]:
    table = _signature(models).filter(pl.col("role") == PARAMETER, pl.col("copies").is_not_null())
    table = table.with_columns(argument=pl.coalesce(pl.col("own_name").str.extract(r"^([^\[.]*)"), "tensor"))
    size = pl.col("global_bytes").cast(pl.Float64)
    levels = table.group_by("file_id", "argument", "copies").agg(size=size.sum()).sort("copies")
    is_most = pl.col("size").cum_sum() > pl.col("size").sum() / 2
    usual = levels.group_by("file_id", "argument").agg(usual=pl.col("copies").filter(is_most).min())
    table = table.join(usual, ["file_id", "argument"], maintain_order="left")
    table = table.with_columns(
        fewest=pl.min_horizontal("usual", pl.col("copies").min().over("file_id", "dtype", "shape"))
    )
    message = "it has {copies} copies where others like it have {fewest}, and takes {size} a device; check its spec"
    kept = table.filter("is_large", pl.col("copies") > pl.col("fewest"))
    yield _warnings(XlaRule.EXTRA_COPIES, kept, message, "copies", "fewest")


def check_padding(models: HloModels) -> Iterator[pl.DataFrame]:
    table = _signature(models).filter(pl.col("role") == PARAMETER, pl.col("padded_bytes") >= LARGE)
    table = table.with_columns(factor=pl.col("padded_bytes") // pl.col("shard_bytes"))
    has_own_layout = pl.Series(models.is_partitioned).gather(table["file_id"])
    message = "its layout's tiles make its {size} a device {factor} times as large; put a longer axis last"
    yield _warnings(XlaRule.PADDING, table.filter(has_own_layout, pl.col("factor") >= 2), message, "factor")
