"""The columns of `Records` as Arrow's arrays. Numbers, text and offsets are shared, not copied."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwire.batch import well_known
from shardwire.batch.enum_names import names_of
from shardwire.batch.style import Style
from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, frozen, rows_holding
from shardwire.columns.inner import arrow_strings, holds_text, rows_not_utf8
from shardwire.columns.records import by_parent
from shardwire.columns.strings import ByteRows
from shardwire.columns.to_arrow import arrow_lists, arrow_numbers, bitmap_of
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema, Selection

_MOST_COLUMNS = 10_000
_MOST_MAP_ENTRIES = 2**31 - 1
_KEPT_BLANKS = 1 << 15
TIMES = {well_known.Kind.TIMESTAMP: pa.timestamp("ns", "UTC"), well_known.Kind.DURATION: pa.duration("ns")}

# ONNX's proto3 producers leave these out when they are 0, so absence says nothing.
_ABSENT_IS_ZERO = {("onnx.ShardedDimProto", "axis"), ("onnx.IntIntListEntryProto", "key")}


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


class Trail(NamedTuple):
    """The way from the root to a column."""

    types: frozenset[Schema] = frozenset()  # those passed
    depth: int = 0
    steps: tuple[tuple[FieldSchema, Array | None], ...] = ()  # each field taken, with its offsets if it is a list

    def then(self, schema: Schema, field: FieldSchema, offsets: Array | None) -> "Trail":
        return Trail(self.types | {schema}, self.depth + 1, (*self.steps, (field, offsets)))

    @property
    def field(self) -> FieldSchema:
        return self.steps[-1][0]

    def refuse(self, indices: Array, reason: str) -> "UnfitError":
        for _, offsets in reversed(self.steps):
            if offsets is not None:
                indices = rows_holding(offsets, indices)
        cause = f"{'.'.join(field.name for field, _ in self.steps)} {reason}"
        error = UnfitError(f"row {indices[0]}: {cause}")
        error.rows, error.cause = np.unique(indices), cause
        return error


class UnfitError(ValueError):
    """Some rows have a value that Arrow cannot hold."""

    rows: Array
    cause: str


class Exporter(NamedTuple):
    style: Style
    deepest: int

    def is_native(self, selection: Selection) -> bool:
        """Whether a message of this type becomes one value of Arrow's."""
        return self.style.well_known and not selection.is_partial and well_known.kind_of(selection.schema) is not None

    def gives_bytes(self, selection: Selection, trail: Trail) -> bool:
        """Arrow has no recursive types, and Parquet no empty structs."""
        schema = selection.schema
        if selection.is_partial:
            return False
        is_too_deep = trail.depth > self.deepest and not schema.is_map_entry and not well_known.kind_of(schema)
        return schema in trail.types or is_too_deep or not schema.fields

    def structs(self, records: Records, valid: Array | None, trail: Trail) -> pa.Array:
        columns = self.columns(records, None, trail)
        children = list(columns.values())
        kind = pa.struct(list(map(pa.field, columns, (child.type for child in children))))
        return pa.Array.from_buffers(kind, len(records), [bitmap_of(valid)], children=children)

    def columns(self, records: Records, valid: Array | None, trail: Trail) -> dict[str, pa.Array]:
        keeps_unknown = self.style.unknown == "keep" or (self.style.unknown == "auto" and _has_unknown(records))
        return {
            name: self.column(records, field, valid, trail)
            for name, field in records.selection.fields.items()
            if field is not UNKNOWN_FIELDS or keeps_unknown
        }

    def column(self, records: Records, field: FieldSchema, valid: Array | None, trail: Trail) -> pa.Array:
        if field.name in records.columns or valid is not None:
            return self.built(records, field, valid, trail)
        types = trail.types & records.selection.schema.reachable  # The others cannot close a cycle.
        capacity = len(records) and 1 << (len(records) - 1).bit_length()
        blank = _blank(self, records.selection, field, types, trail.depth, capacity)
        return blank if capacity == len(records) else blank.slice(0, len(records))

    def built(self, records: Records, field: FieldSchema, valid: Array | None, trail: Trail) -> pa.Array:
        schema = records.selection.schema
        values, present = records.get(field)
        if field.repeated:
            return self._lists(values, valid, trail.then(schema, field, values.offsets))
        if field.is_message:
            present = records.has(field)
            values = by_parent(values.values, values.offsets)
        if present is not None and (schema.name, field.name) not in _ABSENT_IS_ZERO:
            valid = present if valid is None else valid & present
        return self.items(values, valid, trail.then(schema, field, None))

    def _lists(self, lists: Ragged[Any], valid: Array | None, trail: Trail) -> pa.Array:
        if self.style.well_known and trail.field.is_map and "value" in lists.values.selection.fields:
            return self._maps(lists, valid, trail)
        items = self.items(lists.values, None, trail)
        return arrow_lists(lists.offsets, items, valid)

    def _maps(self, lists: Ragged[Records], valid: Array | None, trail: Trail) -> pa.Array:
        entries = lists.values
        if len(entries) > _MOST_MAP_ENTRIES:
            raise trail.refuse(
                np.array([_MOST_MAP_ENTRIES]), "has more entries than an array of Arrow's maps can: slice the batch"
            )
        keys, values = (self.column(entries, entries.selection.fields[half], None, trail) for half in ("key", "value"))
        kind = pa.map_(keys.type, values.type)
        pairs = pa.StructArray.from_arrays([keys, values], fields=[kind.key_field, kind.item_field])
        buffers = [bitmap_of(valid), pa.py_buffer(frozen(lists.offsets.astype(np.int32)))]
        return pa.Array.from_buffers(kind, len(lists), buffers, children=[pairs])

    def items(self, values: Any, valid: Array | None, trail: Trail) -> pa.Array:
        if isinstance(values, Records):
            if self.is_native(values.selection):
                return self._native(values, valid, trail)
            if not self.gives_bytes(values.selection, trail):
                return self.structs(values, valid, trail)
            values = _serialized(values)
        if isinstance(values, ByteRows):
            if holds_text(values) and not trail.field.checks_utf8 and len(wrong := rows_not_utf8(values)):
                raise trail.refuse(wrong, "is not valid UTF-8, which Arrow's text must be")
            return arrow_strings(values, bitmap_of(valid))
        if trail.field.enum and self.style.enums == "names":
            return arrow_strings(names_of(trail.field.enum, values), bitmap_of(valid))
        return arrow_numbers(values, valid)

    def _native(self, messages: Records, valid: Array | None, trail: Trail) -> pa.Array:
        schema = messages.selection.schema
        if self.style.unknown != "drop" and _has_unknown(messages):
            newer = np.flatnonzero(messages.has(UNKNOWN_FIELDS))
            raise trail.refuse(newer, f'has fields that a {schema.short_name} lacks: pass unknown="drop" to lose them')
        kind = well_known.kind_of(schema)
        if kind not in TIMES:
            return self.items(messages["value"], valid, trail.then(schema, schema.fields["value"], None))
        nanoseconds = well_known.as_nanoseconds(kind, messages["seconds"], messages["nanos"], trail.refuse)
        return arrow_numbers(frozen(nanoseconds), valid).view(TIMES[kind])


@lru_cache(_KEPT_BLANKS)
def _blank(
    exporter: Exporter, selection: Selection, field: FieldSchema, types: frozenset[Schema], depth: int, rows: int
) -> pa.Array:
    """The column of a field that never occurs. Wide types have thousands, and each is kept for the next table."""
    return exporter.built(Records(selection, rows, {}), field, None, Trail(types, depth))


def _has_unknown(records: Records) -> bool:
    return UNKNOWN_FIELDS.name in records.columns and len(records.get(UNKNOWN_FIELDS).values.data) > 0


def _serialized(records: Records) -> ByteRows:
    if records.columns:
        return encode_records(records, check_required=False)
    empty: ByteRows = records.get(UNKNOWN_FIELDS).values
    return empty
