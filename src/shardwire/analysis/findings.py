"""Runs the checks of a format, and those that hold for all."""

import numpy as np
import polars as pl

from shardwire.formats.declarations import Table
from shardwire.formats.models import Models, PlacedModels
from shardwire.formats.registry import format_of_kind
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import CommonRule


def _findings(models: Models) -> pl.DataFrame:
    tables = [pl.DataFrame(schema={"file_id": pl.Int64})]
    tables += [table for check in format_of_kind(models.kind).checks for table in check(models)]
    if isinstance(models, PlacedModels):
        tables.append(_uneven_splits(models))
    return pl.concat(tables, how="diagonal_relaxed")


def _uneven_splits(models: PlacedModels) -> pl.DataFrame:
    geometry, problems = models.geometry, Problems()
    tensor, dim = np.nonzero(geometry.is_uneven)
    length, step = geometry.lengths[tensor, dim], geometry.shard_lengths[tensor, dim]
    tile_count = geometry.tile_counts[tensor, dim]
    filled_tiles = -(-length // step)
    axis = geometry.shardings.axis[geometry.sharding[tensor], dim]
    words = {"axis": axis, "length": length, "shards": tile_count, "step": step, "empty": tile_count - filled_tiles}

    message = (
        "axis {axis} of length {length} in {shards} shards leaves {empty} empty; use fewer shards, or pad the axis"
    )
    problems.add(CommonRule.EMPTY_SHARD, filled_tiles < tile_count, message, tensor, **words)
    message = "axis {axis} of length {length} does not divide by {shards}, so pieces of {step} are assumed; pad it"
    problems.add(CommonRule.UNEVEN_SPLIT, np.ones(len(tensor), bool), message, tensor, **words)
    return problems.at(models.tensors.select("file_id", "configuration", "node", "tensor"))


FINDINGS = Table(
    name="findings",
    doc="A row for each problem. docs/checks.md lists the rules.",
    columns=dict.fromkeys(["rule", "severity", "configuration", "node", "tensor", "message"], pl.String),
    query=_findings,
)
