"""Following dotted paths."""

from collections.abc import Callable
from typing import Any

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, frozen
from shardwire.columns.records import spread
from shardwire.schema import FieldSchema


def along(records: Records, path: str, read: Callable[[Records, FieldSchema], Any]) -> Any:
    """What `read` gives for the last field of a path, with every list on the way flattened into one."""
    *parents, last = records.selection.schema.walk(path)
    offsets: Array | None = None
    for field, following in zip(parents, [*parents[1:], last], strict=False):
        records.selection.field(field.name)
        lists = records.get(field).values
        if field.repeated:
            records, offsets = lists.values, _within(lists.offsets, offsets)
        else:
            records = spread(lists.values.only(following.name), lists.lengths > 0)
    column = read(records, records.selection.field(last.name))
    if offsets is None:
        return column
    if isinstance(column, Ragged):
        return Ragged._trusted(column.values, _within(column.offsets, offsets))
    return Ragged._trusted(column, offsets)


def _within(inner: Array, outer: Array | None) -> Array:
    return inner if outer is None else frozen(inner[outer])
