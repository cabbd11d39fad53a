"""One flat table row for each element at a path."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.batch.arrow_out import Exporter, Trail, nesting_limit
from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema


def explode(records: Records, valid: Array, path: str) -> pl.DataFrame:
    # Each level's columns, and for each row of the table its place in them.
    levels: list[dict[str, pa.Array]] = []
    places: list[Array] = [np.arange(len(records))]
    trail, prefix, present = Trail(), "", None
    steps = records.selection.schema.walk(path)
    own: dict[str, pa.Array] = {}
    for field in steps:
        records.selection.field(field.name)
        own |= _singular_columns(_exporter(records, trail), records, present, trail, prefix, field)
        schema = records.selection.schema
        prefix += field.name
        if field.repeated:
            lists = records.get(field).values
            parents = lists.parents
            levels.append(own)
            places = [place[parents] for place in places] + [np.arange(len(parents))]
            records, present, own, trail = lists.values, None, {}, trail.then(schema, field, lists.offsets)
            if not field.is_message:
                own[prefix] = Exporter("drop", 0).items(records, None, trail)
        elif field.is_message:
            present, trail = records.has(field), trail.then(schema, field, None)
            records = records.read(field)
        prefix += "."
    if steps[-1].is_message:
        own |= _singular_columns(_exporter(records, trail), records, present, trail, prefix, None)
    columns = {"row": pa.array(places[0])}
    for level, place in zip([*levels, own], places, strict=True):
        for name, column in level.items():
            columns["row." if name == "row" else name] = column if level is own else column.take(place)
    table = pl.DataFrame(pa.table(columns))
    return table if valid.all() else table.filter(valid[places[0]])


def _exporter(records: Records, trail: Trail) -> Exporter:
    return Exporter("drop", len(trail) + nesting_limit(records.selection))


def _singular_columns(
    exporter: Exporter, records: Records, present: Array | None, trail: Trail, prefix: str, onward: FieldSchema | None
) -> Iterator[tuple[str, pa.Array]]:
    """The numbers and strings of some messages, and those of their singular sub-messages."""
    schema = records.selection.schema
    for name, field in records.selection.fields.items():
        if field.repeated or field is UNKNOWN_FIELDS:
            continue
        if not field.is_message:
            yield prefix + name, exporter.column(records, field, present, trail)
            continue
        inner = trail.then(schema, field, None)
        if field is not onward and not exporter.gives_bytes(records.selection.child(field), inner):
            children, has_child = records.read(field), records.has(field)
            yield from _singular_columns(exporter, children, has_child, inner, f"{prefix}{name}.", None)
