"""Builds `Records` from the columns that users hand in. Everything is checked, and copied unless immutable."""

import operator
from collections.abc import Iterable, Mapping
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from shardwire.batch import casting, well_known
from shardwire.batch.enum_names import numbers_of
from shardwire.batch.forms import Given, Lists, Members, Serialized
from shardwire.codec.decoding import decode_records
from shardwire.codec.errors import DecodeError
from shardwire.codec.inputs import input_of, speaks_arrow
from shardwire.columns import MaskedStrings, Ragged, Records, Stored, Strings
from shardwire.columns.arrays import Array, frozen, lengths_of, offsets_of
from shardwire.columns.distinct import distinct_rows, distinct_values, is_repeat
from shardwire.columns.from_python import plain_strings
from shardwire.columns.inner import as_ragged, as_strings
from shardwire.columns.loops import compressed
from shardwire.columns.memory import new_array
from shardwire.columns.records import spread
from shardwire.columns.strings import ByteRows
from shardwire.message.base import Message, bridge_of, class_of
from shardwire.message.values import OTHER_DESCRIPTOR, PARTIAL_REASON, checked_value
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Selection


def build_records(
    selection: Selection, columns: Mapping[str, Any], length: int | None = None, prefix: str = ""
) -> Records:
    stored = {}
    for name, column in columns.items():
        if column is not None:
            stored[name] = build_column(selection, selection.field(name), column, prefix + name)
            rows = len(stored[name].values)
            if length is not None and rows != length:
                raise ValueError(f"{prefix}{name} has {rows} rows, but the other columns have {length}")
            length = rows
        else:
            selection.field(name)
    return checked_oneofs(Records(selection, length or 0, stored), prefix)


def comes_through_arrow(column: Any) -> bool:
    """Our own columns speak Arrow too, but are taken as they are."""
    return speaks_arrow(column) and not isinstance(column, Ragged | ByteRows)


def checked_oneofs(records: Records, prefix: str) -> Records:
    for members in records.selection.schema.oneofs.values():
        used = [field for field in members if field.name in records.columns]
        for index, field in enumerate(used):
            for other in used[:index]:
                both = records.has(field) & records.has(other)
                if both.any():
                    names = f"{prefix}{other.name} and {prefix}{field.name}"
                    raise ValueError(f"{names} are members of one oneof, but both are set in row {both.argmax()}")
    return records


def build_column(selection: Selection, field: FieldSchema, column: Any, path: str) -> Stored:
    if comes_through_arrow(column):
        from shardwire.batch.arrow_columns import read_column

        column = read_column(field, column, path)
    if field.repeated:
        lists = _as_lists(field, column, path)
        values, present = flat_column(selection, field, lists.values, path)
        if present is not None and not present.all():
            raise ValueError(f"{path}: a list's elements cannot be absent, but element {present.argmin()} is")
        if len(values) != lists.offsets[-1]:
            raise ValueError(f"{path} takes {lists.offsets[-1]} values, not {len(values)}")
        return stored_lists(field, as_ragged(values, lists.offsets), path)
    values, present = flat_column(selection, field, column, path)
    if field.is_message:
        return singular_messages(values, np.ones(len(values), bool) if present is None else present)
    if field is UNKNOWN_FIELDS:
        _check_unknown(selection, values, path)
    if not field.tracks_presence or selection.schema.is_map_entry:
        return Stored(values)
    mask = new_array(len(values), bool)
    mask[:] = True if present is None else present
    return Stored(values, frozen(mask))


def stored_lists(field: FieldSchema, lists: Ragged[Any], path: str) -> Stored:
    """Refuses a map that has a key twice, as a reader would keep only the last entry."""
    if field.is_map and len(lists.values) and lists.lengths.max() > 1:
        keys = lists.values["key"]
        codes = distinct_rows(keys)[1] if isinstance(keys, ByteRows) else distinct_values(keys)[1]
        is_again = is_repeat(lists.parents, codes)
        if is_again.any():
            raise ValueError(f"{path}.key: one map would have the key {keys[int(is_again.argmax())]} twice")
    return Stored(lists)


def singular_messages(records: Records, present: Array) -> Stored:
    return Stored(as_ragged(records if present.all() else compressed(records, present), offsets_of(present)))


def _as_lists(field: FieldSchema, column: Any, path: str) -> Ragged[Any] | Lists:
    if isinstance(column, Ragged | Lists):
        return column
    if isinstance(column, np.ndarray) and column.ndim == 2:
        kept = ~np.ma.getmaskarray(column)
        return Lists(np.ma.getdata(column)[kept], offsets_of(kept.sum(axis=1)))
    rows = _as_list(column, path)
    if set(map(type, rows)) != {dict if field.is_map else list}:
        rows = [{} if row is None else checked_value(field, row, f"a row of {path}") for row in rows]
    if field.is_map:
        rows = [[{"key": key, "value": value} for key, value in row.items()] for row in rows]
    return Lists(list(chain.from_iterable(rows)), offsets_of(lengths_of(rows)))


