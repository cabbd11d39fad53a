"""The one form of a sharding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from shardwire.columns.arrays import Array, steps_within
from shardwire.columns.inner import owners_of, sum_by_list
from shardwire.sharding.problems import Problems

KINDS = ("split", "replicated", "single", "manual", "unreduced", "unannotated", "invalid")
SPLIT, REPLICATED, SINGLE, MANUAL, UNREDUCED, UNANNOTATED, INVALID = range(len(KINDS))

WHOLE_AXIS = -2  # as a `factor_size`
_ROWS_AT_A_TIME = 1 << 20


class TileAssignment(NamedTuple):
    """For each sharding that was asked for, its distinct pairs of a tile and a partition that holds it."""

    offsets: Array
    tile: Array
    partition: Array

    @property
    def owner(self) -> Array:
        """Each pair's place among the shardings that were asked for."""
        return owners_of(self.offsets)


class Assigner(Protocol):
    """Lists partitions only on demand: a few bytes of a file may describe millions."""

    def assign(self, rows: Array) -> TileAssignment: ...


@dataclass
class Shardings:
    """Distinct shardings, one to a row.

    A row has some tiled dimensions, in order of axis, and is padded with dimensions of one tile. Each divides a whole
    axis or, where axes were fused, a factor of it. Together they span a grid, whose tiles are numbered row-major.
    """

    kind: Array
    axis: Array  # These three have a column for each tiled dimension.
    tile_counts: Array
    factor_size: Array
    shard_count: Array  # the pairs of a tile and a partition; 0 if the partitions are not known
    copies: Array
    is_everywhere: Array  # Every partition of the configuration holds exactly one tile.
    problems: Problems
    assigner: Assigner

    def __len__(self) -> int:
        return len(self.kind)

    @cached_property
    def is_tiled(self) -> Array:
        """By tiled dimension: false for the padding."""
        is_tiled: Array = (self.tile_counts > 1) | (self.factor_size != WHOLE_AXIS)
        return is_tiled

    @cached_property
    def tiles(self) -> Array:
        """How many there are in each grid."""
        tiles: Array = self.tile_counts.prod(axis=1)
        return tiles

    @cached_property
    def strides(self) -> Array:
        return strides_of(self.tile_counts)

    def assignment(self, rows: Array) -> TileAssignment:
        return self.assigner.assign(rows)

    def coordinates(self, rows: Array, tile: Array) -> Array:
        """Each tile's position along each tiled dimension."""
        position: Array = tile[:, None] // self.strides[rows] % self.tile_counts[rows]
        return position

    def in_steps(self, rows: Array) -> Iterator[slice]:
        """Stretches of `rows` whose assignments fit in memory together."""
        return steps_within(self.shard_count[rows] + 1, _ROWS_AT_A_TIME)

    def fingerprints(self, rows: Array) -> Array:
        """A 64-bit hash of which partition holds what, however that was written down."""
        distinct, place_in_distinct = np.unique(rows, return_inverse=True)
        kind = self.kind[distinct]
        holds_plain_data = kind <= SINGLE  # Its tiles and partitions say all that its kind does.
        hashed = mixed(np.where(holds_plain_data, SPLIT, kind), self.shard_count[distinct], self.copies[distinct])
        for dim in range(self.tile_counts.shape[1]):
            with_dim = mixed(hashed, *(each[distinct, dim] for each in (self.axis, self.tile_counts, self.factor_size)))
            hashed = np.where(self.is_tiled[distinct, dim], with_dim, hashed)
        for step in self.in_steps(distinct):
            assigned = self.assignment(distinct[step])
            hashed[step] += sum_by_list(mixed(assigned.tile, assigned.partition), assigned.offsets)  # in any order
        return hashed[place_in_distinct]


def strides_of(tile_counts: Array) -> Array:
    strides: Array = tile_counts.prod(axis=1)[:, None] // tile_counts.cumprod(axis=1)
    return strides


def mixed(*columns: Array) -> Array:
    """A hash of each row."""
    shift = np.uint64(31)
    hashed = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        hashed ^= column.astype(np.uint64)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashed = (hashed ^ (hashed >> shift)) * np.uint64(factor)
    return (hashed ^ (hashed >> shift)).view(np.int64)
