"""A hash table that numbers the distinct rows of a column."""

from shardwire.kernels.hashing import hash_bytes, is_equal, mix
from shardwire.kernels.jit import helper, inline, kernel
from shardwire.kernels.machine import leading_zeros, prefetch, shift_right, zero
from shardwire.kernels.structs import Bytes, Int64s, Struct, address_of, view
from shardwire.kernels.tables import INT64_SIZE

FIRST_SLOTS = 1 << 8
_HASHED_AT_ONCE = 1 << 8  # apart from the look-ups, which then wait for memory several at a time


class Rows(Struct):
    """Row i is the items from `offsets[i]` to `offsets[i + 1]`. Rows with different salts are never equal."""

    data: int
    offsets: Int64s
    width: int  # of an item
    salts: Int64s  # at address 0 if there are none
    count: int


class Index(Struct):
    """A slot is 0, or holds the high bits of a row's hash and, in `code_bits`, its code counted from 1."""

    rows: Rows
    firsts: Int64s  # by code: the first row that has it
    count: int  # of codes
    slots: Int64s  # Each larger table follows the one before it.
    capacity: int  # a power of two
    code_bits: int
    seed: int  # odd
    key: int


@inline
def _salt(rows: Rows, row: int) -> int:
    return rows.salts[row] if address_of(rows.salts) else 0


@inline
def _bytes_of(rows: Rows, row: int) -> tuple[int, int]:
    return rows.data + rows.width * rows.offsets[row], rows.width * (rows.offsets[row + 1] - rows.offsets[row])


@inline
def _hash(index: Index, rows: Rows, row: int) -> int:
    address, size = _bytes_of(rows, row)
    return hash_bytes(index.seed * (2 * _salt(rows, row) + 1), index.key, address, size) & ~index.code_bits


@inline
def _home(hashed: int, capacity: int) -> int:
    return shift_right(hashed, leading_zeros(capacity) + 1)


@inline
def _find_slot(index: Index, rows: Rows, row: int, hashed: int) -> int:
    """The slot of an equal row, or else the empty one where this row belongs."""
    address, size = _bytes_of(rows, row)
    slot = _home(hashed, index.capacity)
    while index.slots[slot]:
        held = index.slots[slot]
        if held & ~index.code_bits == hashed:
            first = index.firsts[(held & index.code_bits) - 1]
            known_address, known_size = _bytes_of(index.rows, first)
            is_alike = known_size == size and _salt(index.rows, first) == _salt(rows, row)
            if is_alike and is_equal(known_address, address, size):
                break
        slot = (slot + 1) & (index.capacity - 1)
    return slot


@helper
def _grow(index: Index) -> None:
    old, capacity = index.slots, 2 * index.capacity
    slots = view(Int64s, address_of(old) + INT64_SIZE * index.capacity)
    zero(address_of(slots), INT64_SIZE * capacity)
    for old_slot in range(index.capacity):
        if old[old_slot]:
            slot = _home(old[old_slot] & ~index.code_bits, capacity)
            while slots[slot]:
                slot = (slot + 1) & (capacity - 1)
            slots[slot] = old[old_slot]
    index.slots, index.capacity = slots, capacity


@kernel
def number_rows(address: int, target: int) -> None:
    """Fills the index, and gives each of its rows a code, in order of first appearance. At most half the slots fill."""
    index, codes = view(Index, address), view(Int64s, target)
    rows, index.seed = index.rows, mix(address_of(index.slots)) | 1
    index.key = mix(index.seed)
    zero(address_of(index.slots), INT64_SIZE * index.capacity)
    for first in range(0, rows.count, _HASHED_AT_ONCE):
        stop = min(first + _HASHED_AT_ONCE, rows.count)
        for row in range(first, stop):
            codes[row] = _hash(index, rows, row)
            prefetch(address_of(index.slots) + INT64_SIZE * _home(codes[row], index.capacity))
        for row in range(first, stop):
            slot = _find_slot(index, rows, row, codes[row])
            if not index.slots[slot]:
                index.firsts[index.count] = row
                index.count += 1
                index.slots[slot] = codes[row] | index.count
            codes[row] = (index.slots[slot] & index.code_bits) - 1
            if 2 * index.count > index.capacity:
                _grow(index)


@kernel
def mark_known_rows(address: int, wanted: int, target: int) -> None:
    """Sets a byte for each wanted row, to whether the index has it."""
    index, rows = view(Index, address), view(Rows, wanted)
    for row in range(rows.count):
        view(Bytes, target)[row] = index.slots[_find_slot(index, rows, row, _hash(index, rows, row))] != 0
