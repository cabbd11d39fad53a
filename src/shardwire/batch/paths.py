"""Following dotted paths."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, rows_holding
from shardwire.columns.inner import as_ragged
from shardwire.columns.loops import picked
from shardwire.columns.records import by_parent
from shardwire.schema import FieldSchema


class Place(NamedTuple):
    """The last field of a path, and every message that could hold it."""

    field: FieldSchema
    parents: Records  # with a blank row wherever a singular message on the way is absent
    exists: Array | None  # false for those blank rows; None if there is no such message
    offsets: Array | None  # each batch row's range of `parents`, if the path crosses a list

    @classmethod
    def of(cls, records: Records, path: str, exists: Array | None = None) -> "Place":
        """`exists` tells which of the records count."""
        *way, last = records.selection.schema.walk(path)
        offsets: Array | None = None
        for field, following in zip(way, [*way[1:], last], strict=False):
            records.selection.field(field.name)
            lists = records.get(field).values
            if field.repeated:
                records, exists, offsets = lists.values, None, _within(lists.offsets, offsets)
            else:
                exists = records.has(field)
                records = by_parent(lists.values.only(following.name), lists.offsets)
        return cls(records.selection.field(last.name), records, exists, offsets)

    def is_set(self) -> Array:
        """For each parent. A field that does not track presence is set wherever its parent is."""
        exists = np.ones(len(self.parents), bool) if self.exists is None else self.exists
        return exists & self.parents.has(self.field) if self.field.tracks_presence else exists

    def by_row(self, column: Any) -> Any:
        """A column with a row for each parent, as one with a row for each row of the batch."""
        if self.offsets is None:
            return column
        if isinstance(column, Ragged):
            return as_ragged(column.values, _within(column.offsets, self.offsets))
        return as_ragged(column, self.offsets)

    def row_of(self, parent: int) -> int:
        return parent if self.offsets is None else int(rows_holding(self.offsets, parent))


def along(records: Records, path: str, read: Callable[[Records, FieldSchema], Any]) -> Any:
    """What `read` gives for the last field of a path, with every list on the way flattened into one."""
    place = Place.of(records, path)
    return place.by_row(read(place.parents, place.field))


def _within(inner: Array, outer: Array | None) -> Array:
    return inner if outer is None else picked(inner, outer)
