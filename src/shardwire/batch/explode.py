"""One flat table row for each element at a path."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.batch.exporter import Exporter, Trail, nesting_limit
from shardwire.batch.style import Style
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, positions_in_lists
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema


class _Table:
    def __init__(self, rows: int) -> None:
        self.frame = pl.DataFrame({"row": np.arange(rows)})
        self._own_names = {"row"}

    def add_own(self, name: str, numbers: Array) -> None:
        self._own_names.add(name)
        self.frame = self.frame.hstack([pl.Series(name, numbers)])

    def add_fields(self, columns: Iterable[tuple[str, pa.Array]]) -> None:
        """A field that is named like a column of our own gets a dot after it."""
        series = [pl.Series(f"{name}." if name in self._own_names else name, column) for name, column in columns]
        self.frame = self.frame.hstack(series)

    def repeat_rows(self, lists: Ragged[Any]) -> None:
        """Once for each element of their list."""
        if len(lists.values) != len(lists) or not lists.lengths.all():
            parents = lists.parents.astype(np.uint32) if len(lists) < 1 << 32 else lists.parents  # as polars has them
            self.frame = self.frame[pl.Series(parents)]


def explode(records: Records, valid: Array, path: str, index: bool, style: Style) -> pl.DataFrame:
    table, of_values = _Table(len(records)), Exporter(style, 0)
    trail, prefix, present = Trail(), "", None
    steps = records.selection.schema.walk(path)
    for field in steps:
        records.selection.field(field.name)
        table.add_fields(_singular_columns(_exporter(records, trail, style), records, present, trail, prefix, field))
        schema = records.selection.schema
        prefix += field.name
        if field.repeated:
            lists = records.get(field).values
            table.repeat_rows(lists)
            records, present, trail = lists.values, None, trail.then(schema, field, lists.offsets)
            if index:
                table.add_own(f"{prefix}.index", positions_in_lists(lists.offsets))
            if not field.is_message or of_values.is_native(records.selection):
                table.add_fields([(prefix, of_values.items(records, None, trail))])
        elif field.is_message:
            present, trail = records.has(field), trail.then(schema, field, None)
            records = records.read(field)
        prefix += "."
    if steps[-1].is_message and not of_values.is_native(records.selection):
        table.add_fields(_singular_columns(_exporter(records, trail, style), records, present, trail, prefix, None))
    return table.frame if valid.all() else table.frame.filter(valid[table.frame["row"].to_numpy()])


def _exporter(records: Records, trail: Trail, style: Style) -> Exporter:
    return Exporter(style, trail.depth + nesting_limit(records.selection))


def _singular_columns(
    exporter: Exporter, records: Records, present: Array | None, trail: Trail, prefix: str, onward: FieldSchema | None
) -> Iterator[tuple[str, pa.Array]]:
    """The numbers and strings of some messages, and those of their singular sub-messages."""
    schema = records.selection.schema
    for name, field in records.selection.fields.items():
        if field.repeated or field is UNKNOWN_FIELDS:
            continue
        if not field.is_message or exporter.is_native(records.selection.child(field)):
            yield prefix + name, exporter.column(records, field, present, trail)
            continue
        inner = trail.then(schema, field, None)
        if field is not onward and not exporter.gives_bytes(records.selection.child(field), inner):
            children, has_child = records.read(field), records.has(field)
            yield from _singular_columns(exporter, children, has_child, inner, f"{prefix}{name}.", None)
