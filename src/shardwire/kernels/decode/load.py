"""Cuts the next block out of each kind of input, and notes where its rows lie.

A block holds up to `MAX_ROWS` rows and about `budget` bytes, or one larger row.
"""

from shardwire.kernels import cpython
from shardwire.kernels.assumptions import SHORT_COPY
from shardwire.kernels.jit import inline, kernel_with_gil
from shardwire.kernels.machine import copy, copy_32, load_byte, prefetch
from shardwire.kernels.structs import Int32s, Int64s, view
from shardwire.kernels.tables import (
    BAD_HEADER,
    FIXED_PREFIX,
    MAX_MESSAGE_SIZE,
    MAX_VARINT,
    NONE,
    NULL_ROW,
    TOO_LARGE,
    Job,
)

MAX_ROWS = 1 << 15
MAX_BLOCK_SIZE = 1 << 20  # the largest budget
_FETCHED_AHEAD = 24  # objects
_MAGIC_AND_ID = 5  # bytes


@inline
def _begin(address: int, base: int) -> Job:
    job = view(Job, address)
    job.base = base
    job.size = job.row_count = job.has_refused_rows = 0
    return job


@inline
def _refuse(job: Job, row: int, position: int, cause: int) -> None:
    job.rows[row].at = -cause
    job.rows[row].end = position
    job.has_refused_rows = True


@inline
def _offset(offsets: int, width: int, row: int) -> int:
    return view(Int64s, offsets)[row] if width == 8 else view(Int32s, offsets)[row]


@kernel_with_gil
def load_offsets(
    address: int, budget: int, data: int, size: int, offsets: int, width: int, count: int, valid: int
) -> int:
    """Reads in place from `count` rows. `valid` is 0, or has a byte for each.

    Returns the rows taken, or 0 if the offsets fall or leave the data.
    """
    origin = _offset(offsets, width, 0)
    job = _begin(address, data + origin)
    rows, most = 1, min(count, MAX_ROWS)
    while rows < most:
        middle = (rows + most + 1) >> 1
        if _offset(offsets, width, middle) - origin <= budget:
            rows = middle
        else:
            most = middle - 1
    last = _offset(offsets, width, rows)
    spans, negative = job.rows, origin | last | (last - origin) | (size - last)
    for row in range(rows):
        at, end = _offset(offsets, width, row), _offset(offsets, width, row + 1)
        negative |= end | (end - at)
        spans[row].at = at - origin
        spans[row].end = end - origin
    if negative < 0:
        return 0
    job.row_count = rows
    if last - origin > MAX_MESSAGE_SIZE:
        _refuse(job, 0, 0, TOO_LARGE)
        return rows
    job.size = last - origin
    for row in range(rows if valid else 0):
        if not load_byte(valid + row):
            _refuse(job, row, spans[row].end, NULL_ROW)
    return rows


@kernel_with_gil
def load_list(address: int, budget: int, payloads: int, first: int, count: int, bytes_type: int, none: int) -> int:
    """Copies up to `count` items of a list side by side, so that no object is used without the GIL.

    Returns the rows taken. It stops before an item that is too large or has no plain buffer.
    """
    job = _begin(address, view(Job, address).staging)
    spans, staging, buffer = job.rows, job.base, view(cpython.Buffer, job.buffer)
    size = rows = 0
    items, most = cpython.items_of(payloads), min(count, MAX_ROWS, cpython.size_of(payloads) - first)
    while rows < most:
        item = items[first + rows]
        prefetch(items[first + min(rows + _FETCHED_AHEAD, most - 1)])
        length = 0
        spans[rows].at = size
        if cpython.type_of(item) == bytes_type:
            length = cpython.size_of(item)
            if size + length > budget:
                break
            if length <= SHORT_COPY:
                # The object's header takes that many bytes or more, so this load stays inside the object.
                copy_32(staging + size, cpython.contents_of(item) + length - SHORT_COPY)
                size += SHORT_COPY - length
                spans[rows].at = size
            else:
                copy(staging + size, cpython.contents_of(item), length)
        elif item == none:
            _refuse(job, rows, size, NULL_ROW)
        elif cpython.get_buffer(item, job.buffer, 0) == 0:
            length = buffer.size
            if size + length <= budget:
                copy(staging + size, buffer.address, length)
            cpython.release_buffer(job.buffer)
            if size + length > budget:
                break
            # An object's own code has run, and may have changed the list.
            items, most = cpython.items_of(payloads), min(most, cpython.size_of(payloads) - first)
        else:
            cpython.clear_error()
            break
        size += length
        spans[rows].end = size
        rows += 1
    job.size = size
    job.row_count = rows
    return rows


