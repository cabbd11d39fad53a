"""Occurrences of fields, sorted into one bucket per field, and the faults met on the way."""

from ctypes import sizeof

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import choose, copy
from shardwire.kernels.scratch import take, take_zeros
from shardwire.kernels.structs import Int32, Int32s, Int64s, Struct, address_of, view
from shardwire.kernels.tables import FAULT_SIZE, INT32_SIZE, SPAN_SIZE, Fault, Job, Region, Span


class Event(Struct):
    """One occurrence of a declared field. A run of unpacked varints is one event, whose contents include the tags."""

    row: Int32
    start: Int32  # of the tag
    at: Int32  # of the contents
    end: Int32


class UnknownEvent(Struct):
    """What the bucket of unknown fields holds, laid out like an `Event`: bytes to keep as they are."""

    row: Int32
    start: Int32
    lost_number: Int32  # of its field, if it is a value out of a packed list and so has no tag; or else `HAS_TAG`
    end: Int32


HAS_TAG = 0


class Bucket(Struct):
    events: Event
    count: int
    capacity: int
    unsorted: int
    may_repeat: int  # a row may have several events

    # What a pass took, which in each row comes before any event. It has a slot for each row, or a list.
    starts: int  # the address of each row's first tag as int32, or 0 if there was no pass
    present: int  # for slots: the address of a byte for each row
    values: Int64s  # for slots of numbers
    spans: Span  # the contents of any other slots, or of the lists' elements, in wire order
    span_count: int
    offsets: int  # for lists: the address of each row's range of spans
    has_tags: int  # The spans are runs of unpacked varints.


EVENT_SIZE, BUCKET_SIZE = sizeof(Event), sizeof(Bucket)


@inline
def set_event(event: Event, row: int, start: int, at: int, end: int) -> None:
    event.row = row
    event.start = start
    event.at = at
    event.end = end


@inline
def is_unpacked_run(event: Event) -> bool:
    return event.at == event.start


@inline
def copy_event(target: Event, source: Event) -> None:
    copy(address_of(target), address_of(source), EVENT_SIZE)


@helper
def make_room(job: Job, bucket: Bucket, extra: int) -> None:
    is_last = bucket.count and address_of(bucket.events[bucket.count]) == job.work.next
    bucket.capacity = 2 * bucket.count + extra
    if is_last:
        take(job.work, (bucket.count + extra) * EVENT_SIZE)
        return
    events = take(job.work, bucket.capacity * EVENT_SIZE)
    copy(events, address_of(bucket.events), bucket.count * EVENT_SIZE)
    bucket.events = view(Event, events)


@inline
def push(job: Job, bucket: Bucket, row: int, start: int, at: int, end: int) -> None:
    count = bucket.count
    if count == bucket.capacity:
        make_room(job, bucket, 8)
    if count:
        last = bucket.events[count - 1]
        bucket.unsorted |= last.start > start
        bucket.may_repeat |= last.row >= row
    set_event(bucket.events[count], row, start, at, end)
    bucket.count = count + 1


@helper
def append(job: Job, bucket: Bucket, row: int, start: int, at: int, end: int) -> None:
    """`push`, for callers off the hot path."""
    push(job, bucket, row, start, at, end)


@inline
def append_event(job: Job, bucket: Bucket, event: Event) -> None:
    append(job, bucket, event.row, event.start, event.at, event.end)


@inline
def append_as_unknown(job: Job, unknown: Bucket, event: Event) -> None:
    append(job, unknown, event.row, event.start, HAS_TAG, event.end)


@helper
def drain(bucket: Bucket) -> tuple[Event, int]:
    """Empties a bucket and returns what it held, so that the events to keep can be put back."""
    count = bucket.count
    bucket.count = bucket.capacity = 0
    return bucket.events, count


@inline
def take_spans(region: Region, count: int) -> Span:
    return view(Span, take(region, SPAN_SIZE * count))


@helper
def new_buckets(job: Job, count: int) -> Bucket:
    return view(Bucket, take_zeros(job.work, count * BUCKET_SIZE))


@helper
def sort_events(job: Job, bucket: Bucket) -> None:
    """Restores wire order, which is also row order, by merging the few sorted stretches."""
    count = bucket.count
    events, merged = bucket.events, view(Event, take(job.work, count * EVENT_SIZE))
    while bucket.unsorted:
        bucket.unsorted = False
        done = 0
        while done < count:
            bucket.unsorted = done > 0
            middle = _stretch_end(events, done, count)
            stop = _stretch_end(events, middle, count)
            left, right = done, middle
            for place in range(done, stop):
                # Branch-free, as the two often take turns at random. An event past the last lies in the region.
                is_left = (right == stop) | ((left < middle) & (events[left].start < events[right].start))
                copy_event(merged[place], events[choose(is_left, left, right)])
                left, right = left + is_left, right + (1 - is_left)
            done = stop
        events, merged = merged, events
    bucket.events = events
    bucket.capacity = count


@inline
def _stretch_end(events: Event, first: int, count: int) -> int:
    stop = min(first + 1, count)
    while stop < count and events[stop - 1].start <= events[stop].start:
        stop += 1
    return stop


@helper
def report_row(job: Job, row: int, offset: int, cause: int, column: int, field: int) -> Fault:
    """Keeps the earliest fault of each row. Returns its record, which may be an older one."""
    if job.fault_of_row == 0:
        job.fault_of_row = take_zeros(job.pending, INT32_SIZE * job.row_count)
    numbers = view(Int32s, job.fault_of_row)  # counted from 1
    if numbers[row] == 0:
        view(Fault, take_zeros(job.faults, FAULT_SIZE)).offset = offset + 1
        numbers[row] = (job.faults.next - job.faults.start) // FAULT_SIZE
    fault = view(Fault, job.faults.start)[numbers[row] - 1]
    if offset < fault.offset:
        fault.row = row
        fault.offset = offset
        fault.cause = cause
        fault.column = column
        fault.field = field
    return fault


@helper
def report(job: Job, position: int, cause: int, column: int, field: int, declared: int, available: int) -> None:
    """Blames the row that holds the byte at `position`."""
    low, high = 0, job.row_count - 1
    while low < high:
        middle = (low + high) >> 1
        if job.rows[middle].end <= position:
            low = middle + 1
        else:
            high = middle
    offset = position - job.rows[low].at
    fault = report_row(job, low, offset, cause, column, field)
    if fault.offset == offset:
        fault.declared = declared
        fault.available = available
