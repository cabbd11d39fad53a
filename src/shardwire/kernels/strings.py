"""Loops over a column of strings, given as the addresses of its bytes and its int64 offsets."""

from shardwire.kernels import cpython
from shardwire.kernels.hashing import is_equal
from shardwire.kernels.jit import inline, kernel, kernel_with_gil
from shardwire.kernels.structs import Bytes, Int64s, view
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
def first_not_utf8(data: int, offsets: int, count: int) -> int:
    """The first such row, or -1."""
    ends = view(Int64s, offsets)
    for row in range(0 if are_all_utf8(data, ends[count], ends, count) else count):
        if not is_utf8(data + ends[row], data + ends[row + 1]):
            return row
    return -1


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
