"""Reads Arrow's columns into the forms that `building` checks."""

import functools
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.batch.arrow_out import FIELDS_KEY
from shardwire.batch.building import Given, Lists, build_records
from shardwire.batch.validity import ALL_VALID, Validity
from shardwire.codec.decoding import decode_records
from shardwire.codec.errors import DecodeError
from shardwire.codec.inputs import arrow_chunks, input_of, pandas_objects
from shardwire.columns import Records, Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.schema import FieldSchema, Schema, Selection


def read_table(schema: Schema, source: Any) -> tuple[Records, Validity]:
    """A row that is null in every column, even in one that a good row never leaves null, stays bad."""
    table = pa.Table.from_pandas(source, preserve_index=False) if hasattr(source, "iloc") else pa.table(source)
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("the table has two columns of one name")
    paths = (table.schema.metadata or {}).get(FIELDS_KEY)
    selection = Selection.of(schema, paths and json.loads(paths))
    records = build_records(selection, dict(zip(table.column_names, table.columns, strict=True)), table.num_rows)
    is_whole = set(selection.fields) - {"_unknown"} <= set(table.column_names)
    never_null = [field for field in selection.schema.fields.values() if not field.tracks_presence]
    if not (is_whole and never_null and all(column.null_count for column in table.columns)):
        return records, ALL_VALID
    rows = np.flatnonzero(np.logical_and.reduce([column.is_null().to_numpy() for column in table.columns]))
    return records, Validity(rows, lambda: (DecodeError("the row is null", schema.name, row) for row in rows.tolist()))


def read_column(selection: Selection, field: FieldSchema, column: Any, path: str) -> Any:
    if (objects := pandas_objects(column)) is not None:
        return objects
    array = _whole(arrow_chunks(column))
    if pa.types.is_null(array.type):
        return [None] * len(array)
    if not field.repeated:
        return _read_items(selection, field, array, path)
    return _read_lists(selection, field, array, path)


def read_nested(selection: Selection, path: str, column: Any, shown: str) -> Any:
    """`Lists` of the values at a dotted path. A column that is not of lists comes back as it is."""
    if (objects := pandas_objects(column)) is not None:
        return objects
    chunks = arrow_chunks(column)
    if not hasattr(chunks[0], "value_lengths"):
        return column
    *parents, field = selection.schema.walk(path)
    return _read_lists(functools.reduce(Selection.child, parents, selection), field, _whole(chunks), shown)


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
