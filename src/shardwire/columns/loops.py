"""Loops over whole arrays that numpy has no quick form of, or would give fresh memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwire.columns.arrays import Array, address, frozen, take
from shardwire.columns.memory import new_array
from shardwire.kernels import lists
from shardwire.kernels.streaming import copy_past_cache
from shardwire.kernels.strings import are_same_bytes

_LONGEST_TABLE = 1 << 22
_CACHED_BYTES = 1 << 22  # A larger copy would only push other things out of the cache.


def copy_ranges(target: Array, places: Array, source: Array, starts: Array, lengths: Array) -> None:
    """All are contiguous, and no range leaves its array."""
    ranges = address(starts), address(lengths), len(lengths)
    lists.copy_ranges(address(target), address(places), address(source), *ranges, source.itemsize)


def copied(values: Array, kept: Array | None = None) -> Array:
    """With zeros where a mask is false."""
    result = new_array(len(values), values.dtype)
    if kept is None:
        copy_into(result, values)
    else:
        bits = f"u{values.itemsize}"
        np.multiply(values.view(bits), kept, out=result.view(bits))
    return result


def copy_into(target: Array, values: Array) -> None:
    """The target is contiguous, and as long."""
    if values.nbytes > _CACHED_BYTES and values.flags.c_contiguous and values.dtype == target.dtype:
        copy_past_cache(address(target), address(values), values.nbytes)
    else:
        target[:] = values


def joined_arrays(parts: Sequence[Array]) -> Array:
    joined, start = new_array(sum(map(len, parts)), np.result_type(*{part.dtype for part in parts})), 0
    for part in parts:
        copy_into(joined[start : start + len(part)], part)
        start += len(part)
    return frozen(joined)


def joined_offsets(parts: Sequence[Array]) -> Array:
    joined, row = new_array(sum(map(len, parts)) - len(parts) + 1, np.int64), 0
    joined[0] = 0
    for part in parts:
        np.add(part, int(joined[row]), out=joined[row : row + len(part)])
        row += len(part) - 1
    return frozen(joined)


def picked(values: Array, rows: Array) -> Array:
    """`values[rows]`, for rows that are in range."""
    return frozen(np.take(values, rows, out=new_array(len(rows), values.dtype), mode="wrap"))


def compressed(values: Any, passes: Array) -> Any:
    """The values, of an array or any column, whose flag is set."""
    if type(values) is not np.ndarray:
        return take(values, np.flatnonzero(passes))
    passes, count = np.ascontiguousarray(passes), int(np.count_nonzero(passes))
    kept = new_array(count + 1, values.dtype)
    lists.keep_flagged(address(kept), address(values), address(passes), len(values), values.itemsize)
    return frozen(kept[:count])


def spread_numbers(values: Array, ranks: Array) -> Array:
    """The next value wherever the ranks rise, by 1, and zeros between."""
    result, values = new_array(len(ranks) - 1, values.dtype), np.ascontiguousarray(values)
    lists.spread_items(address(result), address(values), address(ranks), len(result), values.itemsize)
    return frozen(result)


def translated(values: Array, old: Array, new: Array) -> Array:
    """A copy of some int64s, with each of the sorted `old` exchanged for its `new`."""
    is_small = (old >= 0) & (old < _LONGEST_TABLE)
    size = int(old[is_small].max(initial=0)) + 1
    table, result = np.arange(size), new_array(len(values), np.int64)
    table[old[is_small]] = new[is_small]
    lists.translate_words(address(result), address(values), len(values), address(table), size)
    if not is_small.all():
        rows = np.flatnonzero(np.isin(values, old[~is_small]))
        result[rows] = new[np.searchsorted(old, values[rows])]
    return result


def offsets_among(flags: Array, offsets: Array) -> Array:
    """The offsets of lists that keep only the values whose flag is set."""
    flags, kept = np.ascontiguousarray(flags), new_array(len(offsets), np.int64)
    lists.count_flags(address(kept), address(flags), address(offsets), len(offsets) - 1)
    return frozen(kept)


def small_sums(values: Array, offsets: Array) -> Array | None:
    """The sum of each list, if the values are int64s so small that none can wrap."""
    if values.dtype != np.int64 or len(values) >= 1 << 31:
        return None
    sums = new_array(len(offsets) - 1, np.int64)
    return sums if lists.sum_words(address(sums), address(values), address(offsets), len(sums)) else None


def are_same(one: Array, other: Array) -> bool:
    """Bit for bit. Both are contiguous."""
    return one.nbytes == other.nbytes and are_same_bytes(address(one), address(other), one.nbytes)
