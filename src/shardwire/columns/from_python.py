"""Reads a list of Python's strings in one compiled loop."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from shardwire.columns.arrays import Array, address, frozen
from shardwire.columns.memory import new_array, shortened
from shardwire.kernels.strings import DONE, NEEDS_ROOM, ListReading, read_strings

_FIRST_CAPACITY = 1 << 16


class PlainStrings(NamedTuple):
    data: Array
    offsets: Array
    present: Array  # false for `None`
    has_text: bool


def plain_strings(items: list[Any]) -> PlainStrings | None:
    """None unless each item is exactly `bytes`, `None` or a `str` that UTF-8 can hold."""
    count = len(items)
    offsets, present = new_array(count + 1, np.int64), new_array(count, bool)
    data = new_array(_FIRST_CAPACITY, np.uint8)
    offsets[0] = 0
    state = ListReading(id(str), id(bytes), id(None), address(offsets), address(present))
    while (outcome := read_strings(ctypes.addressof(state), id(items), count, address(data), len(data))) == NEEDS_ROOM:
        used = int(offsets[state.row])
        needed = used + state.text_size
        expected = needed * count // (state.row + 1) * 9 // 8
        larger = new_array(max(min(expected, 64 * needed), needed * 5 // 4), np.uint8)
        larger[:used] = data[:used]
        data = larger
    if outcome != DONE:
        return None
    return PlainStrings(frozen(shortened(data, int(offsets[-1]))), frozen(offsets), present, bool(state.has_text))
