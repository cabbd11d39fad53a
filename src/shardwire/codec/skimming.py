"""Reads a large message from a file, but not the long fields that are not selected.

Mapping the file would be shorter, but a system may then count megabytes as resident for each
byte that is touched, and kills the process if the file shrinks.
"""

import ctypes
import errno
from typing import Any

import numpy as np

from shardwire.codec.plan import Plan
from shardwire.columns.arrays import Array, address
from shardwire.columns.memory import fresh_pages
from shardwire.kernels.decode.skim import Level, skim
from shardwire.kernels.decode.wire import REACH
from shardwire.kernels.structs import array_of
from shardwire.kernels.tables import MAX_DEPTH
from shardwire.schema import Selection

_FIRST_READ, _LARGEST_READ = 1 << 10, 1 << 20


def read_selected(selection: Selection, file: Any, size: int) -> Array:
    """The file's `size` bytes, each in its place. The gaps are pages that were never touched, and cost nothing."""
    memory = fresh_pages(size + REACH)
    contents, plan = np.frombuffer(memory, np.uint8, size), Plan.of(selection)
    stack, base, target = array_of([Level(0, size)] * (MAX_DEPTH + 1)), address(contents), contents.data
    tables = plan.types_address, plan.fields_address, ctypes.addressof(stack)
    depth = start = filled = 0
    step = _FIRST_READ
    while filled < size:
        stop = min(max(start, filled) + step, size)
        file.seek(filled)
        if file.readinto(target[filled:stop]) != stop - filled:
            raise OSError(errno.EIO, "the file shrank while it was read")
        depth, start, gap = skim(*tables, depth, base, start, stop)
        filled, step = (start, _FIRST_READ) if gap < start else (stop, min(2 * step, _LARGEST_READ))
    return contents
