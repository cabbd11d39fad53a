"""Columns of text or bytes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from shardwire.columns.arrays import (
    Array,
    Rows,
    address,
    checked_offsets,
    frozen,
    lengths_of,
    offsets_of,
    row_number,
    selected_rows,
    take,
    take_lists,
)
from shardwire.columns.distinct import are_among, distinct_rows
from shardwire.columns.from_python import plain_strings
from shardwire.columns.loops import are_same
from shardwire.columns.memory import new_array
from shardwire.columns.to_arrow import bitmap_of
from shardwire.kernels.strings import append_strings, compare_rows, mark_not_utf8

_FEW = 1000  # So few are not worth loading a kernel for.
_SHOWN, _SHOWN_LENGTH = 6, 60


def as_bytes(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    raise TypeError(f"expected str or bytes, not {type(item).__name__}")


class ByteRows:
    """Row i is `data[offsets[i]:offsets[i + 1]]`."""

    __slots__ = ("_data", "_is_text", "_offsets")
    _data: Array
    _offsets: Array
    _is_text: bool

    def __init__(self, data: Any, offsets: Any, *, is_text: bool = False) -> None:
        if isinstance(data, np.ndarray) and (data.dtype != np.uint8 or data.ndim != 1):
            raise TypeError(f"data must be bytes or a flat uint8 array, not {data.ndim}-dimensional {data.dtype}")
        self._data = np.frombuffer(data if type(data) is bytes else memoryview(data).tobytes(), np.uint8)
        self._offsets = checked_offsets(offsets, len(self._data))
        self._is_text = is_text

    @classmethod
    def _unchecked(cls, data: Array, offsets: Array, is_text: bool = False) -> Self:
        rows = cls.__new__(cls)
        rows._data, rows._offsets, rows._is_text = data, offsets, is_text
        return rows

    @classmethod
    def from_list(cls, items: Iterable[str | bytes]) -> Self:
        """From a list of Python's strings or bytes."""
        items = items if type(items) is list else list(items)
        if len(items) > _FEW and (plain := plain_strings(items)) and plain.present.all():
            return cls._unchecked(plain.data, plain.offsets, issubclass(cls, Strings) and plain.has_text)
        encoded = list(map(as_bytes, items))
        is_text = issubclass(cls, Strings) and (not items or any(isinstance(item, str) for item in items))
        return cls._unchecked(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths_of(encoded)), is_text)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self._data, self._offsets, self._is_text)

    @property
    def data(self) -> Array:
        """The bytes of all rows, end to end."""
        return self._data

    @property
    def offsets(self) -> Array:
        """Row i is `data[offsets[i] : offsets[i + 1]]`."""
        return self._offsets

    @property
    def lengths(self) -> Array:
        """In bytes."""
        return np.diff(self._offsets)

    @property
    def nbytes(self) -> int:
        """The bytes that the data and the offsets take."""
        return self._data.nbytes + self._offsets.nbytes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _rows(self, rows: Rows) -> Self:
        return self._unchecked(*take_lists(self._data, self._offsets, rows), self._is_text)

    @overload
    def __getitem__(self, key: int) -> Any: ...
    @overload
    def __getitem__(self, key: slice | Array | list[int] | list[bool]) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        row = row_number(key, len(self))
        return self._rows(selected_rows(key, len(self))) if row is None else self._items(row, 1)[0]

    def _items(self, first: int, count: int) -> list[Any]:
        items: list[Any] = []
        append_strings(id(items), address(self._data), address(self._offsets) + 8 * first, count, self._is_text)
        return items

    def to_list(self) -> list[Any]:
        """Text that is not UTF-8 comes as `bytes`."""
        return self._items(0, len(self))

    def factorize(self) -> tuple[Array, Self]:
        """A code for each row, and the distinct rows in order of first appearance: `distinct[codes]` is this column."""
        firsts, codes = distinct_rows(self, self._salts())
        return codes, self._rows(firsts)

    def _salts(self) -> Array | None:
        """What tells rows apart beside their bytes."""
        return None

    def _rows_not_utf8(self) -> Array:
        marks = np.empty(len(self), bool)
        has_any = mark_not_utf8(address(marks), address(self._data), address(self._offsets), len(self))
        return np.flatnonzero(marks if has_any else marks[:0])

    def _first_not_utf8(self) -> int | None:
        return next(map(int, self._rows_not_utf8()), None)

    def _to_arrow(self, validity: Any = None) -> Any:
        """Text must be known to be UTF-8."""
        import pyarrow as pa

        kind = pa.large_string() if self._is_text else pa.large_binary()
        return pa.Array.from_buffers(kind, len(self), [validity, pa.py_buffer(self._offsets), pa.py_buffer(self._data)])

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        if self._is_text and (row := self._first_not_utf8()) is not None:
            raise ValueError(f"string {row} is not valid UTF-8, which Arrow's text must be")
        return self._to_arrow().__arrow_c_array__(requested_schema)

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), 4096):
            yield from self._items(first, min(4096, len(self) - first))

    def to_numpy(self) -> Array:
        """An array of Python objects."""
        return np.fromiter(self.to_list(), object, len(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Objects, as numpy's own strings would drop trailing zeros."""
        return np.asarray(self.to_numpy(), dtype)

    def __repr__(self) -> str:
        shown = list(map(_shown, self._items(0, min(len(self), _SHOWN))))
        if len(self) > _SHOWN:
            shown.append("…")
        return f"{type(self).__name__}([{', '.join(shown)}], rows={len(self):,})"


def _shown(item: str | bytes | None) -> str:
    return repr(item) if item is None or len(item) <= _SHOWN_LENGTH else f"{item[:_SHOWN_LENGTH]!r}…"


def _restore(kind: type[ByteRows], data: Array, offsets: Array, is_text: bool) -> ByteRows:
    return kind(data, offsets, is_text=is_text)


class Payloads(ByteRows, Sequence[bytes]):
    """Serialized messages side by side, which also read as a sequence of `bytes`."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Payloads):
            return are_same(self._offsets, other._offsets) and are_same(self._data, other._data)
        return self.to_list() == other if isinstance(other, list) else NotImplemented


class Strings(ByteRows):
    """A column of text or bytes. `==` and `!=` compare row by row."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that `array == strings` comes here too

    @property
    def is_text(self) -> bool:
        """Whether a row reads as `str`, and not as `bytes`."""
        return self._is_text

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        if isinstance(other, str | bytes):
            return self._compared(Strings.from_list([other]), step=0)
        if not isinstance(other, Iterable):
            raise TypeError(f"strings compare with str, bytes or one of those per row, not {type(other).__name__}")
        strings = other if isinstance(other, Strings) else Strings.from_list(other)
        if len(strings) != len(self):
            raise ValueError(f"cannot compare {len(self)} strings with {len(strings)}")
        equal = self._compared(strings, step=1)
        return np.ma.MaskedArray(equal, strings.mask) if isinstance(strings, MaskedStrings) else equal

    def _compared(self, other: "Strings", step: int) -> Array:
        equal = new_array(len(self), bool)
        ours, theirs = ((address(side._data), address(side._offsets)) for side in (self, other))
        compare_rows(address(equal), *ours, *theirs, step, len(self))
        return equal

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return ~(self == other)

    def isin(self, choices: Iterable[str | bytes]) -> Array:
        """For each row, whether it is one of these."""
        if isinstance(choices, str | bytes):
            raise TypeError("isin takes several strings: use == for one")
        return are_among(self, Strings.from_list(choices))


class MaskedStrings(Strings):
    """Text or bytes with gaps, which list as `None`. Comparing gives a masked array, so no filter passes a gap."""

    __slots__ = ("_mask",)
    _mask: Array

    @classmethod
    def of(cls, strings: Strings, is_absent: Array) -> Self:
        masked = cls._unchecked(strings.data, strings.offsets, strings.is_text)
        masked._mask = frozen(is_absent)
        return masked

    def __reduce__(self) -> tuple[Any, ...]:
        return MaskedStrings.of, (self.unmasked, self._mask)

    @property
    def mask(self) -> Array:
        """True at the gaps."""
        return self._mask

    @property
    def unmasked(self) -> Strings:
        """The column with its default in the gaps."""
        return Strings._unchecked(self._data, self._offsets, self._is_text)

    def _rows(self, rows: Rows) -> Self:
        return self.of(self.unmasked._rows(rows), take(self._mask, rows))

    def _salts(self) -> Array:
        return self._mask

    def _items(self, first: int, count: int) -> list[Any]:
        items = np.fromiter(super()._items(first, count), object, count)
        items[self._mask[first : first + count]] = None
        return list(items)

    def tolist(self) -> list[Any]:
        """`to_list`, under the name that a masked array of numbers has for it."""
        return self.to_list()

    def _to_arrow(self, validity: Any = None) -> Any:
        return super()._to_arrow(bitmap_of(~self._mask))

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return np.ma.MaskedArray(self.unmasked == other, self._mask.copy())

    def isin(self, choices: Iterable[str | bytes]) -> Array:
        return np.ma.MaskedArray(self.unmasked.isin(choices), self._mask.copy())
