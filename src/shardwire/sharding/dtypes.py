"""Element types: their names in numpy and ml_dtypes, and their widths in bits."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.frames import UNKNOWN, labels

_BITS = {
    "bool": 8,
    "int1": 1,
    "int2": 2,
    "int4": 4,
    "int8": 8,
    "int16": 16,
    "int32": 32,
    "int64": 64,
    "uint1": 1,
    "uint2": 2,
    "uint4": 4,
    "uint8": 8,
    "uint16": 16,
    "uint32": 32,
    "uint64": 64,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float8_e3m4": 8,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 8,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e5m3fnu": 8,
    "float8_e8m0fnu": 8,
    "bfloat16": 16,
    "float16": 16,
    "float32": 32,
    "float64": 64,
    "complex64": 64,
    "complex128": 128,
    "object": UNKNOWN,
    "opaque": UNKNOWN,
    "token": 0,
}


class ElementTypes:
    """One format's numbering of the types. 0 is never a type, and stands for all that are not known."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = [names.get(number) for number in range(max(names) + 1)]
        self._bits = np.array([UNKNOWN if name is None else _BITS[name] for name in self._names])

    def name(self, numbers: Array) -> pl.Series:
        return labels(self._names, self._known(numbers))

    def bits(self, numbers: Array) -> Array:
        bits: Array = self._bits[self._known(numbers)]
        return bits

    def _known(self, numbers: Array) -> Array:
        return np.where((numbers > 0) & (numbers < len(self._names)), numbers, 0)
