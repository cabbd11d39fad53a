"""Which rows of a batch are bad, and why."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shardwire.codec.decoding import Faults
from shardwire.codec.errors import DecodeError
from shardwire.columns.arrays import Array, Rows, frozen


class Validity:
    """The errors are made only when asked for: there may be millions."""

    def __init__(self, bad_rows: Array, make_errors: Callable[[], Iterable[DecodeError]]) -> None:
        self.bad_rows = bad_rows  # ascending
        self._make_errors = make_errors

    @classmethod
    def of_errors(cls, errors: Sequence[DecodeError]) -> "Validity":
        return cls(np.array([error.row for error in errors], np.int64), lambda: errors)

    @classmethod
    def of_faults(cls, blocks: Sequence[Faults]) -> "Validity":
        if not blocks:
            return ALL_VALID
        rows = np.sort(np.concatenate([block.rows for block in blocks]))
        return cls(rows, lambda: (error for block in blocks for error in block.errors()))

    @classmethod
    def joined(cls, parts: Sequence["Validity"], starts: Sequence[int]) -> "Validity":
        pairs = list(zip(parts, starts, strict=False))
        rows = np.concatenate([part.bad_rows + start for part, start in pairs])
        return cls(rows, lambda: (error.moved(error.row + start) for part, start in pairs for error in part.errors))

    def __reduce__(self) -> tuple[Any, ...]:
        return Validity.of_errors, (self.errors,)

    @cached_property
    def errors(self) -> tuple[DecodeError, ...]:
        return tuple(self._make_errors())

    def mask(self, length: int) -> Array:
        valid = np.ones(length, bool)
        valid[self.bad_rows] = False
        return frozen(valid)

    def take(self, rows: Rows) -> "Validity":
        if not len(self.bad_rows):
            return self
        taken = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        places = np.minimum(np.searchsorted(self.bad_rows, taken), len(self.bad_rows) - 1)
        bad_rows = np.flatnonzero(self.bad_rows[places] == taken)
        pairs = np.column_stack([bad_rows, places[bad_rows]])
        return Validity(bad_rows, lambda: (self.errors[place].moved(row) for row, place in pairs.tolist()))


ALL_VALID = Validity.of_errors(())
