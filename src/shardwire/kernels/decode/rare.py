"""The forms that take events back out of their buckets: oneofs, closed enums, maps and extensions.

What a later field overwrites is dropped, but must be valid all the same.
"""

from shardwire.kernels.decode.events import (
    Bucket,
    Event,
    append,
    contents_of,
    new_buckets,
    report,
    sort_events,
    take_spans,
)
from shardwire.kernels.decode.wire import (
    MAX_VARINT,
    accepts,
    find_field,
    locate,
    read_field,
    source_of,
    varint_size,
    varint_value,
)
from shardwire.kernels.hashing import hash_bytes, is_equal, mix
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import copy, load_byte, load_word
from shardwire.kernels.numbers import is_declared
from shardwire.kernels.scratch import add_column, take_zeros
from shardwire.kernels.structs import Bytes, Int32, Int32s, Struct, address_of, view
from shardwire.kernels.tables import (
    BAD_UTF8,
    BOOL,
    LENGTH,
    MAX_DEPTH,
    MESSAGE,
    NO_FAULT,
    NONE,
    SPAN_SIZE,
    TOO_DEEP,
    VARINT,
    Column,
    Field,
    Job,
    Type,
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
def _check_overwritten(job: Job, parent: int, field_index: int, dropped: Bucket) -> None:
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


@helper
def _drain(bucket: Bucket) -> tuple[Event, int]:
    """Empties a bucket and returns what it held, so that the events to keep can be put back."""
    count = bucket.count
    bucket.count = bucket.capacity = 0
    return bucket.events, count


@inline
def _put(job: Job, bucket: Bucket, event: Event) -> None:
    append(job, bucket, event.row, event.start, event.at, event.end)


@inline
def _put_unknown(job: Job, unknown: Bucket, event: Event) -> None:
    append(job, unknown, event.row, event.start, event.start, event.end)


class _Race(Struct):
    """The members of a oneof in one row. Positions are counted from 1, so that 0 is none."""

    winner: Int32
    latest: Int32
    latest_loser: Int32


@inline
def has_rivals(job: Job, fields: Field, leader: int, buckets: Bucket, rows: int) -> bool:
    """Whether a row may have more than one member of the oneof."""
    members, place = 0, leader
    while place != NONE:
        members += buckets[place].count > 0 or buckets[place].present != 0
        place = fields[place].next_in_oneof
    if members < 2:
        return False
    seen, clash, place = view(Bytes, take_zeros(job.work, rows)), 0, leader
    while place != NONE:
        events, present = buckets[place].events, view(Bytes, buckets[place].present)
        for row in range(rows if buckets[place].present else 0):
            clash |= seen[row] & present[row]
            seen[row] |= present[row]
        for index in range(buckets[place].count):
            row = events[index].row
            clash |= seen[row]
            seen[row] = True
        place = fields[place].next_in_oneof
    return clash != 0


@helper
def settle_oneof(job: Job, parent: int, kind: Type, leader: int, buckets: Bucket, rows: int) -> None:
    """Keeps, of the member seen last, the occurrences that no other member follows."""
    fields = job.fields[kind.first_field]
    races, place = view(_Race, take_zeros(job.work, 12 * rows)), leader
    while place != NONE:
        file_numbers(job, fields[place], buckets[place], rows)
        for index in range(buckets[place].count):
            event = buckets[place].events[index]
            race, position = races[event.row], event.start + 1
            if race.winner != place:
                race.latest_loser = max(race.latest_loser, min(race.latest, position))
            if position > race.latest:
                race.winner = place
                race.latest = position
        place = fields[place].next_in_oneof
    place = leader
    while place != NONE:
        dropped = new_buckets(job, 1)
        events, count = _drain(buckets[place])
        for index in range(count):
            race = races[events[index].row]
            stays = race.winner == place and events[index].start >= race.latest_loser
            _put(job, buckets[place] if stays else dropped, events[index])
        _check_overwritten(job, parent, kind.first_field + place, dropped)
        place = fields[place].next_in_oneof


@helper
def _is_declared(job: Job, field: Field, at: int, end: int) -> bool:
    return is_declared(field, varint_value(locate(source_of(job), at), end - at) << 32 >> 32)


@helper
def sift_enum(job: Job, field: Field, bucket: Bucket, unknown: Bucket) -> None:
    """Moves the values that a closed enum does not declare among the unknown fields.

    A packed value has no tag of its own, so its event carries minus the field's number in `at`.
    """
    source = source_of(job)
    events, count = _drain(bucket)
    for index in range(count):
        event = events[index]
        has_tags, at = event.at == event.start, event.at
        is_packed = load_byte(job.base + event.start) & 7 == LENGTH
        while at < event.end:
            start = at if has_tags else event.start
            at += has_tags
            stop = at + varint_size(locate(source, at))
            is_broken = stop > event.end or stop - at > MAX_VARINT
            if is_broken:  # The sweep reports it.
                stop = event.end
            if is_broken or _is_declared(job, field, at, stop):
                append(job, bucket, event.row, at - 1, at, stop)
            elif is_packed:
                append(job, unknown, event.row, at, -field.number, stop)
            else:
                append(job, unknown, event.row, start, start, stop)
            at = stop


@helper
def sift_extension(job: Job, parent: int, field_index: int, bucket: Bucket, unknown: Bucket) -> None:
    check_text(job, parent, field_index, bucket)
    events, count = _drain(bucket)
    for index in range(count):
        _put_unknown(job, unknown, events[index])


class _Key(Struct):
    """A number, or the size and position of a string."""

    value: int
    at: int
    is_foreign: int  # the entry holds an unknown field, which makes all of it unknown
    is_replaced: int


@helper
def _read_key(job: Job, kind: Type, entry: Event, key: _Key) -> None:
    source, fields = source_of(job), job.fields[kind.first_field]
    start = entry.at
    while start < entry.end:
        cause, tag, at, stop = read_field(source, start, entry.end)
        place = find_field(kind, fields, tag >> 3)
        if cause != NO_FAULT or place == NONE or not accepts(fields[place], tag & 7):
            key.is_foreign = True  # A fault is reported when the dropped entry is checked.
            return
        field, address = fields[place], locate(source, at)
        if place == 1:
            if field.enum_size and not _is_declared(job, field, at, stop):
                key.is_foreign = True
        elif field.wire == LENGTH:
            key.value, key.at = stop - at, at
        else:
            value = varint_value(address, stop - at) if field.wire == VARINT else load_word(address)
            key.value = int(value != 0) if field.form == BOOL else value << 64 - 8 * field.width
        start = stop


@inline
def _hash(job: Job, row: int, key: _Key) -> int:
    return hash_bytes(mix(job.work.start + row) ^ key.value, job.base + key.at, key.value if key.at else 0)


@inline
def _is_same(job: Job, one: _Key, other: _Key) -> bool:
    return one.value == other.value and is_equal(job.base + one.at, job.base + other.at, one.value if one.at else 0)


@helper
def sift_map(job: Job, parent: int, field_index: int, bucket: Bucket, unknown: Bucket) -> None:
    """Keeps the last entry for each key."""
    kind = job.types[job.fields[field_index].child]
    entries, count = _drain(bucket)
    keys = view(_Key, take_zeros(job.work, 32 * count))
    mask = 3
    while mask < 2 * count:
        mask = 2 * mask + 1
    slots = view(Int32s, take_zeros(job.work, 4 * (mask + 1)))  # entries, counted from 1
    for index in range(count):
        _read_key(job, kind, entries[index], keys[index])
        if keys[index].is_foreign:
            continue
        row = entries[index].row
        slot = _hash(job, row, keys[index]) & mask
        while slots[slot]:
            earlier = slots[slot] - 1
            if entries[earlier].row == row and _is_same(job, keys[earlier], keys[index]):
                keys[earlier].is_replaced = True
                break
            slot = (slot + 1) & mask
        slots[slot] = index + 1
    dropped = new_buckets(job, 1)
    for index in range(count):
        entry, key = entries[index], keys[index]
        if key.is_foreign:
            _put_unknown(job, unknown, entry)
        _put(job, dropped if key.is_foreign or key.is_replaced else bucket, entry)
    _check_overwritten(job, parent, field_index, dropped)