@kernel_with_gil
def load_frames(address: int, budget: int, data: int, size: int, is_fixed: bool) -> tuple[int, int, int]:
    """Reads length-delimited frames in place.

    Returns the bytes taken and, for the frame that follows, the sizes of its prefix and its
    contents. The prefix's size is 0 if it is incomplete, and -1 if it is not valid.
    """
    job = _begin(address, data)
    spans, taken, rows = job.rows, 0, 0
    prefix = length = 0
    while taken < size and rows < MAX_ROWS:
        prefix, length = 1, load_byte(data + taken)
        if is_fixed:
            prefix, length = _fixed_prefix(data + taken, size - taken)
        elif length >= 0x80:
            prefix, length = _long_prefix(data + taken, size - taken)
        stop = taken + prefix + length
        if prefix <= 0 or stop > size or (rows and stop > budget):
            break
        if stop > budget:  # Alone in its block, where its positions fit even at the largest size.
            job.base += prefix
            spans[0].at, spans[0].end = 0, length
            job.size, job.row_count = length, 1
            return stop, 0, 0
        spans[rows].at, spans[rows].end = taken + prefix, stop
        taken = stop
        rows += 1
    job.size, job.row_count = taken, rows
    return taken, prefix, length


@kernel_with_gil
def read_prefix(some_bytes: int) -> tuple[int, int]:
    """The sizes of a frame's prefix and contents, as in `load_frames`."""
    return _long_prefix(cpython.contents_of(some_bytes), cpython.size_of(some_bytes))


@kernel_with_gil
def step_over_headers(address: int) -> None:
    """Moves each row's start past Confluent's header, or refuses the row."""
    job = view(Job, address)
    for row in range(job.row_count):
        at, end = job.rows[row].at, job.rows[row].end
        size = _header_size(job.base + at, end - at) if at >= 0 else 0
        if size == NONE:
            _refuse(job, row, end, BAD_HEADER)
        else:
            job.rows[row].at = at + size


@inline
def _header_size(address: int, available: int) -> int:
    """A zero byte and the schema's id. Then the count of the type's indexes, and those, all as zigzag varints."""
    if available <= _MAGIC_AND_ID or load_byte(address) != 0:
        return NONE
    size, varints_left = _MAGIC_AND_ID, 1
    while varints_left:
        width, zigzag = _long_prefix(address + size, available - size)
        if width <= 0 or zigzag & 1:
            return NONE
        varints_left = zigzag >> 1 if size == _MAGIC_AND_ID else varints_left - 1
        size += width
    return size


@inline
def _fixed_prefix(address: int, available: int) -> tuple[int, int]:
    if available < FIXED_PREFIX:
        return 0, 0
    length = 0
    for index in range(FIXED_PREFIX):
        length = (length << 8) | load_byte(address + index)
    return (FIXED_PREFIX, length) if length <= MAX_MESSAGE_SIZE else (-1, 0)


@inline
def _long_prefix(address: int, available: int) -> tuple[int, int]:
    length = 0
    for index in range(min(available, MAX_VARINT)):
        byte = load_byte(address + index)
        length |= (byte & 0x7F) << min(7 * index, 35)
        if length > MAX_MESSAGE_SIZE:
            return -1, 0
        if byte < 0x80:
            return index + 1, length
    return (0 if available < MAX_VARINT else -1), 0