def _as_list(column: Any, path: str) -> list[Any]:
    if isinstance(column, str | bytes | Mapping | Ragged | Given | Lists) or not isinstance(column, Iterable):
        raise TypeError(
            f"{path} cannot be made from {'a batch' if isinstance(column, Given) else type(column).__name__}"
        )
    items = column.tolist() if isinstance(column, np.ndarray) else column
    return items if type(items) is list else list(items)


def flat_column(selection: Selection, field: FieldSchema, column: Any, path: str) -> Given:
    """A column with one value per row."""
    if field.is_message and well_known.kind_of(field.message) and _is_plain(column):
        column = _wrapped(field, column, path)
    values, present = column if isinstance(column, Given) else (column, None)
    if isinstance(values, Members):
        values = build_records(selection.child(field), values.columns, values.length, f"{path}.")
    elif isinstance(values, Serialized):
        values = _decoded(selection.child(field), values.payloads, path)
    elif isinstance(values, np.ndarray) and values.dtype.kind not in "OSUT" and len(values):
        if not field.is_number:
            raise TypeError(f"{path} takes {field.kind} values, not {values.dtype}")
        if np.ma.is_masked(values):
            present = ~np.ma.getmaskarray(values)
        values = np.ma.getdata(values)
    elif isinstance(values, MaskedStrings):
        present = ~values.mask
        has_defaults = values.lengths[values.mask].any()
        values = spread(values.unmasked[present], present) if has_defaults else values.unmasked
    elif not isinstance(values, Records | ByteRows):
        values, present = _from_list(selection, field, _as_list(values, path), path)
    if isinstance(values, Strings) and values.is_text and field.enum:
        values = numbers_of(field.enum, values, present, path)
    if isinstance(values, np.ndarray):
        return Given(casting.cast_numbers(field, values, present, path), present)
    if isinstance(values, ByteRows) and not (field.is_number or field.is_message):
        return Given(casting.cast_strings(field, values, path), present)
    if not (isinstance(values, Records) and field.is_message and values.selection.schema is field.message):
        given = values.selection.schema.name if isinstance(values, Records) else "strings"
        wanted = field.message.name if field.is_message else field.kind
        raise TypeError(f"{path} takes {wanted} values, not {OTHER_DESCRIPTOR if given == wanted else given}")
    if values.selection is not selection.child(field):
        raise ValueError(f"{path}: the one batch or the other {PARTIAL_REASON}")
    return Given(values, present)


def _is_plain(column: Any) -> bool:
    """Whether it holds values, and not messages."""
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return column.ndim == 1 and len(column) > 0
    if isinstance(column, Given) or not isinstance(column, list | tuple | np.ndarray):
        return isinstance(column, Strings)
    kinds = set(map(type, column)) - {type(None)}
    return bool(kinds) and not any(issubclass(kind, Message | Mapping) for kind in kinds)


def _wrapped(field: FieldSchema, column: Any, path: str) -> Any:
    if well_known.kind_of(field.message) is not well_known.Kind.WRAPPER:
        from shardwire.batch.arrow_columns import read_flat
        from shardwire.batch.objects_in import times_array

        return read_flat(field, times_array(field, column, path), path)
    values, present = flat_column(Selection.of(field.message), field.message.fields["value"], column, path)
    return Given(Records(Selection.of(field.message), len(values), {"value": Stored(values)}), present)


def _from_list(selection: Selection, field: FieldSchema, items: list[Any], path: str) -> Given:
    plain = plain_strings(items) if field.kind in ("string", "bytes") else None
    if plain and (field.kind == "string" or not plain.has_text):
        return Given(as_strings(plain.data, plain.offsets, field.kind == "string"), plain.present)
    present = np.ones(len(items), bool)
    kinds = set(map(type, items))
    for gap in (None, np.ma.masked):
        if type(gap) in kinds:
            present &= np.fromiter(map(operator.is_not, items, repeat(gap)), bool, len(items))
    kept = items if present.all() else list(compress(items, present.tolist()))
    return Given(spread(_from_items(selection, field, kept, path), present), present)


def _from_items(selection: Selection, field: FieldSchema, items: list[Any], path: str) -> Any:
    if field.enum and items and set(map(type, items)) == {str}:
        return Strings.from_list(items)
    if field.is_number:
        return casting.numbers_of_list(field, items, path)
    if not field.is_message:
        return casting.strings_of_list(field, items, path)
    if field.is_map:
        halves = {half: [item[half] for item in items] for half in ("key", "value")}
        return build_records(selection.child(field), halves, len(items), f"{path}.")
    kind = class_of(field.message)
    try:
        return bridge_of(field.message).from_messages(
            [kind.from_dict(m) if isinstance(m, Mapping) else m for m in items]
        )
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{path}: {error}") from None


def _decoded(selection: Selection, payloads: Any, path: str) -> Records:
    try:
        return decode_records(selection, input_of(payloads))[0]
    except DecodeError as error:
        raise ValueError(f"{path}: {error}") from None


def _check_unknown(selection: Selection, values: Any, path: str) -> None:
    records = _decoded(Selection.of(selection.schema), values, path)
    if known := set(records.columns) - {UNKNOWN_FIELDS.name}:
        raise ValueError(f"{path} holds {min(known)}, a field that the type declares")
