"""Finds every field of a set of messages and files it in its bucket.

Writers emit fields in order of number. So each common field first gets a pass over all messages
that takes it wherever it comes next, with no dispatch and few branches to mispredict. A pass
never fails: it leaves whatever looks unusual. `_step_through` then reads what is left, one field
at a time, in any order and with every check.
"""

from shardwire.kernels.decode.events import EVENT_SIZE, Bucket, Event, push, report, set_event
from shardwire.kernels.decode.wire import (
    MAX_VARINT,
    accepts,
    find_field,
    locate,
    read_field,
    read_group,
    source_of,
    unpacked_run_end,
    varint_size,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import choose, load_byte, load_word
from shardwire.kernels.scratch import columns_of, shrink_last, take
from shardwire.kernels.structs import address_of, view
from shardwire.kernels.tables import (
    FIXED32,
    FIXED64,
    GROUP_END,
    GROUP_START,
    LENGTH,
    MAX_MESSAGE_SIZE,
    NO_FAULT,
    NONE,
    TEXT,
    VARINT,
    Field,
    Job,
    Span,
    Type,
)

PROBES = 32  # messages sampled to tell whether a field is common; fewer get no passes at all


@inline
def scan(job: Job, parent: int, kind: Type, buckets: Bucket) -> None:
    column = columns_of(job)[parent]
    spans, count = view(Span, column.inputs), column.input_count
    fields = job.fields[kind.first_field]
    if count >= PROBES:
        for place in range(kind.field_count - 1):
            _take_common(job, spans, count, fields[place], buckets[place])
    _step_through(job, parent, kind, buckets)


@inline
def _take_common(job: Job, spans: Span, count: int, field: Field, bucket: Bucket) -> None:
    wire, tag, tag_size = field.wire, field.tag, field.tag_size
    is_list_of_numbers = field.repeated != 0 and field.form < TEXT
    if is_list_of_numbers and _is_common(job, spans, count, tag & ~7 | LENGTH, tag_size):
        wire, tag = LENGTH, tag & ~7 | LENGTH
    elif wire == GROUP_START or not _is_common(job, spans, count, tag, tag_size):
        return
    bucket.events = view(Event, take(job.work, count * EVENT_SIZE))
    bucket.capacity = count
    if wire != LENGTH and is_list_of_numbers:
        if wire == VARINT and tag_size == 1:
            bucket.count = _take_unpacked_runs(job, spans, count, tag, bucket.events)
    elif wire != LENGTH:
        bucket.count = _take_numbers(job, spans, count, tag, tag_size, bucket.events)
    elif field.repeated and not is_list_of_numbers:
        _take_repeated(job, spans, count, tag, tag_size, bucket)
    else:
        bucket.count = _take_delimited(job, spans, count, tag, tag_size, bucket.events)
    shrink_last(job.work, address_of(bucket.events), bucket.count * EVENT_SIZE)
    bucket.capacity = bucket.count


@inline
def _has_tag(address: int, tag: int, tag_size: int) -> bool:
    return load_word(address) & ((1 << 8 * tag_size) - 1) == tag


@helper
def _is_common(job: Job, spans: Span, count: int, tag: int, tag_size: int) -> bool:
    source = source_of(job)
    for probe in range(PROBES):
        span = spans[probe * (count // PROBES)]
        if _has_tag(locate(source, span.at), tag, tag_size) and span.at < span.end:
            return True
    return False


@helper
def _take_numbers(job: Job, spans: Span, count: int, tag: int, tag_size: int, events: Event) -> int:
    source = source_of(job)
    fixed_size = 8 if tag & 7 == FIXED64 else 4 if tag & 7 == FIXED32 else 0
    event = events
    for row in range(count):
        start = spans[row].at
        address = locate(source, start)
        size = fixed_size if fixed_size else varint_size(address + tag_size)
        stop = start + tag_size + size
        found = _has_tag(address, tag, tag_size) & (size <= MAX_VARINT) & (stop <= spans[row].end)
        set_event(event, row, start, start + tag_size, stop)
        event = event[found]
        spans[row].at = choose(found, stop, start)
    return (address_of(event) - address_of(events)) // EVENT_SIZE


@inline
def _contents(address: int, position: int, wanted: bool) -> tuple[int, int]:
    """The range that a length of one or two bytes announces. A longer one fits no message."""
    first = load_byte(address)
    if not (wanted & (first >= 0x80)):
        return position + 1, position + 1 + first
    second = load_byte(address + 1)
    return position + 2, position + 2 + ((first & 0x7F) | second << 7 if second < 0x80 else MAX_MESSAGE_SIZE)


@helper
def _take_delimited(job: Job, spans: Span, count: int, tag: int, tag_size: int, events: Event) -> int:
    source = source_of(job)
    event = events
    for row in range(count):
        start = spans[row].at
        address = locate(source, start)
        found = _has_tag(address, tag, tag_size)
        at, stop = _contents(address + tag_size, start + tag_size, found)
        found &= stop <= spans[row].end
        set_event(event, row, start, at, stop)
        event = event[found]
        spans[row].at = choose(found, stop, start)
    return (address_of(event) - address_of(events)) // EVENT_SIZE


@helper
def _take_repeated(job: Job, spans: Span, count: int, tag: int, tag_size: int, bucket: Bucket) -> None:
    source = source_of(job)
    events, taken, capacity = bucket.events, 0, bucket.capacity
    for row in range(count):
        start, end = spans[row].at, spans[row].end
        while start < end:
            address = locate(source, start)
            if not _has_tag(address, tag, tag_size):
                break
            at, stop = _contents(address + tag_size, start + tag_size, True)
            if stop > end:
                break
            if taken == capacity:  # The events are the last thing taken, so they grow in place.
                take(job.work, count * EVENT_SIZE)
                capacity += count
            set_event(events[taken], row, start, at, stop)
            taken += 1
            start = stop
        spans[row].at = start
    bucket.count = taken
    bucket.may_repeat = True


@helper
def _take_unpacked_runs(job: Job, spans: Span, count: int, tag: int, events: Event) -> int:
    source = source_of(job)
    event = events
    for row in range(count):
        start = spans[row].at
        stop = unpacked_run_end(source, start, spans[row].end, tag)
        set_event(event, row, start, start, stop)
        event = event[stop > start]
        spans[row].at = stop
    return (address_of(event) - address_of(events)) // EVENT_SIZE


@helper
def _step_through(job: Job, parent: int, kind: Type, buckets: Bucket) -> None:
    column = columns_of(job)[parent]
    spans, count = view(Span, column.inputs), column.input_count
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
                place, at, stop = unknown, start, following
            elif wire == VARINT and fields[place].repeated and at - start == 1:
                at = start
                stop = following = unpacked_run_end(source, stop, end, tag)
            push(job, buckets[place], row, start, at, stop)
            start = following
