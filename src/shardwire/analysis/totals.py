"""A row for each model and configuration, behind the report and the gates."""

import polars as pl

from shardwire.analysis.memory import memory
from shardwire.analysis.tensors import replicated, stored_rows, tensors
from shardwire.formats.declarations import Table
from shardwire.formats.models import PlacedModels, once


@once
def _totals(models: PlacedModels) -> pl.DataFrame:
    """`stored` and `copied` count each tensor's global size once, as floats so that no sum wraps around."""
    held = pl.col("weight_bytes").cast(pl.Float64)
    by_device = pl.concat(
        part.group_by("configuration_id", maintain_order=True).agg(
            pl.col("file_id", "configuration", "unannotated_bytes", "unknown_tensors").first(),
            devices=pl.col("device").count(),
            most=pl.col("weight_bytes").max(),
            imbalance=(held.max() / held.mean()).fill_nan(None),
            overflows=pl.col("weight_bytes").has_nulls() | pl.col("unannotated_bytes").has_nulls(),
        )
        for part in memory(models)
    )
    stored = tensors(models)[stored_rows(models)]
    stored = stored.with_columns(is_copied=pl.col("tensor_id").is_in(replicated(models)["tensor_id"].implode()))
    distinct = stored.group_by("configuration_id", "value_id").agg(
        pl.col("is_copied").any(),
        size=pl.col("global_bytes").max().cast(pl.Float64),
        is_bare=(pl.col("placement") == "unannotated").all(),
    )
    by_tensor = distinct.group_by("configuration_id").agg(
        tensors=pl.len(),
        unannotated_tensors=pl.col("is_bare").sum(),
        stored=pl.col("size").sum(),
        copied=pl.col("size").filter("is_copied").sum(),
    )
    table = by_device.join(by_tensor, on="configuration_id", how="left", maintain_order="left")
    return table.with_columns(pl.col(by_tensor.columns[1:]).fill_null(0))


TOTALS = Table(
    name="totals",
    doc="A row for each model and configuration.",
    columns={
        "configuration": pl.String,
        **dict.fromkeys(["devices", "most", "overflows", "tensors", "unannotated_tensors"], pl.Int64),
        **dict.fromkeys(["unannotated_bytes", "unknown_tensors"], pl.Int64),
        **dict.fromkeys(["imbalance", "stored", "copied"], pl.Float64),
    },
    query=_totals,
)
