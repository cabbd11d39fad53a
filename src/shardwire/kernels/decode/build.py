"""Turns one field's bucket, in wire order, into its column."""

from shardwire.kernels.decode.contents import check_text, queue_messages
from shardwire.kernels.decode.events import HAS_TAG, Bucket, UnknownEvent, copy_event, measure, report
from shardwire.kernels.decode.sweep import build_varint_lists
from shardwire.kernels.decode.wire import MAX_TAG, copy_contents, locate, source_of, varint_value
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import copy, load_word, zero
from shardwire.kernels.numbers import keep_numbers, take_wide
from shardwire.kernels.scratch import add_column, take, take_zeros
from shardwire.kernels.structs import Bytes, Int32s, Int64s, address_of, view
from shardwire.kernels.tables import (
    INT32_SIZE,
    INT64_SIZE,
    MESSAGE,
    PARTIAL_ELEMENT,
    TEXT,
    UNKNOWN,
    VARINT,
    Column,
    Job,
)
from shardwire.kernels.utf8 import are_all_utf8
from shardwire.kernels.varints import write_varint


@inline
def build_column(job: Job, parent: int, field_index: int, bucket: Bucket) -> None:
    field = job.fields[field_index]
    column = add_column(job, parent, field_index)
    if field.form < TEXT and not field.repeated:
        _build_numbers(job, column, bucket)
        return
    if bucket.offsets:
        column.offsets, column.count = bucket.offsets, bucket.count
        if field.form == MESSAGE:
            queue_messages(job, column, bucket)
        return
    is_dense = bucket.count == column.rows and not bucket.may_repeat
    if field.tracks_presence and field.form != MESSAGE:
        _mark_present(job, column, bucket, is_dense)
    column.offsets = take(job.results, INT64_SIZE * (column.rows + 1))
    zero(column.offsets, INT64_SIZE if is_dense else INT64_SIZE * (column.rows + 1))
    offsets = view(Int64s, column.offsets)
    if field.form == MESSAGE:
        queue_messages(job, column, bucket)
        if field.repeated or not bucket.may_repeat:
            _count_events(column, bucket)
        else:
            _merge_messages(job, column, bucket)
    elif field.form < TEXT and field.wire == VARINT:
        build_varint_lists(job, column, bucket)
    elif field.form < TEXT:
        _build_fixed_lists(job, column, bucket)
    elif field.form == UNKNOWN:
        _build_unknown(job, column, bucket)
    elif field.repeated:
        _count_events(column, bucket)
    else:
        if bucket.may_repeat:
            _keep_last(job, column, bucket)
        _build_strings(job, column, bucket)
    if not is_dense:
        _carry_forward(offsets, column.rows)


@inline
def build_elements(job: Job, parent: int, field_index: int, bucket: Bucket) -> None:
    """The only child of a list of strings."""
    column = add_column(job, parent, field_index)
    column.offsets = take_zeros(job.results, INT64_SIZE * (column.rows + 1))
    for index in range(bucket.count):
        bucket.events[index].row = index
    _build_strings(job, column, bucket)


@inline
def _carry_forward(offsets: Int64s, rows: int) -> None:
    """Rows without events were left at 0: they end where the row before them does."""
    reached = 0
    for row in range(1, rows + 1):
        reached = max(reached, offsets[row])
        offsets[row] = reached


@inline
def _mark_present(job: Job, column: Column, bucket: Bucket, is_dense: bool) -> None:
    rows, events = column.rows, bucket.events
    column.present = take(job.results, rows)
    present = view(Bytes, column.present)
    for row in range(rows):
        present[row] = is_dense
    if not is_dense:
        for index in range(bucket.count):
            present[events[index].row] = True


