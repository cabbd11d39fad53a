"""The values of a `Ragged`: numbers, `Strings` or a batch, with or without gaps."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwire.columns.arrays import Array, cast, frozen, masked_numbers
from shardwire.columns.distinct import distinct_lists
from shardwire.columns.loops import are_same
from shardwire.columns.strings import MaskedStrings, Strings

_ABSENT = "a list's elements cannot be masked or null, unless all values are one masked array of numbers"


def owned(values: Any) -> Any:
    """Columns are immutable already. Anything else is copied."""
    if hasattr(values, "_rows"):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return masked_numbers(owned(values.data), np.ma.getmaskarray(values).copy())
    if np.ma.is_masked(values) or (hasattr(values, "is_null") and np.any(np.asarray(values.is_null()))):
        raise ValueError(_ABSENT)
    if isinstance(values, list | tuple):
        return _of_items(values)
    array = np.array(values, order="C")
    if array.ndim != 1:
        raise ValueError(f"values must be flat, not {array.ndim}-dimensional")
    return frozen(array) if array.dtype.kind in "biuf" else _of_items(array.tolist())


def _of_items(items: Sequence[Any]) -> Any:
    kinds = set(map(type, items))
    if kinds & {type(None), type(np.ma.masked)}:
        raise ValueError(_ABSENT)
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return Strings.from_list(items)
    if not all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in kinds):
        raise TypeError("values must be a batch, strings or numbers, and flat")
    if len(kinds) == 1 and kinds != {int}:
        return frozen(np.array(items))
    plain = [item.item() if isinstance(item, np.generic) else item for item in items] if kinds - {int} else items
    has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
    for dtype in [np.float64] if has_floats else [np.int64, np.uint64]:
        with contextlib.suppress(OverflowError):
            array = np.array(plain, dtype)
            if not has_floats or all(float(item) == item for item in plain if isinstance(item, int)):
                return frozen(array)
    raise TypeError("the numbers do not all fit one numpy type")


def as_numbers(values: Any) -> Array:
    if not isinstance(values, np.ndarray):
        raise TypeError(f"this needs lists of numbers, not of {type(values).__name__}")
    return values


def gaps_of(values: Any) -> Array:
    return values.mask if isinstance(values, MaskedStrings) else np.broadcast_to(np.ma.getmask(values), len(values))


def type_for_both(values: Array, fill: Any) -> Any:
    fills = np.array([fill])
    if values.dtype == object or fills.dtype.kind not in "biuf":
        return object
    for dtype in (values.dtype, np.int64, np.uint64, np.float64):
        if not cast(fills, dtype)[1].any() and (dtype == values.dtype or not cast(values, dtype)[1].any()):
            return dtype
    raise ValueError(f"no numpy type holds both these {values.dtype} values and the fill {fill}: choose another")


def has_gaps(values: Any) -> bool:
    return isinstance(values, MaskedStrings | np.ma.MaskedArray) and bool(gaps_of(values).any())


def are_equal(one: Any, other: Any) -> bool:
    """For as many values on both sides."""
    kind = np.ndarray if isinstance(one, np.ndarray) else Strings if isinstance(one, Strings) else type(one)
    if not len(one) or not isinstance(other, kind):
        return not len(one)
    if not isinstance(one, np.ndarray | Strings):
        return one.equals(other) if hasattr(one, "equals") else bool(one == other)
    is_gap = gaps_of(one)
    if (has_gaps(one) or has_gaps(other)) and not np.array_equal(is_gap, gaps_of(other)):
        return False
    if isinstance(one, Strings):
        return bool(np.ma.filled(one == other, True).all())
    ours, theirs = np.ma.filled(one, 0), np.ma.filled(other, 0)
    if ours.dtype == theirs.dtype and are_same(ours, theirs):
        return True
    return bool(np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f"))


def identities(values: Any) -> Array:
    """Numbers whose bits are equal just where the values are."""
    if not isinstance(values, np.ndarray):
        codes: Array = values.factorize()[0]
        return codes
    if not has_gaps(values):
        return np.ma.getdata(values)
    return distinct_lists(np.ma.filled(values, 0), np.arange(len(values) + 1), gaps_of(values))[1]
