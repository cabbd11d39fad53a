"""XLA's shapes, which may be nested tuples."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, offsets_of, positions_in_lists, ranges
from shardwire.columns.inner import as_ragged, sum_by_list, take
from shardwire.columns.records import concatenate, spread
from shardwire.formats.xla.dtypes import XLA_TYPES
from shardwire.frames import UNKNOWN
from shardwire.protos.xla import PrimitiveType
from shardwire.sharding.sizes import Shapes, in_bytes, pick, product_by_list, times


def is_tuple(shapes: Records) -> Array:
    result: Array = shapes["element_type"] == PrimitiveType.TUPLE
    return result


def leaves_of(shapes: Records) -> Ragged[Records]:
    """The arrays in each shape, depth first."""
    wraps = _wraps(shapes)
    own = shapes.without("tuple_shapes")
    if not wraps.any():
        return as_ragged(own, np.arange(len(shapes) + 1))
    elements = shapes.lists("tuple_shapes")
    inner = leaves_of(elements.values)
    ends = inner.offsets[elements.offsets]
    counts = np.where(wraps, np.diff(ends), 1)
    starts, offsets = np.where(wraps, len(shapes) + ends[:-1], np.arange(len(shapes))), offsets_of(counts)
    return as_ragged(take(concatenate([own, inner.values]), ranges(starts, offsets)), offsets)


def dims_of(arrays: Records) -> Shapes:
    dims = arrays.lists("dimensions")
    return Shapes.of(dims.values, dims.offsets, (dims.lengths > 0) | (arrays["element_type"] != 0))


def bits_of(arrays: Records) -> Array:
    """An element narrower than a byte takes a whole one, unless the layout packs it."""
    natural, declared = XLA_TYPES.bits(arrays["element_type"]), arrays["layout"]["element_size_in_bits"]
    return np.where(
        (declared > 0) & (declared < 1 << 31), declared, np.where(natural > 0, np.maximum(natural, 8), natural)
    )


class Subshapes(NamedTuple):
    shapes: Records  # without their elements; empty where the index leads nowhere
    leaf: Array  # the place of each one's first array in the whole shape, or `NO_ROW`


def at_indices(shapes: Records, rows: Array, indices: Ragged[Array]) -> Subshapes:
    """What each index, such as `{1,0}`, picks from its row of the shapes. A row may be `NO_ROW`."""
    found, leaf = np.full(len(rows), NO_ROW), np.zeros(len(rows), np.int64)
    levels = [Records(shapes.selection, 1, {})]
    waiting = np.flatnonzero(rows != NO_ROW)
    rows, depth, count = rows[waiting], 0, 1
    while len(waiting):
        has_arrived = indices.lengths[waiting] == depth
        levels.append(take(shapes.without("tuple_shapes"), rows[has_arrived]))
        found[waiting[has_arrived]] = count + np.arange(len(levels[-1]))
        count += len(levels[-1])

        elements = shapes.lists("tuple_shapes")
        place = pick(indices, waiting, np.full(len(waiting), depth))
        goes_on = ~has_arrived & (place >= 0) & (place < elements.lengths[rows])
        waiting, first = waiting[goes_on], elements.offsets[rows[goes_on]]
        shapes, rows, depth = elements.values, first + place[goes_on], depth + 1
        leaves_before = offsets_of(_leaf_counts(shapes))
        leaf[waiting] += leaves_before[rows] - leaves_before[first]
    return Subshapes(take(concatenate(levels), np.maximum(found, 0)), np.where(found == NO_ROW, NO_ROW, leaf))


def _leaf_counts(shapes: Records) -> Array:
    if not _wraps(shapes).any():
        return np.ones(len(shapes), np.int64)
    elements = shapes.lists("tuple_shapes")
    return np.where(_wraps(shapes), sum_by_list(_leaf_counts(elements.values), elements.offsets), 1)


def _wraps(shapes: Records) -> Array:
    wraps: Array = is_tuple(shapes) | (shapes["element_type"] == PrimitiveType.BUFFER)
    return wraps


def total_bytes(shapes: Records) -> Array:
    """Of all the arrays in each shape."""
    leaves = leaves_of(shapes)
    sizes = in_bytes(dims_of(leaves.values).elements, bits_of(leaves.values))
    rough = sum_by_list(np.where(sizes < 0, np.inf, sizes), leaves.offsets)
    return np.where(rough < 2.0**63, sum_by_list(sizes, leaves.offsets), UNKNOWN)


def padded_elements(dims: Ragged[Array], layouts: Records) -> Array:
    """Each array's most minor dimensions are rounded up to those of its first tile."""
    tiles = layouts.lists("tiles")
    has_tile = tiles.lengths > 0
    tile_dims = spread(take(tiles.values.lists("dimensions"), tiles.offsets[:-1][has_tile]), has_tile)

    # By dimension of a tile. Where the array has fewer, its size counts as 1.
    array = tile_dims.parents
    from_minor = tile_dims.lengths[array] - 1 - positions_in_lists(tile_dims.offsets)
    axis = pick(layouts.lists("minor_to_major"), array, from_minor)
    exists = (axis >= 0) & (axis < dims.lengths[array])
    step = np.maximum(tile_dims.values, 1)
    rounded = -(-np.where(exists, pick(dims, array, axis), 1) // step) * step

    untiled = dims.values.copy()
    untiled[(dims.offsets[array] + axis)[exists]] = 1
    return times(product_by_list(untiled, dims.offsets), product_by_list(rounded, tile_dims.offsets))
