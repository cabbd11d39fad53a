"""The well-known types that Arrow has a type of its own for."""

import enum
from collections.abc import Callable
from functools import cache

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.schema import Schema

NANOS_IN_A_SECOND = 10**9
_WRAPPED = "Double Float Int64 UInt64 Int32 UInt32 Bool String Bytes"
_WRAPPERS = {f"google.protobuf.{name}Value": name.lower() for name in _WRAPPED.split()}
_TIME_FIELDS = {"seconds": "int64", "nanos": "int32"}
_INT64 = np.iinfo(np.int64)

Refuse = Callable[[Array, str], ValueError]  # takes the indices of some values, and what is wrong with them


class Kind(enum.Enum):
    TIMESTAMP = "google.protobuf.Timestamp"
    DURATION = "google.protobuf.Duration"
    WRAPPER = "a wrapper"


_VALID_SECONDS = {
    Kind.TIMESTAMP: (-62_135_596_800, 253_402_300_799, "is not in the years 1 to 9999, as a Timestamp must be"),
    Kind.DURATION: (-315_576_000_000, 315_576_000_000, "is longer than the 10,000 years of a Duration"),
}
_RANGE_IN_ARROW = {Kind.TIMESTAMP: "the years 1678 to 2261", Kind.DURATION: "292 years"}


@cache
def kind_of(schema: Schema) -> Kind | None:
    fields = {name: field.kind for name, field in schema.fields.items() if not field.repeated}
    if len(fields) < len(schema.fields):
        return None
    if fields == {"value": _WRAPPERS.get(schema.name)}:
        return Kind.WRAPPER
    is_time = fields == _TIME_FIELDS and schema.name in (Kind.TIMESTAMP.value, Kind.DURATION.value)
    return Kind(schema.name) if is_time else None


def as_nanoseconds(kind: Kind, seconds: Array, nanos: Array, refuse: Refuse) -> Array:
    if not len(seconds):
        return seconds
    is_malformed = (nanos >= NANOS_IN_A_SECOND) | (nanos <= (-1 if kind is Kind.TIMESTAMP else -NANOS_IN_A_SECOND))
    if kind is Kind.DURATION:
        is_malformed |= ((seconds > 0) & (nanos < 0)) | ((seconds < 0) & (nanos > 0))
    totals: Array = seconds * NANOS_IN_A_SECOND + nanos
    # Within a second of the limit, a sum that has wrapped has changed its sign. The lowest value is numpy's NaT.
    most_seconds = _INT64.max // NANOS_IN_A_SECOND + 1
    is_outside = np.zeros(len(totals), bool)
    if max(-int(seconds.min()), int(seconds.max())) >= most_seconds - 1:
        is_outside = (seconds > most_seconds) | (seconds < -most_seconds) | ((totals < 0) != (seconds < 0))
        is_outside = (is_outside & (seconds != 0)) | (totals == _INT64.min)
    reasons = (
        f"is no valid {kind.name.title()}: its nanos are out of range, or have the wrong sign",
        f"is out of range for Arrow's nanoseconds, {_RANGE_IN_ARROW[kind]}",
    )
    for is_wrong, reason in zip((is_malformed, is_outside), reasons, strict=True):
        if is_wrong.any():
            raise refuse(np.flatnonzero(is_wrong), reason)
    return totals


def checked_members(kind: Kind, seconds: Array, nanos: Array, refuse: Refuse) -> dict[str, Array]:
    """Takes nanos that count forward from their second."""
    if kind is Kind.DURATION:  # Both parts have the sign of the whole.
        borrows = (seconds < 0) & (nanos > 0)
        seconds, nanos = seconds + borrows, nanos - borrows * NANOS_IN_A_SECOND
    lowest, highest, reason = _VALID_SECONDS[kind]
    if len(outside := np.flatnonzero((seconds < lowest) | (seconds > highest))):
        raise refuse(outside, f"is out of range: it {reason}")
    return {"seconds": seconds, "nanos": nanos.astype(np.int32)}
