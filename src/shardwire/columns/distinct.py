"""Finding equal rows."""

from collections.abc import Sequence

import numpy as np

from shardwire.columns.arrays import NO_ROW, Array, address
from shardwire.columns.strings import ByteRows, Payloads
from shardwire.kernels.strings import find_firsts


def distinct_rows(rows: ByteRows, salts: Array | None = None) -> tuple[Array, Array]:
    """The first of each set of equal rows, in order, and the number of each row's set.

    Rows with different salts are never equal.
    """
    count = len(rows)
    salts = np.zeros(count, np.int64) if salts is None else np.ascontiguousarray(salts, np.int64)
    firsts, slots = np.empty(count, np.int64), np.zeros(1 << (count + count // 4 + 1).bit_length(), np.int64)
    data, offsets = address(rows.data), address(rows.offsets)
    find_firsts(address(firsts), data, offsets, address(salts), count, address(slots), len(slots) - 1)
    is_first = firsts == np.arange(count)
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts]


def distinct_values(*columns: Array) -> tuple[Array, Array]:
    """`distinct_rows`, for rows of integers."""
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


def distinct_lists(values: Array, offsets: Array, salts: Array | None = None) -> tuple[Array, Array]:
    """`distinct_rows`, for lists of int64."""
    return distinct_rows(Payloads._unchecked(values.view(np.uint8), values.itemsize * offsets), salts)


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
