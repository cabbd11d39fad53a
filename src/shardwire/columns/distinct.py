"""Finding equal rows."""

import ctypes
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from shardwire.columns.arrays import NO_ROW, Array, address
from shardwire.columns.memory import new_array, shortened
from shardwire.kernels.distinct import FIRST_SLOTS, Index, Rows, mark_known_rows, number_rows


class _ByteRows(Protocol):
    @property
    def data(self) -> Array: ...
    @property
    def offsets(self) -> Array: ...


def _rows(values: Array, offsets: Array, salts: Array | None = None) -> Rows:
    return Rows(
        address(values), address(offsets), values.itemsize, 0 if salts is None else address(salts), len(offsets) - 1
    )


class _Numbering:
    """The distinct lists of an array, by their bits."""

    def __init__(self, values: Array, offsets: Array, salts: Array | None = None) -> None:
        count = len(offsets) - 1
        salts = None if salts is None else np.ascontiguousarray(salts, np.int64)
        self._rows = _rows(values, offsets, salts)
        self._firsts = new_array(count, np.int64)
        self._slots = new_array(2 * max(FIRST_SLOTS, 1 << (2 * count).bit_length()), np.int64)
        self._index = Index(
            rows=ctypes.addressof(self._rows),
            firsts=address(self._firsts),
            slots=address(self._slots),
            capacity=FIRST_SLOTS,
            code_bits=(1 << count.bit_length()) - 1,
        )
        self.codes = new_array(count, np.int64)
        number_rows(ctypes.addressof(self._index), address(self.codes))

    def firsts(self) -> Array:
        return shortened(self._firsts, self._index.count)

    def has(self, values: Array, offsets: Array) -> Array:
        wanted, is_known = _rows(values, offsets), new_array(len(offsets) - 1, bool)
        mark_known_rows(ctypes.addressof(self._index), ctypes.addressof(wanted), address(is_known))
        return is_known


def distinct_lists(values: Array, offsets: Array, salts: Array | None = None) -> tuple[Array, Array]:
    """The first of each set of equal lists, in order, and the number of each list's set.

    Lists with different salts are never equal.
    """
    numbering = _Numbering(values, offsets, salts)
    return numbering.firsts(), numbering.codes


def distinct_rows(rows: _ByteRows, salts: Array | None = None) -> tuple[Array, Array]:
    """`distinct_lists`, for strings."""
    return distinct_lists(rows.data, rows.offsets, salts)


def are_among(wanted: _ByteRows, known: _ByteRows) -> Array:
    return _Numbering(known.data, known.offsets).has(wanted.data, wanted.offsets)


def distinct_values(*columns: Array) -> tuple[Array, Array]:
    """`distinct_lists`, for rows of integers."""
    rows = np.column_stack(columns).astype(np.int64, copy=False)
    return distinct_lists(rows.ravel(), len(columns) * np.arange(len(rows) + 1))


def pair_keys(rows: Array, values: Array) -> Array:
    """One integer for each pair, ordered as the pairs are."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low >= 1 << 30:
        values, low, high = np.unique(values, return_inverse=True)[1], 0, len(values)
    keys: Array = rows * (high - low + 1) + (values - low)
    return keys


def is_repeat(rows: Array, values: Array) -> Array:
    """Whether the same value came earlier in the same row."""
    keys = pair_keys(rows, values)
    ordered = np.sort(keys)
    repeats = np.zeros(len(keys), bool)
    if (ordered[1:] == ordered[:-1]).any():
        repeats[np.argsort(keys, kind="stable")[1:]] = ordered[1:] == ordered[:-1]
    return repeats


def is_among(wanted: Array, known: Array) -> Array:
    """`np.isin` for numbers from 0 up, without its hashing."""
    ordered = np.sort(np.append(known, -1))
    is_found: Array = ordered[np.searchsorted(ordered, wanted, "right") - 1] == wanted
    return is_found


def rows_matching(wanted: Sequence[Array], known: Sequence[Array]) -> Array:
    """For each wanted row of integers, the first known row that equals it, or `NO_ROW`."""
    count = len(known[0])
    firsts, sets = distinct_values(*map(np.concatenate, zip(known, wanted, strict=True)))
    rows = firsts[sets[count:]]
    return np.where(rows < count, rows, NO_ROW)
