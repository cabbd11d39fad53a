"""Taking scratch memory. Kernels never allocate: when a region runs out, Python grows it and retries."""

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import zero
from shardwire.kernels.structs import view
from shardwire.kernels.tables import COLUMN_SIZE, Column, Job, Region


class ScratchFullError(Exception):
    """A region is too small. Its `wanted` says by how much."""


@inline
def take(region: Region, size: int) -> int:
    """The address of `size` fresh bytes. Writing past them harms only what is taken later."""
    address = region.next
    following = address + ((size + 7) & ~7)
    if following > region.end:
        region.wanted = following - region.start
        raise ScratchFullError
    region.next = following
    return address


@inline
def take_zeros(region: Region, size: int) -> int:
    address = take(region, size)
    zero(address, size)
    return address


@inline
def shrink_last(region: Region, address: int, size: int) -> None:
    region.next = address + ((size + 7) & ~7)


@inline
def release(region: Region) -> None:
    region.next = region.start


@inline
def columns_of(job: Job) -> Column:
    return view(Column, job.table.start)


@inline
def column_count(job: Job) -> int:
    return (job.table.next - job.table.start) // COLUMN_SIZE


@helper
def add_column(job: Job, parent: int, field: int) -> Column:
    """Appends a child to column `parent`. A parent's children must be added without a break."""
    index = column_count(job)
    column = view(Column, take_zeros(job.table, COLUMN_SIZE))
    column.parent = parent
    column.field = field
    column.width = job.fields[field].width
    if parent >= 0:
        above = columns_of(job)[parent]
        if above.child_count == 0:
            above.first_child = index
        above.child_count += 1
        column.rows = above.count
        column.depth = above.depth + 1
        column.discarded = above.discarded
    return column
