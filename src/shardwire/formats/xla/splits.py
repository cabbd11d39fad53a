"""XLA's split configs, which divide one buffer among memories."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, any_by_group, offsets_of, positions_in_lists, rows_holding
from shardwire.columns.distinct import is_repeat
from shardwire.columns.inner import owners_of, take
from shardwire.formats.declarations import Table
from shardwire.formats.models import once
from shardwire.formats.sections import Block, Excerpt, Line
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.shapes import dims_of, leaves_of
from shardwire.frames import NUMBERS, UNKNOWN, as_series, as_text
from shardwire.sharding.problems import Problems
from shardwire.sharding.sizes import Shapes, pick
from shardwire.text import counted


def _has_splits(shapes: Records) -> bool:
    nested = "tuple_shapes" in shapes.columns and _has_splits(shapes.lists("tuple_shapes").values)
    return nested or "split_configs" in shapes.lists("layout").values.columns


class Splits(NamedTuple):
    table: pl.DataFrame
    problems: Problems


@once
def read_splits(models: HloModels) -> Splits:
    instructions, problems = models.modules.instructions, Problems()
    shapes = instructions.lists("shape")
    leaves = leaves_of(shapes.values if _has_splits(shapes.values) else take(shapes.values, slice(0, 0)))
    layouts, dims = leaves.values["layout"], dims_of(leaves.values).dims

    # By split config. Its dimension is physical, with 0 the most major.
    configs = layouts.lists("split_configs")
    leaf, dimension, indices = configs.parents, configs.values["dimension"], configs.values.lists("split_indices")
    rank = dims.lengths[leaf]
    exists = (dimension >= 0) & (dimension < rank)
    minor_to_major = layouts.lists("minor_to_major")
    axis = np.where(minor_to_major.lengths[leaf] > 0, pick(minor_to_major, leaf, rank - 1 - dimension), dimension)
    axis = np.where(exists & (axis < rank), axis, UNKNOWN)
    length = pick(dims, leaf, axis)
    sizes, is_disordered = _piece_sizes(indices, length)

    message = "the split config's dimension {dimension} does not exist in a shape of rank {rank}; name one that does"
    problems.add(XlaRule.SPLIT_DIMENSION, ~exists, message, dimension=dimension, rank=rank)
    message = "the split indices of dimension {dimension} must rise strictly, between 0 and its length {length}"
    problems.add(XlaRule.SPLIT_INDICES, is_disordered, message, dimension=dimension, length=as_series(length))
    message = "dimension {dimension} has two split configs; merge them"
    problems.add(XlaRule.SPLIT_REPEATED, is_repeat(leaf, dimension), message, dimension=dimension)

    instruction = rows_holding(shapes.offsets, leaves.parents[leaf])
    columns = {
        "file_id": models.modules.module_of(instruction),
        "node": as_text(take(instructions["name"], instruction)),
        "dimension": dimension,
        "axis": as_series(axis),
        "split_indices": pl.Series(indices),
        "sizes": sizes.to_series(),
    }
    return Splits(pl.DataFrame(columns), problems)


def _piece_sizes(indices: Ragged[Array], length: Array) -> tuple[Shapes, Array]:
    """By config: the sizes of its pieces, and whether its indices fail to rise."""
    # By piece.
    offsets = offsets_of(indices.lengths + 1)
    config = owners_of(offsets)
    starts = np.insert(indices.values, indices.offsets[:-1], 0)
    stops = np.insert(indices.values, indices.offsets[1:], length)
    is_last = positions_in_lists(offsets) == indices.lengths[config]
    is_open = is_last & (length[config] < 0)
    is_wrong = ((stops <= starts) | (starts < 0)) & ~is_open & (indices.lengths[config] > 0)

    is_disordered = any_by_group(config, is_wrong, len(indices))
    sizes = np.where(is_open | is_disordered[config], UNKNOWN, stops - starts)
    return Shapes.of(sizes, offsets), is_disordered


def _report(excerpt: Excerpt) -> Iterator[Block]:
    if count := len(excerpt.rows("splits")):
        yield Line(f"  {counted(count, 'split config')} across memories: see `--table splits`")


SPLITS = Table(
    name="splits",
    doc="XLA's split configs, which divide one buffer among memories.",
    columns={"node": pl.String, "dimension": pl.Int64, "axis": pl.Int64, "split_indices": NUMBERS, "sizes": NUMBERS},
    query=lambda models: read_splits(models).table,
    report=_report,
)
