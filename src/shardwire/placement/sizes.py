"""Shapes and byte counts in which any number may be unknown. A count never wraps around."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.columns import Payloads, Ragged
from shardwire.columns.arrays import Array, address, offsets_of
from shardwire.columns.records import concatenate
from shardwire.kernels.products import multiply_lists, multiply_pairs

UNKNOWN = -1


def times(one: Any, other: Any) -> Array:
    ones, others = (np.ascontiguousarray(factors, np.int64) for factors in np.broadcast_arrays(one, other))
    result = np.empty_like(ones)
    multiply_pairs(address(result), address(ones), address(others), result.size)
    return result


def products(lists: Ragged[Array]) -> Array:
    values, result = np.ascontiguousarray(lists.values, np.int64), np.empty(len(lists), np.int64)
    multiply_lists(address(result), address(values), address(lists.offsets), len(lists))
    return result


def row_products(matrix: Array) -> Array:
    result = np.ones(len(matrix), np.int64)
    for column in matrix.T:
        result = times(result, column)
    return result


def in_bytes(elements: Array, bits: Array) -> Array:
    """Rounded up to whole bytes."""
    whole = times(elements >> 3, bits)
    total = whole + ((elements & 7) * bits + 7 >> 3)
    return np.where((elements == 0) | (bits == 0), 0, np.where((whole < 0) | (bits < 0) | (total < 0), UNKNOWN, total))


def as_series(values: Array) -> pl.Series:
    return pl.Series(pa.array(values, pa.int64(), mask=values < 0))


class Shapes(NamedTuple):
    dims: Ragged[Array]
    has_rank: Array  # where it is false, the row is empty

    @classmethod
    def of(cls, dims: Array, offsets: Array, has_rank: Array | None = None) -> "Shapes":
        """Negative sizes are unknown."""
        known = np.ones(len(offsets) - 1, bool) if has_rank is None else has_rank
        return cls(Ragged._trusted(np.maximum(dims, UNKNOWN), offsets), known)

    @classmethod
    def unknown(cls, count: int) -> "Shapes":
        return cls.of(np.zeros(0, np.int64), np.zeros(count + 1, np.int64), np.zeros(count, bool))

    @classmethod
    def joined(cls, parts: Sequence["Shapes"]) -> "Shapes":
        return cls(concatenate([part.dims for part in parts]), np.concatenate([part.has_rank for part in parts]))

    @property
    def ranks(self) -> Array:
        return np.where(self.has_rank, self.dims.lengths, UNKNOWN)

    @property
    def elements(self) -> Array:
        return np.where(self.has_rank, products(self.dims), UNKNOWN)

    def take(self, rows: Array) -> "Shapes":
        return Shapes(self.dims._take(rows), self.has_rank[rows])

    def with_dims(self, dims: Array) -> "Shapes":
        return Shapes.of(dims, self.dims.offsets, self.has_rank)

    def as_bytes(self) -> Payloads:
        """Equal shapes give equal rows."""
        marked = np.insert(self.dims.values, self.dims.offsets[:-1], self.has_rank)
        return Payloads._trusted(marked.view(np.uint8), 8 * offsets_of(self.dims.lengths + 1))

    def to_series(self) -> pl.Series:
        dims = pa.array(self.dims.values, pa.int64(), mask=self.dims.values < 0)
        return pl.Series(pa.LargeListArray.from_arrays(self.dims.offsets, dims, mask=pa.array(~self.has_rank)))


def checked_size(size: Any, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise TypeError(f"{what} must be an integer, not {size!r}")
    if not 0 <= size < 2**63:
        raise ValueError(f"{what} must be between 0 and 2^63 - 1, not {size}")
    return int(size)


def pick(lists: Ragged[Array], rows: Array, places: Array) -> Array:
    """`lists[row][place]`, or UNKNOWN where there is no such place."""
    exists = (places >= 0) & (places < lists.lengths[rows])
    picked: Array = np.append(lists.values, UNKNOWN)[np.where(exists, lists.offsets[rows] + places, -1)]
    return picked
