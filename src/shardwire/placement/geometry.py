"""Where the pieces of tensors begin and end, and how large they are.

An axis of length D in n shards has pieces of ceil(D / n), as in XLA. The last ones may be shorter, or empty.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.placement.layouts import REPLICATED, SINGLE, UNANNOTATED, WHOLE_AXIS, Layouts
from shardwire.placement.sizes import UNKNOWN, Shapes, in_bytes, row_products, times

MAX_RANGES = 1 << 26


class Pieces(NamedTuple):
    """A row for each cell of a tensor and each partition that holds it. `low` and `high` go by cut."""

    tensor: Array
    cell: Array
    partition: Array
    low: Array
    high: Array
    bytes: Array

    def take(self, rows: Array) -> "Pieces":
        return Pieces(*(column[rows] for column in self))


class Ranges(NamedTuple):
    """Pieces as boxes of the tensor. Along a fused axis, one piece may be several boxes."""

    piece: Array
    start: Shapes
    stop: Shapes
    bytes: Array


class Geometry:
    """Tensors, each with a layout, a global shape, and a width in bits."""

    def __init__(self, layouts: Layouts, layout: Array, shapes: Shapes, bits: Array) -> None:
        self.layouts = layouts
        self.layout = layout
        self.shapes = shapes
        self.bits = bits
        self.kind = layouts.kind[layout]

    def _by_cut(self, matrix: Array) -> Array:
        return matrix.take(self.layout, axis=0)  # Several times as fast as indexing.

    @cached_property
    def shards(self) -> Array:
        return self._by_cut(self.layouts.shards)

    @cached_property
    def _is_cut(self) -> Array:
        is_cut: Array = self._by_cut(self.layouts.is_cut) & self.shapes.has_rank[:, None]
        return is_cut

    @cached_property
    def _places(self) -> Array:
        """Of each cut's axis among all dims."""
        places: Array = self.shapes.dims.offsets[:-1, None] + self._by_cut(self.layouts.axis)
        return places

    def take(self, rows: Array) -> "Geometry":
        return Geometry(self.layouts, self.layout[rows], self.shapes.take(rows), self.bits[rows])

    @cached_property
    def lengths(self) -> Array:
        """What each cut divides."""
        size = self.layouts.size
        lengths = self._by_cut(np.where(self.layouts.is_cut, np.maximum(size, UNKNOWN), 1))
        is_whole = self._is_cut & self._by_cut(size == WHOLE_AXIS)
        lengths[is_whole] = self.shapes.dims.values[self._places[is_whole]]
        return lengths

    @cached_property
    def steps(self) -> Array:
        """The length of the first piece along each cut."""
        return np.where(self.lengths < 0, UNKNOWN, -(-self.lengths // self.shards))

    @cached_property
    def is_uneven(self) -> Array:
        """By cut."""
        uneven: Array = (self.lengths >= 0) & (self.lengths % self.shards != 0)
        return uneven

    @cached_property
    def _uncut(self) -> Shapes:
        dims = self.shapes.dims.values.copy()
        dims[self._places[self._is_cut]] = 1
        return self.shapes.with_dims(dims)

    def _scaled(self, shapes: Shapes, factors: Array) -> Shapes:
        dims = shapes.dims.values.copy()
        for cut, is_cut in enumerate(self._is_cut.T):
            places = self._places[is_cut, cut]
            dims[places] = times(dims[places], factors[is_cut, cut])
        return shapes.with_dims(dims)

    def from_local(self) -> "Geometry":
        """For shapes that are one device's piece: the tensors that they are pieces of."""
        return Geometry(self.layouts, self.layout, self._scaled(self.shapes, self.shards), self.bits)

    @cached_property
    def is_placed(self) -> Array:
        placed: Array = self.kind < UNANNOTATED
        return placed

    @cached_property
    def shard_shapes(self) -> Shapes:
        shapes = Shapes.joined([self._scaled(self._uncut, self.steps), Shapes.unknown(1)])
        return shapes.take(np.where(self.is_placed, np.arange(len(self.layout)), len(self.layout)))

    @cached_property
    def global_bytes(self) -> Array:
        return in_bytes(self.shapes.elements, self.bits)

    @cached_property
    def shard_bytes(self) -> Array:
        return np.where(self.is_placed, self.bytes_of(np.arange(len(self.layout)), self.steps), UNKNOWN)

    @cached_property
    def _uncut_elements(self) -> Array:
        return self._uncut.elements

    def elements_of(self, tensor: Array, extents: Array) -> Array:
        """Of pieces with these lengths along the cuts."""
        return times(self._uncut_elements[tensor], row_products(extents))

    def bytes_of(self, tensor: Array, extents: Array) -> Array:
        return in_bytes(self.elements_of(tensor, extents), self.bits[tensor])

    def bytes_in_cells(self, tensor: Array, cell: Array) -> Array:
        """For tensors of known size. Unlike `pieces`, it takes no memory for each cut."""
        elements, strides = self._uncut_elements[tensor], self.layouts.strides[self.layout]
        full, rest = np.divmod(self.lengths, np.maximum(self.steps, 1))
        for cut in range(strides.shape[1]):
            past_full = cell // strides[tensor, cut] % self.shards[tensor, cut] - full[tensor, cut]
            elements *= np.where(past_full < 0, self.steps[tensor, cut], rest[tensor, cut] * (past_full == 0))
        return in_bytes(elements, self.bits[tensor])

    @cached_property
    def _has_inner(self) -> Array:
        """By cut: the next one is of the same, fused axis."""
        has_inner = np.zeros_like(self._is_cut)
        has_inner[:, :-1] = self._is_cut[:, 1:] & (self._places[:, 1:] == self._places[:, :-1])
        return has_inner

    @cached_property
    def most_ranges(self) -> Array:
        """The most boxes that one piece of each tensor falls into, as a float; beyond the limit, only roughly."""
        counts: Array = np.where(self._has_inner, np.clip(self.steps, 1.0, MAX_RANGES + 1), 1.0).prod(axis=1)
        return counts

    def identity(self) -> Array:
        """For `is_same_placement`: a fingerprint, and for what is whole on every device, its kind and their count."""
        form, layout = self.layouts, self.layout
        is_whole = form.is_everywhere[layout] & (form.cells[layout] == 1)
        kind = np.where(is_whole, np.where(self.kind == SINGLE, REPLICATED, self.kind), UNKNOWN)
        return np.column_stack([form.fingerprints(layout), kind, form.holder_count[layout]])

    def holders(self, tensors: Array) -> tuple[Array, Array, Array]:
        """Tensor, cell and partition. Where the devices are not known, each cell comes once, with an unknown one."""
        tensors = tensors[self.is_placed[tensors]]
        layout = self.layout[tensors]
        is_held = self.layouts.holder_count[layout] > 0
        counts = np.where(is_held, self.layouts.holder_count[layout], self.layouts.cells[layout])
        tensor, cell = np.repeat(tensors, counts), positions_in_lists(offsets_of(counts))
        partition = np.full(len(tensor), UNKNOWN)
        holders, rows = self.layouts.holders(layout), np.repeat(is_held, counts)
        cell[rows], partition[rows] = holders.cell, holders.partition
        return tensor, cell, partition

    def pieces(self, tensors: Array) -> Pieces:
        return self.pieces_at(*self.holders(tensors))

    def pieces_at(self, tensor: Array, cell: Array, partition: Array) -> Pieces:
        position = self.layouts.coordinates(self.layout[tensor], cell)
        steps, lengths = self.steps[tensor], self.lengths[tensor]
        low = np.minimum(position.astype(np.uint64) * steps.astype(np.uint64), lengths.astype(np.uint64)).astype(
            np.int64
        )
        high = low + np.minimum(steps, lengths - low)
        low = np.where(lengths < 0, np.where(position == 0, 0, UNKNOWN), low)
        high = np.where(lengths < 0, UNKNOWN, high)
        return Pieces(
            tensor, cell, partition, low, high, self.bytes_of(tensor, np.where(high < 0, UNKNOWN, high - low))
        )

    def ranges(self, pieces: Pieces) -> Ranges:
        """Within a fused axis, each index of the leading factors gives a box of its own."""
        piece, low, high = np.arange(len(pieces.tensor)), pieces.low, pieces.high
        is_cut, has_inner = self._is_cut[pieces.tensor], self._has_inner[pieces.tensor]
        for cut in np.flatnonzero(has_inner.any(axis=0)).tolist():
            leads = has_inner[piece, cut]
            counts = np.where(leads, np.maximum(high[:, cut] - low[:, cut], 1), 1)
            if counts.sum(dtype=np.float64) > MAX_RANGES:
                raise ValueError(f"the pieces of a fused axis fall into more than {MAX_RANGES:,} ranges")
            piece, low, high, leads = (np.repeat(column, counts, axis=0) for column in (piece, low, high, leads))
            low[:, cut] += positions_in_lists(offsets_of(counts))
            high[leads, cut] = np.minimum(low[leads, cut] + 1, high[leads, cut])
        tensor = pieces.tensor[piece]
        extents = np.where(high < 0, UNKNOWN, high - low)
        shapes = self._uncut.take(tensor)
        start, size = np.zeros_like(shapes.dims.values), shapes.dims.values.copy()
        for cut in range(low.shape[1]):
            rows = np.flatnonzero(is_cut[piece, cut])
            places = shapes.dims.offsets[rows] + self.layouts.axis[self.layout[tensor[rows]], cut]
            start[places] = start[places] * self.lengths[tensor[rows], cut] + low[rows, cut]
            size[places] = times(size[places], extents[rows, cut])
        stop = np.where((start < 0) | (size < 0), UNKNOWN, start + size)
        return Ranges(piece, shapes.with_dims(start), shapes.with_dims(stop), self.bytes_of(tensor, extents))


def is_same_placement(one: Array, other: Array) -> Array:
    """Compares rows of `Geometry.identity`. "On every device" matches itself if one side does not know how many."""
    (print_a, whole_a, count_a), (print_b, whole_b, count_b) = one.T, other.T
    same: Array = (print_a == print_b) | ((whole_a >= 0) & (whole_a == whole_b) & ((count_a == 0) | (count_b == 0)))
    return same
