"""Where sub-messages lie in the bytes of one large message."""

from typing import Any, NamedTuple

import numpy as np

from shardwire.codec.inputs import Segment
from shardwire.codec.plan import Plan
from shardwire.codec.workspace import borrow
from shardwire.columns import Payloads
from shardwire.columns.arrays import Array, address, offsets_of
from shardwire.columns.inner import as_payloads
from shardwire.kernels.decode.events import Event
from shardwire.kernels.decode.places import find_places
from shardwire.kernels.decode.wire import MAX_TAG
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.schema import FieldSchema, Selection


class Places(NamedTuple):
    """By occurrence, in the order of the bytes."""

    holder: Array  # the occurrence of the message around it
    length_start: Array
    start: Array
    end: Array

    @classmethod
    def of_whole(cls, size: int) -> "Places":
        """The outermost message, which has no length before it."""
        return cls(*np.array([[0], [0], [0], [size]], np.int64))


def places_within(data: Any, holders: Places, selection: Selection, field: FieldSchema) -> Places:
    """The occurrences of a field in some messages. The data must have been decoded without a fault."""
    workspace = borrow(Plan.of(selection))
    try:
        Segment.of_one(data).load(workspace, MAX_MESSAGE_SIZE, 0)
        spans = address(holders.start), address(holders.end), len(holders.start)
        workspace.run(find_places, workspace.address, *spans, field.number)
        events = np.frombuffer(workspace.take_results(), np.dtype(Event))
    finally:
        workspace.give_back()
    holder, tag_start, start, end = (events[name].astype(np.int64) for name in ("row", "start", "at", "end"))
    return Places(holder, _after_tags(np.frombuffer(data, np.uint8), tag_start), start, end)


def _after_tags(data: Array, starts: Array) -> Array:
    """A tag may be longer than it needs to be."""
    ends = starts + 1
    while (continues := data[ends - 1] >= 0x80).any():
        ends += continues
    return ends


def as_varints(lengths: Array) -> Payloads:
    groups = lengths[:, None] >> (7 * np.arange(MAX_TAG + 1))
    is_used = groups[:, :-1] > 0
    is_used[:, 0] = True
    data = (groups[:, :-1] & 0x7F) | np.where(groups[:, 1:] > 0, 0x80, 0)
    return as_payloads(data[is_used].astype(np.uint8), offsets_of(is_used.sum(axis=1)))
