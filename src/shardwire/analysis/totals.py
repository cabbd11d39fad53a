"""A row for each model and configuration, behind the report and the gates."""

import dataclasses
from functools import partial

import polars as pl

from shardwire.analysis.memory import memory
from shardwire.analysis.tensors import replicated, stored_rows, tensors
from shardwire.formats.declarations import Table
from shardwire.formats.models import PlacedModels, once


@once
def fullest_devices(models: PlacedModels) -> pl.DataFrame:
    """By configuration."""
    held = pl.col("weight_bytes").cast(pl.Float64)
    return pl.concat(
        part.group_by("configuration_id", maintain_order=True).agg(
            pl.col("file_id", "configuration", "unannotated_bytes", "unknown_tensors").first(),
            devices=pl.col("device").count(),
            most=pl.col("weight_bytes").max(),
            imbalance=(held.max() / held.mean()).fill_nan(None),
            overflows=pl.col("weight_bytes").has_nulls() | pl.col("unannotated_bytes").has_nulls(),
        )
        for part in memory(models)
    )


def _totals(models: PlacedModels, allowed: int | list[str] = 1) -> pl.DataFrame:
    """`stored` and `copied` count each tensor's global size once, as floats so that no sum wraps around."""
    stored = tensors(models)[stored_rows(models)]
    copied = replicated(models).filter(~_is_allowed(allowed))["tensor_id"]
    stored = stored.with_columns(is_copied=pl.col("tensor_id").is_in(copied.implode()))
    distinct = stored.group_by("configuration_id", "value_id").agg(
        pl.col("is_copied").any(),
        is_uncounted=(pl.col("copies").is_null() & pl.col("shard_bytes").is_not_null()).any(),
        size=pl.col("global_bytes").max().cast(pl.Float64),
        is_bare=((pl.col("placement") == "unannotated") & pl.col("shard_bytes").is_null()).all(),
    )
    by_tensor = distinct.group_by("configuration_id").agg(
        tensors=pl.len(),
        unannotated_tensors=pl.col("is_bare").sum(),
        uncounted_tensors=pl.col("is_uncounted").sum(),
        stored=pl.col("size").sum(),
        copied=pl.col("size").filter("is_copied").sum(),
    )
    table = fullest_devices(models).join(by_tensor, on="configuration_id", how="left", maintain_order="left")
    return table.with_columns(pl.col(by_tensor.columns[1:]).fill_null(0))


def _is_allowed(allowed: int | list[str]) -> pl.Expr:
    """Of the replicated tensors. Where groups differ in size, `copies` is 1 and does not tell the most."""
    if isinstance(allowed, int):
        return pl.col("copies").is_between(2, allowed).fill_null(False)
    axes = pl.col("copied_over")
    return ((axes.list.len() > 0) & axes.list.eval(pl.element().is_in(allowed)).list.all()).fill_null(False)


def totals_allowing(copies: int | list[str]) -> Table:
    """`TOTALS`, in which so many copies, or copies over those mesh axes, do not count as `copied`."""
    return dataclasses.replace(TOTALS, query=partial(_totals, allowed=copies))


TOTALS = Table(
    name="totals",
    doc="A row for each model and configuration.",
    columns={
        "configuration": pl.String,
        **dict.fromkeys(["devices", "most", "overflows", "tensors", "unannotated_tensors"], pl.Int64),
        **dict.fromkeys(["unannotated_bytes", "unknown_tensors", "uncounted_tensors"], pl.Int64),
        **dict.fromkeys(["imbalance", "stored", "copied"], pl.Float64),
    },
    query=_totals,
)
