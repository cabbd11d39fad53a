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
from shardwire.columns.arrays import Array, frozen, offsets_of
from shardwire.columns.inner import as_strings
from shardwire.columns.loops import copied
from shardwire.columns.memory import zeros
from shardwire.columns.records import spread
from shardwire.schema import FieldSchema, Schema

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])
_SECONDS_IN_A_DAY = 86_400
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


def read_flat(field: FieldSchema, column: Any, path: str) -> Any:
    """Single values, even of a repeated field."""
    objects = pandas_objects(column)
    return _read_items(field, _whole(arrow_chunks(column)), path) if objects is None else objects


def _read_lists(field: FieldSchema, array: pa.Array, path: str) -> Lists:
    if not hasattr(array, "value_lengths"):
        raise TypeError(f"{path} takes lists, not {array.type}")
    if pa.types.is_map(array.type):
        array.validate(full=True)
        array = array.cast(pa.list_(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))
    is_large = pa.types.is_large_list(array.type)
    if len(array) and (is_large or pa.types.is_list(array.type)):
        first, offsets = _own_offsets(array, is_large, len(array.values), path)
        if not _fills_gaps(offsets, _present(array)):
            return Lists(_read_items(field, _whole([array.values.slice(first, offsets[-1])]), path), offsets)
    array.validate(full=True)
    offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
    return Lists(_read_items(field, _whole([array.flatten()]), path), offsets)


def _whole(chunks: list[pa.Array]) -> pa.Array:
    """One array of a plain layout, whose buffers are large enough. Its offsets are still to be checked."""
    kind = chunks[0].type
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    if not plain.num_fields and ("string" in str(plain) or "binary" in str(plain)):
        plain = pa.large_string() if "string" in str(plain) else pa.large_binary()
    is_plain = len(chunks) == 1 and (plain is kind or plain == kind)
    for chunk in chunks:
        chunk.validate(full=not is_plain)
    if is_plain:
        return chunks[0]
    if pa.types.is_dictionary(kind):
        chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in chunks]
    return chunks[0].cast(plain) if len(chunks) == 1 else pa.concat_arrays([chunk.cast(plain) for chunk in chunks])


def _present(array: pa.Array) -> Array | None:
    return _bits(array, 0) if array.null_count else None


def _bits(array: pa.Array, buffer: int) -> Array:
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first_byte:]
    return np.unpackbits(packed, count=first_bit + len(array), bitorder="little")[first_bit:].view(bool)


def _own_offsets(array: pa.Array, is_large: bool, item_count: int, path: str) -> tuple[int, Array]:
    """The first, and a checked copy that counts from it."""
    width = 8 if is_large else 4
    given = np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, width * array.offset)
    offsets = copied(given) if is_large else given.astype(np.int64)
    first = int(offsets[0])
    if first < 0 or offsets[-1] > item_count or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"{path}: the column's offsets fall, or leave its values")
    if first:
        offsets -= first
    return first, frozen(offsets)


def _fills_gaps(offsets: Array, present: Array | None) -> bool:
    """Arrow lets a null have contents."""
    return present is not None and bool(((offsets[1:] != offsets[:-1]) & ~present).any())


def _read_strings(array: pa.Array, present: Array | None, path: str) -> Strings:
    is_text = array.type == pa.large_string()
    if not len(array):
        return as_strings(zeros(0, np.uint8), zeros(1, np.int64), is_text)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    first, offsets = _own_offsets(array, True, len(data), path)
    strings = as_strings(frozen(copied(data[first : first + offsets[-1]])), offsets, is_text)
    if present is not None and _fills_gaps(offsets, present):
        strings = spread(strings[present], present)
    return strings


def _read_numbers(array: pa.Array) -> Array:
    """In place. Under a null there may be anything."""
    if pa.types.is_boolean(array.type):
        return _bits(array, 1) if len(array) else np.zeros(0, bool)
    code = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    width = array.type.byte_width
    return np.frombuffer(
        array.buffers()[1] or b"", f"{code}{width}", len(array), width * array.offset * bool(len(array))
    )


