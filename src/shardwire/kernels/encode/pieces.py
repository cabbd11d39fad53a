"""Writes one field for many rows at once.

Each piece is written front to back, so a wide store may run past its value: what follows
overwrites the excess, and the last one lands in the region's slack.
"""

from ctypes import sizeof

import numpy as np

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import (
    PACKING_SIZE,
    bits_of_eight,
    choose,
    copy,
    copy_32,
    pack_short_varints,
    shift_right,
    store_word,
)
from shardwire.kernels.scratch import shrink_last, take, take_zeros
from shardwire.kernels.structs import Bytes, Int64s, Struct, address_of, view
from shardwire.kernels.tables import GROUP_START, INT64_SIZE, MAX_VARINT, SLACK, VARINT, Field, Region
from shardwire.kernels.varints import varint_words, write_varint

# Which rows to write; anything else is the address of a byte for each row.
EVERY_ROW, NOT_EMPTY = 0, 1

_STAGED = 256


class Piece(Struct):
    """Row i is `data[ends[i]:ends[i + 1]]`. Nothing at or past `limit` may be read."""

    data: int
    ends: Int64s
    limit: int


PIECE_SIZE = sizeof(Piece)


def _packings(tag_size: int) -> bytes:
    choices = np.arange(256)[:, None]
    sizes = np.minimum(1 + tag_size + (choices >> np.arange(4) & 1) + 2 * (choices >> np.arange(4, 8) & 1), 4)
    is_dropped = (np.arange(4) >= sizes[:, :, None]).reshape(256, 16)
    kept = np.argsort(is_dropped, axis=1, kind="stable").astype(np.uint8)
    return np.hstack([kept, sizes.cumsum(axis=1).astype(np.int64).view(np.uint8)]).tobytes()


_PACKINGS = np.frombuffer(_packings(0) + _packings(1), np.uint8)


@inline
def _open(region: Region, piece: Piece, count: int, most_bytes: int) -> None:
    piece.ends = view(Int64s, take(region, INT64_SIZE * (count + 1)))
    piece.ends[0] = 0
    piece.data = take(region, most_bytes)


@inline
def _close(region: Region, piece: Piece, size: int) -> None:
    shrink_last(region, piece.data, size)
    piece.limit = piece.data + size + SLACK


@inline
def _is_written(which: int, row: int, is_filled: bool) -> bool:
    return True if which == EVERY_ROW else is_filled if which == NOT_EMPTY else view(Bytes, which)[row] != 0


@helper
def write_numbers(region: Region, piece: Piece, field: Field, values: Int64s, count: int, which: int) -> None:
    """A tag and a value for each row. The first loop becomes vector code, and the second joins its results."""
    tag, tag_size, fixed_size = field.tag, field.tag_size, 0 if field.wire == VARINT else field.width
    heads, tails = view(Int64s, take(region, INT64_SIZE * _STAGED)), view(Int64s, take(region, INT64_SIZE * _STAGED))
    sizes = view(Int64s, take(region, INT64_SIZE * _STAGED))
    _open(region, piece, count, count * (tag_size + MAX_VARINT))
    data, ends, size = piece.data, piece.ends, 0
    for first in range(0, count, _STAGED):
        some, staged = view(Int64s, address_of(values) + INT64_SIZE * first), min(count - first, _STAGED)
        for index in range(staged):
            head, tail, value_size = (some[index], 0, fixed_size) if fixed_size else varint_words(some[index])
            heads[index] = tag | (head << (8 * tag_size))
            tails[index] = shift_right(head, 64 - 8 * tag_size) | (tail << (8 * tag_size))
            sizes[index] = tag_size + value_size
        for index in range(staged):
            store_word(data + size, heads[index])
            store_word(data + size + 8, tails[index])
            size += choose(_is_written(which, first + index, some[index] != 0), sizes[index], 0)
            ends[first + index + 1] = size
    _close(region, piece, size)


