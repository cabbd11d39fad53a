"""Reads a whole table: which fields it holds, and which of its rows are bad."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.batch.arrow_out import ERROR_COLUMN, FIELDS_KEY, shows_bad_rows
from shardwire.batch.building import build_records
from shardwire.batch.objects_in import table_of_pandas
from shardwire.batch.validity import ALL_VALID, Validity
from shardwire.codec.errors import DecodeError
from shardwire.columns import Records
from shardwire.schema import UNKNOWN_FIELDS, Schema, Selection


def read_table(schema: Schema, source: Any, missing: str | None) -> tuple[Records, Validity]:
    if missing not in (None, "absent"):
        raise ValueError(f"missing must be None or 'absent', not {missing!r}")
    table = table_of_pandas(schema, source) if hasattr(source, "iloc") else pa.table(source)
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("the table has two columns of one name")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    errors = None if ERROR_COLUMN in schema.fields else columns.pop(ERROR_COLUMN, None)
    selection = Selection.of(schema) if missing else _selection_in(schema, columns, table.schema.metadata or {})
    records = build_records(selection, columns, table.num_rows)
    return records, _null_rows(schema, columns) if errors is None else _rows_with_errors(schema, errors)


def _selection_in(schema: Schema, columns: dict[str, Any], metadata: dict[bytes, bytes]) -> Selection:
    """The fields that a table has columns for. polars and pandas drop the metadata, so that alone cannot tell."""
    marked = Selection.of(schema, json.loads(metadata[FIELDS_KEY]) if FIELDS_KEY in metadata else None)
    paths = _paths_held(marked, {name: column.type for name, column in columns.items()})
    return marked if paths is None else Selection.of(schema, paths)


def _paths_held(selection: Selection, kinds: dict[str, pa.DataType]) -> list[str] | None:
    """None if columns of these types hold all of the selection."""
    is_whole = set(selection.fields) - {UNKNOWN_FIELDS.name} <= set(kinds)
    paths = []
    for name, kind in kinds.items():
        field, members = selection.field(name), _members(kind)
        if members is None or not field.is_message:
            paths.append(name)
            continue
        child = selection.child(field)
        inner = _paths_held(child, members)
        is_whole &= inner is None
        held = child.paths if inner is None else inner or [UNKNOWN_FIELDS.name]  # A path must end in some field.
        paths += [name] if held is None else [f"{name}.{path}" for path in held]
    return None if is_whole else paths


def first_lost_path(old: Records, kind: pa.DataType) -> str | None:
    """A field that some of the messages have set, and that a column of this type has no member for."""
    members = _members(kind)
    if members is None:
        return None
    for name, field in old.selection.fields.items():
        if field is UNKNOWN_FIELDS or name not in old.columns or not old.has(field).any():
            continue
        if name not in members:
            return name
        if field.is_message and (inner := first_lost_path(old.lists(name).values, members[name])):
            return f"{name}.{inner}"
    return None


def _members(kind: pa.DataType) -> dict[str, pa.DataType] | None:
    """Of a struct, or of the structs in a list."""
    if pa.types.is_map(kind):
        return {"key": kind.key_type, "value": kind.item_type}
    if pa.types.is_struct(kind):
        return {member.name: member.type for member in kind}
    return _members(kind.value_type) if hasattr(kind, "value_type") else None


def _null_rows(schema: Schema, columns: dict[str, Any]) -> Validity:
    """A row is bad if it is null in every column, even in one that a good row never leaves null."""
    if not shows_bad_rows(map(schema.field, columns)) or not all(column.null_count for column in columns.values()):
        return ALL_VALID
    rows = np.flatnonzero(np.logical_and.reduce([column.is_null().to_numpy() for column in columns.values()]))
    return Validity.of_rows(rows, lambda _: DecodeError("the row is null", schema.name))


def _rows_with_errors(schema: Schema, errors: pa.ChunkedArray) -> Validity:
    texts = errors.cast(pa.large_string()).fill_null("")
    rows = np.flatnonzero(pc.binary_length(texts).to_numpy())
    causes = texts.take(rows)
    return Validity.of_rows(rows, lambda place: DecodeError(f"{ERROR_COLUMN} says: {causes[place]}", schema.name))
