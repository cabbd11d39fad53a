"""Checks and queues the contents of events."""

from shardwire.kernels.decode.events import (
    HAS_TAG,
    Bucket,
    append,
    push,
    report,
    sort_events,
    take_spans,
)
from shardwire.kernels.decode.wire import copy_contents, locate, source_in_place, source_of, varint_size
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import copy, load_byte
from shardwire.kernels.scratch import add_column
from shardwire.kernels.structs import Int32s, Int64s, address_of, view
from shardwire.kernels.tables import (
    BAD_UTF8,
    MAX_DEPTH,
    MESSAGE,
    TOO_DEEP,
    UNKNOWN,
    VARINT,
    Column,
    Field,
    Job,
    Region,
    Span,
)
from shardwire.kernels.utf8 import is_utf8


@helper
def check_text(job: Job, parent: int, field: int, bucket: Bucket) -> None:
    for index in range(bucket.count):
        event = bucket.events[index]
        if not is_utf8(job.base + event.at, job.base + event.end):
            report(job, event.start, BAD_UTF8, parent, field, 0, 0)


@helper
def list_contents(region: Region, bucket: Bucket) -> None:
    """Gives a bucket the spans of its events."""
    bucket.spans = spans = take_spans(region, bucket.count)
    bucket.span_count, events = bucket.count, bucket.events
    for index in range(bucket.count):
        spans[index].at, spans[index].end = events[index].at, events[index].end


@helper
def queue_messages(job: Job, column: Column, bucket: Bucket) -> None:
    """Leaves the sub-messages' spans on their column, to be read when its turn comes."""
    if column.depth <= MAX_DEPTH:
        column.spans, column.span_count = address_of(bucket.spans), bucket.span_count
        return
    for index in range(bucket.count):
        report(job, bucket.events[index].start, TOO_DEEP, column.parent, column.field, 0, 0)


@helper
def file_taken(job: Job, field: Field, bucket: Bucket, rows: int) -> None:
    """Makes events of what a pass took, for the cases that need to know where each lies."""
    if bucket.starts == 0:
        return
    starts, offsets, spans = view(Int32s, bucket.starts), view(Int64s, bucket.offsets), bucket.spans
    for row in range(rows):
        start = starts[row]
        if bucket.offsets:
            for index in range(offsets[row], offsets[row + 1]):
                push(job, bucket, row, start, spans[index].at, spans[index].end)
                start = spans[index].end
        elif not load_byte(bucket.present + row):
            continue
        elif field.form == UNKNOWN:
            append(job, bucket, row, spans[row].at, HAS_TAG, spans[row].end)
        elif address_of(spans):
            push(job, bucket, row, start, spans[row].at, spans[row].end)
        else:
            at = start + field.tag_size
            size = varint_size(locate(source_of(job), at)) if field.wire == VARINT else field.width
            append(job, bucket, row, start, at, at + size)
    bucket.starts = bucket.present = bucket.offsets = 0
    if bucket.unsorted:
        sort_events(job, bucket)


@inline
def measure(spans: Span, count: int) -> tuple[int, int]:
    """The sum of the spans' lengths, and the union of their bits."""
    total = bits = 0
    for index in range(count):
        total += spans[index].end - spans[index].at
        bits |= spans[index].end - spans[index].at
    return total, bits


@helper
def join(job: Job, spans: Span, count: int, length_bits: int, target: int, ends: Int64s) -> None:
    """Copies the spans side by side, and notes where each ends."""
    base, safe, _ = source_of(job)
    source, in_place, size = source_in_place(job), count, 0
    while in_place and spans[in_place - 1].at >= safe:
        in_place -= 1
    for index in range(in_place):
        at, length = spans[index].at, spans[index].end - spans[index].at
        copy_contents(target + size, source, at, length, length_bits)
        size += length
        ends[index] = size
    for index in range(in_place, count):
        at, length = spans[index].at, spans[index].end - spans[index].at
        copy(target + size, base + at, length)
        size += length
        ends[index] = size


@helper
def check_overwritten(job: Job, parent: int, field_index: int, dropped: Bucket) -> None:
    """What a later field overwrites is dropped, but must be valid all the same."""
    field = job.fields[field_index]
    if field.skipped or dropped.count == 0:
        return
    if field.form == MESSAGE:
        column = add_column(job, parent, field_index)
        column.discarded = True
        column.count = dropped.count
        list_contents(job.pending, dropped)
        queue_messages(job, column, dropped)
    elif field.checks_utf8:
        check_text(job, parent, field_index, dropped)