@helper
def write_varint_list(region: Region, piece: Piece, tag: int, values: Int64s, count: int) -> None:
    """Every value, eight at a time where they are short. `tag` is one byte, or 0 for none."""
    tag_size = int(tag != 0)
    _open(region, piece, count, count * (tag_size + MAX_VARINT))
    data, ends, size = piece.data, piece.ends, 0
    packings = np.int64(_PACKINGS.ctypes.data) + tag_size * 256 * PACKING_SIZE
    for first in range(0, count, 8):
        group = address_of(values) + INT64_SIZE * first
        if first + 8 <= count and shift_right(bits_of_eight(group), 28 - 7 * tag_size) == 0:
            size = pack_short_varints(data, size, group, tag, packings, address_of(ends) + INT64_SIZE * (first + 1))
            continue
        for index in range(first, min(first + 8, count)):
            store_word(data + size, tag)
            size += tag_size + write_varint(data + size + tag_size, values[index])
            ends[index + 1] = size
    _close(region, piece, size)


@helper
def regroup(region: Region, piece: Piece, offsets: Int64s, rows: int) -> None:
    """Makes a piece with a row per item into one with a row per list."""
    by_item, by_list, first = piece.ends, view(Int64s, take(region, INT64_SIZE * (rows + 1))), offsets[0]
    for row in range(rows + 1):
        by_list[row] = by_item[offsets[row] - first]
    piece.ends = by_list


@helper
def write_frames(
    region: Region, piece: Piece, parts: Piece, part_count: int, rows: int, tag: int, tag_size: int, which: int
) -> int:
    """For each row: the tag, a length and that row of every part; or, for a group, its two markers.

    With a `tag_size` of 0 there is no tag, and with -1 no length either. `piece` may be one of the
    parts. Returns the size of the largest row's contents.
    """
    ends = view(Int64s, take_zeros(region, INT64_SIZE * (rows + 1)))  # holds each row's size until it is written
    is_simple = tag & 7 != GROUP_START
    for part in range(part_count):
        part_ends, size_bits = parts[part].ends, 0
        for row in range(rows):
            size_bits |= part_ends[row + 1] - part_ends[row]
            ends[row + 1] += part_ends[row + 1] - part_ends[row]
        is_simple &= size_bits < 32 and parts[part].data + part_ends[rows] + 32 <= parts[part].limit
    total = largest = 0
    for row in range(rows):
        total += ends[row + 1]
        largest = max(largest, ends[row + 1])
    data = take(region, total + rows * (2 * tag_size + MAX_VARINT))
    is_simple &= largest < 0x80
    # The same loop, compiled again for the commonest cases.
    if is_simple and part_count == 1:
        _write_rows(data, ends, parts, 1, rows, tag, tag_size, which, True)
    elif is_simple and part_count == 2:
        _write_rows(data, ends, parts, 2, rows, tag, tag_size, which, True)
    elif is_simple and part_count == 3:
        _write_rows(data, ends, parts, 3, rows, tag, tag_size, which, True)
    else:
        _write_rows(data, ends, parts, part_count, rows, tag, tag_size, which, False)
    piece.data, piece.ends = data, ends
    _close(region, piece, ends[rows])
    return largest


@inline
def _write_rows(
    data: int,
    ends: Int64s,
    parts: Piece,
    part_count: int,
    rows: int,
    tag: int,
    tag_size: int,
    which: int,
    is_simple: bool,
) -> None:
    """Simple rows are no groups, have one-byte lengths, and have parts that a 32-byte copy covers."""
    target, is_group = data, not is_simple and tag & 7 == GROUP_START
    for row in range(rows):
        start, length = target, ends[row + 1]
        if is_group:
            store_word(target, tag)
            target += tag_size
        elif is_simple or length < 0x80:
            store_word(target, tag | length << (8 * tag_size & 63))
            target += tag_size + 1
        elif tag_size >= 0:
            store_word(target, tag)
            target += tag_size + write_varint(target + tag_size, length)
        for part in range(part_count):
            part_ends = parts[part].ends
            source, size = parts[part].data + part_ends[row], part_ends[row + 1] - part_ends[row]
            if is_simple:
                copy_32(target, source)
            elif size <= 64 and source + 64 <= parts[part].limit:
                copy_32(target, source)
                copy_32(target + 32, source + 32)
            else:
                copy(target, source, size)
            target += size
        if is_group:
            store_word(target, tag + 1)
            target += tag_size
        if which != EVERY_ROW:
            target = choose(_is_written(which, row, length != 0), target, start)
        ends[row + 1] = target - data