def _read_items(field: FieldSchema, array: pa.Array, path: str) -> Any:
    kind = array.type
    if pa.types.is_null(kind):
        return [None] * len(array)
    present = _present(array)
    if pa.types.is_struct(kind) and field.is_message:
        if array.null_count == len(array) and not len(kind.get_all_field_indices(ERROR_COLUMN)):
            return Given(Members({member.name: None for member in kind}, len(array)), present)
        columns = dict(zip((member.name for member in kind), array.flatten(), strict=True))
        if ERROR_COLUMN in columns and ERROR_COLUMN not in field.message.fields:
            present = _without_gaps(present, columns.pop(ERROR_COLUMN), path)
        return Given(Members(columns, len(array)), present)
    if field.is_message and (members := _well_known_members(field.message, array, path)):
        return Given(Members(members, len(array)), present)
    if kind in (pa.large_string(), pa.large_binary()):
        strings = _read_strings(array, present, path)
        return Given(Serialized(strings) if field.is_message and not strings.is_text else strings, present)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Given(_read_numbers(array), present)
    raise TypeError(f"{path} takes {field.message.name if field.is_message else field.kind} values, not {kind}")


def _well_known_members(schema: Schema, array: pa.Array, path: str) -> dict[str, Any] | None:
    """The fields of a timestamp, a duration or a wrapper, if the array holds them as Arrow's own values."""
    kind = well_known.kind_of(schema)
    if kind is well_known.Kind.WRAPPER:
        is_serialized = array.type == pa.large_binary() and schema.fields["value"].kind != "bytes"
        return None if is_serialized else {"value": array}
    if kind is well_known.Kind.DURATION and array.type == pa.month_day_nano_interval():
        return _interval_members(array, path)
    if kind is None or array.type.id != TIMES[kind].id:
        return None
    ticks = array.view(pa.int64()).fill_null(0).to_numpy()
    ticks_in_a_second = _TICKS_IN_A_SECOND[array.type.unit]
    seconds, rest = np.divmod(ticks, ticks_in_a_second)
    nanos = rest * (well_known.NANOS_IN_A_SECOND // ticks_in_a_second)
    return well_known.checked_members(kind, seconds, nanos, _refuser(path))


def _interval_members(array: pa.Array, path: str) -> dict[str, Any]:
    """As DuckDB gives a duration."""
    stored = np.frombuffer(array.buffers()[1] or b"", _INTERVAL)[array.offset :][: len(array)]
    intervals = stored if (present := _present(array)) is None else np.where(present, stored, np.zeros(1, _INTERVAL))
    if intervals["months"].any():
        raise ValueError(
            f"{path}, at index {(intervals['months'] != 0).argmax()}, has months, which have no one length"
        )
    seconds, nanos = np.divmod(intervals["nanos"], well_known.NANOS_IN_A_SECOND)
    seconds += _SECONDS_IN_A_DAY * intervals["days"].astype(np.int64)
    return well_known.checked_members(well_known.Kind.DURATION, seconds, nanos, _refuser(path))


def _refuser(path: str) -> well_known.Refuse:
    return lambda indices, reason: ValueError(f"{path}, at index {indices[0]}, {reason}")


def _without_gaps(present: Array | None, errors: pa.Array, path: str) -> Array:
    """For structs that were a batch's table, which has a cause for each gap and each bad row."""
    errors.validate(full=True)
    causes = errors.cast(pa.large_string()).fill_null("")
    has_no_cause: Array = pc.binary_length(causes).to_numpy() == 0
    is_bad = ~has_no_cause & ~pc.starts_with(causes, ABSENT).to_numpy(zero_copy_only=False)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"{path}: row {row} of the column is bad: {causes[row]}")
    return has_no_cause if present is None else present & has_no_cause
