"""Element types: their names in numpy and ml_dtypes, and their widths in bits."""

from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.placement.sizes import UNKNOWN
from shardwire.sources.names import labels

# name: bits, ONNX's number, XLA's number
_TYPES: dict[str, tuple[int, int | None, int | None]] = {
    "bool": (8, 9, 1),
    "int1": (1, None, 30),
    "int2": (2, 26, 26),
    "int4": (4, 22, 21),
    "int8": (8, 3, 2),
    "int16": (16, 5, 3),
    "int32": (32, 6, 4),
    "int64": (64, 7, 5),
    "uint1": (1, None, 31),
    "uint2": (2, 25, 27),
    "uint4": (4, 21, 22),
    "uint8": (8, 2, 6),
    "uint16": (16, 4, 7),
    "uint32": (32, 12, 8),
    "uint64": (64, 13, 9),
    "float4_e2m1fn": (4, 23, 32),
    "float6_e2m3fn": (6, 27, 36),
    "float6_e3m2fn": (6, 28, 35),
    "float8_e3m4": (8, None, 29),
    "float8_e4m3": (8, None, 28),
    "float8_e4m3b11fnuz": (8, None, 23),
    "float8_e4m3fn": (8, 17, 20),
    "float8_e4m3fnuz": (8, 18, 25),
    "float8_e5m2": (8, 19, 19),
    "float8_e5m2fnuz": (8, 20, 24),
    "float8_e5m3fnu": (8, None, 37),
    "float8_e8m0fnu": (8, 24, 33),
    "bfloat16": (16, 16, 16),
    "float16": (16, 10, 10),
    "float32": (32, 1, 11),
    "float64": (64, 11, 12),
    "complex64": (64, 14, 15),
    "complex128": (128, 15, 18),
    "object": (UNKNOWN, 8, None),  # ONNX's strings
    "opaque": (UNKNOWN, None, 14),
    "token": (0, None, 17),
}
_NUMBERS = 64  # 0, which is never a type, stands for all that are not known


class ElementTypes(NamedTuple):
    names: list[str | None]
    widths: Array

    @classmethod
    def of(cls, numbering: int) -> "ElementTypes":
        known = {row[numbering]: (name, row[0]) for name, row in _TYPES.items()}
        names, widths = zip(*(known.get(number, (None, UNKNOWN)) for number in range(_NUMBERS)), strict=True)
        return cls(list(names), np.array(widths))

    def name(self, numbers: Array) -> pl.Series:
        return labels(self.names, _known(numbers))

    def bits(self, numbers: Array) -> Array:
        bits: Array = self.widths[_known(numbers)]
        return bits


def _known(numbers: Array) -> Array:
    return np.where((numbers > 0) & (numbers < _NUMBERS), numbers, 0)


ONNX_TYPES, XLA_TYPES = ElementTypes.of(1), ElementTypes.of(2)
