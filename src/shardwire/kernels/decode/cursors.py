"""How far each of a set of messages has been read, and what comes next in it."""

from ctypes import sizeof

from shardwire.kernels.decode.wire import Source, locate, source_in_place, source_of
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import (
    WIDTH,
    Lanes,
    append_true,
    load_firsts,
    load_lanes,
    load_seconds,
    lowest_lane,
    minimum,
    spread,
    store_lanes,
    true_bits,
    where,
)
from shardwire.kernels.scratch import take
from shardwire.kernels.structs import Int32s, Struct, address_of, view
from shardwire.kernels.tables import INT32_SIZE, Job, Span

LONG_TAGS = 1 << 14  # The tags below this take one byte or two. Any other counts as some tag above it.
ALL_READ = 1 << 16


class Cursors(Struct):
    """Each array has an entry for each message, and then empty messages to fill the last lanes."""

    count: int
    at: Int32s
    end: Int32s
    heads: Int32s  # the four bytes at `at`, if the message has any left
    chosen: Int32s  # some rows, in order


_CURSORS_SIZE = sizeof(Cursors)


@inline
def take_int32s(job: Job, count: int) -> Int32s:
    """With room for a whole vector after the last."""
    return view(Int32s, take(job.work, INT32_SIZE * (count + WIDTH)))


@helper
def open_cursors(job: Job, spans: Span, count: int) -> Cursors:
    cursors = view(Cursors, take(job.work, _CURSORS_SIZE))
    cursors.count = count
    cursors.at = at = take_int32s(job, count)
    cursors.end = end = take_int32s(job, count)
    cursors.heads, cursors.chosen = take_int32s(job, count), take_int32s(job, count)
    for row in range(0, count, WIDTH):  # The spans lie in a region, whose slack may be read.
        store_lanes(at, row, load_firsts(address_of(spans[row])))
        store_lanes(end, row, load_seconds(address_of(spans[row])))
    store_lanes(at, count, spread(0))
    store_lanes(end, count, spread(0))
    read_heads(job, cursors)
    return cursors


@inline
def _next_tags(heads: Lanes, is_unread: Lanes) -> Lanes:
    second_byte = (heads >> 1) & 0x7F80 & ((heads & 0x80) > 0)
    return where(is_unread, (heads & 0x7F) | second_byte, ALL_READ)


@inline
def head_at(source: Source, position: int) -> int:
    return view(Int32s, locate(source, position))[0]


@inline
def _first_unread(cursors: Cursors) -> int:
    """The first row of the first lanes that have any bytes left."""
    first = 0
    while first < cursors.count and not true_bits(load_lanes(cursors.at, first) < load_lanes(cursors.end, first)):
        first += WIDTH
    return first


@helper
def read_heads(job: Job, cursors: Cursors) -> None:
    """After the cursors have moved."""
    at, heads, first, stop = cursors.at, cursors.heads, _first_unread(cursors), cursors.count
    _, safe, _ = source = source_of(job)
    while stop > first and at[stop - 1] >= safe:
        stop -= 1
        heads[stop] = head_at(source, at[stop])
    source = source_in_place(job)
    for row in range(first, stop):
        heads[row] = head_at(source, at[row])


@helper
def lowest_tag(cursors: Cursors) -> int:
    """That comes next in any message, or `ALL_READ`."""
    at, end, heads, lowest = cursors.at, cursors.end, cursors.heads, spread(ALL_READ)
    for row in range(_first_unread(cursors), cursors.count, WIDTH):
        lowest = minimum(lowest, _next_tags(load_lanes(heads, row), load_lanes(at, row) < load_lanes(end, row)))
    return lowest_lane(lowest)


@helper
def choose_rows(cursors: Cursors, limit: int) -> int:
    """Chooses the messages whose next tag is below the limit, and returns their number."""
    at, end, heads, chosen, count = cursors.at, cursors.end, cursors.heads, cursors.chosen, 0
    for row in range(0, cursors.count, WIDTH):
        tags = _next_tags(load_lanes(heads, row), load_lanes(at, row) < load_lanes(end, row))
        count = append_true(chosen, count, tags < limit, row)
    return count
