"""Finds every field of a set of messages and files it in its bucket.

Each common field first gets a pass of its own. `_step_through` then reads what is left, one field
at a time, in any order and with every check.
"""

from shardwire.kernels.decode.events import HAS_TAG, Bucket, push, report
from shardwire.kernels.decode.passes import PROBES, take_if_common
from shardwire.kernels.decode.wire import accepts, find_field, read_field, read_group, source_of, unpacked_run_end
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.scratch import columns_of
from shardwire.kernels.structs import view
from shardwire.kernels.tables import GROUP_END, GROUP_START, NO_FAULT, NONE, VARINT, Job, Span, Type


@inline
def scan(job: Job, parent: int, kind: Type, buckets: Bucket) -> None:
    column = columns_of(job)[parent]
    spans, count = view(Span, column.spans), column.span_count
    fields = job.fields[kind.first_field]
    if count >= PROBES:
        for place in range(kind.field_count - 1):
            take_if_common(job, spans, count, fields[place], buckets[place])
    _step_through(job, parent, kind, buckets)


@helper
def _step_through(job: Job, parent: int, kind: Type, buckets: Bucket) -> None:
    column = columns_of(job)[parent]
    spans, count = view(Span, column.spans), column.span_count
    unread = 0
    for row in range(count):
        unread |= spans[row].end - spans[row].at
    if unread == 0:
        return
    source = source_of(job)
    fields = job.fields[kind.first_field]
    unknown = kind.field_count - 1
    for row in range(count):
        start, end = spans[row].at, spans[row].end
        while start < end:
            cause, tag, at, stop = read_field(source, start, end)
            wire, following = tag & 7, stop
            place = find_field(kind, fields, tag >> 3)
            if cause == NO_FAULT and (wire == GROUP_START or wire == GROUP_END):
                cause, stop, following = read_group(job, tag, at, end, column.depth)
            if cause != NO_FAULT:
                field = NONE if place == NONE else kind.first_field + place
                report(job, start, cause, parent, field, stop - at, end - at)
                break
            if place == NONE or not accepts(fields[place], wire):
                place, at, stop = unknown, HAS_TAG, following
            elif wire == VARINT and fields[place].repeated and at - start == 1:
                at = start
                stop = following = unpacked_run_end(source, stop, end, tag)
            push(job, buckets[place], row, start, at, stop)
            start = following
