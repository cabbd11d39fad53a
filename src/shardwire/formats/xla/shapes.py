"""XLA's shapes, which may be nested tuples."""

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, ranges
from shardwire.columns.inner import as_ragged, take
from shardwire.columns.records import concatenate
from shardwire.formats.xla.dtypes import XLA_TYPES
from shardwire.protos.xla import PrimitiveType
from shardwire.sharding.sizes import Shapes


def is_tuple(shapes: Records) -> Array:
    result: Array = shapes["element_type"] == PrimitiveType.TUPLE
    return result


def leaves_of(shapes: Records) -> Ragged[Records]:
    """The arrays in each shape, depth first."""
    wraps = is_tuple(shapes) | (shapes["element_type"] == PrimitiveType.BUFFER)
    own = shapes.without("tuple_shapes")
    if not wraps.any():
        return as_ragged(own, np.arange(len(shapes) + 1))
    elements = shapes.lists("tuple_shapes")
    inner = leaves_of(elements.values)
    ends = inner.offsets[elements.offsets]
    counts = np.where(wraps, np.diff(ends), 1)
    starts, offsets = np.where(wraps, len(shapes) + ends[:-1], np.arange(len(shapes))), offsets_of(counts)
    return as_ragged(take(concatenate([own, inner.values]), ranges(starts, counts, offsets)), offsets)


def dims_of(arrays: Records) -> Shapes:
    dims = arrays.lists("dimensions")
    return Shapes.of(dims.values, dims.offsets, (dims.lengths > 0) | (arrays["element_type"] != 0))


def bits_of(arrays: Records) -> Array:
    """An element narrower than a byte takes a whole one, unless the layout packs it."""
    natural, declared = XLA_TYPES.bits(arrays["element_type"]), arrays["layout"]["element_size_in_bits"]
    return np.where(
        (declared > 0) & (declared < 1 << 31), declared, np.where(natural > 0, np.maximum(natural, 8), natural)
    )
