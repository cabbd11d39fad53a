"""Checking the values of fields, and walking the fields that are set."""

import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from shardwire.codec.errors import EncodeError
from shardwire.kernels.tables import MAX_DEPTH
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema

PARTIAL = "_partial"  # an attribute of messages that were decoded with `fields=`
PARTIAL_REASON = (
    "holds only some fields, so the others would be lost: decode it without fields=, "
    'or give from_arrow every column or missing="absent"'
)
OTHER_DESCRIPTOR = "the same name from another descriptor, which is another type: convert it through bytes"


def checked_item(field: FieldSchema, value: Any, path: str) -> Any:
    """One value or element, as the exact built-in type that the kernels read."""
    if field.is_message:
        if getattr(type(value), "__schema__", None) is not field.message:
            raise TypeError(f"{path} takes a {field.message.name}, not {type_text(value, field.message)}")
        return value
    if field.kind in ("string", "bytes"):
        return _checked_string(field, value, path)
    is_bool = isinstance(value, bool | np.bool_)
    if field.kind == "bool":
        if not is_bool:
            raise _wrong_type(path, "a bool", value)
        return bool(value)
    if field.kind in ("float", "double"):
        if is_bool or not isinstance(value, numbers.Real):
            raise _wrong_type(path, "a number", value)
        return _checked_float(field, value, path)
    if is_bool or not isinstance(value, int | np.integer):
        raise _wrong_type(path, "an integer", value)
    number = int(operator.index(value))
    if number not in _range_of(field.dtype):
        raise ValueError(f"{path}: {number} is out of range for {field.dtype}")
    if field.closed_enum and number not in field.closed_enum:
        raise ValueError(f"{path}: {number} is not a value of its enum")
    return number


@cache
def _range_of(dtype: Any) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _checked_float(field: FieldSchema, value: Any, path: str) -> float:
    try:
        with np.errstate(over="raise"):
            return float(value) if math.isnan(value) else float(field.dtype.type(value))
    except (OverflowError, FloatingPointError):
        raise ValueError(f"{path}: the value is out of range for {field.dtype}") from None


def _checked_string(field: FieldSchema, value: Any, path: str) -> str | bytes:
    try:
        if field.kind == "string" and isinstance(value, str):
            return value if type(value) is str and value.isascii() else value.encode().decode()
        if not isinstance(value, bytes | bytearray | memoryview):
            raise _wrong_type(path, "a str" if field.kind == "string" else "bytes", value)
        return bytes(value).decode() if field.kind == "string" else bytes(value)
    except UnicodeError:
        if field.checks_utf8 or isinstance(value, str):
            raise ValueError(f"{path}: the text is not valid UTF-8") from None
        return bytes(value)


def type_text(value: Any, expected: Schema) -> str:
    """For an error about a value that is not of the expected type."""
    return OTHER_DESCRIPTOR if type(value).__name__ == expected.short_name else type(value).__name__


def _wrong_type(path: str, expected: str, value: Any) -> TypeError:
    return TypeError(f"{path} takes {expected}, not {type(value).__name__}")


def checked_value(field: FieldSchema, value: Any, path: str) -> Any:
    """What an assignment stores. A list may change later, so its elements wait for `cleaned`."""
    if not field.repeated:
        return checked_item(field, value, path)
    if field.is_map:
        if not isinstance(value, Mapping):
            raise _wrong_type(path, "a dict", value)
        return dict(value)
    if isinstance(value, str | bytes | bytearray | Mapping) or not isinstance(value, Iterable):
        raise _wrong_type(path, "a list", value)
    return list(value.tolist() if isinstance(value, np.ndarray) else value)


def is_set(field: FieldSchema, value: Any) -> bool:
    if field.tracks_presence or (isinstance(value, float) and math.copysign(1, value) < 0):
        return value is not None
    return bool(value)


def set_fields(message: Any) -> Iterator[tuple[FieldSchema, Any]]:
    """In order of number, unknown fields last."""
    held = message.__dict__
    for field in (*message.__schema__.fields.values(), UNKNOWN_FIELDS):
        if field.name in held and is_set(field, held[field.name]):
            yield field, held[field.name]


def item_field(field: FieldSchema) -> FieldSchema:
    """What describes the values of a map, or else the field's own."""
    return field.message.fields["value"] if field.is_map else field


def items_of(field: FieldSchema, value: Any) -> Iterable[Any]:
    items: Iterable[Any] = value.values() if field.is_map else value if field.repeated else [value]
    return items


def transformed(field: FieldSchema, value: Any, change: Any) -> Any:
    """A field's value with `change` applied to each of its `items_of`."""
    if field.is_map:
        return {key: change(item) for key, item in value.items()}
    return list(map(change, value)) if field.repeated else change(value)


def blank(schema: Schema, fields: dict[str, Any]) -> Any:
    message = object.__new__(schema.message_class)
    message.__dict__.update(fields)
    return message


def cleaned(message: Any, check_required: bool, path: str, depth: int = 0) -> Any:
    """A copy that the kernels can read, or an error that names the field at fault."""
    schema: Schema = message.__schema__
    if depth > MAX_DEPTH:
        raise EncodeError(f"messages are nested deeper than the limit of {MAX_DEPTH} levels, or one holds itself")
    if PARTIAL in message.__dict__:
        raise EncodeError(f"{path} {PARTIAL_REASON}")
    fields = {}
    for field, value in set_fields(message):
        place = f"{path}.{field.name}"
        if field.is_map:
            value = {checked_item(field.message.fields["key"], key, place): item for key, item in value.items()}
        fields[field.name] = transformed(field, value, _cleaner(field, check_required, place, depth))
    for field in schema.fields.values():
        if check_required and field.required and field.name not in fields:
            raise EncodeError(f"the required field {path}.{field.name} is not set")
    return blank(schema, fields)


def _cleaner(field: FieldSchema, check_required: bool, path: str, depth: int) -> Any:
    kind = item_field(field)
    if field.is_map and depth >= MAX_DEPTH:
        raise EncodeError(f"messages are nested deeper than the limit of {MAX_DEPTH} levels")
    if kind is UNKNOWN_FIELDS:
        return bytes
    if kind.is_message:
        return lambda item: cleaned(checked_item(kind, item, path), check_required, path, depth + 1 + field.is_map)
    return lambda item: checked_item(kind, item, path)
