"""Loops over a column of strings, given as the addresses of its bytes and its int64 offsets."""

from shardwire.kernels import cpython
from shardwire.kernels.hashing import is_equal
from shardwire.kernels.jit import inline, kernel, kernel_with_gil
from shardwire.kernels.machine import LINE, copy, prefetch
from shardwire.kernels.structs import Bytes, Int64s, Struct, offset_of, view
from shardwire.kernels.utf8 import are_all_utf8, is_utf8

_COMPARED_AT_ONCE = 1 << 14


@inline
def new_string(address: int, size: int, is_text: bool) -> int:
    if is_text:
        text = cpython.new_str(address, size, 0)
        if text:
            return text
        cpython.clear_error()  # A proto2 string may hold any bytes.
    return cpython.new_bytes(address, size)


@kernel_with_gil
def append_strings(a_list: int, data: int, offsets: int, count: int, is_text: bool) -> None:
    ends = view(Int64s, offsets)
    for row in range(count):
        item = new_string(data + ends[row], ends[row + 1] - ends[row], is_text)
        failed = item == 0 or cpython.list_append(a_list, item) != 0
        cpython.drop(item)
        if failed:
            cpython.clear_error()
            raise MemoryError


@kernel
def mark_not_utf8(marks: int, data: int, offsets: int, count: int) -> bool:
    """Returns whether there is any such row. Only then does it set a byte for each."""
    ends = view(Int64s, offsets)
    if are_all_utf8(data, ends[count], ends, count):
        return False
    for row in range(count):
        view(Bytes, marks)[row] = not is_utf8(data + ends[row], data + ends[row + 1])
    return True


@kernel
def compare_rows(equal: int, data: int, offsets: int, other: int, other_offsets: int, step: int, count: int) -> None:
    """Sets a byte for each row. With a `step` of 0, all are held against the other column's first."""
    ends, other_ends = view(Int64s, offsets), view(Int64s, other_offsets)
    for row in range(count):
        start, other_start = ends[row], other_ends[step * row]
        size = ends[row + 1] - start
        is_as_long = size == other_ends[step * row + 1] - other_start
        view(Bytes, equal)[row] = is_as_long and is_equal(data + start, other + other_start, size)


@kernel
def are_same_bytes(one: int, other: int, size: int) -> bool:
    for start in range(0, size, _COMPARED_AT_ONCE):
        if not is_equal(one + start, other + start, min(_COMPARED_AT_ONCE, size - start)):
            return False
    return True


class ListReading(Struct):
    """How far a list of `str`, `bytes` and `None` has been read."""

    str_type: int
    bytes_type: int
    none: int
    offsets: Int64s
    present: Bytes
    row: int
    text_size: int  # CPython writes it.
    has_text: int


_TEXT_SIZE_OFFSET = offset_of(ListReading, "text_size")
DONE, NEEDS_ROOM, OTHER_ITEM = range(3)
_FETCHED_AHEAD = 16  # objects


@kernel_with_gil
def read_strings(address: int, a_list: int, count: int, data: int, capacity: int) -> int:
    """Goes on for as long as the data has room, and says why it stopped."""
    state, items = view(ListReading, address), cpython.items_of(a_list)
    if cpython.size_of(a_list) != count:
        return OTHER_ITEM
    offsets, present = state.offsets, state.present
    for row in range(state.row, count):
        item, source, size = items[row], data, 0
        prefetch(items[min(row + _FETCHED_AHEAD, count - 1)] + LINE // 2)
        if cpython.type_of(item) == state.str_type:
            source = cpython.utf8_of(item, address + _TEXT_SIZE_OFFSET)
            size, state.has_text = state.text_size, True
            if source == 0:
                cpython.clear_error()
                return OTHER_ITEM
        elif cpython.type_of(item) == state.bytes_type:
            source, size = cpython.contents_of(item), cpython.size_of(item)
        elif item != state.none:
            return OTHER_ITEM
        if offsets[row] + size > capacity:
            state.row, state.text_size = row, size
            return NEEDS_ROOM
        copy(data + offsets[row], source, size)
        offsets[row + 1], present[row] = offsets[row] + size, item != state.none
    return DONE
