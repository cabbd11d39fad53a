"""Turns the numbers and strings that users hand in into a field's own type, or says why not."""

from typing import Any

import numpy as np

from shardwire.columns import Strings
from shardwire.columns.arrays import Array, cast, frozen
from shardwire.columns.inner import as_strings, first_not_utf8, holds_text
from shardwire.columns.loops import copied
from shardwire.message.values import checked_item
from shardwire.schema import FieldSchema


def numbers_of_list(field: FieldSchema, items: list[Any], path: str) -> Array:
    """Python's floats are rounded to a float field's width, as they are in a message."""
    plain, codes = {"b": (bool, "b"), "f": (float, "f")}.get(field.dtype.kind, (int, "iu"))
    # numpy makes floats or objects of integers that fit no one integer type.
    if set(map(type, items)) == {plain} and field.kind != "float" and (array := np.array(items)).dtype.kind in codes:
        return array
    if field.dtype.kind in "iu":
        items = [int(item) if isinstance(item, float | np.floating) and item % 1 == 0 else item for item in items]
    return np.array([checked_item(field, item, path) for item in items], field.dtype)


def cast_numbers(field: FieldSchema, given: Array, present: Array | None, path: str) -> Array:
    """A copy in the field's type, zero where absent. No value may change."""
    if given.ndim != 1:
        raise ValueError(f"{path} takes a flat array, not one of shape {given.shape}")
    if len(given) and given.dtype.kind not in ("b" if field.kind == "bool" else "iuf"):
        raise TypeError(f"{path} takes {field.dtype} values, not {given.dtype}")
    if given.dtype == field.dtype:
        values = copied(given, present)
    else:
        given = given if present is None else np.where(present, given, given.dtype.type(0))
        values, changed = cast(given, field.dtype)
        _refuse(changed, given, path, f"would change as {field.dtype}")
    if field.closed_enum:
        undeclared = ~np.isin(values, field.closed_enum)
        _refuse(undeclared if present is None else undeclared & present, given, path, "is not a value of its enum")
    return frozen(values)


def _refuse(is_wrong: Array, values: Array, path: str, reason: str) -> None:
    if is_wrong.any():
        index = is_wrong.argmax()
        raise ValueError(f"{path}: {values[index]}, at index {index}, {reason}")


def strings_of_list(field: FieldSchema, items: list[Any], path: str) -> Strings:
    allowed = (str, bytes, bytearray, memoryview) if field.kind == "string" else (bytes, bytearray, memoryview)
    for kind in set(map(type, items)):
        if not issubclass(kind, allowed):
            raise TypeError(f"{path} takes {'str' if field.kind == 'string' else 'bytes'}, not {kind.__name__}")
    try:
        strings = Strings.from_list(items)
    except UnicodeError:
        raise ValueError(f"{path}: the text is not valid UTF-8") from None
    return as_strings(strings.data, strings.offsets, field.kind == "string")


def cast_strings(field: FieldSchema, given: Any, path: str) -> Strings:
    if holds_text(given) and field.kind != "string" and len(given.data):
        raise TypeError(f"{path} takes bytes, not str")
    strings = as_strings(given.data, given.offsets, field.kind == "string")
    if field.checks_utf8 and (row := first_not_utf8(strings)) is not None:
        raise ValueError(f"{path}: the text at index {row} is not valid UTF-8")
    return strings
