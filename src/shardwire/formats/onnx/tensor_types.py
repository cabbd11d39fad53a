"""What decides the size of an ONNX tensor."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array
from shardwire.columns.inner import sum_by_list
from shardwire.formats.onnx.dtypes import ONNX_TYPES
from shardwire.sharding.sizes import Shapes, in_bytes

FLOAT, INT64, STRING = 1, 7, 8  # element types


class TensorTypes(NamedTuple):
    elem_type: Array
    bits: Array  # of one element
    shapes: Shapes

    @classmethod
    def of(cls, elem_type: Array, shapes: Shapes) -> "TensorTypes":
        return cls(elem_type, ONNX_TYPES.bits(elem_type), shapes)

    @classmethod
    def of_scalars(cls, elem_type: int, count: int) -> "TensorTypes":
        no_dims = Shapes.of(np.zeros(0, np.int64), np.zeros(count + 1, np.int64))
        return cls.of(np.full(count, elem_type, np.int32), no_dims)

    @classmethod
    def of_vectors(cls, elem_type: int, lengths: Array) -> "TensorTypes":
        one_dim = Shapes.of(lengths, np.arange(len(lengths) + 1))
        return cls.of(np.full(len(lengths), elem_type, np.int32), one_dim)

    def take(self, rows: Array) -> "TensorTypes":
        return TensorTypes(self.elem_type[rows], self.bits[rows], self.shapes.take(rows))

    def holding(self, strings: Ragged[Strings]) -> "TensorTypes":
        """A string has no width of its own, so where a tensor stores all of its strings, it gets their mean."""
        counts = strings.lengths
        size = sum_by_list(strings.values.lengths, strings.offsets)
        rounded_down = 8 * size // np.maximum(counts, 1)
        mean_bits = rounded_down + (in_bytes(counts, rounded_down) < size)  # A gate must never see too little.
        is_stored = (self.elem_type == STRING) & (counts == self.shapes.elements)
        return self._replace(bits=np.where(is_stored, mean_bits, self.bits))


def dense_types(tensors: Records) -> TensorTypes:
    dims = tensors.lists("dims")
    types = TensorTypes.of(tensors["data_type"], Shapes.of(dims.values, dims.offsets))
    return types.holding(tensors.lists("string_data")) if "string_data" in tensors.columns else types


def sparse_types(tensors: Records) -> TensorTypes:
    dims = tensors.lists("dims")
    return TensorTypes.of(tensors["values"]["data_type"], Shapes.of(dims.values, dims.offsets))
