"""Small operations on numpy arrays, offsets and row selections."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwire.columns.memory import new_array
from shardwire.kernels import lists
from shardwire.kernels.assumptions import ARRAY_DATA_OFFSET
from shardwire.kernels.machine import WORDS_IN_A_LINE
from shardwire.kernels.streaming import copy_past_cache
from shardwire.kernels.strings import are_same_bytes

Array = NDArray[Any]
NO_ROW = -1
_LONGEST_TABLE = 1 << 22
_CACHED_BYTES = 1 << 22  # A larger copy would only push other things out of the cache.
Rows = slice | Array  # a slice with a step of 1 and its bounds in range, or int64 row numbers in range


def frozen(array: Array) -> Array:
    """A view of an array that nobody else holds. Unlike its owner, it cannot be made writable again."""
    array.setflags(write=False)
    if isinstance(array.base, np.ndarray):
        array.base.setflags(write=False)
    return array.view()


def address(array: Array) -> int:
    """Read as numpy's C macro does, right after the object's header. `array.ctypes` takes five times as long."""
    return ctypes.c_size_t.from_address(id(array) + ARRAY_DATA_OFFSET).value


def offsets_of(lengths: Array) -> Array:
    offsets = new_array(len(lengths) + 1, np.int64)
    offsets[0] = 0
    np.cumsum(lengths, out=offsets[1:])
    return frozen(offsets)


def lengths_of(items: Sequence[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def checked_offsets(given: Any, count: int) -> Array:
    offsets = np.array(given)
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not len(offsets):
        raise ValueError("offsets must be a flat array of integers, one longer than the number of rows")
    if offsets[0] != 0 or offsets[-1] != count:
        raise ValueError(f"offsets must run from 0 to the {count} values, not from {offsets[0]} to {offsets[-1]}")
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        raise ValueError(f"offsets must not fall, but do at row {falls.argmax()}")
    return frozen(offsets.astype(np.int64, copy=False))


def cast(given: Array, dtype: Any) -> tuple[Array, Array]:
    """A copy of some numbers in another type, and where that changed them."""
    with np.errstate(all="ignore"):
        values = given.astype(dtype, order="C")
        if values.dtype == given.dtype:
            return values, np.zeros(len(values), bool)
        changed = (values.astype(given.dtype) != given) | ((values < 0) != (given < 0))
        kinds = given.dtype.kind + values.dtype.kind
        if kinds == "ff":
            changed &= ~np.isnan(given)
        elif "f" in kinds and "b" not in kinds:  # Some CPUs clamp, which a round trip hides.
            floats, integers = (given, values) if given.dtype.kind == "f" else (values, given)
            changed |= floats >= float(np.iinfo(integers.dtype).max + 1)
    return values, changed


def row_number(key: Any, length: int) -> int | None:
    """The row that a single integer names, or None for any other kind of key."""
    if isinstance(key, bool | np.bool_):
        raise TypeError("a single True or False selects no rows: compare a column to get one for each row")
    if key is np.ma.masked:
        raise TypeError("the row number is masked, so it names no row")
    if not isinstance(key, int | np.integer):
        return None
    if not -length <= key < length:
        raise IndexError(f"row {key} is out of range for {length} rows")
    return int(key) % length


def selected_rows(key: Any, length: int) -> Rows:
    """Checks a slice, a mask or an array of row numbers."""
    if isinstance(key, slice):
        start, stop, step = key.indices(length)
        return slice(start, max(start, stop)) if step == 1 else np.arange(start, stop, step)
    if isinstance(key, np.ma.MaskedArray) and key.ndim == 1:  # A masked entry selects nothing.
        key = key.filled(False) if key.dtype == bool else key.compressed()
    rows = np.asarray(key)
    if rows.dtype == object and rows.ndim == 1 and None in rows.tolist():
        raise TypeError("the selection has nulls: fill them first, as with fill_null(False)")
    if rows.ndim != 1 or (rows.dtype.kind not in "biu" and len(rows)):
        raise TypeError(f"rows are chosen by an integer, slice, mask or integer array, not by {type(key).__name__}")
    if rows.dtype == bool:
        if len(rows) != length:
            raise IndexError(f"the mask has {len(rows)} entries for {length} rows")
        return np.flatnonzero(rows)
    if len(rows):
        row_number(rows.min(), length)
        row_number(rows.max(), length)
    rows = rows.astype(np.int64)
    return np.where(rows < 0, rows + length, rows)


def take_lists(values: Any, offsets: Array, rows: Rows) -> tuple[Any, Array]:
    """The values and offsets of some rows. The values are an array or any column with `_rows`."""
    if isinstance(rows, slice):
        ends = offsets[rows.start : rows.stop + 1]
        return take(values, slice(int(ends[0]), int(ends[-1]))), frozen(ends - ends[0])
    starts = offsets[rows]
    taken = offsets_of(offsets[1:][rows] - starts)
    if type(values) is not np.ndarray:
        return take(values, ranges(starts, taken)), taken
    return gathered(values, starts, taken), taken


def gathered(values: Array, starts: Array, offsets: Array) -> Array:
    """Fills lists with these offsets, each from its start in the array."""
    result = new_array(offsets[-1], values.dtype)
    source = address(values), values.nbytes, address(starts)
    lists.gather_ranges(address(result), address(offsets), *source, len(offsets) - 1, values.itemsize)
    return frozen(result)


def copy_ranges(target: Array, places: Array, source: Array, starts: Array, lengths: Array) -> None:
    """All are contiguous, and no range leaves its array."""
    ranges = address(starts), address(lengths), len(lengths)
    lists.copy_ranges(address(target), address(places), address(source), *ranges, source.itemsize)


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


def ranges(starts: Array, offsets: Array) -> Array:
    """For each list, as many numbers as it has values, counting from its start."""
    result = repeated(starts - offsets[:-1], offsets)
    result += np.arange(offsets[-1])
    return result


def masked_numbers(numbers: Array, is_absent: Array) -> Array:
    """Read-only, like its parts."""
    return np.ma.MaskedArray(numbers, frozen(is_absent), shrink=False)


def take(values: Any, rows: Rows) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        return masked_numbers(take(values.data, rows), np.ma.getmaskarray(values)[rows])
    return frozen(values[rows]) if isinstance(values, np.ndarray) else values._rows(rows)


def compressed(values: Any, passes: Array) -> Any:
    """The values, of an array or any column, whose flag is set."""
    if type(values) is not np.ndarray:
        return take(values, np.flatnonzero(passes))
    passes, count = np.ascontiguousarray(passes), int(np.count_nonzero(passes))
    kept = new_array(count + 1, values.dtype)
    lists.keep_flagged(address(kept), address(values), address(passes), len(values), values.itemsize)
    return frozen(kept[:count])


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


def picked(values: Array, rows: Array) -> Array:
    """`values[rows]`, for rows that are in range."""
    return frozen(np.take(values, rows, out=new_array(len(rows), values.dtype), mode="wrap"))


def spread_numbers(values: Array, ranks: Array) -> Array:
    """The next value wherever the ranks rise, by 1, and zeros between."""
    result, values = new_array(len(ranks) - 1, values.dtype), np.ascontiguousarray(values)
    lists.spread_items(address(result), address(values), address(ranks), len(result), values.itemsize)
    return frozen(result)


def repeated(by_row: Array | None, offsets: Array) -> Array:
    """For each value of some lists, its row's entry; or without entries, its row's number."""
    if by_row is not None and (type(by_row) is not np.ndarray or by_row.itemsize != 8):
        return np.repeat(by_row, np.diff(offsets))
    words = None if by_row is None else np.ascontiguousarray(by_row)
    result = new_array(offsets[-1] + WORDS_IN_A_LINE, np.int64 if words is None else words.dtype)
    lists.repeat_words(address(result), 0 if words is None else address(words), address(offsets), len(offsets) - 1)
    return result[:-WORDS_IN_A_LINE]


def joined_offsets(parts: Sequence[Array]) -> Array:
    joined, row = new_array(sum(map(len, parts)) - len(parts) + 1, np.int64), 0
    joined[0] = 0
    for part in parts:
        np.add(part, int(joined[row]), out=joined[row : row + len(part)])
        row += len(part) - 1
    return frozen(joined)


def positions_in_lists(offsets: Array) -> Array:
    """Each value's place in its own list."""
    return ranges(np.zeros(len(offsets) - 1, np.int64), offsets)


