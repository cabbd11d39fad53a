"""The inner face of the columns, for the rest of shardwire. Nothing here checks or copies.

The kernels trust offsets and row numbers, so a caller must too: offsets are int64, start at 0 and never fall, and rows
are int64 and in range.
"""

from typing import Any

import numpy as np

from shardwire.columns.arrays import NO_ROW, Array, repeated, take
from shardwire.columns.ragged import Ragged
from shardwire.columns.strings import ByteRows, Payloads, Strings

__all__ = ["take"]


def as_ragged(values: Any, offsets: Array) -> Ragged[Any]:
    return Ragged._unchecked(values, offsets)


def as_strings(data: Array, offsets: Array, is_text: bool) -> Strings:
    return Strings._unchecked(data, offsets, is_text)


def as_payloads(data: Array, offsets: Array) -> Payloads:
    return Payloads._unchecked(data, offsets)


def holds_text(rows: ByteRows) -> bool:
    return rows._is_text


def first_not_utf8(rows: ByteRows) -> int | None:
    return rows._first_not_utf8()


def rows_not_utf8(rows: ByteRows) -> Array:
    return rows._rows_not_utf8()


def arrow_strings(rows: ByteRows, validity: Any = None) -> Any:
    """Text must be known to be UTF-8."""
    return rows._to_arrow(validity)


def owners_of(offsets: Array) -> Array:
    """The list that each value is in."""
    return repeated(None, np.ascontiguousarray(offsets, np.int64))


def sum_by_list(values: Array, offsets: Array) -> Array:
    return as_ragged(values, offsets).sum()


def max_by_list(values: Array, offsets: Array, empty: int = 0) -> Array:
    return np.asarray(as_ragged(values, offsets).max().filled(empty))


def min_by_list(values: Array, offsets: Array, empty: int = 0) -> Array:
    return np.asarray(as_ragged(values, offsets).min().filled(empty))


def last_where(mask: Array, offsets: Array) -> Array:
    """For each list, its last value for which the mask is true, as a place among all values; or `NO_ROW`."""
    return max_by_list(np.where(mask, np.arange(len(mask)), NO_ROW), offsets, NO_ROW)
