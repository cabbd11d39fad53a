"""Loops over a column of strings, given as the addresses of its bytes and its int64 offsets."""

from shardwire.kernels import cpython
from shardwire.kernels.hashing import hash_bytes, is_equal, mix
from shardwire.kernels.jit import inline, kernel, kernel_with_gil
from shardwire.kernels.machine import copy
from shardwire.kernels.structs import Int64s, view
from shardwire.kernels.utf8 import are_all_utf8, is_utf8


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
def gather_ranges(target: int, offsets: int, source: int, starts: int, count: int, width: int) -> None:
    """Fills each row of the target with the items that begin at that row's start in the source."""
    ends, firsts = view(Int64s, offsets), view(Int64s, starts)
    for row in range(count):
        copy(target + width * ends[row], source + width * firsts[row], width * (ends[row + 1] - ends[row]))


@kernel
def find_firsts(firsts: int, data: int, offsets: int, salts: int, count: int, slots: int, mask: int) -> None:
    """For each row, the first row with the same salt and bytes. `slots` is `mask + 1` int64 zeros."""
    ends, salt, table = view(Int64s, offsets), view(Int64s, salts), view(Int64s, slots)
    for row in range(count):  # Apart from the look-ups, which then wait for memory several at a time.
        view(Int64s, firsts)[row] = hash_bytes(slots + mix(salt[row]), data + ends[row], ends[row + 1] - ends[row])
    for row in range(count):
        address, size, hashed = data + ends[row], ends[row + 1] - ends[row], view(Int64s, firsts)[row]
        slot, first = hashed & mask, row
        while table[slot]:  # holds the hash's high bits, and a row counted from 1
            other = (table[slot] & mask) - 1
            is_alike = (table[slot] ^ hashed) & ~mask == 0 and salt[other] == salt[row]
            if is_alike and ends[other + 1] - ends[other] == size and is_equal(data + ends[other], address, size):
                first = other
                break
            slot = (slot + 1) & mask
        table[slot] = hashed & ~mask | first + 1
        view(Int64s, firsts)[row] = first
