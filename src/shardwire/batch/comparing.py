"""Which messages are equal. As for one message, floats count by their bits and a map's order does not count."""

from typing import Any

import numpy as np

from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Records, Stored, Strings
from shardwire.columns.arrays import Array, take
from shardwire.columns.distinct import distinct_rows
from shardwire.columns.inner import as_ragged
from shardwire.columns.loops import are_same
from shardwire.columns.records import concatenate
from shardwire.columns.values import identities
from shardwire.schema import Schema


def are_equal(one: Records, other: Records) -> bool:
    """For as many messages of one selection."""
    if _are_stored_alike(one, other):
        return True
    if not _has_maps(one.selection.schema):
        return False
    both, count = _in_key_order(concatenate([one, other])), len(one)
    return _are_stored_alike(take(both, slice(0, count)), take(both, slice(count, 2 * count)))


def distinct_records(records: Records, salts: Array | None) -> tuple[Array, Array]:
    """As `distinct_rows`."""
    return distinct_rows(encode_records(_in_key_order(records), check_required=False), salts)


def _has_maps(schema: Schema) -> bool:
    return any(each.is_map_entry for each in schema.reachable)


def _are_stored_alike(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if isinstance(one, np.ndarray):
        return are_same(one, other)
    if isinstance(one, Strings):
        return are_same(one.offsets, other.offsets) and are_same(one.data, other.data)
    if isinstance(one, Ragged):
        return are_same(one.offsets, other.offsets) and _are_stored_alike(one.values, other.values)
    for name in {**one.columns, **other.columns}:
        field = one.selection.fields[name]
        if one.selection.schema.is_map_entry:  # An entry that lacks its value has the default.
            parts = [(one.read(field), other.read(field))]
        else:
            parts = list(zip(one.get(field), other.get(field), strict=True))
        if not all(_are_stored_alike(ours, theirs) for ours, theirs in parts):
            return False
    return True


def _in_key_order(records: Records) -> Records:
    """Every map, at any depth, with its keys in one order."""
    columns = dict(records.columns)
    for name, (lists, _) in records.columns.items():
        field = records.selection.fields[name]
        if not field.is_message or not (field.is_map or _has_maps(field.message)):
            continue
        messages = _in_key_order(lists.values)
        if field.is_map:
            keys, parents = identities(messages["key"]), lists.parents
            if ((keys[1:] < keys[:-1]) & (parents[1:] == parents[:-1])).any():
                messages = take(messages, np.lexsort((keys, parents)))
        columns[name] = Stored(as_ragged(messages, lists.offsets))
    return Records(records.selection, len(records), columns)
