"""Copying, comparing and merging the fields of messages."""

from typing import Any

import numpy as np

from shardwire.message.values import PARTIAL, blank, item_field, set_fields, transformed
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema


def copied_fields(message: Any) -> dict[str, Any]:
    fields = {
        field.name: transformed(field, value, _copied if item_field(field).is_message else _same)
        for field, value in set_fields(message)
    }
    return {**fields, PARTIAL: True} if PARTIAL in message.__dict__ else fields


def _copied(message: Any) -> Any:
    return blank(message.__schema__, copied_fields(message)) if hasattr(message, "__schema__") else message


def _same(value: Any) -> Any:
    return value


def comparable(message: Any) -> list[tuple[int, Any]]:
    """Floats compare by their stored bits, as they would on the wire."""
    return [(field.number, _comparable(field, value)) for field, value in set_fields(message)]


def _comparable(field: FieldSchema, value: Any) -> Any:
    kind = item_field(field)
    if kind.dtype.kind != "f":
        return value
    with np.errstate(all="ignore"):
        return transformed(field, value, lambda item: np.array(item, kind.dtype).tobytes())


def merge_into(target: Any, source: Any) -> None:
    """Takes over the source's lists and sub-messages, so pass a copy."""
    held = target.__dict__
    for field, value in set_fields(source):
        if field.name not in held:
            for sibling in target.__schema__.siblings(field):
                held.pop(sibling.name, None)
            held[field.name] = value
        elif field.is_map:
            held[field.name].update(value)
        elif field.repeated or field is UNKNOWN_FIELDS:
            held[field.name] += value
        elif field.is_message:
            merge_into(held[field.name], value)
        else:
            held[field.name] = value
    if PARTIAL in source.__dict__:
        held[PARTIAL] = True


def overwritable(message: Any) -> Any:
    """The part of a message that merged bytes can overwrite or clear, rather than just add to.

    Merging decodes this and the new bytes together, so its cost does not grow with the lists.
    """
    fields = {
        field.name: overwritable(value) if _is_grown_in_place(field) else value
        for field, value in set_fields(message)
        if not field.repeated and field is not UNKNOWN_FIELDS
    }
    return blank(message.__schema__, fields)


def apply_merged(target: Any, merged: Any) -> None:
    """Updates a message with what came of decoding `overwritable(target)` and the new bytes."""
    held, new = target.__dict__, merged.__dict__
    for field in target.__schema__.fields.values():
        if _is_grown_in_place(field) and field.name in held:
            apply_merged(held[field.name], new.pop(field.name))
        elif not field.repeated:
            held.pop(field.name, None)
    merge_into(target, merged)


def _is_grown_in_place(field: FieldSchema) -> bool:
    return field.is_message and not field.repeated and field.oneof is None
