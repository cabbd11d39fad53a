"""Between the 64 bits of a number on the wire and its place in a column."""

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import shift_right
from shardwire.kernels.scratch import take
from shardwire.kernels.structs import Bytes, Int32s, Int64s, address_of, view
from shardwire.kernels.tables import BOOL, INT64_SIZE, SIGNED, ZIGZAG, Column, Field, Job


@inline
def is_stored_as_read(field: Field) -> bool:
    return field.width == 8 and field.form != ZIGZAG


@inline
def take_wide(job: Job, field: Field, count: int) -> Int64s:
    """Room for up to `count` wire values, to be handed to `keep_numbers`."""
    return view(Int64s, take(job.results if is_stored_as_read(field) else job.work, INT64_SIZE * count))


@helper
def keep_numbers(job: Job, column: Column, wide: Int64s, count: int) -> None:
    field = job.fields[column.field]
    column.count = count
    if is_stored_as_read(field):
        column.data = address_of(wide)
        return
    column.data = take(job.results, field.width * count)
    narrow(field, wide, count, column.data)


@helper
def narrow(field: Field, wide: Int64s, count: int, target: int) -> None:
    """For a field that is not stored as read. May change the wire values."""
    if field.form == BOOL:
        for index in range(count):
            view(Bytes, target)[index] = wide[index] != 0
        return
    if field.form == ZIGZAG:
        kept_bits = -1 if field.width == 8 else 0xFFFFFFFF
        signed = view(Int64s, target) if field.width == 8 else wide
        for index in range(count):
            signed[index] = shift_right(wide[index] & kept_bits, 1) ^ -(wide[index] & 1)
    if field.width == 4:
        for index in range(count):
            view(Int32s, target)[index] = wide[index]


@helper
def widen(field: Field, data: int, count: int, wide: Int64s) -> None:
    """The inverse of `narrow`."""
    if field.width == 1:
        for index in range(count):
            wide[index] = view(Bytes, data)[index] != 0
    elif field.width == 4:
        kept_bits = -1 if field.form == SIGNED or field.form == ZIGZAG else 0xFFFFFFFF
        for index in range(count):
            wide[index] = view(Int32s, data)[index] & kept_bits
    if field.form == ZIGZAG:
        signed = view(Int64s, data) if field.width == 8 else wide
        for index in range(count):
            wide[index] = signed[index] << 1 ^ signed[index] >> 63


@inline
def is_declared(field: Field, value: int) -> bool:
    """Whether a closed enum has this value."""
    low, high = 0, field.enum_size - 1
    while low < high:
        middle = (low + high) >> 1
        if field.enum_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return field.enum_values[low] == value
