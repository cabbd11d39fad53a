"""Writes one field for many rows at once.

A list is written front to back, so a wide store may run past its value: what follows overwrites the excess, and the
last lands in the region's slack.
"""

from ctypes import sizeof

import numpy as np

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import (
    PACKING_SIZE,
    bits_of_eight,
    pack_short_varints,
    prefetch,
    shift_right,
    store_word,
)
from shardwire.kernels.scratch import shrink_last, take
from shardwire.kernels.structs import Bytes, Int64s, Struct, address_of, view
from shardwire.kernels.tables import INT64_SIZE, MAX_VARINT, SLACK, Region
from shardwire.kernels.varints import short_varint_word, varint_words, write_varint

# Which rows to write; anything else is the address of a byte for each row.
EVERY_ROW, NOT_EMPTY = 0, 1

_SHORT_BITS = 28  # A value of so few takes up to four bytes.
_SLOT = 2 * INT64_SIZE  # Two words hold any tag and number.
_FETCHED_AHEAD = 2048  # bytes


class Piece(Struct):
    """Row i is `sizes[i]` bytes at `data + starts[i]`. Nothing at or past `limit` may be read."""

    data: int
    starts: Int64s  # in order
    sizes: Int64s  # at address 0 if each row ends where the next starts
    limit: int
    reach: int  # while it is joined: how many bytes of each row are copied without a look at its size


PIECE_SIZE = sizeof(Piece)


def _packings(tag_size: int) -> bytes:
    choices = np.arange(256)[:, None]
    sizes = np.minimum(1 + tag_size + (choices >> np.arange(4) & 1) + 2 * (choices >> np.arange(4, 8) & 1), 4)
    is_dropped = (np.arange(4) >= sizes[:, :, None]).reshape(256, 16)
    kept = np.argsort(is_dropped, axis=1, kind="stable").astype(np.uint8)
    return np.hstack([kept, sizes.cumsum(axis=1).astype(np.int64).view(np.uint8)]).tobytes()


_PACKINGS = np.frombuffer(_packings(0) + _packings(1), np.uint8)


@inline
def take_words(region: Region, count: int) -> Int64s:
    return view(Int64s, take(region, INT64_SIZE * count))


@inline
def set_joined(piece: Piece, data: int, starts: Int64s, limit: int) -> None:
    piece.data, piece.starts, piece.limit = data, starts, limit
    piece.sizes = view(Int64s, 0)


@helper
def write_numbers(
    region: Region, piece: Piece, tag: int, tag_size: int, fixed_size: int, values: Int64s, count: int, which: int
) -> None:
    """A tag and a value for each row, in a slot of its own. Each loop becomes vector code."""
    piece.starts = starts = take_words(region, count)
    piece.sizes = sizes = take_words(region, count)
    slots, all_bits, tag_bits = take_words(region, 2 * count), 0, 8 * tag_size
    piece.data, piece.limit = address_of(slots), region.next + SLACK
    for row in range(0 if fixed_size else count):
        all_bits |= values[row]
    if fixed_size or shift_right(all_bits, _SHORT_BITS) or tag_size > 4:
        for row in range(count):
            head, tail, size = (values[row], 0, fixed_size) if fixed_size else varint_words(values[row])
            slots[2 * row] = tag | (head << tag_bits)
            slots[2 * row + 1] = shift_right(head, 64 - tag_bits) | (tail << tag_bits)
            starts[row], sizes[row] = _SLOT * row, tag_size + size
    else:
        for row in range(count):
            word, size = short_varint_word(values[row])
            slots[row] = tag | (word << tag_bits)
            starts[row], sizes[row] = INT64_SIZE * row, tag_size + size
    # A minimum, since a choice would become a masked store, which some CPUs are slow at.
    if which == NOT_EMPTY:
        for row in range(count):
            sizes[row] = min(sizes[row], shift_right(values[row] | -values[row], 1))
    elif which != EVERY_ROW:
        for row in range(count):
            sizes[row] = min(sizes[row], _SLOT * view(Bytes, which)[row])


@helper
def measure_rows(region: Region, piece: Piece, rows: int) -> None:
    if address_of(piece.sizes):
        return
    starts = piece.starts
    piece.sizes = sizes = take_words(region, rows)
    for row in range(rows):
        sizes[row] = starts[row + 1] - starts[row]


@helper
def write_varint_list(region: Region, piece: Piece, tag: int, values: Int64s, count: int) -> None:
    """Every value, eight at a time where they are short. `tag` is one byte, or 0 for none."""
    tag_size = int(tag != 0)
    ends = take_words(region, count + 1)
    data = take(region, count * (tag_size + MAX_VARINT))
    size = ends[0] = 0
    packings = np.int64(_PACKINGS.ctypes.data) + tag_size * 256 * PACKING_SIZE
    for first in range(0, count, 8):
        group = address_of(values) + INT64_SIZE * first
        prefetch(group + _FETCHED_AHEAD)
        if first + 8 <= count and shift_right(bits_of_eight(group), _SHORT_BITS - 7 * tag_size) == 0:
            size = pack_short_varints(data, size, group, tag, packings, address_of(ends) + INT64_SIZE * (first + 1))
            continue
        for index in range(first, min(first + 8, count)):
            store_word(data + size, tag)
            size += tag_size + write_varint(data + size + tag_size, values[index])
            ends[index + 1] = size
    shrink_last(region, data, size)
    set_joined(piece, data, ends, data + size + SLACK)


@helper
def regroup(region: Region, piece: Piece, offsets: Int64s, rows: int) -> None:
    """Makes a joined piece with a row per item into one with a row per list."""
    by_item, by_list, first = piece.starts, take_words(region, rows + 1), offsets[0]
    for row in range(rows + 1):
        by_list[row] = by_item[offsets[row] - first]
    piece.starts = by_list
