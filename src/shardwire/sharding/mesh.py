"""A mesh of named axes, and placements in its words. Partition p is entry p of the mesh, in row-major order."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.sharding.rules import MAX_DEVICES
from shardwire.sharding.shardings import SINGLE, Shardings
from shardwire.sharding.sizes import checked_size


class Mesh(NamedTuple):
    """Axes of size 1 are left out: they split nothing and copy nothing."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, axes: Any) -> "Mesh":
        checked = mesh_axes(axes)
        kept = {name: size for name, size in checked.items() if size > 1}
        return cls(tuple(kept), tuple(kept.values()))

    @property
    def partitions(self) -> int:
        return math.prod(self.sizes)

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.sizes[place + 1 :]) for place in range(len(self.sizes))]

    def __str__(self) -> str:
        return ",".join(f"{name}={size}" for name, size in zip(self.names, self.sizes, strict=True))

    def axes_between(self, ones: Array, others: Array) -> list[str]:
        """Those along which some pair of partitions differs."""
        axes = zip(self.names, self.sizes, self.strides, strict=True)
        return [name for name, size, stride in axes if (ones // stride % size != others // stride % size).any()]


def mesh_axes(axes: Any) -> dict[str, int]:
    """From a dict of name to size, or from JAX's `Mesh`."""
    axes = getattr(axes, "shape", axes)
    if not isinstance(axes, Mapping):
        raise TypeError(f"mesh must be a dict from name to size, not {type(axes).__name__}")
    sizes = {str(name): checked_size(size, f"the size of {name!r} in mesh") for name, size in axes.items()}
    if not 1 <= math.prod(sizes.values()) <= MAX_DEVICES:
        raise ValueError(f"the mesh must have between 1 and {MAX_DEVICES:,} devices")
    return sizes


class InMeshWords(NamedTuple):
    spec: str | None = None
    copied_over: list[str] | None = None


def in_mesh_words(shardings: Shardings, row: int, rank: int, mesh: Mesh) -> InMeshWords:
    is_on_whole_mesh = shardings.is_everywhere[row] and shardings.shard_count[row] == mesh.partitions
    if shardings.kind[row] > SINGLE or not is_on_whole_mesh or rank < 0:
        return InMeshWords()
    assigned = shardings.assignment(np.array([row]))
    tile = np.zeros(mesh.partitions, np.int64)
    tile[assigned.partition] = assigned.tile
    grid = tile.reshape(mesh.sizes)
    copied_over = [name for place, name in enumerate(mesh.names) if not np.diff(grid, axis=place).any()]

    # One step along a mesh axis that splits the tensor moves to another tile. The larger the move, the more major.
    moves = {place: int(tile[stride]) for place, stride in enumerate(mesh.strides) if tile[stride]}
    partitions = np.arange(mesh.partitions)
    predicted = sum(move * (partitions // mesh.strides[place] % mesh.sizes[place]) for place, move in moves.items())
    if np.any(predicted != tile):
        return InMeshWords(None, copied_over)
    waiting = sorted(moves, key=moves.__getitem__, reverse=True)
    by_axis: list[list[str]] = [[] for _ in range(rank)]
    for axis, tile_count in zip(shardings.axis[row], shardings.tile_counts[row], strict=True):
        while tile_count > 1:
            if not waiting or tile_count % mesh.sizes[waiting[0]]:
                return InMeshWords(None, copied_over)
            tile_count //= mesh.sizes[waiting[0]]
            by_axis[axis].append(mesh.names[waiting.pop(0)])
    return InMeshWords(f"P({', '.join(map(_entry, by_axis))})", copied_over)


def _entry(names: Sequence[str]) -> str:
    return repr(tuple(names) if len(names) > 1 else names[0] if names else None)
