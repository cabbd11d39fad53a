"""Takes one field from all messages at once, eight messages at a time, wherever it comes next.

Writers emit fields in order of number, so one pass for each common field reads nearly everything,
with no dispatch and few branches to mispredict. A pass never fails: it leaves whatever looks unusual.
"""

from shardwire.kernels.decode.events import EVENT_SIZE, Bucket, Event, contents_of, copy_event, set_event
from shardwire.kernels.decode.wire import (
    AHEAD,
    PAIR_SIZE,
    locate,
    read_field,
    read_varints,
    source_of,
    unpacked_run_end,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import (
    WIDTH,
    Lanes,
    append_pairs,
    counting_from,
    load_of_pairs,
    load_words,
    low_half,
    padded,
    spread,
    store_bytes,
    store_int32s,
    store_words,
    true_bits,
    where,
)
from shardwire.kernels.machine import copy, load_word, zero
from shardwire.kernels.numbers import take_wide
from shardwire.kernels.scratch import shrink_last, take, take_zeros
from shardwire.kernels.structs import Int64s, address_of, view
from shardwire.kernels.tables import (
    GROUP_START,
    INT32_SIZE,
    INT64_SIZE,
    LENGTH,
    NO_FAULT,
    SPAN_SIZE,
    TEXT,
    VARINT,
    Field,
    Job,
    Span,
)

PROBES = 32  # messages sampled to tell whether a field is common; fewer get no passes at all


@inline
def take_if_common(job: Job, spans: Span, count: int, field: Field, bucket: Bucket) -> None:
    wire, tag, tag_size = field.wire, field.tag, field.tag_size
    is_list_of_numbers = field.repeated != 0 and field.form < TEXT
    if is_list_of_numbers and _is_common(job, spans, count, (tag & ~7) | LENGTH, tag_size):
        wire, tag = LENGTH, (tag & ~7) | LENGTH
    elif wire == GROUP_START or not _is_common(job, spans, count, tag, tag_size):
        return
    if wire != LENGTH and not is_list_of_numbers:
        _take_numbers(job, spans, count, field, bucket)
        return
    # The rows that may have more elements of a list, each with its unread bytes as contents.
    queue = take(job.work, (count + 2 * WIDTH) * EVENT_SIZE) if field.repeated and not is_list_of_numbers else 0
    bucket.events = view(Event, take(job.work, (count + 2 * WIDTH) * EVENT_SIZE))
    if wire == LENGTH:
        waiting = _take_delimited(job, spans, count, tag, tag_size, bucket, queue)
        firsts = bucket.count
        if waiting:
            _take_repeats(job, view(Event, queue), waiting, tag, tag_size, bucket)
        if bucket.count > firsts:
            _order_by_row(job, spans, count, bucket, firsts)
    elif wire == VARINT and tag_size == 1:
        bucket.count = _take_unpacked_runs(job, spans, count, tag, bucket.events)
    shrink_last(job.work, address_of(bucket.events), bucket.count * EVENT_SIZE)
    bucket.capacity = bucket.count


@inline
def _tag_mask(tag_size: int) -> int:
    return (1 << (8 * tag_size)) - 1


@helper
def _is_common(job: Job, spans: Span, count: int, tag: int, tag_size: int) -> bool:
    source = source_of(job)
    for probe in range(PROBES):
        span = spans[probe * (count // PROBES)]
        if load_word(locate(source, span.at)) & _tag_mask(tag_size) == tag and span.at < span.end:
            return True
    return False


@inline
def _look_ahead(job: Job, spans: Span, step: int, count: int, size: int) -> int:
    """Copies the first `size` bytes of some spans side by side, and returns for how many.

    A vector gather would stall the arithmetic that depends on it.
    """
    source, ahead, count = source_of(job), job.ahead, min(padded(count), AHEAD)
    for index in range(count):
        copy(ahead + size * index, locate(source, spans[step * index].at), size)
    return count


@helper
def _take_numbers(job: Job, spans: Span, count: int, field: Field, bucket: Bucket) -> None:
    """Files no events: the values go straight to their rows."""
    tag, tag_size, ahead = field.tag, field.tag_size, job.ahead
    fixed_size = 0 if field.wire == VARINT else field.width
    bucket.values = values = take_wide(job, field, padded(count))
    bucket.present = present = take(job.results if field.tracks_presence else job.work, padded(count))
    bucket.starts = starts = take(job.work, INT32_SIZE * padded(count))
    for first in range(0, count, AHEAD):
        for index in range(0, _look_ahead(job, spans[first], 1, count - first, PAIR_SIZE), WIDTH):
            row = first + index
            head = load_of_pairs(ahead + PAIR_SIZE * index, 0)  # bytes 0-7 of each message
            tail = load_of_pairs(ahead + PAIR_SIZE * index, 1)  # bytes 8-15
            tag_bits = 8 * tag_size
            value = (head >> tag_bits) | (tail << (64 - tag_bits))  # the 8 bytes after the tag
            value_size = spread(fixed_size)
            if not fixed_size:
                value, value_size = read_varints(value, tail >> tag_bits)
            field_size = value_size + tag_size

            span = load_words(address_of(spans[row]))  # `at` in the low half, `end` in the high
            has_tag = (head & _tag_mask(tag_size)) == tag
            fits = (low_half(span) + field_size) <= (span >> 32)
            found = has_tag & fits  # all ones or zero, so `x & found` keeps or clears x

            store_words(address_of(values) + INT64_SIZE * row, value & found)
            store_bytes(present + row, found & 1)
            store_int32s(starts + INT32_SIZE * row, span)
            store_words(address_of(spans[row]), span + (field_size & found))  # moves `at` on


@inline
def _file_delimited(
    words: Lanes, tag: int, tag_size: int, rows: Lanes, unread: Lanes, target: int, queue: int
) -> tuple[Lanes, int, int]:
    """Files the fields that come next, if they have this tag and a length of up to three bytes.

    Returns what is then unread, and the next addresses for an event and in the queue, if there is one.
    """
    start, end = low_half(unread), unread >> 32
    found = (words & _tag_mask(tag_size)) == tag
    prefix = words >> (8 * tag_size)
    at = start + (tag_size + 1)
    length = prefix & 0x7F
    if true_bits(found & (prefix << 56)):  # Some length has more than one byte.
        has_second = (prefix & 0x80) != 0
        has_third = (prefix & 0x8080) == 0x8080
        at -= has_second + has_third  # A truth is -1.
        length |= (prefix >> 1) & 0x3F80 & has_second
        length |= (prefix >> 2) & 0x1FC000 & has_third
        found &= (prefix & 0x808080) != 0x808080
    stop = at + length
    found &= stop <= end
    unread = where(found, unread - start + stop, unread)
    if queue:
        queue = append_pairs(queue, found & (stop < end), rows, unread)
    return unread, append_pairs(target, found, rows | (start << 32), at | (stop << 32)), queue


@helper
def _take_delimited(job: Job, spans: Span, count: int, tag: int, tag_size: int, bucket: Bucket, queue: int) -> int:
    """Takes one occurrence from each message. Returns how many rows it queued."""
    target, last, ahead = address_of(bucket.events), queue, job.ahead
    for first in range(0, count, AHEAD):
        for index in range(0, _look_ahead(job, spans[first], 1, count - first, INT64_SIZE), WIDTH):
            words, place = load_words(ahead + INT64_SIZE * index), address_of(spans[first + index])
            rows = counting_from(first + index)
            unread, target, last = _file_delimited(words, tag, tag_size, rows, load_words(place), target, last)
            store_words(place, unread)
    bucket.count = (target - address_of(bucket.events)) // EVENT_SIZE
    return (last - queue) // EVENT_SIZE


@helper
def _take_repeats(job: Job, queue: Event, waiting: int, tag: int, tag_size: int, bucket: Bucket) -> None:
    """Takes the second element of every list, then the third, and so on, from ever fewer rows."""
    source, target, ahead = source_of(job), address_of(bucket.events[bucket.count]), job.ahead
    while waiting >= WIDTH:
        zero(address_of(queue[waiting]), WIDTH * EVENT_SIZE)
        _extend(job, target, waiting + WIDTH)
        last = address_of(queue)
        for first in range(0, waiting, AHEAD):
            for index in range(
                0,
                _look_ahead(job, contents_of(queue[first]), EVENT_SIZE // SPAN_SIZE, waiting - first, INT64_SIZE),
                WIDTH,
            ):
                words, place = load_words(ahead + INT64_SIZE * index), address_of(queue[first + index])
                rows, unread = load_of_pairs(place, 0), load_of_pairs(place, 1)
                _, target, last = _file_delimited(words, tag, tag_size, rows, unread, target, last)
        waiting = (last - address_of(queue)) // EVENT_SIZE
    for index in range(waiting):  # The longest few lists, one by one.
        row, start, end = queue[index].row, queue[index].at, queue[index].end
        while start < end and load_word(locate(source, start)) & _tag_mask(tag_size) == tag:
            cause, _, at, stop = read_field(source, start, end)
            if cause != NO_FAULT:
                break
            _extend(job, target, 1)
            set_event(view(Event, target), row, start, at, stop)
            start, target = stop, target + EVENT_SIZE
    bucket.count = (target - address_of(bucket.events)) // EVENT_SIZE


@inline
def _extend(job: Job, target: int, count: int) -> None:
    """The events are the last thing taken, so they grow in place."""
    take(job.work, max(target + count * EVENT_SIZE - job.work.next, 0))


@helper
def _order_by_row(job: Job, spans: Span, count: int, bucket: Bucket, firsts: int) -> None:
    """A counting sort. The first `firsts` events are each the first of their row."""
    found, total, bucket.may_repeat = bucket.events, bucket.count, True
    bucket.offsets = take_zeros(job.results, INT64_SIZE * (count + 2))
    offsets = view(Int64s, bucket.offsets)
    for index in range(firsts):
        offsets[found[index].row + 2] = 1
    for index in range(firsts, total):
        row = found[index].row
        offsets[row + 2] += 1
        spans[row].at = found[index].end
    reached = 0
    for row in range(2, count + 1):
        reached += offsets[row]
        offsets[row] = reached
    bucket.events = events = view(Event, take(job.work, total * EVENT_SIZE))
    for index in range(total):  # Each row's start moves on to its end.
        row = found[index].row
        place = offsets[row + 1]
        offsets[row + 1] = place + 1
        copy_event(events[place], found[index])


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
