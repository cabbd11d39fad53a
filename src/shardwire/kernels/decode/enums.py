"""Moves among the unknown fields what only looks like a declared one: undeclared values of enums, and extensions."""

from shardwire.kernels.decode.contents import check_text
from shardwire.kernels.decode.events import (
    HAS_TAG,
    Bucket,
    append,
    append_as_unknown,
    drain,
    is_unpacked_run,
)
from shardwire.kernels.decode.wire import locate, source_of, varint_size, varint_value
from shardwire.kernels.jit import helper
from shardwire.kernels.machine import load_byte
from shardwire.kernels.numbers import is_declared
from shardwire.kernels.structs import Bytes, view
from shardwire.kernels.tables import (
    LENGTH,
    MAX_VARINT,
    SMALL_ENUMS,
    Field,
    Job,
)


@helper
def is_declared_at(job: Job, field: Field, at: int, end: int) -> bool:
    return is_declared(field, (varint_value(locate(source_of(job), at), end - at) << 32) >> 32)


@helper
def filter_enum(job: Job, field: Field, bucket: Bucket, unknown: Bucket) -> None:
    """Moves the values that a closed enum does not declare among the unknown fields.

    A packed value has no tag of its own, so its `UnknownEvent` carries the field's number.
    """
    source = source_of(job)
    events, count = drain(bucket)
    for index in range(count):
        event = events[index]
        has_tags, at = is_unpacked_run(event), event.at
        is_packed = load_byte(job.base + event.start) & 7 == LENGTH
        while at < event.end:
            start = at if has_tags else event.start
            at += has_tags
            stop = at + varint_size(locate(source, at))
            is_broken = stop > event.end or stop - at > MAX_VARINT
            if is_broken:  # The sweep reports it.
                stop = event.end
            if is_broken or is_declared_at(job, field, at, stop):
                append(job, bucket, event.row, at - 1, at, stop)
            elif is_packed:
                append(job, unknown, event.row, at, field.number, stop)
            else:
                append(job, unknown, event.row, start, HAS_TAG, stop)
            at = stop


@helper
def filter_extension(job: Job, parent: int, field_index: int, bucket: Bucket, unknown: Bucket) -> None:
    check_text(job, parent, field_index, bucket)
    events, count = drain(bucket)
    for index in range(count):
        append_as_unknown(job, unknown, events[index])


@helper
def has_only_declared(field: Field, bucket: Bucket, rows: int) -> bool:
    """Whether that is sure of what a pass took."""
    if field.repeated:
        return False
    values, present, small_values, doubts = bucket.values, view(Bytes, bucket.present), field.small_enum_values, 0
    for row in range(rows):
        bit = values[row] if 0 <= values[row] < SMALL_ENUMS else SMALL_ENUMS
        doubts |= present[row] & ~(small_values >> bit)
    for row in range(rows if doubts else 0):
        if present[row] and not is_declared(field, (values[row] << 32) >> 32):
            return False
    return True
