"""Turns one field's bucket, in wire order, into its column."""

from shardwire.kernels.decode.contents import check_text, file_taken, join, list_contents, measure, queue_messages
from shardwire.kernels.decode.events import HAS_TAG, Bucket, UnknownEvent, copy_event, report
from shardwire.kernels.decode.passes import carry_forward
from shardwire.kernels.decode.sweep import build_varint_lists
from shardwire.kernels.decode.wire import MAX_TAG, copy_contents, locate, source_of, varint_value
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import load_word, trailing_zeros, zero
from shardwire.kernels.numbers import keep_numbers, take_wide
from shardwire.kernels.scratch import add_column, columns_of, shrink_last, take, take_zeros
from shardwire.kernels.structs import Bytes, Int32s, Int64s, address_of, view
from shardwire.kernels.tables import (
    INT32_SIZE,
    INT64_SIZE,
    MAX_DEPTH,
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
    """But for a singular number, the bucket has either events or what a pass took."""
    field = job.fields[field_index]
    column = add_column(job, parent, field_index)
    if field.form < TEXT and not field.repeated:
        _build_numbers(job, column, bucket)
        return
    if field.form == UNKNOWN and bucket.count:
        file_taken(job, field, bucket, column.rows)  # The filters may have added to it.
        _build_unknown(job, column, bucket)
        return
    if bucket.count:
        _make_lists(job, column, bucket)
    if field.form == MESSAGE:
        _build_messages(job, column, bucket)
    elif field.form >= TEXT and field.repeated:
        column.offsets, column.count = bucket.offsets, bucket.span_count
    else:
        _build_contents(job, column, bucket)


@inline
def build_elements(job: Job, parent: int, field_index: int, bucket: Bucket) -> None:
    """The only child of a list of strings."""
    column = add_column(job, parent, field_index)
    column.offsets = take(job.results, INT64_SIZE * (column.rows + 1))
    _build_bytes(job, column, bucket, view(Int64s, column.offsets))


@helper
def _make_lists(job: Job, column: Column, bucket: Bucket) -> None:
    """Gives events the form of the lists that a pass takes."""
    field = job.fields[column.field]
    if bucket.may_repeat and not field.repeated and field.form != MESSAGE:
        _keep_last(job, column, bucket)
    list_contents(job.pending if field.form == MESSAGE else job.work, bucket)
    bucket.offsets = take_zeros(job.results, INT64_SIZE * (column.rows + 1))
    offsets, events = view(Int64s, bucket.offsets), bucket.events
    for index in range(bucket.count):
        offsets[events[index].row + 1] = index + 1
    carry_forward(offsets, column.rows)


@helper
def _build_messages(job: Job, column: Column, bucket: Bucket) -> None:
    field = job.fields[column.field]
    if column.depth > MAX_DEPTH and not bucket.count:
        file_taken(job, field, bucket, column.rows)
        _make_lists(job, column, bucket)
    if not bucket.offsets:
        _close_gaps(job, bucket)
    column.offsets, column.count = bucket.offsets, bucket.span_count
    queue_messages(job, column, bucket)
    if bucket.may_repeat and not field.repeated:
        _merge_messages(job, column, bucket)


@inline
def _close_gaps(job: Job, bucket: Bucket) -> None:
    """Makes lists of the slots, each of one span or none."""
    rows, spans, present = bucket.span_count, view(Int64s, address_of(bucket.spans)), view(Bytes, bucket.present)
    bucket.offsets = take(job.results, INT64_SIZE * (rows + 1))
    offsets, is_full = view(Int64s, bucket.offsets), 1
    for row in range(rows):
        is_full &= present[row]
    if is_full:
        for row in range(rows + 1):
            offsets[row] = row
        return
    count = offsets[0] = 0
    for row in range(rows):
        spans[count] = spans[row]
        count += present[row]
        offsets[row + 1] = count
    bucket.span_count = count


@helper
def _build_contents(job: Job, column: Column, bucket: Bucket) -> None:
    """A string, or a list of numbers."""
    field, by_row = job.fields[column.field], view(Int64s, bucket.offsets)
    column.offsets = bucket.offsets or take(job.results, INT64_SIZE * (column.rows + 1))
    by_span = view(Int64s, take(job.work, INT64_SIZE * (bucket.span_count + 1)) if bucket.offsets else column.offsets)
    is_listed = bucket.offsets != 0
    if field.tracks_presence:
        column.present = _filled_rows(job, by_row, column.rows) if is_listed else bucket.present
    if field.form < TEXT and field.wire == VARINT:
        build_varint_lists(job, column, bucket, by_span)
    else:
        _build_bytes(job, column, bucket, by_span)
    for row in range(column.rows + 1 if is_listed else 0):
        by_row[row] = by_span[by_row[row]]


@inline
def _filled_rows(job: Job, offsets: Int64s, rows: int) -> int:
    present = take(job.results, rows)
    for row in range(rows):
        view(Bytes, present)[row] = offsets[row + 1] > offsets[row]
    return present


@helper
def _build_bytes(job: Job, column: Column, bucket: Bucket, offsets: Int64s) -> None:
    """Text, bytes or numbers of a fixed width, with an offset for each span."""
    field, count = job.fields[column.field], bucket.span_count
    size, length_bits = measure(bucket.spans, count)
    column.data, column.count, offsets[0] = take(job.results, size), size, 0
    join(job, bucket.spans, count, length_bits, column.data, view(Int64s, address_of(offsets) + INT64_SIZE))
    rows = columns_of(job)[column.parent].rows if field.repeated and field.form >= TEXT else column.rows
    if field.checks_utf8 and not are_all_utf8(column.data, size, offsets, count):
        file_taken(job, field, bucket, rows)
        check_text(job, column.parent, column.field, bucket)
    if length_bits & (column.width - 1):
        file_taken(job, field, bucket, rows)
        _report_partial_numbers(job, column, bucket)
    if column.width > 1:
        shift = trailing_zeros(column.width)
        column.count >>= shift
        for index in range(count + 1):
            offsets[index] >>= shift


@inline
def _report_partial_numbers(job: Job, column: Column, bucket: Bucket) -> None:
    for index in range(bucket.count):
        event = bucket.events[index]
        if (event.end - event.at) & (column.width - 1):
            report(job, event.end - 1, PARTIAL_ELEMENT, column.parent, column.field, 0, 0)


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
def _merge_messages(job: Job, column: Column, bucket: Bucket) -> None:
    """All occurrences of a singular message in one row make one child row."""
    owners, offsets = view(Int32s, take(job.pending, INT32_SIZE * bucket.count)), view(Int64s, column.offsets)
    count = first = 0
    for row in range(column.rows):
        stop = offsets[row + 1]
        for index in range(first, stop):
            owners[index] = count
        count += stop > first
        offsets[row + 1], first = count, stop
    column.count = count
    column.owners = address_of(owners) if count < bucket.count else 0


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


@helper
def _build_unknown(job: Job, column: Column, bucket: Bucket) -> None:
    """Joins the events' bytes. A value taken out of a packed run gets a tag: see `enums.filter_enum`."""
    column.offsets = take_zeros(job.results, INT64_SIZE * (column.rows + 1))
    events, offsets = view(UnknownEvent, address_of(bucket.events)), view(Int64s, column.offsets)
    source, most, length_bits = source_of(job), 0, 0
    for index in range(bucket.count):
        most += events[index].end - events[index].start + MAX_TAG
        length_bits |= events[index].end - events[index].start
    column.data = data = target = take(job.results, most)
    for index in range(bucket.count):
        event = events[index]
        size = event.end - event.start
        if event.lost_number != HAS_TAG:
            target += write_varint(target, (event.lost_number << 3) | VARINT)
            target += write_varint(target, varint_value(locate(source, event.start), size))
        else:
            copy_contents(target, source, event.start, size, length_bits)
            target += size
        offsets[event.row + 1] = target - data
    column.count = target - data
    shrink_last(job.results, data, column.count)
    carry_forward(offsets, column.rows)
