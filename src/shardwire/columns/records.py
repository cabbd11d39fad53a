"""How a set of messages is stored: a column for each field that occurs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwire.columns.arrays import Array, Rows, frozen, offsets_of, take
from shardwire.columns.loops import joined_arrays, joined_offsets, picked, spread_numbers
from shardwire.columns.memory import zeros
from shardwire.columns.ragged import Ragged
from shardwire.columns.strings import Strings
from shardwire.schema import FieldSchema, Selection


class Stored(NamedTuple):
    """One field. What is absent holds zero or nothing, even if the field declares another default.

    A singular message is stored like a repeated one, as a `Ragged` of at most one `Records` row.
    """

    values: Any
    present: Array | None = None  # for a number or string that tracks presence; None in a map entry


class Records:
    __slots__ = ("columns", "length", "selection")

    def __init__(self, selection: Selection, length: int, columns: dict[str, Stored]) -> None:
        self.selection = selection
        self.length = length
        self.columns = columns

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.selection, self.length, self.columns)

    def __len__(self) -> int:
        return self.length

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for stored in self.columns.values() for part in stored if part is not None)

    def get(self, field: FieldSchema) -> Stored:
        """The field's column, made up if it never occurs."""
        if field.name in self.columns:
            return self.columns[field.name]
        length = 0 if field.repeated or field.is_message else self.length
        values: Any
        if field.is_message:
            values = Records(self.selection.child(field), 0, {})
        elif field.is_number:
            values = zeros(length, field.dtype)
        else:
            values = Strings._unchecked(zeros(0, np.uint8), zeros(length + 1, np.int64), field.kind == "string")
        if field.repeated or field.is_message:
            return Stored(Ragged._unchecked(values, zeros(self.length + 1, np.int64)))
        has_mask = field.tracks_presence and not self.selection.schema.is_map_entry
        return Stored(values, zeros(length, bool) if has_mask else None)

    def has(self, field: FieldSchema) -> Array:
        values, present = self.get(field)
        if present is not None:
            return present
        if self.selection.schema.is_map_entry and field.tracks_presence:
            return frozen(np.ones(self.length, bool))
        if field.name not in self.columns:
            return zeros(self.length, bool)
        if isinstance(values, np.ndarray):
            return frozen(values.view(f"u{values.itemsize}") != 0)  # By its bits, a negative zero is not zero.
        return frozen(values.offsets[1:] > values.offsets[:-1])

    def read(self, field: FieldSchema) -> Any:
        """The field as users see it: defaults where absent, and a singular message's row for every row."""
        values, present = self.get(field)
        if field.is_message and not field.repeated:
            return by_parent(values.values, values.offsets)
        if field.declared_default is None or present is None:
            return values
        if field.is_number:
            return frozen(np.where(present, values, field.dtype.type(field.default)))
        with_default = concatenate([values, Strings.from_list([field.default])])
        return with_default._rows(np.where(present, np.arange(self.length), self.length))

    def __getitem__(self, name: str) -> Any:
        return self.read(self.selection.field(name))

    def present(self, name: str) -> Array:
        return self.has(self.selection.field(name))

    def lists(self, name: str) -> Ragged[Any]:
        """A repeated field, or a singular message without a row where it is absent."""
        lists: Ragged[Any] = self.get(self.selection.field(name)).values
        return lists

    def with_items(self, name: str, items: Any) -> "Records":
        """With as many other items in a field's lists."""
        if name not in self.columns:
            return self
        lists = Ragged._unchecked(items, self.lists(name).offsets)
        return Records(self.selection, self.length, {**self.columns, name: Stored(lists)})

    def without(self, *names: str) -> "Records":
        return Records(self.selection, self.length, {k: v for k, v in self.columns.items() if k not in names})

    def only(self, *names: str) -> "Records":
        return self.without(*(set(self.columns) - set(names)))

    def _rows(self, rows: Rows) -> "Records":
        columns = {
            name: Stored(take(values, rows), None if present is None else take(present, rows))
            for name, (values, present) in self.columns.items()
        }
        return Records(self.selection, rows.stop - rows.start if isinstance(rows, slice) else len(rows), columns)


def _restore(selection: Selection, length: int, columns: dict[str, Stored]) -> Records:
    for stored in columns.values():
        for part in stored:
            if isinstance(part, np.ndarray):
                part.setflags(write=False)
    return Records(selection, length, columns)


def spread(column: Any, mask: Array) -> Any:
    """Puts a column's rows where the mask is true, and empty rows between them."""
    return column if len(column) == len(mask) else by_parent(column, offsets_of(mask))


def by_parent(column: Any, ranks: Array) -> Any:
    """`spread`, given the offsets of lists that have one row or none."""
    count = len(ranks) - 1
    if len(column) == count:
        return column
    if isinstance(column, np.ndarray):
        return spread_numbers(column, ranks)
    if isinstance(column, Records):
        columns = {
            name: Stored(by_parent(values, ranks), None if present is None else by_parent(present, ranks))
            for name, (values, present) in column.columns.items()
        }
        return Records(column.selection, count, columns)
    offsets = picked(column.offsets, ranks)
    if isinstance(column, Strings):
        return Strings._unchecked(column.data, offsets, column.is_text)
    return Ragged._unchecked(column.values, offsets)


def concatenate(columns: Sequence[Any]) -> Any:
    """Joins columns of one kind, end to end."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if isinstance(first, np.ndarray):
        return joined_arrays(columns)
    if isinstance(first, Records):
        joined = {}
        for name in dict.fromkeys(name for records in columns for name in records.columns):
            values, masks = zip(*(records.get(first.selection.fields[name]) for records in columns), strict=True)
            joined[name] = Stored(concatenate(values), None if masks[0] is None else concatenate(masks))
        return Records(first.selection, sum(map(len, columns)), joined)
    offsets = joined_offsets([column.offsets for column in columns])
    if isinstance(first, Strings):
        return Strings._unchecked(concatenate([column.data for column in columns]), offsets, first.is_text)
    return Ragged._unchecked(concatenate([column.values for column in columns]), offsets)
