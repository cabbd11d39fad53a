"""Columns on their way into a batch, which are still to be checked."""

from typing import Any, NamedTuple

from shardwire.columns.arrays import Array


class Given(NamedTuple):
    """A value for every row, and which of them count."""

    values: Any
    present: Array | None


class Lists(NamedTuple):
    """Like a `Ragged`, with values that are still to be checked."""

    values: Any
    offsets: Array


class Members(NamedTuple):
    """Messages, as a column for each field."""

    columns: dict[str, Any]
    length: int


class Serialized(NamedTuple):
    """Messages, as their bytes."""

    payloads: Any
