"""Decodes one block of rows, a level at a time: all messages at one path, then their children."""

from shardwire.kernels.decode.build import build_column, build_elements
from shardwire.kernels.decode.contents import file_taken
from shardwire.kernels.decode.enums import filter_enum, filter_extension, has_only_declared
from shardwire.kernels.decode.events import Bucket, new_buckets, report_row, sort_events, take_spans
from shardwire.kernels.decode.maps import filter_map, may_repeat_keys
from shardwire.kernels.decode.oneofs import may_have_several_members, settle_oneof
from shardwire.kernels.decode.scan import scan
from shardwire.kernels.decode.wire import copy_tail
from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.machine import copy
from shardwire.kernels.scratch import add_column, column_count, columns_of, release
from shardwire.kernels.structs import Int32s, address_of, view
from shardwire.kernels.tables import (
    BYTES,
    FAULT_SIZE,
    NONE,
    SPAN_SIZE,
    TEXT,
    Column,
    Fault,
    Field,
    Job,
    Type,
)


@kernel
def decode_block(address: int) -> int:
    """Fills the job's table of columns. Returns the number of bad rows, which are left empty."""
    job = view(Job, address)
    copy_tail(job)
    job.filters_maps = job.doubts_maps = False
    while True:
        bad_rows = _decode_good_rows(job)
        if job.filters_maps or not job.doubts_maps:
            return bad_rows
        job.filters_maps = True


@inline
def _decode_good_rows(job: Job) -> int:
    release(job.table)
    release(job.faults)
    release(job.pending)
    job.fault_of_row = 0
    bad_rows = 0
    while True:
        # Faults surface level by level, when a row is already spread over many columns. So the
        # block is read again without its bad rows. The first table stays, for the faults' paths.
        _add_root(job, bad_rows)
        index = job.root
        while index < column_count(job):
            if columns_of(job)[index].span_count:
                _decode_messages(job, index)
            index += 1
        if bad_rows or job.fault_of_row == 0:
            return bad_rows
        bad_rows = (job.faults.next - job.faults.start) // FAULT_SIZE


@inline
def _add_root(job: Job, bad_rows: int) -> None:
    release(job.results)
    job.root = column_count(job)
    root = add_column(job, NONE, 0)
    root.count = root.span_count = job.row_count
    root.spans = address_of(job.rows)
    if not (bad_rows or job.has_refused_rows):
        return
    spans = take_spans(job.pending, job.row_count)
    root.spans = address_of(spans)
    copy(root.spans, address_of(job.rows), SPAN_SIZE * job.row_count)
    if job.has_refused_rows:
        for row in range(job.row_count):
            if spans[row].at < 0:
                report_row(job, row, 0, -spans[row].at, job.root, NONE)
                spans[row].at = spans[row].end
    for index in range(bad_rows):
        span = spans[view(Fault, job.faults.start)[index].row]
        span.at = span.end


@inline
def _decode_messages(job: Job, index: int) -> None:
    column = columns_of(job)[index]
    kind = job.types[job.fields[column.field].child]
    fields = job.fields[kind.first_field]
    release(job.work)
    buckets = new_buckets(job, kind.field_count)
    scan(job, index, kind, buckets)
    for place in range(kind.field_count):
        if buckets[place].starts and (column.owners or _needs_events(job, fields[place], buckets[place], column.count)):
            file_taken(job, fields[place], buckets[place], column.span_count)
    if column.owners:
        _merge_rows(column, kind, buckets)
    unknown = buckets[kind.field_count - 1]
    for place in range(kind.field_count):  # Unknown fields come last, when nothing more can join them.
        field, bucket = fields[place], buckets[place]
        if bucket.unsorted:
            sort_events(job, bucket)
        if bucket.count and field.enum_size:
            filter_enum(job, field, bucket, unknown)
        elif bucket.count and field.is_map and job.filters_maps and not field.skipped:
            filter_map(job, index, kind.first_field + place, bucket, unknown)
        elif bucket.count and field.is_extension and not field.skipped:
            filter_extension(job, index, kind.first_field + place, bucket, unknown)
    for place in range(kind.field_count):
        if fields[place].leads_oneof and may_have_several_members(job, fields, place, buckets, column.count):
            settle_oneof(job, index, kind, place, buckets, column.count)
        if (buckets[place].count or buckets[place].starts) and not fields[place].skipped:
            build_column(job, index, kind.first_field + place, buckets[place])
    for child in range(column.first_child, column.first_child + column.child_count):
        field_index = columns_of(job)[child].field
        field = job.fields[field_index]
        if field.repeated and (field.form == TEXT or field.form == BYTES):
            build_elements(job, child, field_index, buckets[field_index - kind.first_field])
    if kind.is_map_entry and not job.filters_maps and job.fields[column.field].is_map:
        job.doubts_maps |= unknown.count > 0 or unknown.starts != 0 or may_repeat_keys(job, column)


@inline
def _needs_events(job: Job, field: Field, bucket: Bucket, rows: int) -> bool:
    """Whether what a pass took must be filtered, or put in order with other occurrences."""
    if field.is_extension or (field.is_map and job.filters_maps):
        return True
    if field.enum_size and not has_only_declared(field, bucket, rows):
        return True
    return bucket.count > 0 and (field.repeated != 0 or field.form >= TEXT)


@inline
def _merge_rows(column: Column, kind: Type, buckets: Bucket) -> None:
    """Events were filed by span. Here several spans are occurrences of one singular message."""
    owners = view(Int32s, column.owners)
    for place in range(kind.field_count):
        bucket = buckets[place]
        bucket.may_repeat = True
        for index in range(bucket.count):
            bucket.events[index].row = owners[bucket.events[index].row]
