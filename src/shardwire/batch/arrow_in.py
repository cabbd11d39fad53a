"""Reads Arrow's columns into the forms that `building` checks."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.batch.arrow_out import ERROR_COLUMN, FIELDS_KEY, shows_bad_rows
from shardwire.batch.building import Given, Lists, build_records
from shardwire.batch.validity import ALL_VALID, Validity
from shardwire.codec.decoding import decode_records
from shardwire.codec.errors import DecodeError
from shardwire.codec.inputs import arrow_chunks, input_of, pandas_objects
from shardwire.columns import Records, Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema, Selection


def read_table(schema: Schema, source: Any, missing: str | None) -> tuple[Records, Validity]:
    if missing not in (None, "absent"):
        raise ValueError(f"missing must be None or 'absent', not {missing!r}")
    table = pa.Table.from_pandas(source, preserve_index=False) if hasattr(source, "iloc") else pa.table(source)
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


def read_column(selection: Selection, field: FieldSchema, column: Any, path: str) -> Any:
    if (objects := pandas_objects(column)) is not None:
        return objects
    array = _whole(arrow_chunks(column))
    if pa.types.is_null(array.type):
        return [None] * len(array)
    if not field.repeated:
        return _read_items(selection, field, array, path)
    return _read_lists(selection, field, array, path)


def read_nested(selection: Selection, field: FieldSchema, column: Any, path: str) -> Any:
    """The values of a field inside a list: as `Lists` if the column has a list for each row, or else flat."""
    if pandas_objects(column) is None and hasattr((chunks := arrow_chunks(column))[0], "value_lengths"):
        return _read_lists(selection, field, _whole(chunks), path)
    return read_flat(selection, field, column, path)


def read_flat(selection: Selection, field: FieldSchema, column: Any, path: str) -> Any:
    """Single values, even of a repeated field."""
    objects = pandas_objects(column)
    return _read_items(selection, field, _whole(arrow_chunks(column)), path) if objects is None else objects


def _read_lists(selection: Selection, field: FieldSchema, array: pa.Array, path: str) -> Lists:
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))
    if not hasattr(array, "value_lengths"):
        raise TypeError(f"{path} takes lists, not {array.type}")
    offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
    return Lists(_read_items(selection, field, _whole([array.flatten()]), path), offsets)


def _whole(chunks: list[pa.Array]) -> pa.Array:
    """One valid array of a plain layout."""
    kind = chunks[0].type
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    if not plain.num_fields and ("string" in str(plain) or "binary" in str(plain)):
        plain = pa.large_string() if "string" in str(plain) else pa.large_binary()
    for chunk in chunks:
        chunk.validate(full=True)
    if pa.types.is_dictionary(kind):
        chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in chunks]
    return chunks[0].cast(plain) if len(chunks) == 1 else pa.concat_arrays([chunk.cast(plain) for chunk in chunks])


def _read_items(selection: Selection, field: FieldSchema, array: pa.Array, path: str) -> Any:
    kind = array.type
    present: Array | None = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None
    if pa.types.is_null(kind):
        return [None] * len(array)
    if pa.types.is_struct(kind) and field.is_message:
        columns = dict(zip((member.name for member in kind), array.flatten(), strict=True))
        return Given(build_records(selection.child(field), columns, len(array), f"{path}."), present)
    if kind == pa.large_binary() and field.is_message:
        try:
            return Given(decode_records(selection.child(field), input_of(array.fill_null(b"")))[0], present)
        except DecodeError as error:
            raise ValueError(f"{path}: {error}") from None
    if kind in (pa.large_string(), pa.large_binary()):
        filled = array.cast(pa.large_binary()).fill_null(b"")
        offsets = offsets_of(pc.binary_length(filled).to_numpy())
        start = np.frombuffer(filled.buffers()[1], np.int64)[filled.offset] if len(filled) else 0
        data = np.frombuffer(filled.buffers()[2] or b"", np.uint8)[start:][: offsets[-1]]
        return Given(Strings(data, offsets, is_text=kind == pa.large_string()), present)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        filled = array.fill_null(False if pa.types.is_boolean(kind) else 0)
        return Given(filled.to_numpy(zero_copy_only=False), present)
    raise TypeError(f"{path} takes {field.kind} values, not {kind}")
