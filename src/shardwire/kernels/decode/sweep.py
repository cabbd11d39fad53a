"""Decodes runs of varints sixteen bytes at a time, with a byte shuffle in place of branches."""

import numpy as np

from shardwire.kernels.decode.events import Bucket, report
from shardwire.kernels.decode.wire import MAX_VARINT, locate, odd_ones, source_of, varint_size, varint_value
from shardwire.kernels.jit import helper
from shardwire.kernels.machine import count_ones, expand_short_varints, high_bits, load_byte, trailing_zeros
from shardwire.kernels.structs import Int64s, address_of
from shardwire.kernels.tables import LONG_VARINT, PARTIAL_ELEMENT, Column, Job

# For each set of varint starts among eight bytes: the first four bytes of each of those varints.
_STARTS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), axis=1, kind="stable")
_PATTERNS = (_STARTS[:, :, None] + np.arange(4)).astype(np.uint8).ravel()


@helper
def sweep(job: Job, column: Column, bucket: Bucket, offsets: Int64s, values: Int64s) -> int:
    """Decodes all runs into `values`, and notes the running count at each row that has any.

    `values` needs one slot per byte of the runs. Up to eight more are scribbled on.
    """
    source = source_of(job)
    patterns = np.int64(_PATTERNS.ctypes.data)
    events, target, count = bucket.events, address_of(values), 0
    for index in range(bucket.count):
        event = events[index]
        at, end = event.at, event.end
        has_tags = at == event.start
        starts_here, tag_is_next = 1, 1
        while at < end:
            address = locate(source, at)
            continues = high_bits(address)
            starts = (~continues << 1 | starts_here) & ((1 << min(end - at, 16)) - 1)
            starts_here = ~continues >> 15 & 1
            if has_tags:
                odd, seen = odd_ones(starts), count_ones(starts)
                starts = starts ^ odd if tag_is_next else odd
                tag_is_next ^= seen & 1
            low, high = starts & 0xFF, starts >> 8
            expand_short_varints(target + 8 * count, address, patterns + 32 * low)
            expand_short_varints(target + 8 * (count + count_ones(low)), address + 8, patterns + 32 * high)
            continues &= continues >> 1
            long_ones = starts & continues & continues >> 2
            while long_ones:
                byte = trailing_zeros(long_ones)
                size = varint_size(address + byte)
                if size > MAX_VARINT and at + byte + MAX_VARINT <= end:
                    report(job, at + byte, LONG_VARINT, column.parent, column.field, 0, 0)
                values[count + count_ones(starts & ((1 << byte) - 1))] = varint_value(address + byte, size)
                long_ones &= long_ones - 1
            count += count_ones(starts)
            at += 16
        # An empty run looks at the last byte of its own length, which never continues.
        if load_byte(source[0] + end - 1) >= 0x80:
            report(job, end - 1, PARTIAL_ELEMENT, column.parent, column.field, 0, 0)
        offsets[event.row + 1] = count
    return count
