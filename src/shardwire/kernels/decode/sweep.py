"""Decodes lists of varints: copies their runs side by side, and sweeps over them 64 bytes at a time.

Values of up to four bytes are spread out by a byte shuffle. Longer ones are set aside, and decoded together.
"""

from ctypes import sizeof

import numpy as np

from shardwire.kernels.decode.events import Bucket, is_unpacked_run, measure, report
from shardwire.kernels.decode.wire import (
    AHEAD,
    PAIR_SIZE,
    REACH,
    copy_contents,
    locate,
    odd_ones,
    read_varints,
    source_of,
    varint_size,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import WIDTH, load_of_pairs, spread, store_words, true_bits
from shardwire.kernels.machine import copy, count_ones, expand_short_varints, high_bits, load_byte, trailing_zeros, zero
from shardwire.kernels.numbers import is_stored_as_read, keep_numbers, take_wide
from shardwire.kernels.scratch import shrink_last, take
from shardwire.kernels.structs import Int32s, Int64s, Struct, address_of, view
from shardwire.kernels.tables import INT64_SIZE, LONG_VARINT, MAX_VARINT, PARTIAL_ELEMENT, Column, Job

_STRETCH = 1 << 14  # bytes copied at a time, so that they stay in the nearest cache

# For each set of varint starts among eight bytes: the first four bytes of each of those varints.
_STARTS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), axis=1, kind="stable")
_PATTERNS = (_STARTS[:, :, None] + np.arange(4)).astype(np.uint8).ravel()
_PATTERN_SIZE = len(_PATTERNS) // len(_STARTS)


class _Chunk(Struct):
    """64 bytes of the runs."""

    starts: int  # a bit for each value that starts here
    before: int  # the count of earlier values


_CHUNK_SIZE = sizeof(_Chunk)


@helper
def build_varint_lists(job: Job, column: Column, bucket: Bucket) -> None:
    """Notes the running count at each row that has any runs."""
    source, events, field = source_of(job), bucket.events, job.fields[column.field]
    offsets = view(Int64s, column.offsets)
    total, length_bits = measure(bucket)
    values = take_wide(job, field, total + 2 * WIDTH)
    joined = take(job.work, total + 2 * REACH)
    chunks = view(_Chunk, take(job.work, _CHUNK_SIZE * (total // 64 + 1)))
    first = count = last_bytes = 0
    is_too_long = False
    while first < bucket.count:
        # A stretch of runs that all have tags, or all lack them.
        has_tags = is_unpacked_run(events[first])
        stop, size, most = first, 0, bucket.count
        while stop < most and size < _STRETCH and is_unpacked_run(events[stop]) == has_tags:
            at, end = events[stop].at, events[stop].end
            copy_contents(joined + size, source, at, end - at, length_bits)
            last_bytes |= load_byte(source[0] + end - 1)  # of an empty run: its length's, which never continues
            size += end - at
            stop += 1
        zero(joined + size, 2 * REACH)
        is_too_long |= _sweep(job, joined, size, has_tags, chunks, values, count)

        size = 0
        for index in range(first, stop):
            size += events[index].end - events[index].at
            chunk, earlier_bytes = chunks[size >> 6], (1 << (size & 63)) - 1
            count = chunk.before + count_ones(chunk.starts & earlier_bytes)
            offsets[events[index].row + 1] = count
        first = stop
    if is_too_long or last_bytes >= 0x80:
        _report_broken(job, column, bucket)
    if is_stored_as_read(field):
        shrink_last(job.results, address_of(values), INT64_SIZE * count)
    keep_numbers(job, column, values, count)


@helper
def _sweep(job: Job, data: int, size: int, has_tags: bool, chunks: _Chunk, values: Int64s, count: int) -> bool:
    """Appends to the first `count` values, and returns whether one is too long. Zeros must follow the data."""
    patterns = np.int64(_PATTERNS.ctypes.data)
    aside, places = job.long_varints, job.long_varint_places
    starts_here = tag_is_next = 1  # carried from one chunk to the next
    waiting, is_too_long = 0, False
    for at in range(0, size + 1, 64):
        # A bit for each byte of the chunk.
        address = data + at
        continues = high_bits(address)
        starts = (~continues << 1) | starts_here
        starts_here = (~continues >> 63) & 1
        if size - at < 64:
            starts &= (1 << (size - at)) - 1
        if has_tags:  # Tags and values take turns.
            odd, seen = odd_ones(starts), count_ones(starts)
            starts = starts ^ odd if tag_is_next else odd
            tag_is_next ^= seen & 1
        chunks[at >> 6].starts = starts
        chunks[at >> 6].before = count
        long_ones = starts & continues & high_bits(address + 1) & high_bits(address + 2) & high_bits(address + 3)

        if 2 * count_ones(long_ones) >= count_ones(starts):  # So many are long that all are set aside.
            rest = starts
            for place in range(count, count + count_ones(starts)):
                copy(aside + PAIR_SIZE * waiting, address + trailing_zeros(rest), PAIR_SIZE)
                places[waiting] = place
                rest &= rest - 1
                waiting += 1
        else:
            target = address_of(values) + INT64_SIZE * count
            for byte in range(0, 64, 8):
                bits = (starts >> byte) & 0xFF
                expand_short_varints(target, address + byte, patterns + _PATTERN_SIZE * bits)
                target += INT64_SIZE * count_ones(bits)
            while long_ones:
                copy(aside + PAIR_SIZE * waiting, address + trailing_zeros(long_ones), PAIR_SIZE)
                earlier_bytes = (long_ones - 1) & ~long_ones
                places[waiting] = count + count_ones(starts & earlier_bytes)
                long_ones &= long_ones - 1
                waiting += 1
        count += count_ones(starts)
        if waiting > AHEAD - 64 or size - at < 64:
            is_too_long |= _decode_long(aside, places, waiting, values, count)
            waiting = 0
    return is_too_long


@inline
def _decode_long(aside: int, places: Int32s, count: int, values: Int64s, total: int) -> bool:
    """If they are the last of the `total` values, with no others among them, they go straight to their places."""
    zero(aside + PAIR_SIZE * count, PAIR_SIZE * WIDTH)
    is_tail = places[0] == total - count
    target = address_of(values) + INT64_SIZE * (total - count) if is_tail else aside
    too_long = spread(0)
    for index in range(0, count, WIDTH):
        pairs = aside + PAIR_SIZE * index
        decoded, sizes = read_varints(load_of_pairs(pairs, 0), load_of_pairs(pairs, 1))
        too_long |= sizes > MAX_VARINT
        store_words(target + INT64_SIZE * index, decoded)
    if not is_tail:
        for index in range(count):
            values[places[index]] = view(Int64s, aside)[index]
    return true_bits(too_long) != 0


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
