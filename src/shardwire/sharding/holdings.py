"""Adds up the bytes that each partition holds.

Tensors that share a sharding are summed before any partition is listed, so the work goes with the number of distinct
shardings, and not of tensors, times the partitions.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_values
from shardwire.frames import as_series, total
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.shardings import mixed

_FEW_UNEVEN = 4  # Each uneven dimension doubles the blocks of a tensor.
_TENSORS_AT_A_TIME = (1 << 20) >> _FEW_UNEVEN


def holdings(configuration: Array, partition: Array, size: pl.Series | Array) -> pl.DataFrame:
    sizes = pl.Series(size).cast(pl.Int128)
    return pl.DataFrame({"configuration_id": configuration, "partition": as_series(partition), "bytes": sizes})


def summed(tables: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tables).group_by("configuration_id", "partition").agg(total("bytes"))


def bytes_by_partition(
    geometry: Geometry, configuration: Array, tensor: Array, is_alone: Array, has_others: Array
) -> list[pl.DataFrame]:
    """Holdings, still to be summed. All arguments go by placement.

    The two masks choose the placements that count: those that are their tensor's only one, and the rest.
    """
    is_jagged = is_alone & (geometry.is_uneven.sum(axis=1) > _FEW_UNEVEN)
    tables = []
    if len(rows := np.flatnonzero(is_alone & ~is_jagged)):
        tables.append(_by_block(geometry, configuration, rows))
    if len(rows := np.flatnonzero(is_jagged)):
        tables.append(_by_tile(geometry, configuration, rows))
    if len(rows := np.flatnonzero(has_others)):
        tables.append(_by_distinct_shard(geometry, configuration, tensor, rows))
    return tables


class _Blocks(NamedTuple):
    """Rectangles in the grid of tiles, within which all shards have one size."""

    row: Array
    first_tile: Array
    last_tile: Array
    bytes: Array


def _blocks(geometry: Geometry, row: Array) -> _Blocks:
    """Along an uneven dimension there are two: the full shards, and the one that holds the rest."""
    low = np.zeros_like(geometry.tile_counts[row])
    high = geometry.tile_counts[row] - 1
    extents = geometry.shard_lengths[row]
    for dim in np.flatnonzero(geometry.is_uneven[row].any(axis=0)):
        uneven = np.flatnonzero(geometry.is_uneven[row, dim])
        full_tiles, remainder = np.divmod(geometry.lengths[row[uneven], dim], extents[uneven, dim])
        high[uneven, dim] = full_tiles - 1
        added = slice(len(row), None)
        row, low, high, extents = (np.concatenate([column, column[uneven]]) for column in (row, low, high, extents))
        low[added, dim] = high[added, dim] = full_tiles
        extents[added, dim] = remainder
    strides = geometry.shardings.strides[geometry.sharding[row]]
    return _Blocks(row, (low * strides).sum(axis=1), (high * strides).sum(axis=1), geometry.bytes_of(row, extents))


def _summed_blocks(geometry: Geometry, configuration: Array, rows: Array) -> pl.DataFrame:
    tables: list[pl.DataFrame] = []
    for first in range(0, len(rows), _TENSORS_AT_A_TIME):
        blocks = _blocks(geometry, rows[first : first + _TENSORS_AT_A_TIME])
        columns = {
            "configuration_id": configuration[blocks.row],
            "sharding": geometry.sharding[blocks.row],
            "first_tile": blocks.first_tile,
            "last_tile": blocks.last_tile,
        }
        table = pl.DataFrame(columns).with_columns(bytes=pl.Series(blocks.bytes).cast(pl.Int128))
        tables = [pl.concat([*tables, table]).group_by(list(columns)).agg(total("bytes"))]
    return tables[0]


def _by_block(geometry: Geometry, configuration: Array, rows: Array) -> pl.DataFrame:
    shardings, blocks = geometry.shardings, _summed_blocks(geometry, configuration, rows)
    sharding, owner = blocks["sharding"].to_numpy(), blocks["configuration_id"].to_numpy()
    lowest = shardings.coordinates(sharding, blocks["first_tile"].to_numpy())
    highest = shardings.coordinates(sharding, blocks["last_tile"].to_numpy())
    strides, tile_counts = shardings.strides[sharding], shardings.tile_counts[sharding]

    tables: list[pl.DataFrame] = []
    for step in shardings.in_steps(sharding):
        # By block, and shard of its sharding.
        assigned = shardings.assignment(sharding[step])
        block = step.start + assigned.owner
        is_inside = np.ones(len(block), bool)
        for dim in np.flatnonzero(shardings.is_tiled[sharding[step]].any(axis=0)):
            position = assigned.tile // strides[block, dim] % tile_counts[block, dim]
            is_inside &= (lowest[block, dim] <= position) & (position <= highest[block, dim])
        block = block[is_inside]
        held = holdings(owner[block], assigned.partition[is_inside], blocks["bytes"].gather(block))
        tables = [summed([*tables, held])]
    return tables[0]


def _by_tile(geometry: Geometry, configuration: Array, rows: Array) -> pl.DataFrame:
    """For tensors whose shards come in so many sizes that blocks would save nothing."""
    tables: list[pl.DataFrame] = []
    for step in geometry.shardings.in_steps(geometry.sharding[rows]):
        some = geometry.take(rows[step])
        assigned = some.shardings.assignment(some.sharding)
        owner = assigned.owner
        held = holdings(configuration[rows[step]][owner], assigned.partition, some.bytes_in_tiles(owner, assigned.tile))
        tables = [summed([*tables, held])]
    return tables[0]


def _by_distinct_shard(geometry: Geometry, configuration: Array, tensor: Array, rows: Array) -> pl.DataFrame:
    """For tensors with several placements: a shard that two of them put on one partition counts once."""
    shards, shardings = geometry.shards(rows), geometry.shardings
    sharding, lengths = geometry.sharding[shards.tensor], geometry.lengths[shards.tensor]
    fingerprint = np.zeros(len(sharding), np.int64)
    for dim in range(lengths.shape[1]):
        low, high, factor_size = shards.low[:, dim], shards.high[:, dim], shardings.factor_size[sharding, dim]
        with_dim = mixed(fingerprint, shardings.axis[sharding, dim], factor_size, low, high)
        spans_whole_axis = (high - low >= lengths[:, dim]) & (factor_size < 0)
        fingerprint = np.where(spans_whole_axis, fingerprint, with_dim)
    kept, _ = distinct_values(tensor[shards.tensor], shards.partition, fingerprint)
    return holdings(configuration[shards.tensor[kept]], shards.partition[kept], shards.bytes[kept])
