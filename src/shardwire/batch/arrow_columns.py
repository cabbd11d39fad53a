"""Reads Arrow's columns into the forms that `building` checks."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.batch.arrow_out import ERROR_COLUMN
from shardwire.batch.forms import Given, Lists, Members, Serialized
from shardwire.batch.validity import ABSENT
from shardwire.codec.inputs import arrow_chunks, pandas_objects
from shardwire.columns import Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.schema import FieldSchema


def read_column(field: FieldSchema, column: Any, path: str) -> Any:
    if (objects := pandas_objects(column)) is not None:
        return objects
    array = _whole(arrow_chunks(column))
    if pa.types.is_null(array.type):
        return [None] * len(array)
    if not field.repeated:
        return _read_items(field, array, path)
    return _read_lists(field, array, path)


def read_nested(field: FieldSchema, column: Any, path: str) -> Any:
    """The values of a field inside a list: as `Lists` if the column has a list for each row, or else flat."""
    if pandas_objects(column) is None and hasattr((chunks := arrow_chunks(column))[0], "value_lengths"):
        return _read_lists(field, _whole(chunks), path)
    return read_flat(field, column, path)


def read_flat(field: FieldSchema, column: Any, path: str) -> Any:
    """Single values, even of a repeated field."""
    objects = pandas_objects(column)
    return _read_items(field, _whole(arrow_chunks(column)), path) if objects is None else objects


def _read_lists(field: FieldSchema, array: pa.Array, path: str) -> Lists:
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))
    if not hasattr(array, "value_lengths"):
        raise TypeError(f"{path} takes lists, not {array.type}")
    offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
    return Lists(_read_items(field, _whole([array.flatten()]), path), offsets)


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


def _read_items(field: FieldSchema, array: pa.Array, path: str) -> Any:
    kind = array.type
    present: Array | None = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None
    if pa.types.is_null(kind):
        return [None] * len(array)
    if pa.types.is_struct(kind) and field.is_message:
        columns = dict(zip((member.name for member in kind), array.flatten(), strict=True))
        if ERROR_COLUMN in columns and ERROR_COLUMN not in field.message.fields:
            present = _without_gaps(present, columns.pop(ERROR_COLUMN), path)
        return Given(Members(columns, len(array)), present)
    if kind == pa.large_binary() and field.is_message:
        return Given(Serialized(array.fill_null(b"")), present)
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


def _without_gaps(present: Array | None, errors: pa.Array, path: str) -> Array:
    """For structs that were a batch's table, which has a cause for each gap and each bad row."""
    causes = errors.cast(pa.large_string()).fill_null("")
    has_no_cause: Array = pc.binary_length(causes).to_numpy() == 0
    is_bad = ~has_no_cause & ~pc.starts_with(causes, ABSENT).to_numpy(zero_copy_only=False)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"{path}: row {row} of the column is bad: {causes[row]}")
    return has_no_cause if present is None else present & has_no_cause
