"""XLA's split configs, which divide one buffer among memories."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.columns import Records
from shardwire.columns.arrays import offsets_of, positions_in_lists, rows_holding
from shardwire.columns.distinct import is_repeat
from shardwire.placement.problems import Problems
from shardwire.placement.sizes import UNKNOWN, Shapes, as_series, pick
from shardwire.sources.hlo_reader import HloModels
from shardwire.sources.hlo_shapes import dims_of, leaves_of
from shardwire.sources.names import as_text


def _has_splits(shapes: Records) -> bool:
    nested = "tuple_shapes" in shapes.columns and _has_splits(shapes.lists("tuple_shapes").values)
    return nested or "split_configs" in shapes.lists("layout").values.columns


class Splits(NamedTuple):
    table: pl.DataFrame
    problems: Problems

    @classmethod
    def of(cls, models: HloModels) -> "Splits":
        shapes = models.instructions.values.lists("shape")
        leaves = leaves_of(shapes.values if _has_splits(shapes.values) else shapes.values._take(slice(0, 0)))
        layouts, dims = leaves.values["layout"], dims_of(leaves.values).dims
        configs = layouts.lists("split_configs")
        leaf, dimension, indices = configs.parents, configs.values["dimension"], configs.values.lists("split_indices")
        instruction = rows_holding(shapes.offsets, leaves.parents[leaf])
        rank = dims.lengths[leaf]
        exists = (dimension >= 0) & (dimension < rank)
        order = layouts.lists("minor_to_major")
        axis = np.where(order.lengths[leaf] > 0, pick(order, leaf, rank - 1 - dimension), dimension)
        axis = np.where(exists & (axis < rank), axis, UNKNOWN)
        length = pick(dims, leaf, axis)

        stops = np.insert(indices.values, indices.offsets[1:], length)
        starts = np.insert(indices.values, indices.offsets[:-1], 0)
        offsets = offsets_of(indices.lengths + 1)
        config = np.repeat(np.arange(len(leaf)), indices.lengths + 1)
        is_open = (positions_in_lists(offsets) == indices.lengths[config]) & (length[config] < 0)
        is_wrong = ((stops <= starts) | (starts < 0)) & ~is_open & (indices.lengths[config] > 0)
        is_disordered = np.bincount(config[is_wrong], minlength=len(leaf)) > 0
        sizes = np.where(is_open | is_disordered[config], UNKNOWN, stops - starts)

        problems = Problems()
        message = (
            "the split config's dimension {dimension} does not exist in a shape of rank {rank}; name one that does"
        )
        problems.add("split-dimension", ~exists, message, dimension=dimension, rank=rank)
        message = "the split indices of dimension {dimension} must rise strictly, between 0 and its length {length}"
        problems.add("split-indices", is_disordered, message, dimension=dimension, length=as_series(length))
        message = "dimension {dimension} has two split configs; merge them"
        problems.add("split-repeated", is_repeat(leaf, dimension), message, dimension=dimension)
        columns = {
            "file_id": rows_holding(models.instructions.offsets, instruction),
            "node": as_text(models.instructions.values["name"]._take(instruction)),
            "dimension": dimension,
            "axis": as_series(axis),
            "split_indices": pl.Series(pa.LargeListArray.from_arrays(indices.offsets, indices.values)),
            "sizes": Shapes.of(sizes, offsets).to_series(),
        }
        return cls(pl.DataFrame(columns), problems)


def splits(models: HloModels) -> pl.DataFrame:
    return Splits.of(models).table