def rows_holding(offsets: Array, positions: Any) -> Array:
    """The row whose list has each of these places among the values."""
    rows: Array = np.searchsorted(offsets, positions, "right") - 1
    return rows


def steps_within(sizes: Array, limit: int) -> Iterator[slice]:
    """Stretches of items whose sizes add up to at most the limit. An item that is larger stands alone."""
    reached = offsets_of(sizes)
    first = 0
    while first < len(sizes):
        stop = max(int(rows_holding(reached, reached[first] + limit)), first + 1)
        yield slice(first, stop)
        first = stop


def take_or(values: Array, rows: Array, fill: Any) -> Array:
    """`values[rows]`, with `fill` where a row is `NO_ROW`."""
    return np.append(values, fill)[rows]


def first_rows(groups: Array, count: int, among: Array | None = None) -> Array:
    """For each group number below `count`, its first row (of those `among`), or `NO_ROW`."""
    rows = np.arange(len(groups)) if among is None else np.flatnonzero(among)
    firsts = np.full(count, len(groups))
    np.minimum.at(firsts, groups[rows], rows)
    return np.where(firsts < len(groups), firsts, NO_ROW)


def any_by_group(groups: Array, mask: Array, count: int) -> Array:
    """For each group number below `count`, whether the mask is true of any of its rows."""
    return np.bincount(groups[mask], minlength=count) > 0


def positions_in_groups(groups: Array) -> Array:
    """Each row's place in its group. The rows of a group must stand together."""
    starts = np.flatnonzero(np.diff(groups, prepend=groups[:1] - 1))
    return positions_in_lists(np.append(starts, len(groups)))
