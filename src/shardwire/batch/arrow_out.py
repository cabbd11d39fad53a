"""`Records` as Arrow. Numbers, text and offsets are shared, not copied."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardwire.batch.validity import ALL_VALID, Validity
from shardwire.codec.encoding import encode_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array, bitmap_of, rows_holding
from shardwire.columns.inner import arrow_strings, first_not_utf8, holds_text
from shardwire.columns.records import spread
from shardwire.columns.strings import ByteRows
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema, Selection

FIELDS_KEY = b"shardwire.fields"  # in the metadata of a table that holds only some fields
ERROR_COLUMN = "_error"
_MOST_COLUMNS = 10_000

# ONNX's proto3 producers leave these out when they are 0, so absence says nothing.
_ABSENT_IS_ZERO = {("onnx.ShardedDimProto", "axis"), ("onnx.IntIntListEntryProto", "key")}


def to_table(records: Records, validity: Validity, unknown: str, has_gaps: bool = False) -> pa.Table:
    if unknown not in ("auto", "keep", "drop"):
        raise ValueError(f"unknown must be 'auto', 'keep' or 'drop', not {unknown!r}")
    selection, has_bad_rows = records.selection, len(validity.bad_rows) > 0
    valid = validity.mask(len(records)) if has_bad_rows else None
    columns = Exporter(unknown, nesting_limit(selection)).columns(records, valid, Trail())
    may_have_bad_rows = has_bad_rows if unknown == "auto" else validity is not ALL_VALID
    if may_have_bad_rows and (has_gaps or not shows_bad_rows(selection.fields.values())):
        columns[ERROR_COLUMN] = _error_texts(validity, len(records))
    table = pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])
    paths = selection.paths
    return table if paths is None else table.replace_schema_metadata({FIELDS_KEY: json.dumps(sorted(paths))})


def to_structs(records: Records, valid: Array) -> pa.Array:
    """The rows as one array, which is null where they are not valid."""
    return Exporter("auto", nesting_limit(records.selection)).structs(records, valid, Trail())


def table_as_structs(table: pa.Table, present: Array | None) -> pa.Array:
    """Unlike a table, an array can say that a whole message is absent."""
    children = [column.chunk(0) for column in table.columns]
    return pa.Array.from_buffers(pa.struct(table.schema), table.num_rows, [bitmap_of(present)], children=children)


def shows_bad_rows(fields: Iterable[FieldSchema]) -> bool:
    """Whether a row of nulls in these fields' columns differs from an empty message."""
    return any(not field.tracks_presence and field is not UNKNOWN_FIELDS for field in fields)


def _error_texts(validity: Validity, length: int) -> pa.Array:
    texts = np.full(length, None, object)
    texts[validity.bad_rows] = [error.detail for error in validity.errors]
    return pa.array(texts, pa.large_string())


@cache
def nesting_limit(root: Selection) -> int:
    """How many levels of messages become structs.

    Arrow has a column for every path, and types that refer to each other have factorially many.
    """
    level = [(root, frozenset([root.schema]))]  # each message, with the types on the way to it
    columns = len(root.fields)
    depth = 0
    while True:
        deeper = []
        for selection, ancestors in level:
            for child in (selection.child(field) for field in selection.fields.values() if field.is_message):
                if child.is_partial or child.schema not in ancestors:
                    deeper.append((child, ancestors | {child.schema}))
                    columns += len(child.fields)
            if columns > _MOST_COLUMNS:
                return depth
        if not deeper:
            return depth
        level, depth = deeper, depth + 1


class Trail(tuple[tuple[Schema, FieldSchema, Array | None], ...]):
    """The way from the root: each type, the field taken, and that field's offsets if it is a list."""

    def then(self, schema: Schema, field: FieldSchema, offsets: Array | None) -> "Trail":
        return Trail((*self, (schema, field, offsets)))

    def describe(self, index: int) -> str:
        for _, _, offsets in reversed(self):
            if offsets is not None:
                index = int(rows_holding(offsets, index))
        return f"row {index}: {'.'.join(field.name for _, field, _ in self)}"


class Exporter:
    def __init__(self, unknown: str, deepest: int) -> None:
        self._unknown = unknown
        self._deepest = deepest

    def gives_bytes(self, selection: Selection, trail: Trail) -> bool:
        """Arrow has no recursive types, and Parquet no empty structs."""
        if selection.is_partial:
            return False
        is_cycle = any(schema is selection.schema for schema, _, _ in trail)
        is_too_deep = len(trail) > self._deepest and not selection.schema.is_map_entry
        return is_cycle or is_too_deep or not selection.schema.fields

    def structs(self, records: Records, valid: Array | None, trail: Trail) -> pa.Array:
        columns = self.columns(records, None, trail)
        kind = pa.struct([(name, column.type) for name, column in columns.items()])
        return pa.Array.from_buffers(kind, len(records), [bitmap_of(valid)], children=list(columns.values()))

    def columns(self, records: Records, valid: Array | None, trail: Trail) -> dict[str, pa.Array]:
        has_unknown = UNKNOWN_FIELDS.name in records.columns and records.has(UNKNOWN_FIELDS).any()
        keeps_unknown = self._unknown == "keep" or (self._unknown == "auto" and has_unknown)
        return {
            name: self.column(records, field, valid, trail)
            for name, field in records.selection.fields.items()
            if field is not UNKNOWN_FIELDS or keeps_unknown
        }

    def column(self, records: Records, field: FieldSchema, valid: Array | None, trail: Trail) -> pa.Array:
        schema = records.selection.schema
        values, present = records.get(field)
        if field.repeated:
            items = self.items(values.values, None, trail.then(schema, field, values.offsets))
            buffers = [bitmap_of(valid), pa.py_buffer(values.offsets)]
            return pa.Array.from_buffers(pa.large_list(items.type), len(records), buffers, children=[items])
        if field.is_message:
            present = records.has(field)
            values = spread(values.values, values.lengths > 0)
        if present is not None and (schema.name, field.name) not in _ABSENT_IS_ZERO:
            valid = present if valid is None else valid & present
        return self.items(values, valid, trail.then(schema, field, None))

    def items(self, values: Any, valid: Array | None, trail: Trail) -> pa.Array:
        if isinstance(values, Records):
            if not self.gives_bytes(values.selection, trail):
                return self.structs(values, valid, trail)
            values = encode_records(values, check_required=False)
        if isinstance(values, ByteRows):
            if holds_text(values) and not trail[-1][1].checks_utf8 and (index := first_not_utf8(values)) is not None:
                raise ValueError(f"{trail.describe(index)} is not valid UTF-8, which Arrow's text must be")
            return arrow_strings(values, bitmap_of(valid))
        data = np.packbits(values, bitorder="little") if values.dtype == bool else values
        return pa.Array.from_buffers(
            pa.from_numpy_dtype(values.dtype), len(values), [bitmap_of(valid), pa.py_buffer(data)]
        )
