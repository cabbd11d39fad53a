"""Encodes a range of rows from the leaves up, so that every length is known before it is written."""

from ctypes import sizeof

from shardwire.kernels.encode.pieces import (
    EVERY_ROW,
    NOT_EMPTY,
    PIECE_SIZE,
    Piece,
    regroup,
    write_frames,
    write_numbers,
    write_varint_list,
)
from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.numbers import is_stored_as_read, widen
from shardwire.kernels.scratch import add_column, column_count, release, take
from shardwire.kernels.structs import Int64s, Struct, address_of, view
from shardwire.kernels.tables import (
    COLUMN_SIZE,
    INT64_SIZE,
    LENGTH,
    MESSAGE,
    NONE,
    TEXT,
    UNKNOWN,
    VARINT,
    Column,
    Field,
    Job,
    Region,
)


class _Range(Struct):
    """The items of a column that belong to the block."""

    first: int
    count: int


_RANGE_SIZE = sizeof(_Range)


@kernel
def encode_block(address: int, tree: int, tree_size: int, first_row: int, rows: int, packed: bool, framed: bool) -> int:
    """Leaves the messages as a single column of bytes, and returns the size of the largest.

    The tree's children must be in order of field number. It may be the job's own table.
    """
    job, columns = view(Job, address), view(Column, tree)
    if tree != job.table.start:
        release(job.results)
    job.table.next = job.table.start + (COLUMN_SIZE * tree_size if tree == job.table.start else 0)
    pieces = view(Piece, take(job.results, PIECE_SIZE * tree_size))
    ranges = view(_Range, take(job.results, _RANGE_SIZE * tree_size))
    ranges[0].first, ranges[0].count = first_row, rows
    for index in range(1, tree_size):
        above, offsets = ranges[columns[index].parent], columns[index].offsets
        first, stop = above.first, above.first + above.count
        if offsets:
            first, stop = view(Int64s, offsets)[first], view(Int64s, offsets)[stop]
        ranges[index].first, ranges[index].count = first, stop - first
    # A level reads only the pieces of the level below, so two regions take turns.
    region, other = job.work, job.pending
    for index in range(tree_size - 1, 0, -1):
        if index == tree_size - 1 or columns[index].depth != columns[index + 1].depth:
            region, other = other, region
            release(region)
        _write_column(job, region, columns, pieces, ranges, index, packed)
    root = columns[0]
    largest = write_frames(job.results, pieces, pieces[root.first_child], root.child_count, rows, 0, framed - 1, 0)
    job.root = column_count(job)
    result = add_column(job, NONE, 0)
    result.rows, result.count, result.width = rows, pieces.ends[rows], 1
    result.offsets, result.data = address_of(pieces.ends), pieces.data
    return largest


@inline
def _write_column(
    job: Job, region: Region, columns: Column, pieces: Piece, ranges: _Range, index: int, packed: bool
) -> None:
    column, piece, items = columns[index], pieces[index], ranges[index]
    field, above = job.fields[column.field], ranges[column.parent]
    offsets = view(Int64s, column.offsets + INT64_SIZE * above.first)
    which = column.present + above.first if column.present else EVERY_ROW if field.tracks_presence else NOT_EMPTY
    if field.form == MESSAGE:
        children = pieces[column.first_child]
        write_frames(region, piece, children, column.child_count, items.count, field.tag, field.tag_size, EVERY_ROW)
        regroup(region, piece, offsets, above.count)
    elif column.child_count:  # a list of strings
        strings = pieces[column.first_child]
        write_frames(region, piece, strings, 1, items.count, field.tag, field.tag_size, EVERY_ROW)
        regroup(region, piece, offsets, above.count)
    elif field.form >= TEXT:
        piece.data, piece.ends, piece.limit = column.data, offsets, column.data + column.count
        if field.form != UNKNOWN and not field.repeated:
            write_frames(region, piece, piece, 1, above.count, field.tag, field.tag_size, which)
    elif not field.repeated:
        write_numbers(region, piece, field, _wire_values(region, field, column, items), items.count, which)
    elif field.packed or packed:
        if field.wire == VARINT:
            write_varint_list(region, piece, 0, _wire_values(region, field, column, items), items.count)
            regroup(region, piece, offsets, above.count)
        else:
            _borrow_fixed(region, piece, column, offsets, above.count)
        write_frames(region, piece, piece, 1, above.count, field.tag & ~7 | LENGTH, field.tag_size, NOT_EMPTY)
    else:
        values = _wire_values(region, field, column, items)
        if field.wire == VARINT and field.tag_size == 1:
            write_varint_list(region, piece, field.tag, values, items.count)
        else:
            write_numbers(region, piece, field, values, items.count, EVERY_ROW)
        regroup(region, piece, offsets, above.count)


@inline
def _wire_values(region: Region, field: Field, column: Column, items: _Range) -> Int64s:
    data = column.data + field.width * items.first
    if is_stored_as_read(field):
        return view(Int64s, data)
    wide = view(Int64s, take(region, INT64_SIZE * items.count))
    widen(field, data, items.count, wide)
    return wide


@inline
def _borrow_fixed(region: Region, piece: Piece, column: Column, offsets: Int64s, rows: int) -> None:
    """Fixed-width values are stored as they are written."""
    piece.data, piece.limit = column.data, column.data + column.width * column.count
    piece.ends = view(Int64s, take(region, INT64_SIZE * (rows + 1)))
    for row in range(rows + 1):
        piece.ends[row] = column.width * offsets[row]
