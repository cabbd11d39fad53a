"""A list per row."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from shardwire.columns.arrays import (
    Array,
    Rows,
    checked_offsets,
    exact_array,
    frozen,
    lengths_of,
    offsets_of,
    row_number,
    selected_rows,
    take,
    take_lists,
)
from shardwire.columns.strings import Strings

Values = TypeVar("Values", bound=Sized)
_SHOWN = 4


def _own(values: Any) -> Any:
    """Columns are immutable already. Anything else is copied."""
    if hasattr(values, "_take"):
        return values
    if np.ma.is_masked(values):
        raise ValueError("a list's elements cannot be masked")
    array = exact_array(values) if isinstance(values, list | tuple) else np.array(values, order="C")
    if array.ndim != 1:
        raise ValueError(f"values must be flat, not {array.ndim}-dimensional")
    if array.dtype.kind in "biuf":
        return frozen(array)
    items = array.tolist()
    if isinstance(next(iter(items), ""), str | bytes):
        return Strings.from_list(items)
    kinds = set(map(type, items))
    if kinds == {float} or (kinds == {int} and 0 <= min(items) <= max(items) < 2**64):
        return frozen(np.array(items, np.uint64 if kinds == {int} else np.float64))
    raise TypeError("values must be a batch, strings, or numbers that fit one numpy type")


class Ragged(Generic[Values]):
    """Row i is `values[offsets[i]:offsets[i + 1]]`. The values are numbers, `Strings` or a `Batch`."""

    __slots__ = ("_offsets", "_values")
    _values: Values
    _offsets: Array

    def __init__(self, values: Values, offsets: Any) -> None:
        self._values = _own(values)
        self._offsets = checked_offsets(offsets, len(self._values))

    @classmethod
    def _trusted(cls, values: Any, offsets: Array) -> "Ragged[Any]":
        ragged = cls.__new__(cls)
        ragged._values, ragged._offsets = values, offsets
        return ragged

    @classmethod
    def from_lists(cls, lists: Iterable[Any], dtype: Any = None) -> "Ragged[Any]":
        rows = list(lists)
        if any(issubclass(kind, str | bytes) for kind in set(map(type, rows))):
            raise TypeError("each row must be a list, not a string")
        flat = list(chain.from_iterable(rows))
        return cls._trusted(_own(flat if dtype is None else np.array(flat, dtype)), offsets_of(lengths_of(rows)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self._values, self._offsets)

    @property
    def values(self) -> Values:
        return self._values

    @property
    def offsets(self) -> Array:
        return self._offsets

    @property
    def lengths(self) -> Array:
        return np.diff(self._offsets)

    @property
    def parents(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def nbytes(self) -> int:
        return int(self._values.nbytes) + self._offsets.nbytes  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _take(self, rows: Rows) -> "Ragged[Values]":
        return self._trusted(*take_lists(self._values, self._offsets, rows))

    def __getitem__(self, key: Any) -> Any:
        row = row_number(key, len(self))
        if row is None:
            return self._take(selected_rows(key, len(self)))
        return take(self._values, slice(*self._offsets[row : row + 2].tolist()))

    def __iter__(self) -> Iterator[Values]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            raise TypeError("a Ragged compares only with another: use .contains(x), or compare its .values")
        return np.array_equal(self._offsets, other._offsets) and bool(np.all(self._values == other._values))

    __hash__ = None  # type: ignore[assignment]

    def _numbers(self) -> Array:
        if not isinstance(self._values, np.ndarray):
            raise TypeError(f"this needs lists of numbers, not of {type(self._values).__name__}")
        return self._values

    def _reduce(self, operation: np.ufunc, values: Array, empty: int) -> Array:
        is_filled = self._offsets[1:] > self._offsets[:-1]
        reduced = operation.reduceat(values, self._offsets[:-1][is_filled])
        result = np.full(len(self), empty, reduced.dtype)
        result[is_filled] = reduced
        return result

    def sum(self) -> Array:
        return self._reduce(np.add, self._numbers(), 0)

    def prod(self) -> Array:
        return self._reduce(np.multiply, self._numbers(), 1)

    def min(self) -> np.ma.MaskedArray[Any, Any]:
        return np.ma.MaskedArray(self._reduce(np.minimum, self._numbers(), 0), self.lengths == 0)

    def max(self) -> np.ma.MaskedArray[Any, Any]:
        return np.ma.MaskedArray(self._reduce(np.maximum, self._numbers(), 0), self.lengths == 0)

    def contains(self, value: Any) -> Array:
        values = self._values if isinstance(self._values, Strings) else self._numbers()
        return self._reduce(np.logical_or, values == value, False)

    def to_padded(self, fill: Any = 0) -> Array:
        """A matrix as wide as the longest row. Its type widens if `fill` needs that."""
        values = self._values.to_numpy() if isinstance(self._values, Strings) else self._numbers()
        dtype = values.dtype if values.dtype == object else np.result_type(values, np.min_scalar_type(fill))
        lengths = self.lengths
        padded = np.full((len(self), lengths.max(initial=0)), fill, dtype)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = values
        return padded

    def to_list(self) -> list[list[Any]]:
        values: Any = self._values
        flat = values.tolist() if isinstance(values, np.ndarray) else values.to_list()
        ends = self._offsets.tolist()
        return list(map(flat.__getitem__, map(slice, ends, ends[1:])))

    def __repr__(self) -> str:
        values: Any = self._values
        if isinstance(values, np.ndarray | Strings):
            rows = [self[row] for row in range(min(len(self), _SHOWN))]
            shown = [repr(np.asarray(row[:8]).tolist())[:-1] + ", …" * (len(row) > 8) + "]" for row in rows]
            contents = f"[{', '.join(shown + ['…'] * (len(self) > _SHOWN))}]"
        else:
            contents = getattr(values, "type_name", type(values).__name__)
        return f"Ragged({contents}, rows={len(self):,}, values={len(values):,})"
