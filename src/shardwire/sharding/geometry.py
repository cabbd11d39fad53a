"""Where the shards of tensors begin and end, and how large they are.

An axis of length D in n tiles has shards of ceil(D / n), as in XLA. The last ones may be shorter, or empty.
A matrix here has a row for each tensor or shard, and a column for each tiled dimension.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardwire.columns.arrays import NO_ROW, Array, offsets_of, positions_in_lists
from shardwire.frames import UNKNOWN
from shardwire.sharding.shardings import REPLICATED, SINGLE, UNANNOTATED, WHOLE_AXIS, Shardings
from shardwire.sharding.sizes import Shapes, in_bytes, row_products, times

MAX_SLICES = 1 << 26


class Shards(NamedTuple):
    """A row for each tile of a tensor and each partition that holds it."""

    tensor: Array
    tile: Array
    partition: Array
    low: Array  # where it begins along each tiled dimension
    high: Array
    bytes: Array

    def take(self, rows: Array) -> "Shards":
        return Shards(*(column[rows] for column in self))


class Slices(NamedTuple):
    """Shards as ranges along the tensor's own axes. Along a fused axis, one shard may be several slices."""

    shard: Array
    start: Shapes
    stop: Shapes
    bytes: Array


class Identity(NamedTuple):
    """What tells one placement from another."""

    fingerprint: Array
    whole_kind: Array  # its kind, if it is whole on every partition; or else UNKNOWN
    shard_count: Array

    def matches(self, other: "Identity") -> Array:
        """Being whole on every partition matches itself even if one side does not know how many there are."""
        are_whole_alike = (self.whole_kind != UNKNOWN) & (self.whole_kind == other.whole_kind)
        is_count_open = (self.shard_count == 0) | (other.shard_count == 0)
        matches: Array = (self.fingerprint == other.fingerprint) | (are_whole_alike & is_count_open)
        return matches


