"""One flat table row for each element at a path."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.batch.exporter import Exporter, Trail, nesting_limit
from shardwire.batch.style import Style
from shardwire.columns import Records
from shardwire.columns.arrays import Array, positions_in_lists
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema


def explode(records: Records, valid: Array, path: str, index: bool, style: Style) -> pl.DataFrame:
    table = pl.DataFrame(pl.Series("row", np.arange(len(records))))
    ours = {"row"}  # A field of such a name gets a dot after it.
    trail, prefix, present = Trail(), "", None
    steps = records.selection.schema.walk(path)
    for field in steps:
        records.selection.field(field.name)
        table = _with(
            table, ours, _singular_columns(_exporter(records, trail, style), records, present, trail, prefix, field)
        )
        schema = records.selection.schema
        prefix += field.name
        if field.repeated:
            lists = records.get(field).values
            if len(lists.values) != len(lists) or not lists.lengths.all():
                table = table[pl.Series(lists.parents.astype(np.uint32) if len(lists) < 1 << 32 else lists.parents)]
            records, present, trail = lists.values, None, trail.then(schema, field, lists.offsets)
            if index:
                ours.add(f"{prefix}.index")
                table = table.with_columns(pl.Series(f"{prefix}.index", positions_in_lists(lists.offsets)))
            if not field.is_message or Exporter(style, 0).is_native(records.selection):
                table = _with(table, ours, [(prefix, Exporter(style, 0).items(records, None, trail))])
        elif field.is_message:
            present, trail = records.has(field), trail.then(schema, field, None)
            records = records.read(field)
        prefix += "."
    if steps[-1].is_message and not Exporter(style, 0).is_native(records.selection):
        table = _with(
            table, ours, _singular_columns(_exporter(records, trail, style), records, present, trail, prefix, None)
        )
    return table if valid.all() else table.filter(valid[table["row"].to_numpy()])


def _with(table: pl.DataFrame, ours: set[str], columns: Iterable[tuple[str, pa.Array]]) -> pl.DataFrame:
    return table.hstack([pl.Series(f"{name}." if name in ours else name, column) for name, column in columns])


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
