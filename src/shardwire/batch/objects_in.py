"""pandas' columns as Arrow's. The fields' types decide what Arrow would have to guess, and would guess wrong."""

import datetime
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardwire.batch import well_known
from shardwire.batch.exporter import TIMES
from shardwire.codec.inputs import pandas_objects
from shardwire.columns.arrays import Array, lengths_of, offsets_of
from shardwire.schema import FieldSchema, Schema

_EXACT_IN_A_FLOAT = 2**53
_COARSE_UNITS = ("Y", "M", "W", "D", "h", "m")
_FAULTS = (pa.ArrowException, OverflowError, TypeError)


def table_of_pandas(schema: Schema, frame: Any) -> pa.Table:
    names = list(map(str, frame.columns))
    if not names:
        return pa.Table.from_pandas(frame, preserve_index=False)
    is_null_row = frame.isna().all(axis="columns").to_numpy()  # as a bad row is
    columns = [
        _column(schema.fields.get(name), frame.iloc[:, place], is_null_row, name) for place, name in enumerate(names)
    ]
    return pa.table(columns, names)


def _column(field: FieldSchema | None, series: Any, is_null_row: Array, path: str) -> Any:
    if field is None:
        return pa.array(series, from_pandas=True)
    if (objects := pandas_objects(series)) is not None:
        return _lists(field, objects, path) if field.repeated else _items(field, objects, path)
    if not isinstance(series.dtype, np.dtype) or series.dtype.kind != "f":
        return pa.array(series, from_pandas=True)
    values = series.to_numpy()
    if field.dtype.kind == "f" and not field.tracks_presence:  # NaN is a value, as none can be absent.
        return pa.array(values, mask=is_null_row)
    return _checked_floats(field, pa.array(values, from_pandas=True), path)


def _checked_floats(field: FieldSchema, array: pa.Array, path: str) -> pa.Array:
    is_wrapper = field.is_message and well_known.kind_of(field.message) is well_known.Kind.WRAPPER
    number = field.message.fields["value"] if is_wrapper else field
    if pa.types.is_floating(array.type) and number.is_number and number.dtype.kind in "iu":
        is_rounded = np.abs(array.fill_null(0).to_numpy()) >= _EXACT_IN_A_FLOAT
        if is_rounded.any():
            raise ValueError(
                f"{path}: the float at index {is_rounded.argmax()} is too large to hold an integer exactly; "
                "keep pandas from making floats, as to_pandas() of a batch does"
            )
    return array


def _is_none(items: list[Any]) -> pa.Array:
    return pa.array([item is None for item in items], pa.bool_())


def _lists(field: FieldSchema, rows: list[Any], path: str) -> pa.Array:
    for kind in set(map(type, rows)) - {type(None)}:
        if not issubclass(kind, (list, tuple, np.ndarray, Mapping) if field.is_map else (list, tuple, np.ndarray)):
            raise TypeError(f"{path} takes lists, not {kind.__name__}")
    lists = [() if row is None else row.items() if isinstance(row, Mapping) else row for row in rows]
    items = list(chain.from_iterable(lists))
    if field.is_map:
        items = [dict(zip(("key", "value"), item, strict=True)) if isinstance(item, tuple) else item for item in items]
    return pa.LargeListArray.from_arrays(offsets_of(lengths_of(lists)), _items(field, items, path), mask=_is_none(rows))


def _items(field: FieldSchema, items: list[Any], path: str) -> pa.Array:
    kinds = set(map(type, items)) - {type(None)}
    if not kinds:
        return pa.nulls(len(items))
    if field.is_message and all(issubclass(kind, Mapping) for kind in kinds):
        return _structs(field.message, items, path)
    if field.is_message and well_known.kind_of(field.message) in TIMES:
        return times_array(field, items, path, takes_integers="." in path or field.repeated)
    is_integers = all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds)
    is_unsigned = is_integers and any(item is not None and item > np.iinfo(np.int64).max for item in items)
    try:
        return _checked_floats(field, pa.array(items, pa.uint64() if is_unsigned else None), path)
    except _FAULTS as error:
        raise TypeError(f"{path} takes {field.kind} values: {error}") from None


def _structs(schema: Schema, items: list[Any], path: str) -> pa.Array:
    names = list(dict.fromkeys(chain.from_iterable(filter(None, items))))
    members = []
    for field in map(schema.field, names):
        values = [None if item is None else item.get(field.name) for item in items]
        members.append((_lists if field.repeated else _items)(field, values, f"{path}.{field.name}"))
    if not members:
        return pa.array([None if item is None else {} for item in items], pa.struct([]))
    return pa.StructArray.from_arrays(members, names, mask=_is_none(items))


def times_array(field: FieldSchema, times: Any, path: str, takes_integers: bool = False) -> pa.Array:
    """Python's, numpy's or pandas' times. Arrow turns one in a struct into an integer, which counts nanoseconds."""
    kind = well_known.kind_of(field.message)
    assert kind is not None
    try:
        if not isinstance(times, np.ndarray) or times.dtype == object:
            has_nanos = any(_has_nanos(time, takes_integers) for time in times)
            return pa.array(times, TIMES[kind] if has_nanos else None, from_pandas=True)
        is_coarse = times.dtype.kind in "Mm" and np.datetime_data(times.dtype)[0] in _COARSE_UNITS
        return pa.array(times.astype(f"{times.dtype.kind}8[s]", casting="same_kind") if is_coarse else times)
    except _FAULTS as error:
        raise TypeError(f"{path} takes {field.message.name} values: {error}") from None


def _has_nanos(time: Any, takes_integers: bool) -> bool:
    if isinstance(time, datetime.datetime | datetime.timedelta):  # pandas' are subclasses.
        return getattr(time, "nanosecond", 0) > 0 or getattr(time, "nanoseconds", 0) > 0
    return type(time) is int and takes_integers
