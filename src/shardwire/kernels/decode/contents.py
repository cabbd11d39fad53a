"""Checks and queues the contents of events."""

from shardwire.kernels.decode.events import (
    Bucket,
    append,
    contents_of,
    report,
    sort_events,
    take_spans,
)
from shardwire.kernels.decode.wire import locate, source_of, varint_size
from shardwire.kernels.jit import helper
from shardwire.kernels.machine import copy, load_byte
from shardwire.kernels.scratch import add_column
from shardwire.kernels.structs import Int32s, address_of, view
from shardwire.kernels.tables import (
    BAD_UTF8,
    MAX_DEPTH,
    MESSAGE,
    SPAN_SIZE,
    TOO_DEEP,
    VARINT,
    Column,
    Field,
    Job,
)
from shardwire.kernels.utf8 import is_utf8


@helper
def check_text(job: Job, parent: int, field: int, bucket: Bucket) -> None:
    for index in range(bucket.count):
        event = bucket.events[index]
        if not is_utf8(job.base + event.at, job.base + event.end):
            report(job, event.start, BAD_UTF8, parent, field, 0, 0)


@helper
def queue_messages(job: Job, column: Column, bucket: Bucket) -> None:
    """Leaves the sub-messages' spans on their column, to be read when its turn comes."""
    events = bucket.events
    if column.depth > MAX_DEPTH:
        for index in range(bucket.count):
            report(job, events[index].start, TOO_DEEP, column.parent, column.field, 0, 0)
        return
    spans = take_spans(job, column, bucket.count)
    for index in range(bucket.count):
        copy(address_of(spans[index]), address_of(contents_of(events[index])), SPAN_SIZE)


@helper
def file_numbers(job: Job, field: Field, bucket: Bucket, rows: int) -> None:
    """Makes events of the values that a pass took, for the forms that need to know where each lies."""
    present, bucket.present = bucket.present, 0
    for row in range(rows if present else 0):
        if load_byte(present + row):
            start = view(Int32s, bucket.starts)[row]
            at = start + field.tag_size
            size = varint_size(locate(source_of(job), at)) if field.wire == VARINT else field.width
            append(job, bucket, row, start, at, at + size)
    if bucket.unsorted:
        sort_events(job, bucket)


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
        queue_messages(job, column, dropped)
    elif field.checks_utf8:
        check_text(job, parent, field_index, dropped)
