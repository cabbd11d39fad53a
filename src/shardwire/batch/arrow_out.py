"""`Records` as Arrow. Numbers, text and offsets are shared, not copied."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from shardwire.codec.encoding import encode_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array, rows_holding
from shardwire.columns.records import spread
from shardwire.columns.strings import ByteRows
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema, Selection

FIELDS_KEY = b"shardwire.fields"  # in the metadata of a table that holds only some fields

# ONNX's proto3 producers leave these out when they are 0, so absence says nothing.
_ABSENT_IS_ZERO = {("onnx.ShardedDimProto", "axis"), ("onnx.IntIntListEntryProto", "key")}


def to_table(records: Records, valid: Array | None, unknown: str) -> pa.Table:
    if unknown not in ("auto", "keep", "drop"):
        raise ValueError(f"unknown must be 'auto', 'keep' or 'drop', not {unknown!r}")
    columns = Exporter(unknown).columns(records, valid, Trail())
    paths = records.selection.paths
    table = pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])
    return table if paths is None else table.replace_schema_metadata({FIELDS_KEY: json.dumps(sorted(paths))})


class Trail(tuple[tuple[Schema, FieldSchema, Array | None], ...]):
    """The way from the root: each type, the field taken, and that field's offsets if it is a list."""

    def then(self, schema: Schema, field: FieldSchema, offsets: Array | None) -> "Trail":
        return Trail((*self, (schema, field, offsets)))

    def leads_to_bytes(self, selection: Selection) -> bool:
        """Arrow has no recursive types, and Parquet no empty structs."""
        is_cycle = any(schema is selection.schema for schema, _, _ in self)
        return not selection.is_partial and (is_cycle or not selection.schema.fields)

    def describe(self, index: int) -> str:
        for _, _, offsets in reversed(self):
            if offsets is not None:
                index = int(rows_holding(offsets, index))
        return f"row {index}: {'.'.join(field.name for _, field, _ in self)}"


class Exporter:
    def __init__(self, unknown: str) -> None:
        self._unknown = unknown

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
            buffers = [_bitmap(valid), pa.py_buffer(values.offsets)]
            return pa.Array.from_buffers(pa.large_list(items.type), len(records), buffers, children=[items])
        if field.is_message:
            present = records.has(field)
            values = spread(values.values, values.lengths > 0)
        if present is not None and (schema.name, field.name) not in _ABSENT_IS_ZERO:
            valid = present if valid is None else valid & present
        return self.items(values, valid, trail.then(schema, field, None))

    def items(self, values: Any, valid: Array | None, trail: Trail) -> pa.Array:
        if isinstance(values, Records):
            if not trail.leads_to_bytes(values.selection):
                columns = self.columns(values, None, trail)
                kind = pa.struct([(name, column.type) for name, column in columns.items()])
                return pa.Array.from_buffers(kind, len(values), [_bitmap(valid)], children=list(columns.values()))
            values = encode_records(values, check_required=False)
        if isinstance(values, ByteRows):
            if values._is_text and not trail[-1][1].checks_utf8 and (index := values._first_not_utf8()) is not None:
                raise ValueError(f"{trail.describe(index)} is not valid UTF-8, which Arrow's text must be")
            return values._to_arrow(_bitmap(valid))
        data = np.packbits(values, bitorder="little") if values.dtype == bool else values
        return pa.Array.from_buffers(
            pa.from_numpy_dtype(values.dtype), len(values), [_bitmap(valid), pa.py_buffer(data)]
        )


def _bitmap(valid: Array | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
