"""A list per row."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from shardwire.columns.arrays import (
    Array,
    Rows,
    cast,
    checked_offsets,
    frozen,
    lengths_of,
    masked_numbers,
    offsets_of,
    row_number,
    selected_rows,
    take,
    take_lists,
)
from shardwire.columns.strings import MaskedStrings, Strings

Values = TypeVar("Values", bound=Sized)
_SHOWN = 4
_ABSENT = "a list's elements cannot be masked or null, unless all values are one masked array of numbers"


def _own(values: Any) -> Any:
    """Columns are immutable already. Anything else is copied."""
    if hasattr(values, "_rows"):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return masked_numbers(_own(values.data), np.ma.getmaskarray(values).copy())
    if np.ma.is_masked(values) or (hasattr(values, "is_null") and np.any(np.asarray(values.is_null()))):
        raise ValueError(_ABSENT)
    if isinstance(values, list | tuple):
        return _of_items(values)
    array = np.array(values, order="C")
    if array.ndim != 1:
        raise ValueError(f"values must be flat, not {array.ndim}-dimensional")
    return frozen(array) if array.dtype.kind in "biuf" else _of_items(array.tolist())


def _of_items(items: Sequence[Any]) -> Any:
    kinds = set(map(type, items))
    if kinds & {type(None), type(np.ma.masked)}:
        raise ValueError(_ABSENT)
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return Strings.from_list(items)
    if not all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in kinds):
        raise TypeError("values must be a batch, strings or numbers, and flat")
    if len(kinds) == 1 and kinds != {int}:
        return frozen(np.array(items))
    plain = [item.item() if isinstance(item, np.generic) else item for item in items] if kinds - {int} else items
    has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
    for dtype in [np.float64] if has_floats else [np.int64, np.uint64]:
        with contextlib.suppress(OverflowError):
            array = np.array(plain, dtype)
            if not has_floats or all(float(item) == item for item in plain if isinstance(item, int)):
                return frozen(array)
    raise TypeError("the numbers do not all fit one numpy type")


def _as_numbers(values: Any) -> Array:
    if not isinstance(values, np.ndarray):
        raise TypeError(f"this needs lists of numbers, not of {type(values).__name__}")
    return values


def _gaps(values: Any) -> Array:
    return values.mask if isinstance(values, MaskedStrings) else np.broadcast_to(np.ma.getmask(values), len(values))


def _type_for_both(values: Array, fill: Any) -> Any:
    fills = np.array([fill])
    if values.dtype == object or fills.dtype.kind not in "biuf":
        return object
    for dtype in (values.dtype, np.int64, np.uint64, np.float64):
        if not cast(fills, dtype)[1].any() and (dtype == values.dtype or not cast(values, dtype)[1].any()):
            return dtype
    raise ValueError(f"no numpy type holds both these {values.dtype} values and the fill {fill}: choose another")


class Ragged(Generic[Values]):
    """Row i is `values[offsets[i]:offsets[i + 1]]`. The values are numbers, `Strings` or a `Batch`.

    Those from `Batch.masked` have gaps, which the reductions skip.
    """

    __slots__ = ("_offsets", "_values")
    _values: Values
    _offsets: Array

    def __init__(self, values: Values, offsets: Any) -> None:
        self._values = _own(values)
        self._offsets = checked_offsets(offsets, len(self._values))

    @classmethod
    def _unchecked(cls, values: Any, offsets: Array) -> "Ragged[Any]":
        ragged = cls.__new__(cls)
        ragged._values, ragged._offsets = values, offsets
        return ragged

    @classmethod
    def from_lists(cls, lists: Iterable[Any], dtype: Any = None) -> "Ragged[Any]":
        """The cast to `dtype` may round a float to a narrower one, and change nothing else."""
        rows = list(lists)
        for kind in set(map(type, rows)):
            if issubclass(kind, str | bytes) or not issubclass(kind, Sized):
                raise TypeError(f"each row must be a list, not {kind.__name__}")
        values = _own(list(chain.from_iterable(rows)))
        if dtype is not None and np.dtype(dtype).kind in "biuf":
            given = _as_numbers(values)
            values, changed = cast(given, dtype)
            if given.dtype.kind == values.dtype.kind == "f":
                changed &= np.isinf(values)
            if changed.any():
                raise ValueError(f"{given[changed.argmax()]} would change as {values.dtype}")
            values = frozen(values)
        elif dtype is not None:
            raise TypeError(f"dtype is for numbers, and cannot be {np.dtype(dtype)}")
        return cls._unchecked(values, offsets_of(lengths_of(rows)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self._values, self._offsets)

    @property
    def values(self) -> Values:
        """The values of all rows, end to end."""
        return self._values

    @property
    def offsets(self) -> Array:
        """Row i is `values[offsets[i] : offsets[i + 1]]`."""
        return self._offsets

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return np.diff(self._offsets)

    @property
    def parents(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def nbytes(self) -> int:
        """The bytes that the values and the offsets take."""
        return int(self._values.nbytes) + self._offsets.nbytes  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _rows(self, rows: Rows) -> "Ragged[Values]":
        return self._unchecked(*take_lists(self._values, self._offsets, rows))

    def __getitem__(self, key: Any) -> Any:
        row = row_number(key, len(self))
        if row is None:
            return self._rows(selected_rows(key, len(self)))
        return take(self._values, slice(*self._offsets[row : row + 2].tolist()))

    def __iter__(self) -> Iterator[Values]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            raise TypeError("a Ragged compares only with another: use .contains(x), or compare its .values")
        if not np.array_equal(self._offsets, other._offsets):
            return False
        if not np.array_equal(_gaps(self._values), _gaps(other._values)):
            return False
        return bool(np.all(np.ma.filled(self._values == other._values, True)))

    __hash__ = None  # type: ignore[assignment]

    def _without_gaps(self) -> "Ragged[Any]":
        if not isinstance(self._values, np.ma.MaskedArray):
            return self
        kept_before = offsets_of(~_gaps(self._values))
        return self._unchecked(self._values.compressed(), kept_before[self._offsets])

    def _reduce(self, operation: np.ufunc, empty: int) -> np.ma.MaskedArray[Any, Any]:
        """Masked where a row has no values, with `empty` under the mask."""
        lists = self._without_gaps()
        is_filled = lists.offsets[1:] > lists.offsets[:-1]
        reduced = operation.reduceat(_as_numbers(lists.values), lists.offsets[:-1][is_filled])
        result = np.full(len(self), empty, reduced.dtype)
        result[is_filled] = reduced
        return np.ma.MaskedArray(result, ~is_filled)

    def sum(self) -> Array:
        """Of each row; 0 where it is empty."""
        return np.asarray(self._reduce(np.add, 0))

    def prod(self) -> Array:
        """Of each row; 1 where it is empty."""
        return np.asarray(self._reduce(np.multiply, 1))

    def min(self) -> np.ma.MaskedArray[Any, Any]:
        """Of each row; masked where it is empty."""
        return self._reduce(np.minimum, 0)

    def max(self) -> np.ma.MaskedArray[Any, Any]:
        """Of each row; masked where it is empty."""
        return self._reduce(np.maximum, 0)

    def contains(self, value: Any) -> Array:
        """For each row, whether it has this value."""
        if np.ndim(value):
            raise TypeError("contains takes one value")
        values = self._values if isinstance(self._values, Strings) else _as_numbers(self._values)
        return np.asarray(self._unchecked(values == value, self._offsets)._reduce(np.logical_or, False))

    def to_padded(self, fill: Any = 0) -> Array:
        """A matrix as wide as the longest row. `fill` also stands in gaps, and widens the type if it needs that."""
        values = self._values.to_numpy() if isinstance(self._values, Strings) else _as_numbers(self._values)
        lengths, has_value = self.lengths, ~_gaps(self._values)
        is_filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
        if not has_value.all():
            is_filled[is_filled.copy()] = has_value
            values = values[has_value]
        values, is_masked = np.asarray(values), fill is np.ma.masked
        fill = 0 if is_masked else fill
        padded = np.full(is_filled.shape, fill, _type_for_both(values, fill))
        padded[is_filled] = values
        return np.ma.MaskedArray(padded, ~is_filled) if is_masked else padded

    def to_list(self) -> list[list[Any]]:
        """As Python's lists."""
        values: Any = self._values
        flat = values.tolist() if isinstance(values, np.ndarray) else values.to_list()
        ends = self._offsets.tolist()
        return list(map(flat.__getitem__, map(slice, ends, ends[1:])))

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        import pyarrow as pa

        values: Any = self._values
        items = values._to_structs() if hasattr(values, "_to_structs") else pa.array(values)
        return pa.LargeListArray.from_arrays(self._offsets, items).__arrow_c_array__(requested_schema)

    def __repr__(self) -> str:
        values: Any = self._values
        if isinstance(values, np.ndarray | Strings):
            rows = [self[row] for row in range(min(len(self), _SHOWN))]
            shown = [repr(np.asanyarray(row[:8]).tolist())[:-1] + ", …" * (len(row) > 8) + "]" for row in rows]
            contents = f"[{', '.join(shown + ['…'] * (len(self) > _SHOWN))}]"
        else:
            contents = getattr(values, "type_name", type(values).__name__)
        return f"Ragged({contents}, rows={len(self):,}, values={len(values):,})"
