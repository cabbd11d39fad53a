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

Array = NDArray[Any]
NO_ROW = -1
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


def repeated(by_row: Array | None, offsets: Array) -> Array:
    """For each value of some lists, its row's entry; or without entries, its row's number."""
    if by_row is not None and (type(by_row) is not np.ndarray or by_row.itemsize != 8):
        return np.repeat(by_row, np.diff(offsets))
    words = None if by_row is None else np.ascontiguousarray(by_row)
    result = new_array(offsets[-1] + WORDS_IN_A_LINE, np.int64 if words is None else words.dtype)
    lists.repeat_words(address(result), 0 if words is None else address(words), address(offsets), len(offsets) - 1)
    return result[:-WORDS_IN_A_LINE]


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
