"""A list per row."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from shardwire.columns import elementwise
from shardwire.columns.arrays import (
    Array,
    Rows,
    cast,
    checked_offsets,
    frozen,
    lengths_of,
    offsets_of,
    repeated,
    row_number,
    selected_rows,
    take,
    take_lists,
)
from shardwire.columns.differences import differences
from shardwire.columns.distinct import distinct_lists
from shardwire.columns.loops import are_same, compressed, offsets_among, small_sums
from shardwire.columns.operators import Operators
from shardwire.columns.strings import Strings
from shardwire.columns.to_arrow import arrow_lists, arrow_numbers
from shardwire.columns.values import are_equal, as_numbers, gaps_of, has_gaps, identities, owned, type_for_both

Values = TypeVar("Values", bound=Sized)
_SHOWN = 4


class Ragged(Operators, Generic[Values]):
    """Row i is `values[offsets[i]:offsets[i + 1]]`. The values are numbers, `Strings` or a `Batch`.

    Operators and numpy's ufuncs work on the values, and a flat array stands for an entry in each row. Those from
    `Batch.masked` have gaps, which the reductions skip.

    >>> lists = Ragged.from_lists([[3, -1, 5], [], [2]])
    >>> (lists - lists.min()).to_list(), lists[lists >= 0].to_list()
    ([[4, 0, 6], [], [0]], [[3, 5], [], [2]])
    """

    __slots__ = ("_offsets", "_values")
    _values: Values
    _offsets: Array

    def __init__(self, values: Values, offsets: Any) -> None:
        self._values = owned(values)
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
        values = owned(list(chain.from_iterable(rows)))
        if dtype is not None and np.dtype(dtype).kind in "biuf":
            given = as_numbers(values)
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
    def _is_filled(self) -> Array:
        return self._offsets[1:] > self._offsets[:-1]

    @property
    def parents(self) -> Array:
        """The row of each value."""
        return repeated(None, self._offsets)

    @property
    def nbytes(self) -> int:
        """The bytes that the values and the offsets take."""
        return int(self._values.nbytes) + self._offsets.nbytes  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _rows(self, rows: Rows) -> "Ragged[Values]":
        return self._unchecked(*take_lists(self._values, self._offsets, rows))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Ragged):
            return self._filtered(key)
        if isinstance(key, str):
            return self._field(key)
        row = row_number(key, len(self))
        if row is None:
            return self._rows(selected_rows(key, len(self)))
        return take(self._values, slice(*self._offsets[row : row + 2].tolist()))

    def _filtered(self, mask: "Ragged[Any]") -> "Ragged[Values]":
        if not isinstance(mask._values, np.ndarray) or mask._values.dtype.kind != "b":
            raise TypeError("only a Ragged of bools selects elements: compare one to get such a mask")
        elementwise.check_aligned(self._offsets, mask._offsets)
        passes = np.ma.filled(mask._values, False)
        return self._unchecked(compressed(self._values, passes), offsets_among(passes, self._offsets))

    def _messages(self, purpose: str) -> Any:
        if not hasattr(self._values, "type_name"):
            raise TypeError(f"{purpose} needs lists of messages, not of {type(self._values).__name__}")
        return self._values

    def _field(self, path: str) -> "Ragged[Any]":
        column = self._messages(f"the field {path!r}")[path]
        if isinstance(column, Ragged):
            return self._unchecked(column._values, frozen(column._offsets[self._offsets]))
        return self._unchecked(column, self._offsets)

    def __iter__(self) -> Iterator[Values]:
        return map(self.__getitem__, range(len(self)))

    def _applied(self, ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        operands = list(map(self._operand, inputs))
        results = elementwise.applied(ufunc, operands, len(self._values), options)
        lists = tuple(self._unchecked(result, self._offsets) for result in results)
        return lists if ufunc.nout > 1 else lists[0]

    def _operand(self, given: Any) -> Any:
        if not isinstance(given, Ragged):
            return elementwise.by_value(given, self._offsets)
        elementwise.check_aligned(self._offsets, given._offsets)
        return given._values

    def __bool__(self) -> NoReturn:
        raise ValueError("a Ragged has no truth value: use .equals(other), .any(), .all() or len()")

    def equals(self, other: object) -> bool:
        """Whether another `Ragged` has the same lists, with the same gaps. NaN counts as equal to NaN."""
        if not isinstance(other, Ragged):
            return False
        return are_same(self._offsets, other._offsets) and are_equal(self._values, other._values)

    def factorize(self) -> tuple[Array, "Ragged[Values]"]:
        """A code for each row, and the distinct lists in order of first appearance. Floats count by their bits."""
        firsts, codes = distinct_lists(identities(self._values), self._offsets)
        return codes, self._rows(firsts)

    def lookup(self, key: Any) -> Any:
        """For a map: each row's value at a key, as `Batch.masked` gives it, with a gap where the row has none."""
        entries = self._messages("lookup")
        if "key" not in entries or "value" not in entries:
            raise TypeError(f"lookup needs a map, but {entries.type_name} has no key and value")
        is_match = np.ma.filled((self["key"] == key).values, False)
        matches_before = offsets_among(is_match, self._offsets)
        has_key = matches_before[1:] > matches_before[:-1]
        last_matches = np.flatnonzero(is_match)[matches_before[1:][has_key] - 1]
        return entries._masked_among("value", last_matches, has_key)

    def diff(self, prepend: Any = None, append: Any = None) -> "Ragged[Array]":
        """The differences between neighbours in each row. Each end is a number, or one for each row.

        >>> Ragged.from_lists([[2, 6], []]).diff(0, [10, 7]).to_list()
        [[2, 4, 4], [7]]
        """
        return self._unchecked(*differences(as_numbers(self._values), self._offsets, prepend, append))

    def _without_gaps(self) -> "Ragged[Any]":
        if not isinstance(self._values, np.ma.MaskedArray):
            return self
        has_value = ~gaps_of(self._values)
        return self._unchecked(compressed(self._values.data, has_value), offsets_among(has_value, self._offsets))

    def _reduce(self, operation: np.ufunc, empty: int, dtype: Any = None) -> np.ma.MaskedArray[Any, Any]:
        """Masked where a row has no values, with `empty` under the mask."""
        lists = self._without_gaps()
        is_filled = lists._is_filled
        reduced = operation.reduceat(as_numbers(lists.values), lists.offsets[:-1][is_filled], dtype=dtype)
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

    def mean(self) -> np.ma.MaskedArray[Any, Any]:
        """Of each row, as float64; masked where it is empty."""
        lists = self._without_gaps()
        totals = small_sums(as_numbers(lists.values), lists.offsets)
        if totals is None:
            totals = lists._reduce(np.add, 0, np.float64).data
        return np.ma.MaskedArray(totals / np.maximum(lists.lengths, 1), ~lists._is_filled)

    def _has(self, truth: bool) -> Array:
        numbers = as_numbers(self._values)
        truths = numbers.astype(bool, copy=False)
        before = offsets_among(np.ma.filled(truths if truth else ~truths, False), self._offsets)
        return before[1:] > before[:-1]

    def any(self) -> Array:
        """For each row, whether some value is true, or not 0."""
        return self._has(True)

    def all(self) -> Array:
        """For each row, whether every value is true, or not 0. An empty row gives true."""
        return ~self._has(False)

    def contains(self, value: Any) -> Array:
        """For each row, whether it has this value."""
        if np.ndim(value):
            raise TypeError("contains takes one value")
        values = self._values if isinstance(self._values, Strings) else as_numbers(self._values)
        return self._unchecked(values == value, self._offsets).any()

    def to_padded(self, fill: Any = 0) -> Array:
        """A matrix as wide as the longest row. `fill` also stands in gaps, and widens the type if it needs that."""
        values = self._values.to_numpy() if isinstance(self._values, Strings) else as_numbers(self._values)
        lengths, has_value = self.lengths, ~gaps_of(self._values)
        is_filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
        if not has_value.all():
            is_filled[is_filled.copy()] = has_value
            values = values[has_value]
        values, is_masked = np.asarray(values), fill is np.ma.masked
        fill = 0 if is_masked else fill
        padded = np.full(is_filled.shape, fill, type_for_both(values, fill))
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
        if isinstance(values, np.ndarray):
            items = arrow_numbers(np.ma.getdata(values), ~gaps_of(values) if has_gaps(values) else None)
        else:
            items = values._to_structs() if hasattr(values, "_to_structs") else pa.array(values)
        return arrow_lists(self._offsets, items).__arrow_c_array__(requested_schema)

    def __repr__(self) -> str:
        values: Any = self._values
        if isinstance(values, np.ndarray | Strings):
            rows = [self[row] for row in range(min(len(self), _SHOWN))]
            shown = [repr(np.asanyarray(row[:8]).tolist())[:-1] + ", …" * (len(row) > 8) + "]" for row in rows]
            contents = f"[{', '.join(shown + ['…'] * (len(self) > _SHOWN))}]"
        else:
            contents = getattr(values, "type_name", type(values).__name__)
        return f"Ragged({contents}, rows={len(self):,}, values={len(values):,})"
