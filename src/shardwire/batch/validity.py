"""Which rows of a batch are bad, and why."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shardwire.codec.decoding import Faults
from shardwire.codec.errors import DecodeError
from shardwire.columns.arrays import Array, Rows, frozen

ABSENT = "it is absent"  # why a gap in a masked column of messages is not valid


class Validity:
    """The errors are made only when asked for: there may be millions.

    Each bad row has a function that makes errors, and the number to call it with. A validity never refers to another,
    so any number of slices and joins leaves no chain to follow.
    """

    def __init__(self, bad_rows: Array, makers: Array, numbers: Array) -> None:
        self.bad_rows = bad_rows  # ascending
        self._makers = makers
        self._numbers = numbers

    @classmethod
    def of_rows(cls, bad_rows: Array, make_error: Callable[[int], DecodeError]) -> "Validity":
        """`make_error` takes a place in `bad_rows`."""
        return cls(bad_rows, np.full(len(bad_rows), make_error, object), np.arange(len(bad_rows)))

    @classmethod
    def of_errors(cls, errors: Sequence[DecodeError]) -> "Validity":
        return cls.of_rows(np.array([error.row for error in errors], np.int64), errors.__getitem__)

    @classmethod
    def of_faults(cls, blocks: Sequence[Faults], on_error: str) -> "Validity":
        if not blocks:
            return NONE_BAD_BY_CHANCE if on_error == "mask" else ALL_VALID
        return cls.joined([cls.of_rows(block.rows, block.error) for block in blocks], [0] * len(blocks))

    @classmethod
    def joined(cls, parts: Sequence["Validity"], starts: Sequence[int]) -> "Validity":
        if all(part is ALL_VALID for part in parts):
            return ALL_VALID
        return cls(
            bad_rows=np.concatenate([part.bad_rows + start for part, start in zip(parts, starts, strict=True)]),
            makers=np.concatenate([part._makers for part in parts]),
            numbers=np.concatenate([part._numbers for part in parts]),
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "ALL_VALID" if self is ALL_VALID else (Validity.of_errors, (self.errors,))

    @cached_property
    def errors(self) -> tuple[DecodeError, ...]:
        rows = zip(self.bad_rows.tolist(), self._makers, self._numbers.tolist(), strict=True)
        return tuple(make_error(number).moved(row) for row, make_error, number in rows)

    def mask(self, length: int) -> Array:
        valid = np.ones(length, bool)
        valid[self.bad_rows] = False
        return frozen(valid)

    def among(self, mask: Array) -> "Validity":
        """The rows outside the mask count as good."""
        kept = mask[self.bad_rows]
        return Validity(self.bad_rows[kept], self._makers[kept], self._numbers[kept])

    def take(self, rows: Rows) -> "Validity":
        if not len(self.bad_rows):
            return self
        taken = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        places = np.minimum(np.searchsorted(self.bad_rows, taken), len(self.bad_rows) - 1)
        bad_rows = np.flatnonzero(self.bad_rows[places] == taken)
        kept = places[bad_rows]
        return Validity(bad_rows, self._makers[kept], self._numbers[kept])


ALL_VALID = Validity.of_errors(())
# After `on_error="mask"`, where other input would have had bad rows. A table of a fixed schema keeps room for them.
NONE_BAD_BY_CHANCE = Validity.of_errors(())
