"""Reads Arrow's columns into the forms that `building` checks."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.batch import well_known
from shardwire.batch.arrow_out import ERROR_COLUMN
from shardwire.batch.exporter import TIMES
from shardwire.batch.forms import Given, Lists, Members, Serialized
from shardwire.batch.validity import ABSENT
from shardwire.codec.inputs import arrow_chunks, pandas_objects
from shardwire.columns import Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.schema import FieldSchema, Schema

_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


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


def read_times(field: FieldSchema, values: Any, path: str) -> Any:
    """Python's or numpy's own values, for a timestamp or a duration."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"{path} takes {field.message.name} values: {error}") from None
    return read_flat(field, array, path)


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
    if field.is_message and (members := _well_known_members(field.message, array, path)):
        return Given(Members(members, len(array)), present)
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
    raise TypeError(f"{path} takes {field.message.name if field.is_message else field.kind} values, not {kind}")


def _well_known_members(schema: Schema, array: pa.Array, path: str) -> dict[str, Any] | None:
    """The fields of a timestamp, a duration or a wrapper, if the array holds them as Arrow's own values."""
    kind = well_known.kind_of(schema)
    if kind is well_known.Kind.WRAPPER:
        is_serialized = array.type == pa.large_binary() and schema.fields["value"].kind != "bytes"
        return None if is_serialized else {"value": array}
    if kind is None or array.type.id != TIMES[kind].id:
        return None
    ticks = array.view(pa.int64()).fill_null(0).to_numpy()
    ticks_in_a_second = _TICKS_IN_A_SECOND[array.type.unit]
    return well_known.as_seconds_and_nanos(
        kind, ticks, ticks_in_a_second, lambda index, reason: ValueError(f"{path}, at index {index}, {reason}")
    )


def _without_gaps(present: Array | None, errors: pa.Array, path: str) -> Array:
    """For structs that were a batch's table, which has a cause for each gap and each bad row."""
    causes = errors.cast(pa.large_string()).fill_null("")
    has_no_cause: Array = pc.binary_length(causes).to_numpy() == 0
    is_bad = ~has_no_cause & ~pc.starts_with(causes, ABSENT).to_numpy(zero_copy_only=False)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"{path}: row {row} of the column is bad: {causes[row]}")
    return has_no_cause if present is None else present & has_no_cause