@helper
def _build_numbers(job: Job, column: Column, bucket: Bucket) -> None:
    field, source, events, wide = job.fields[column.field], source_of(job), bucket.events, bucket.values
    if not bucket.present:
        wide = take_wide(job, field, column.rows)
        zero(address_of(wide), INT64_SIZE * column.rows)
    if field.tracks_presence:
        column.present = bucket.present if bucket.present else take_zeros(job.results, column.rows)
        for index in range(bucket.count):
            view(Bytes, column.present)[events[index].row] = True
    is_varint = field.wire == VARINT
    for index in range(bucket.count):
        event = events[index]
        address = locate(source, event.at)
        wide[event.row] = varint_value(address, event.end - event.at) if is_varint else load_word(address)
    keep_numbers(job, column, wide, column.rows)


@inline
def _count_events(column: Column, bucket: Bucket) -> None:
    offsets, events = view(Int64s, column.offsets), bucket.events
    for index in range(bucket.count):
        offsets[events[index].row + 1] = index + 1
    column.count = bucket.count


@inline
def _merge_messages(job: Job, column: Column, bucket: Bucket) -> None:
    """All occurrences of a singular message in one row make one child row."""
    column.owners = take(job.pending, INT32_SIZE * bucket.count)
    for index in range(bucket.count):
        row = bucket.events[index].row
        column.count += index == 0 or row != bucket.events[index - 1].row
        view(Int32s, column.owners)[index] = column.count - 1
        view(Int64s, column.offsets)[row + 1] = column.count
    if column.count == bucket.count:
        column.owners = 0


@helper
def _join(job: Job, column: Column, bucket: Bucket) -> None:
    """Copies the events' contents side by side. The offsets count bytes."""
    source, events, offsets = source_of(job), bucket.events, view(Int64s, column.offsets)
    total, length_bits = measure(bucket)
    data, size = take(job.results, total), 0
    for index in range(bucket.count):
        event = events[index]
        length = event.end - event.at
        copy_contents(data + size, source, event.at, length, length_bits)
        size += length
        offsets[event.row + 1] = size
    column.data = data
    column.count = size


@helper
def _build_strings(job: Job, column: Column, bucket: Bucket) -> None:
    _join(job, column, bucket)
    offsets = view(Int64s, column.offsets)
    if job.fields[column.field].checks_utf8 and not are_all_utf8(column.data, column.count, offsets, column.rows):
        check_text(job, column.parent, column.field, bucket)


@inline
def _keep_last(job: Job, column: Column, bucket: Bucket) -> None:
    if job.fields[column.field].checks_utf8:
        check_text(job, column.parent, column.field, bucket)
    events, kept = bucket.events, 0
    for index in range(bucket.count):
        if index + 1 == bucket.count or events[index].row != events[index + 1].row:
            if kept != index:
                copy_event(events[kept], events[index])
            kept += 1
    bucket.count = kept


@inline
def _build_fixed_lists(job: Job, column: Column, bucket: Bucket) -> None:
    for index in range(bucket.count):
        event = bucket.events[index]
        if (event.end - event.at) & (column.width - 1):
            report(job, event.end - 1, PARTIAL_ELEMENT, column.parent, column.field, 0, 0)
    _join(job, column, bucket)
    shift, offsets = 3 if column.width == 8 else 2, view(Int64s, column.offsets)
    for row in range(column.rows + 1):
        offsets[row] >>= shift
    column.count >>= shift


@inline
def _build_unknown(job: Job, column: Column, bucket: Bucket) -> None:
    """Like `_join`, but a value taken out of a packed run gets a tag: see `enums.filter_enum`."""
    events, offsets = view(UnknownEvent, address_of(bucket.events)), view(Int64s, column.offsets)
    most = 0
    for index in range(bucket.count):
        most += events[index].end - events[index].start + (0 if events[index].lost_number == HAS_TAG else MAX_TAG)
    column.data = target = take(job.results, most)
    for index in range(bucket.count):
        event = events[index]
        size = event.end - event.start
        if event.lost_number != HAS_TAG:
            target += write_varint(target, (event.lost_number << 3) | VARINT)
            target += write_varint(target, varint_value(locate(source_of(job), event.start), size))
        else:
            copy(target, job.base + event.start, size)
            target += size
        offsets[event.row + 1] = target - column.data
    column.count = target - column.data
