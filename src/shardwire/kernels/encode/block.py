"""Encodes a range of rows from the leaves up, so that every length is known before it is written."""

from ctypes import sizeof

from shardwire.kernels.encode.joining import NO_LENGTH, join_rows
from shardwire.kernels.encode.pieces import (
    EVERY_ROW,
    NOT_EMPTY,
    PIECE_SIZE,
    Piece,
    measure_rows,
    regroup,
    set_joined,
    take_words,
    write_numbers,
    write_varint_list,
)
from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.numbers import is_stored_as_read, widen
from shardwire.kernels.scratch import add_column, column_count, release, take, take_zeros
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
    """The items of a column that belong to the block, and the pieces that its children were written as."""

    first: int
    count: int
    first_part: int
    part_count: int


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
    pieces = view(Piece, take(job.results, PIECE_SIZE * (2 * tree_size)))
    ranges = view(_Range, take_zeros(job.results, _RANGE_SIZE * tree_size))
    ranges[0].first, ranges[0].count = first_row, rows
    for index in range(1, tree_size):
        above, offsets = ranges[columns[index].parent], columns[index].offsets
        first, stop = above.first, above.first + above.count
        if offsets:
            first, stop = view(Int64s, offsets)[first], view(Int64s, offsets)[stop]
        ranges[index].first, ranges[index].count = first, stop - first
    # A level reads only the pieces of the level below, so two regions take turns.
    region, other = job.work, job.pending
    unused = 2 * tree_size  # Pieces are handed out backwards, so those of one message's fields lie in order.
    for index in range(tree_size - 1, 0, -1):
        if index == tree_size - 1 or columns[index].depth != columns[index + 1].depth:
            region, other = other, region
            release(region)
        above = ranges[columns[index].parent]
        count = _write_column(job, region, columns[index], ranges[index], above, pieces, unused - 1, packed)
        unused -= count
        above.first_part, above.part_count = unused, above.part_count + count
    parts = pieces[ranges.first_part]
    largest = join_rows(job.results, pieces, parts, ranges.part_count, rows, 0, 0 if framed else NO_LENGTH)
    job.root = column_count(job)
    result = add_column(job, NONE, 0)
    result.rows, result.count, result.width = rows, pieces.starts[rows], 1
    result.offsets, result.data = address_of(pieces.starts), pieces.data
    return largest


@inline
def _write_column(
    job: Job, region: Region, column: Column, items: _Range, above: _Range, pieces: Piece, place: int, packed: bool
) -> int:
    """Writes the piece at a place, and maybe one before it for the tags and lengths. Returns how many."""
    field, piece, rows = job.fields[column.field], pieces[place], above.count
    if items.count == 0 and (field.form == MESSAGE or column.child_count):
        return 0
    offsets = view(Int64s, column.offsets + INT64_SIZE * above.first)
    which = column.present + above.first if column.present else EVERY_ROW if field.tracks_presence else NOT_EMPTY
    if field.form == MESSAGE or column.child_count:  # or a list of strings
        join_rows(region, piece, pieces[items.first_part], items.part_count, items.count, field.tag, field.tag_size)
        regroup(region, piece, offsets, rows)
        return 1
    if field.form >= TEXT:
        set_joined(piece, column.data, offsets, column.data + column.count)
        if field.form == UNKNOWN or field.repeated:
            return 1
    elif not field.repeated:
        _write_values(region, piece, field, column, items, which)
        return 1
    elif not (field.packed or packed):
        _write_unpacked(region, piece, field, column, items)
        regroup(region, piece, offsets, rows)
        return 1
    elif field.wire == VARINT:
        write_varint_list(region, piece, 0, _wire_values(region, field, column, items), items.count)
        regroup(region, piece, offsets, rows)
    else:
        _borrow_fixed(region, piece, column, offsets, rows)
    measure_rows(region, piece, rows)
    tag, which = (field.tag & ~7) | LENGTH, NOT_EMPTY if field.repeated else which
    write_numbers(region, pieces[place - 1], tag, field.tag_size, 0, piece.sizes, rows, which)
    return 2


@inline
def _write_values(region: Region, piece: Piece, field: Field, column: Column, items: _Range, which: int) -> None:
    values, fixed_size = _wire_values(region, field, column, items), 0 if field.wire == VARINT else field.width
    write_numbers(region, piece, field.tag, field.tag_size, fixed_size, values, items.count, which)


@inline
def _write_unpacked(region: Region, piece: Piece, field: Field, column: Column, items: _Range) -> None:
    if field.wire == VARINT and field.tag_size == 1:
        write_varint_list(region, piece, field.tag, _wire_values(region, field, column, items), items.count)
    else:
        _write_values(region, piece, field, column, items, EVERY_ROW)
        join_rows(region, piece, piece, 1, items.count, 0, NO_LENGTH)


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
    starts = take_words(region, rows + 1)
    for row in range(rows + 1):
        starts[row] = column.width * offsets[row]
    set_joined(piece, column.data, starts, column.data + column.width * column.count)
