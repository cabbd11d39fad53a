"""Joins the columns of many blocks.

`reserve` runs for one block at a time, in row order, and only sets places aside. `transfer` then copies,
and may run for several blocks at once, because their places do not overlap.
"""

from shardwire.kernels.jit import inline, kernel, kernel_with_gil
from shardwire.kernels.machine import copy, finish_streaming, map_pages, zero
from shardwire.kernels.scratch import column_count, columns_of
from shardwire.kernels.streaming import stream
from shardwire.kernels.structs import Int64s, Struct, view
from shardwire.kernels.tables import INT64_SIZE, NONE, Column, Job

_WORTH_A_CALL = 1 << 14  # bytes


class Sink(Struct):
    """A column of the whole output. It starts like a `Column`."""

    parent: int
    field: int
    rows: int  # filled so far: rows of later blocks in which the field does not occur are not counted
    count: int
    width: int
    present: int
    offsets: int
    data: int
    first_child: int  # 0 for none, as the root is nobody's child or sibling
    next_sibling: int
    has_present: int
    has_offsets: int
    row_capacity: int
    item_capacity: int
    wanted_rows: int
    wanted_items: int
    is_fresh: int  # Some of its pages may not be mapped yet.


@kernel_with_gil
def reserve(address: int, table: int, sink_count: int) -> tuple[int, bool]:
    """Returns the new number of sinks, and whether all had room. If not, nothing was reserved.

    The table must have a spare, zeroed sink for each of the block's columns.
    """
    job, sinks = view(Job, address), view(Sink, table)
    columns, fits = columns_of(job), True
    for index in range(job.root, column_count(job)):
        column = columns[index]
        if column.discarded:
            continue
        if column.parent == NONE:
            column.sink, column.first_row, sink_count = 0, sinks[0].rows, max(sink_count, 1)
            sinks[0].parent = NONE
        else:
            above = columns[column.parent]
            column.sink = _find_sink(sinks, above.sink, column.field, sink_count)
            column.first_row = above.first_item
            sink_count += column.sink == sink_count
        sink = sinks[column.sink]
        sink.width, sink.has_present, sink.has_offsets = column.width, column.present != 0, column.offsets != 0
        column.filled_rows = sink.rows
        column.first_item = sink.count if column.offsets or column.parent == NONE else column.first_row
        sink.wanted_rows = column.first_row + column.rows
        sink.wanted_items = max(column.first_item + column.count, 1) if column.data else 0
        fits &= sink.wanted_rows <= sink.row_capacity and sink.wanted_items <= sink.item_capacity
    for index in range(job.root, column_count(job) if fits else 0):
        column = columns[index]
        if not column.discarded:
            sinks[column.sink].rows = column.first_row + column.rows
            sinks[column.sink].count = column.first_item + column.count
    return sink_count, fits


@inline
def _find_sink(sinks: Sink, parent: int, field: int, spare: int) -> int:
    index = sinks[parent].first_child
    while index and sinks[index].field != field:
        index = sinks[index].next_sibling
    if index:
        return index
    sinks[spare].parent, sinks[spare].field = parent, field
    sinks[spare].next_sibling = sinks[parent].first_child
    sinks[parent].first_child = spare
    return spare


@kernel
def transfer(address: int, table: int) -> None:
    job = view(Job, address)
    job.fetched = job.base + job.size
    for index in range(job.root, column_count(job)):
        column = columns_of(job)[index]
        if not column.discarded:
            _transfer_column(job, column, view(Sink, table)[column.sink])
    finish_streaming()


@inline
def _transfer_column(job: Job, column: Column, sink: Sink) -> None:
    """Also fills the gap left by earlier blocks in which the field did not occur."""
    filled, first_row, first_item, width = column.filled_rows, column.first_row, column.first_item, column.width
    if sink.is_fresh:
        _map_if_large(sink.offsets + INT64_SIZE * first_row, INT64_SIZE * column.rows if column.offsets else 0)
        _map_if_large(sink.data + width * first_item, width * column.count if column.data else 0)
    if column.present:
        zero(sink.present + filled, first_row - filled)
        copy(sink.present + first_row, column.present, column.rows)
    if column.offsets:
        target = view(Int64s, sink.offsets)
        for row in range(filled + 1, first_row + 1):
            target[row] = first_item
        job.fetched = stream(
            sink.offsets + INT64_SIZE * (first_row + 1),
            column.offsets + INT64_SIZE,
            INT64_SIZE * column.rows,
            first_item,
            job.fetched,
            job.base + 2 * job.size,
        )
    elif column.data:
        zero(sink.data + filled * width, (first_row - filled) * width)
    if column.data:
        job.fetched = stream(
            sink.data + first_item * width, column.data, column.count * width, 0, job.fetched, job.base + 2 * job.size
        )


@inline
def _map_if_large(address: int, size: int) -> None:
    if size >= _WORTH_A_CALL:
        map_pages(address, size)
