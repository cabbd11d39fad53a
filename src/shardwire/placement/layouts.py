"""The placement form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged
from shardwire.columns.arrays import Array, steps_within
from shardwire.placement.problems import Problems

KINDS = ("split", "replicated", "single", "manual", "unreduced", "unannotated", "invalid")
SPLIT, REPLICATED, SINGLE, MANUAL, UNREDUCED, UNANNOTATED, INVALID = range(len(KINDS))

WHOLE_AXIS = -2
_ROWS_AT_A_TIME = 1 << 20


class Holders(NamedTuple):
    """For each layout that was asked for, its distinct pairs of a cell and a partition that holds it."""

    offsets: Array
    cell: Array
    partition: Array

    @property
    def owner(self) -> Array:
        return Ragged._trusted(self.cell, self.offsets).parents


@dataclass
class Layouts:
    """Distinct shardings, one per row.

    A row has some cuts, in order of axis, padded with cuts into one shard. A cut divides a whole
    axis or, where axes were fused, a factor of it of the given `size`. The cuts span a grid whose
    cells are numbered row-major. Holders are expanded only on demand.
    """

    kind: Array
    axis: Array  # these three have a column for each cut
    shards: Array
    size: Array
    holder_count: Array  # 0 if the devices are not known
    copies: Array
    is_everywhere: Array  # every device of the configuration holds exactly one cell
    problems: Problems
    holders: Callable[[Array], Holders]

    def __len__(self) -> int:
        return len(self.kind)

    @cached_property
    def is_cut(self) -> Array:
        """False for the padding."""
        used: Array = (self.shards > 1) | (self.size != WHOLE_AXIS)
        return used

    @cached_property
    def cells(self) -> Array:
        cells: Array = self.shards.prod(axis=1)
        return cells

    @cached_property
    def strides(self) -> Array:
        return strides_of(self.shards)

    def coordinates(self, layout: Array, cell: Array) -> Array:
        """Each cell's position along each cut."""
        position: Array = cell[:, None] // self.strides[layout] % self.shards[layout]
        return position

    def in_steps(self, layout: Array) -> Iterator[slice]:
        """Stretches of `layout` whose holders fit in memory together."""
        return steps_within(self.holder_count[layout] + 1, _ROWS_AT_A_TIME)

    def fingerprints(self, layout: Array) -> Array:
        """A 64-bit hash of which partition holds what, however that was written down."""
        wanted, places = np.unique(layout, return_inverse=True)
        kind = self.kind[wanted]
        hashed = mixed(np.where(kind <= SINGLE, SPLIT, kind), self.holder_count[wanted], self.copies[wanted])
        for cut in range(self.shards.shape[1]):
            with_cut = mixed(hashed, *(part[wanted, cut] for part in (self.axis, self.shards, self.size)))
            hashed = np.where(self.is_cut[wanted, cut], with_cut, hashed)
        for step in self.in_steps(wanted):
            holders = self.holders(wanted[step])
            hashed[step] += Ragged._trusted(mixed(holders.cell, holders.partition), holders.offsets).sum()
        return hashed[places]


def strides_of(shards: Array) -> Array:
    strides: Array = shards.prod(axis=1)[:, None] // shards.cumprod(axis=1)
    return strides


def mixed(*columns: Array) -> Array:
    hashed = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        hashed ^= column.astype(np.uint64)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashed = (hashed ^ hashed >> np.uint64(31)) * np.uint64(factor)
    return (hashed ^ hashed >> np.uint64(31)).view(np.int64)
