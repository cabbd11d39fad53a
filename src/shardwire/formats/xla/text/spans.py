"""Runs the kernels over one text, and gives what they find as columns."""

import ctypes
from collections.abc import Sequence

import numpy as np

from shardwire.columns import Strings
from shardwire.columns.arrays import Array, address
from shardwire.columns.inner import as_strings
from shardwire.kernels import text as kernels
from shardwire.sources.contents import TEXT_TOO_LARGE
from shardwire.sources.file import UnreadableError

_LONGEST = (1 << 31) - 3  # A place has 32 bits.
_SPARE_ROWS = 1024  # for a short module that was pasted as one line
_PARTS = ["mark", "name", "shape", "opcode", "operands"]  # in the kernels' order


class Text:
    def __init__(self, data: bytes | memoryview, lines_before: int = 0) -> None:
        if len(data) > _LONGEST:
            raise UnreadableError(TEXT_TOO_LARGE)
        self.data = b"".join([data, b"\n\0"])  # as the kernels need it
        self.address = address(np.frombuffer(self.data, np.uint8))
        self._lines_before = lines_before

    def error(self, place: int, cause: str) -> UnreadableError:
        line = self._lines_before + self.data.count(b"\n", 0, min(place, len(self.data.rstrip(b"\0 \n")))) + 1
        return UnreadableError(f"line {line}: {cause}")

    def malformed(self, place: int) -> UnreadableError:
        found = self.data[place : place + 60].partition(b"\n")[0].strip(b"\0").decode(errors="replace")
        return self.error(place, f"the text is cut short or malformed at {repr(found) if found else 'its end'}")

    def strings(self, spans: Array) -> Strings:
        """Without quotes and escapes."""
        spans = np.ascontiguousarray(spans)
        data = np.empty(int((spans[:, 1] - spans[:, 0]).sum(dtype=np.int64)), np.uint8)
        offsets = np.zeros(len(spans) + 1, np.int64)
        kernels.copy_spans(self.address, address(spans), len(spans), address(data), address(offsets))
        return as_strings(data[: offsets[-1]], offsets, is_text=False)

    def operands(self, lists: Array) -> tuple[Array, Array]:
        """For each name in these lists of operands: the list that it is in, and its span."""
        lists = np.ascontiguousarray(lists)
        most = int((lists[:, 1] - lists[:, 0] + 1).sum(dtype=np.int64)) // 2
        owners, spans = np.empty(most, np.int32), np.empty((most, 2), np.int32)
        count = kernels.find_operands(self.address, address(lists), len(lists), address(owners), address(spans))
        return owners[:count], spans[:count]

    def numbers(self, spans: Array) -> Array:
        """-1 for what is no number."""
        spans, numbers = np.ascontiguousarray(spans), np.empty(len(spans), np.int64)
        kernels.read_numbers(self.address, address(spans), len(spans), address(numbers))
        return numbers


class Rows:
    """For each row, the span of each part and of each attribute that was asked for. What is absent is empty."""

    def __init__(self, keys: Sequence[str], capacity: int) -> None:
        self._places = {name: place for place, name in enumerate([*_PARTS, *keys])}
        self._names = Strings.from_list(keys)
        self._keys = kernels.Keys(address(self._names.data), address(self._names.offsets), len(keys))
        self.spans = np.zeros((capacity, len(self._places), 2), np.int32)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, name: str) -> Array:
        return self.spans[:, self._places[name]]

    def has(self, name: str) -> Array:
        has: Array = self[name][:, 1] > self[name][:, 0]
        return has

    def _for_kernel(self) -> tuple[int, int, int]:
        return ctypes.addressof(self._keys), address(self.spans), 2 * len(self._places) * self.spans.itemsize

    @classmethod
    def of_heading(cls, text: Text, start: int, keys: Sequence[str]) -> tuple["Rows", int]:
        """One row, and where the heading ends."""
        rows = cls(keys, 1)
        stop = kernels.read_heading(text.address, start, *rows._for_kernel()[:2])
        if stop < 0:
            raise text.malformed(~stop)
        return rows, stop

    @classmethod
    def of_computations(cls, text: Text, start: int, keys: Sequence[str]) -> tuple["Rows", int]:
        """A row for each computation, followed by one for each of its instructions; and where they end."""
        rows = cls(keys, text.data.count(b"\n") + _SPARE_ROWS)
        count, stop = kernels.read_computations(text.address, start, *rows._for_kernel(), len(rows))
        if stop < 0:
            raise text.malformed(~stop)
        rows.spans = rows.spans[:count]
        return rows, stop

    @classmethod
    def of_fields(cls, text: Text, values: Array, keys: Sequence[str]) -> "Rows":
        """For values such as `{key=value key=value}`."""
        rows, values = cls(keys, len(values)), np.ascontiguousarray(values)
        kernels.read_fields(text.address, address(values), len(values), *rows._for_kernel())
        return rows