class Geometry:
    """Tensors, each with a row of `shardings`, a global shape, and the width of an element in bits.

    Compiled text may have lost the shardings, and tell only what lies on each partition: the `local_shapes`.
    """

    def __init__(
        self, shardings: Shardings, sharding: Array, shapes: Shapes, bits: Array, local_shapes: Shapes | None = None
    ) -> None:
        self.local_shapes = local_shapes
        self.shardings = shardings
        self.sharding = sharding
        self.shapes = shapes
        self.bits = bits
        self.kind = shardings.kind[sharding]

    def __len__(self) -> int:
        return len(self.sharding)

    def take(self, rows: Array) -> "Geometry":
        local_shapes = None if self.local_shapes is None else self.local_shapes.take(rows)
        return Geometry(self.shardings, self.sharding[rows], self.shapes.take(rows), self.bits[rows], local_shapes)

    def with_shapes(self, shapes: Shapes, local_shapes: Shapes | None = None) -> "Geometry":
        return Geometry(self.shardings, self.sharding, shapes, self.bits, local_shapes)

    def weightless_where(self, mask: Array) -> "Geometry":
        return Geometry(self.shardings, self.sharding, self.shapes, np.where(mask, 0, self.bits), self.local_shapes)

    # By tensor.

    @cached_property
    def is_placed(self) -> Array:
        is_placed: Array = self.kind < UNANNOTATED
        return is_placed

    @cached_property
    def is_only_local(self) -> Array:
        """Every partition holds a piece of a known shape, but which piece is not known."""
        has_local_shape = False if self.local_shapes is None else self.local_shapes.has_rank
        is_only_local: Array = (self.kind == UNANNOTATED) & has_local_shape
        return is_only_local

    @cached_property
    def is_everywhere(self) -> Array:
        is_everywhere: Array = self.shardings.is_everywhere[self.sharding]
        return is_everywhere

    @cached_property
    def shard_count(self) -> Array:
        shard_count: Array = self.shardings.shard_count[self.sharding]
        return shard_count

    @cached_property
    def shard_shapes(self) -> Shapes:
        """Of the largest shard."""
        shapes = self._scaled(self._untiled_shapes, self.shard_lengths)
        shapes = shapes.take_or_unknown(np.where(self.is_placed, np.arange(len(self)), NO_ROW))
        return shapes if self.local_shapes is None else shapes.replaced_where(self.is_only_local, self.local_shapes)

    @cached_property
    def global_bytes(self) -> Array:
        return in_bytes(self.shapes.elements, self.bits)

    @cached_property
    def shard_bytes(self) -> Array:
        sizes = np.where(self.is_placed, self.bytes_of(np.arange(len(self)), self.shard_lengths), UNKNOWN)
        if self.local_shapes is None:
            return sizes
        return np.where(self.is_only_local, in_bytes(self.local_shapes.elements, self.bits), sizes)

    @cached_property
    def most_slices(self) -> Array:
        """The most slices that one shard falls into, as a float; beyond the limit, only roughly."""
        per_dim = np.where(self.has_inner_factor, np.clip(self.shard_lengths, 1.0, MAX_SLICES + 1), 1.0)
        counts: Array = per_dim.prod(axis=1)
        return counts

    def times_tile_counts(self) -> Shapes:
        """For shapes that are one partition's shard: the global shapes."""
        return self._scaled(self.shapes, self.tile_counts)

    def identity(self) -> Identity:
        is_whole = self.is_everywhere & (self.shardings.tiles[self.sharding] == 1)
        kind = np.where(self.kind == SINGLE, REPLICATED, self.kind)
        return Identity(self.shardings.fingerprints(self.sharding), np.where(is_whole, kind, UNKNOWN), self.shard_count)

    # By tensor and tiled dimension.

    def _by_tensor(self, matrix: Array) -> Array:
        return matrix.take(self.sharding, axis=0)  # Several times as fast as indexing.

    @cached_property
    def tile_counts(self) -> Array:
        return self._by_tensor(self.shardings.tile_counts)

    @cached_property
    def lengths(self) -> Array:
        """What is divided: the length of the axis, or of its factor."""
        factor_size = self.shardings.factor_size
        lengths = self._by_tensor(np.where(self.shardings.is_tiled, np.maximum(factor_size, UNKNOWN), 1))
        is_whole_axis = self._is_tiled & self._by_tensor(factor_size == WHOLE_AXIS)
        lengths[is_whole_axis] = self.shapes.dims.values[self._place_in_dims[is_whole_axis]]
        return lengths

    @cached_property
    def shard_lengths(self) -> Array:
        """Of the first shard, which is the longest."""
        rounded_up = -(-self.lengths // self.tile_counts)
        return np.where(self.lengths < 0, UNKNOWN, rounded_up)

    @cached_property
    def is_uneven(self) -> Array:
        is_uneven: Array = (self.lengths >= 0) & (self.lengths % self.tile_counts != 0)
        return is_uneven

    @cached_property
    def _is_tiled(self) -> Array:
        is_tiled: Array = self._by_tensor(self.shardings.is_tiled) & self.shapes.has_rank[:, None]
        return is_tiled

    @cached_property
    def _place_in_dims(self) -> Array:
        """Where its axis stands among the sizes of all shapes."""
        places: Array = self.shapes.dims.offsets[:-1, None] + self._by_tensor(self.shardings.axis)
        return places

    @cached_property
    def has_inner_factor(self) -> Array:
        """The next tiled dimension is of the same, fused axis."""
        is_same_axis = self._place_in_dims[:, 1:] == self._place_in_dims[:, :-1]
        has_inner = np.zeros_like(self._is_tiled)
        has_inner[:, :-1] = self._is_tiled[:, 1:] & is_same_axis
        return has_inner

    @cached_property
    def _untiled_shapes(self) -> Shapes:
        """With 1 for each axis that is tiled."""
        dims = self.shapes.dims.values.copy()
        dims[self._place_in_dims[self._is_tiled]] = 1
        return self.shapes.with_dims(dims)

    @cached_property
    def _untiled_elements(self) -> Array:
        return self._untiled_shapes.elements

    def _scaled(self, shapes: Shapes, factors: Array) -> Shapes:
        dims = shapes.dims.values.copy()
        for dim, is_tiled in enumerate(self._is_tiled.T):
            places = self._place_in_dims[is_tiled, dim]
            dims[places] = times(dims[places], factors[is_tiled, dim])
        return shapes.with_dims(dims)

    # By shard.

    def elements_of(self, tensor: Array, extents: Array) -> Array:
        """Of shards with these lengths along the tiled dimensions."""
        return times(self._untiled_elements[tensor], row_products(extents))

    def bytes_of(self, tensor: Array, extents: Array) -> Array:
        return in_bytes(self.elements_of(tensor, extents), self.bits[tensor])

    def bytes_in_tiles(self, tensor: Array, tile: Array) -> Array:
        """For tensors of known size. Unlike `shards`, it takes no memory for each tiled dimension."""
        strides = self.shardings.strides[self.sharding]
        full_tiles, remainder = np.divmod(self.lengths, np.maximum(self.shard_lengths, 1))
        elements = self._untiled_elements[tensor]
        for dim in range(strides.shape[1]):
            position = tile // strides[tensor, dim] % self.tile_counts[tensor, dim]
            is_full = position < full_tiles[tensor, dim]
            has_remainder = position == full_tiles[tensor, dim]
            elements *= np.where(is_full, self.shard_lengths[tensor, dim], remainder[tensor, dim] * has_remainder)
        return in_bytes(elements, self.bits[tensor])

    def assignment(self, tensors: Array) -> tuple[Array, Array, Array]:
        """Tensor, tile and partition. Where the partitions are not known, each tile comes once, with an unknown one."""
        tensors = tensors[self.is_placed[tensors]]
        sharding = self.sharding[tensors]
        is_assigned = self.shard_count[tensors] > 0
        counts = np.where(is_assigned, self.shard_count[tensors], self.shardings.tiles[sharding])

        tensor = np.repeat(tensors, counts)
        tile = positions_in_lists(offsets_of(counts))
        partition = np.full(len(tensor), UNKNOWN)
        assigned = self.shardings.assignment(sharding)
        is_known = np.repeat(is_assigned, counts)
        tile[is_known] = assigned.tile
        partition[is_known] = assigned.partition
        return tensor, tile, partition

    def shards(self, tensors: Array) -> Shards:
        return self.shards_at(*self.assignment(tensors))

    def shards_at(self, tensor: Array, tile: Array, partition: Array) -> Shards:
        position = self.shardings.coordinates(self.sharding[tensor], tile)
        step, length = self.shard_lengths[tensor], self.lengths[tensor]
        unclipped = position.astype(np.uint64) * step.astype(np.uint64)  # It may pass int64.
        low = np.minimum(unclipped, length.astype(np.uint64)).astype(np.int64)
        high = low + np.minimum(step, length - low)

        is_unknown = length < 0  # Then only the first shard's start is known.
        low = np.where(is_unknown, np.where(position == 0, 0, UNKNOWN), low)
        high = np.where(is_unknown, UNKNOWN, high)
        return Shards(tensor, tile, partition, low, high, self.bytes_of(tensor, _extents(low, high)))

    def slices(self, shards: Shards) -> Slices:
        shard, low, high = self._one_index_of_outer_factors(shards)
        tensor = shards.tensor[shard]
        extents = _extents(low, high)
        shapes = self._untiled_shapes.take(tensor)

        # By axis of each slice. The factors of a fused axis are the digits of its index, outermost first.
        start = np.zeros_like(shapes.dims.values)
        size = shapes.dims.values.copy()
        for dim in range(low.shape[1]):
            rows = np.flatnonzero(self._is_tiled[tensor, dim])
            places = shapes.dims.offsets[rows] + self.shardings.axis[self.sharding[tensor[rows]], dim]
            start[places] = start[places] * self.lengths[tensor[rows], dim] + low[rows, dim]
            size[places] = times(size[places], extents[rows, dim])
        stop = np.where((start < 0) | (size < 0), UNKNOWN, start + size)
        return Slices(shard, shapes.with_dims(start), shapes.with_dims(stop), self.bytes_of(tensor, extents))

    def _one_index_of_outer_factors(self, shards: Shards) -> tuple[Array, Array, Array]:
        """Cuts shards up until each is contiguous along its fused axes. Gives each part's shard, low and high."""
        shard, low, high = np.arange(len(shards.tensor)), shards.low, shards.high
        has_inner = self.has_inner_factor[shards.tensor]
        for dim in np.flatnonzero(has_inner.any(axis=0)).tolist():
            is_outer = has_inner[shard, dim]
            counts = np.where(is_outer, np.maximum(high[:, dim] - low[:, dim], 1), 1)
            if counts.sum(dtype=np.float64) > MAX_SLICES:
                raise ValueError(f"the pieces of a fused axis fall into more than {MAX_SLICES:,} ranges")
            shard, low, high, is_outer = (np.repeat(column, counts, axis=0) for column in (shard, low, high, is_outer))
            low[:, dim] += positions_in_lists(offsets_of(counts))
            high[is_outer, dim] = np.minimum(low[is_outer, dim] + 1, high[is_outer, dim])
        return shard, low, high


def _extents(low: Array, high: Array) -> Array:
    return np.where(high < 0, UNKNOWN, high - low)
