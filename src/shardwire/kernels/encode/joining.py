"""Joins the pieces of some rows, one row after the other.

A wide copy may run past its piece: what follows overwrites the excess, and the last lands in the region's slack.
"""

from shardwire.kernels.encode.pieces import Piece, measure_rows, set_joined
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import copy, copy_16, copy_32, load_word, store_word
from shardwire.kernels.scratch import shrink_last, take, take_zeros
from shardwire.kernels.structs import Int64s, address_of, view
from shardwire.kernels.tables import GROUP_START, INT64_SIZE, MAX_VARINT, SLACK, Region
from shardwire.kernels.varints import write_varint

NO_LENGTH = -1  # as a tag's size
_SHORT, _MIDDLING, _LONG = 16, 48, 112  # reaches, all within a region's slack


@helper
def join_rows(region: Region, piece: Piece, parts: Piece, part_count: int, rows: int, tag: int, tag_size: int) -> int:
    """For each row: the tag, a length and that row of every part; or, for a group, its two markers.

    With a `tag_size` of 0 there is no tag. `piece` may be one of the parts. Returns the size of the largest contents.
    """
    ends = view(Int64s, take_zeros(region, INT64_SIZE * (rows + 1)))  # holds each row's size until it is written
    sizes = view(Int64s, address_of(ends) + INT64_SIZE)
    for index in range(part_count):
        _add_sizes(region, parts[index], sizes, rows)
    total = largest = 0
    for row in range(rows):
        total += sizes[row]
        largest = max(largest, sizes[row])
    data = take(region, total + rows * (2 * tag_size + MAX_VARINT))
    if tag & 7 == GROUP_START or (largest >= 0x80 and tag_size != NO_LENGTH) or part_count > 4:
        _write_rows(data, sizes, parts, part_count, rows, tag, tag_size, False)
    elif part_count == 2:  # The same loop, compiled again for the commonest cases.
        _write_rows(data, sizes, parts, 2, rows, tag, tag_size, True)
    elif part_count == 3:
        _write_rows(data, sizes, parts, 3, rows, tag, tag_size, True)
    else:
        _write_rows(data, sizes, parts, part_count, rows, tag, tag_size, True)
    shrink_last(region, data, ends[rows])
    set_joined(piece, data, ends, data + ends[rows] + SLACK)
    return largest


@inline
def _add_sizes(region: Region, part: Piece, totals: Int64s, rows: int) -> None:
    """Also chooses the part's reach."""
    measure_rows(region, part, rows)
    sizes, size_bits, total = part.sizes, 0, 0
    for row in range(rows):
        totals[row] += sizes[row]
        size_bits |= sizes[row]
        total += sizes[row]
    if size_bits < _SHORT:
        part.reach = INT64_SIZE if size_bits < INT64_SIZE else _SHORT
    elif size_bits < 32:
        part.reach = 32
    else:
        part.reach = _MIDDLING if 2 * total < _MIDDLING * rows else _LONG
    if rows and part.data + part.starts[rows - 1] + part.reach > part.limit:
        part.reach = 0


@inline
def _write_rows(
    data: int, sizes: Int64s, parts: Piece, part_count: int, rows: int, tag: int, tag_size: int, is_simple: bool
) -> None:
    """Turns each size into the row's end. Simple rows are no groups, and have a length of one byte or none."""
    target, is_group = data, not is_simple and tag & 7 == GROUP_START
    for row in range(rows):
        length = sizes[row]
        if is_group:
            store_word(target, tag)
            target += tag_size
        elif is_simple or length < 0x80:
            store_word(target, tag | (length << (8 * tag_size & 63)))
            target += tag_size + 1
        elif tag_size != NO_LENGTH:
            store_word(target, tag)
            target += tag_size + write_varint(target + tag_size, length)
        for index in range(part_count):
            target += _copy_row(target, parts[index], row)
        if is_group:
            store_word(target, tag + 1)
            target += tag_size
        sizes[row] = target - data


@inline
def _copy_row(target: int, part: Piece, row: int) -> int:
    source, size, reach = part.data + part.starts[row], part.sizes[row], part.reach
    if reach == INT64_SIZE:
        store_word(target, load_word(source))
    elif reach == _SHORT:
        store_word(target, load_word(source))
        store_word(target + INT64_SIZE, load_word(source + INT64_SIZE))
    elif reach == 32:
        copy_32(target, source)
    elif size >= reach:
        copy(target, source, size)
    else:
        copy_16(target, source)
        copy_32(target + _SHORT, source + _SHORT)
        if reach == _LONG:
            copy_32(target + _MIDDLING, source + _MIDDLING)
            copy_32(target + _MIDDLING + 32, source + _MIDDLING + 32)
    return size
