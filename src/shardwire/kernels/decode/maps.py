"""Keeps the last entry for each key of a map."""

from ctypes import sizeof

from shardwire.kernels.decode.contents import check_overwritten
from shardwire.kernels.decode.enums import is_declared_at
from shardwire.kernels.decode.events import (
    Bucket,
    Event,
    append_as_unknown,
    append_event,
    drain,
    new_buckets,
)
from shardwire.kernels.decode.wire import accepts, find_field, locate, read_field, source_of, varint_value
from shardwire.kernels.hashing import hash_bytes, is_equal, mix
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import choose, leading_zeros, load_word
from shardwire.kernels.scratch import columns_of, take, take_zeros
from shardwire.kernels.structs import Int32s, Int64s, Struct, view
from shardwire.kernels.tables import (
    BOOL,
    INT32_SIZE,
    INT64_SIZE,
    LENGTH,
    NO_FAULT,
    NONE,
    VARINT,
    Column,
    Job,
    Type,
)


class _Key(Struct):
    """A number, or the size and position of a string."""

    value: int
    at: int
    is_foreign: int  # the entry holds an unknown field, which makes all of it unknown
    is_replaced: int


_KEY_SIZE = sizeof(_Key)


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
            if field.enum_size and not is_declared_at(job, field, at, stop):
                key.is_foreign = True
        elif field.wire == LENGTH:
            key.value, key.at = stop - at, at
        else:
            value = varint_value(address, stop - at) if field.wire == VARINT else load_word(address)
            key.value = int(value != 0) if field.form == BOOL else value << (64 - 8 * field.width)
        start = stop


@inline
def _hash(job: Job, row: int, key: _Key) -> int:
    return hash_bytes(
        mix(job.work.start + row) ^ key.value, mix(job.work.end), job.base + key.at, key.value if key.at else 0
    )


@inline
def _is_same(job: Job, one: _Key, other: _Key) -> bool:
    return one.value == other.value and is_equal(job.base + one.at, job.base + other.at, one.value if one.at else 0)


@helper
def filter_map(job: Job, parent: int, field_index: int, bucket: Bucket, unknown: Bucket) -> None:
    kind = job.types[job.fields[field_index].child]
    entries, count = drain(bucket)
    keys = view(_Key, take_zeros(job.work, _KEY_SIZE * count))
    mask = _slot_mask(count)
    slots = view(Int32s, take_zeros(job.work, INT32_SIZE * (mask + 1)))  # entries, counted from 1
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
            append_as_unknown(job, unknown, entry)
        append_event(job, dropped if key.is_foreign or key.is_replaced else bucket, entry)
    check_overwritten(job, parent, field_index, dropped)


@helper
def may_repeat_keys(job: Job, entries: Column) -> bool:
    """Of entries that were taken as they came: whether two in one map may have the same key."""
    offsets, longest = view(Int64s, entries.offsets), 0
    for row in range(entries.rows):
        longest = max(longest, offsets[row + 1] - offsets[row])
    if longest < 2:
        return False
    keys = columns_of(job)[entries.first_child]
    if entries.child_count == 0 or job.fields[keys.field].number != 1:
        return True
    mask = _slot_mask(2 * longest + 32)
    slots = view(Int32s, take_zeros(job.work, INT32_SIZE * (mask + 1)))  # entries, counted from 1
    hashes, seed = view(Int64s, take(job.work, INT64_SIZE * entries.count)), mix(job.work.start)
    for row in range(entries.rows):
        first, stop = offsets[row], offsets[row + 1]
        for index in range(first, stop if stop - first > 1 else first):
            hashes[index] = hashed = _hash_of_stored(keys, index, seed)
            slot = hashed & mask
            while slots[slot] > first:  # What earlier rows left counts as empty.
                if hashes[slots[slot] - 1] == hashed:
                    return True
                slot = (slot + 1) & mask
            slots[slot] = index + 1
    return False


@inline
def _hash_of_stored(keys: Column, index: int, seed: int) -> int:
    """The column lies in a region, whose slack may be read."""
    address, size = keys.data + keys.width * index, keys.width
    if keys.offsets:
        offsets = view(Int64s, keys.offsets)
        address, size = keys.data + offsets[index], offsets[index + 1] - offsets[index]
    if size > 2 * INT64_SIZE:
        return hash_bytes(seed, mix(seed), address, size)
    head = load_word(address) & choose(size < INT64_SIZE, (1 << (8 * size & 63)) - 1, -1)
    tail = choose(size > INT64_SIZE, load_word(address + max(size - INT64_SIZE, 0)), 0)
    return mix(mix(seed ^ head) + tail + size)


@inline
def _slot_mask(count: int) -> int:
    """For a table of at least twice as many slots."""
    return (4 << (63 - leading_zeros(count | 1))) - 1
