"""Shapes and byte counts in which any number may be unknown. A count never wraps around."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Payloads, Ragged
from shardwire.columns.arrays import NO_ROW, Array, address, offsets_of, take_or
from shardwire.columns.inner import as_payloads, as_ragged, as_strings, take
from shardwire.columns.records import concatenate
from shardwire.columns.to_arrow import arrow_lists, arrow_numbers
from shardwire.frames import UNKNOWN
from shardwire.kernels.products import multiply_lists, multiply_pairs


def times(one: Any, other: Any) -> Array:
    ones, others = (np.ascontiguousarray(factors, np.int64) for factors in np.broadcast_arrays(one, other))
    result = np.empty_like(ones)
    multiply_pairs(address(result), address(ones), address(others), result.size)
    return result


def product_by_list(values: Array, offsets: Array) -> Array:
    factors = np.ascontiguousarray(values, np.int64)
    result = np.empty(len(offsets) - 1, np.int64)
    multiply_lists(address(result), address(factors), address(offsets), len(result))
    return result


def row_products(matrix: Array) -> Array:
    result = np.ones(len(matrix), np.int64)
    for column in matrix.T:
        result = times(result, column)
    return result


def in_bytes(elements: Array, bits: Array) -> Array:
    """Rounded up to whole bytes."""
    of_eights = times(elements >> 3, bits)  # Eight elements take `bits` bytes.
    of_the_rest = ((elements & 7) * bits + 7) >> 3
    size = of_eights + of_the_rest
    is_unknown = (of_eights < 0) | (bits < 0) | (size < 0)
    is_empty = (elements == 0) | (bits == 0)
    return np.where(is_empty, 0, np.where(is_unknown, UNKNOWN, size))


class Shapes(NamedTuple):
    dims: Ragged[Array]
    has_rank: Array  # where it is false, the row is empty

    @classmethod
    def of(cls, dims: Array, offsets: Array, has_rank: Array | None = None) -> "Shapes":
        """Negative sizes are unknown."""
        known = np.ones(len(offsets) - 1, bool) if has_rank is None else has_rank
        return cls(as_ragged(np.maximum(dims, UNKNOWN), offsets), known)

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
        return np.where(self.has_rank, product_by_list(self.dims.values, self.dims.offsets), UNKNOWN)

    def take(self, rows: Array) -> "Shapes":
        return Shapes(take(self.dims, rows), self.has_rank[rows])

    def take_or_unknown(self, rows: Array) -> "Shapes":
        """A row may be `NO_ROW`."""
        return Shapes.joined([self, Shapes.unknown(1)]).take(np.where(rows == NO_ROW, len(self.has_rank), rows))

    def replaced_where(self, mask: Array, others: "Shapes") -> "Shapes":
        rows = np.arange(len(mask))
        return Shapes.joined([self, others]).take(np.where(mask, len(mask) + rows, rows))

    def with_dims(self, dims: Array) -> "Shapes":
        return Shapes.of(dims, self.dims.offsets, self.has_rank)

    def as_bytes(self) -> Payloads:
        """Equal shapes give equal rows."""
        marked = np.insert(self.dims.values, self.dims.offsets[:-1], self.has_rank)
        return as_payloads(marked.view(np.uint8), 8 * offsets_of(self.dims.lengths + 1))

    def equals(self, others: "Shapes") -> Array:
        """By row."""
        rows, other_rows = self.as_bytes(), others.as_bytes()
        same: Array = as_strings(rows.data, rows.offsets, False) == as_strings(
            other_rows.data, other_rows.offsets, False
        )
        return same

    def to_series(self) -> pl.Series:
        dims = arrow_numbers(self.dims.values.astype(np.int64, copy=False), self.dims.values >= 0)
        return pl.Series(arrow_lists(self.dims.offsets, dims, self.has_rank))


def checked_size(size: Any, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise TypeError(f"{what} must be an integer, not {size!r}")
    if not 0 <= size < 2**63:
        raise ValueError(f"{what} must be between 0 and 2^63 - 1, not {size}")
    return int(size)


def pick(lists: Ragged[Array], rows: Array, places: Array) -> Array:
    """`lists[row][place]`, or UNKNOWN where there is no such place."""
    exists = (places >= 0) & (places < lists.lengths[rows])
    picked: Array = take_or(lists.values, np.where(exists, lists.offsets[rows] + places, NO_ROW), UNKNOWN)
    return picked
