"""Loops over lists of items that all have one width. Offsets, starts and lengths are int64."""

from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.machine import copy
from shardwire.kernels.structs import Bytes, Int64s, view
from shardwire.kernels.tables import INT32_SIZE, INT64_SIZE


@kernel
def copy_ranges(target: int, places: int, source: int, starts: int, lengths: int, count: int, width: int) -> None:
    """Copies each range of the source to its place in the target."""
    place, start, length = view(Int64s, places), view(Int64s, starts), view(Int64s, lengths)
    for row in range(count):
        copy(target + width * place[row], source + width * start[row], width * length[row])


@kernel
def count_flags(target: int, flags: int, offsets: int, count: int) -> None:
    """For each of the `count + 1` offsets, how many of the bytes before it are set."""
    ends, totals, is_set = view(Int64s, offsets), view(Int64s, target), view(Bytes, flags)
    total = totals[0] = 0
    for row in range(count):
        for index in range(ends[row], ends[row + 1]):
            total += is_set[index] != 0
        totals[row + 1] = total


@kernel
def keep_flagged(target: int, source: int, flags: int, count: int, width: int) -> None:
    """Copies the items whose byte is set. The target has room for one more."""
    if width == INT64_SIZE:  # The same loop, compiled again for the commonest widths.
        _keep_flagged(target, source, view(Bytes, flags), count, INT64_SIZE)
    elif width == INT32_SIZE:
        _keep_flagged(target, source, view(Bytes, flags), count, INT32_SIZE)
    else:
        _keep_flagged(target, source, view(Bytes, flags), count, width)


@inline
def _keep_flagged(target: int, source: int, flags: Bytes, count: int, width: int) -> None:
    for index in range(count):
        copy(target, source + width * index, width)
        target += width * (flags[index] != 0)
