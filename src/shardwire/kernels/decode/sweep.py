"""Decodes lists of varints: copies their runs side by side, and sweeps over them 64 bytes at a time.

A byte shuffle spreads out the first four bytes of each value, and lanes decode those. Longer values follow one by one.
"""

from ctypes import sizeof

import numpy as np

from shardwire.kernels.decode.contents import file_taken, join, measure
from shardwire.kernels.decode.events import Bucket, is_unpacked_run, report
from shardwire.kernels.decode.wire import (
    REACH,
    locate,
    odd_ones,
    own_bits,
    read_long_varint,
    short_varint_values,
    source_of,
    varint_size,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import SET_BITS, WIDTH, load_lanes, store_words
from shardwire.kernels.machine import (
    count_ones,
    high_bits,
    load_byte,
    pick_bytes,
    pick_few_bytes,
    shift_right,
    trailing_zeros,
    zero,
)
from shardwire.kernels.numbers import is_stored_as_read, narrow
from shardwire.kernels.scratch import shrink_last, take, take_zeros
from shardwire.kernels.structs import Int32s, Int64s, Struct, address_of, view
from shardwire.kernels.tables import INT32_SIZE, INT64_SIZE, LONG_VARINT, MAX_VARINT, PARTIAL_ELEMENT, Column, Job, Span

_CHUNK = 64  # bytes
_WINDOW = 16  # chunks that are decoded together, in the nearest cache
_MOST_IN_A_WINDOW = _CHUNK * _WINDOW + WIDTH

# For each set of varint starts among eight bytes: the first four bytes of each of those varints.
_PATTERNS = (SET_BITS[:, :, None] + np.arange(4)).astype(np.uint8).ravel()
_PATTERN_SIZE = len(_PATTERNS) // len(SET_BITS)


class _Chunk(Struct):
    starts: int  # a bit for each value that starts here
    long_ones: int  # those of more than four bytes
    before: int  # the count of earlier values


_CHUNK_SIZE = sizeof(_Chunk)


@helper
def build_varint_lists(job: Job, column: Column, bucket: Bucket, offsets: Int64s) -> None:
    """Gives an offset for each span."""
    total, length_bits = measure(bucket.spans, bucket.span_count)
    column.data, offsets[0] = take(job.results, column.width * (total + WIDTH)), 0
    first, is_broken = 0, False
    while first < bucket.span_count:
        # A stretch of runs that all have tags, or all lack them.
        has_tags, stop = bucket.has_tags != 0, bucket.span_count
        if bucket.count:
            has_tags, stop = is_unpacked_run(bucket.events[first]), first + 1
            while stop < bucket.count and is_unpacked_run(bucket.events[stop]) == has_tags:
                stop += 1
        ends = view(Int64s, address_of(offsets) + INT64_SIZE * (first + 1))
        is_broken |= _append_runs(job, column, bucket.spans[first], stop - first, total, length_bits, has_tags, ends)
        first = stop
    shrink_last(job.results, column.data, column.width * column.count)
    if is_broken:
        file_taken(job, job.fields[column.field], bucket, column.rows)
        _report_broken(job, column, bucket)


@inline
def _append_runs(
    job: Job, column: Column, runs: Span, count: int, most_bytes: int, length_bits: int, has_tags: bool, ends: Int64s
) -> bool:
    """Notes the count of values at the end of each run. Returns whether one is too long, or is cut short."""
    scratch = take_zeros(job.work, INT64_SIZE)  # so that an empty first run seems to end well
    data = take(job.work, most_bytes + 3 * REACH)
    join(job, runs, count, length_bits, data, ends)
    size = ends[count - 1]
    zero(data + size, 3 * REACH)
    chunk_count = size // _CHUNK + 1
    chunks = view(_Chunk, take(job.work, _CHUNK_SIZE * (chunk_count + 1)))
    _find_starts(data, size, has_tags, chunks, column.count)
    is_too_long = _decode(job, column, data, chunks, chunk_count)
    column.count = chunks[chunk_count].before
    is_cut = _count_values(data, chunks, ends, count)
    shrink_last(job.work, scratch, 0)
    return is_too_long or is_cut


@helper
def _find_starts(data: int, size: int, has_tags: bool, chunks: _Chunk, count: int) -> None:
    """Zeros must follow the data. The chunk after the last gets the whole count."""
    starts_here = tag_is_next = 1  # carried from one chunk to the next
    chunk, continues = chunks, high_bits(data)
    for at in range(0, size + 1, _CHUNK):
        # A bit for each byte of the chunk.
        following = high_bits(data + at + _CHUNK)
        starts = (~continues << 1) | starts_here
        starts_here = shift_right(~continues, 63)
        if size - at < _CHUNK:
            starts &= (1 << (size - at)) - 1
        if has_tags:  # Tags and values take turns.
            odd, seen = odd_ones(starts), count_ones(starts)
            starts = odd ^ (starts & -tag_is_next)
            tag_is_next ^= seen & 1
        twice = continues & (shift_right(continues, 1) | (following << 63))
        four_times = twice & (shift_right(twice, 2) | ((following & (following >> 1)) << 62))
        chunk.starts, chunk.long_ones, chunk.before = starts, starts & four_times, count
        count += count_ones(starts)
        chunk, continues = chunk[1], following
    chunk.before = count


@helper
def _count_values(data: int, chunks: _Chunk, ends: Int64s, count: int) -> bool:
    """Turns counts of bytes into counts of values. Returns whether some run ends inside a value."""
    last_bytes = 0
    for index in range(count):
        size = ends[index]
        last_bytes |= load_byte(data + size - 1)
        chunk, earlier_bytes = chunks[size >> 6], (1 << (size & 63)) - 1
        ends[index] = chunk.before + count_ones(chunk.starts & earlier_bytes)
    return last_bytes >= 0x80


@helper
def _decode(job: Job, column: Column, data: int, chunks: _Chunk, chunk_count: int) -> bool:
    """Returns whether a value is too long."""
    field, longest = job.fields[column.field], 0
    groups = view(Int32s, take(job.work, INT32_SIZE * _MOST_IN_A_WINDOW))
    wide = take(job.work, INT64_SIZE * _MOST_IN_A_WINDOW)
    for first in range(0, chunk_count, _WINDOW):
        window, size, address = chunks[first], min(_WINDOW, chunk_count - first), data + _CHUNK * first
        count, long_count = window[size].before - window.before, 0
        for index in range(size):
            long_count += count_ones(window[index].long_ones)
        target = column.data + column.width * window.before
        values = view(Int64s, target if is_stored_as_read(field) else wide)
        if 2 * long_count > count:
            longest = max(longest, _decode_all(address, window, size, values))
        else:
            _decode_short(address, window, size, groups, values)
            longest = max(longest, _decode_long(address, window, size if long_count else 0, values))
        if not is_stored_as_read(field):
            narrow(field, values, count, target)
    return longest > MAX_VARINT


@inline
def _decode_short(data: int, window: _Chunk, size: int, groups: Int32s, values: Int64s) -> None:
    patterns, target = np.int64(_PATTERNS.ctypes.data), address_of(groups)
    neighbours = 0
    for index in range(size):
        neighbours |= window[index].starts & (window[index].starts << 1)
    are_apart = neighbours == 0  # Then eight bytes have at most four values.
    for index in range(size):
        starts = window[index].starts
        for byte in range(0, _CHUNK, 8):
            bits = (starts >> byte) & 0xFF
            if are_apart:
                pick_few_bytes(target, data + _CHUNK * index + byte, patterns + _PATTERN_SIZE * bits)
            else:
                pick_bytes(target, data + _CHUNK * index + byte, patterns + _PATTERN_SIZE * bits)
            target += INT32_SIZE * count_ones(bits)
    for index in range(0, window[size].before - window.before, WIDTH):
        some = load_lanes(groups, index)
        store_words(address_of(values) + INT64_SIZE * index, short_varint_values(some & own_bits(some, 0)))


@inline
def _decode_long(data: int, window: _Chunk, size: int, values: Int64s) -> int:
    """Returns the size of the longest."""
    longest = 0
    for index in range(size):
        chunk = window[index]
        rest = chunk.long_ones
        while rest:
            earlier_bytes = (rest - 1) & ~rest
            place = chunk.before - window.before + count_ones(chunk.starts & earlier_bytes)
            values[place], value_size = read_long_varint(data + _CHUNK * index + trailing_zeros(rest))
            longest = max(longest, value_size)
            rest &= rest - 1
    return longest


@helper
def _decode_all(data: int, window: _Chunk, size: int, values: Int64s) -> int:
    """Returns `MAX_VARINT`, or more if one is longer."""
    place, longest = 0, MAX_VARINT
    for index in range(size):
        rest = window[index].starts
        while rest:
            values[place], value_size = read_long_varint(data + _CHUNK * index + trailing_zeros(rest))
            if value_size > MAX_VARINT:
                longest = value_size
            place += 1
            rest &= rest - 1
    return longest


@helper
def _report_broken(job: Job, column: Column, bucket: Bucket) -> None:
    for index in range(bucket.count):
        at, end = bucket.events[index].at, bucket.events[index].end
        while at < end:
            size = varint_size(locate(source_of(job), at))
            if size > MAX_VARINT and at + MAX_VARINT <= end:
                report(job, at, LONG_VARINT, column.parent, column.field, 0, 0)
            elif at + size > end:
                report(job, end - 1, PARTIAL_ELEMENT, column.parent, column.field, 0, 0)
            at += size
