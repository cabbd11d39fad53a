"""Reads message objects into a tree of columns, parents first.

Only values of the exact built-in types are read, so no Python code runs and borrowed references
stay good. Anything else is refused, for Python to convert or to explain.
"""

from ctypes import sizeof

from shardwire.kernels import cpython
from shardwire.kernels.jit import helper, inline, kernel_with_gil
from shardwire.kernels.machine import copy, narrow_float
from shardwire.kernels.numbers import is_declared
from shardwire.kernels.objects import Bindings
from shardwire.kernels.scratch import add_column, column_count, columns_of, release, take, take_zeros
from shardwire.kernels.structs import Bytes, Int32s, Int64s, Struct, address_of, view
from shardwire.kernels.tables import (
    BOOL,
    FLOAT,
    INT64_SIZE,
    MAX_DEPTH,
    MESSAGE,
    NONE,
    TEXT,
    UNSIGNED,
    Column,
    Field,
    Job,
)


class RefusedError(Exception):
    """Some value is not one that the kernel reads."""


class _Node(Struct):
    item: int  # a message, or the value of a map entry
    key: int  # of a map entry
    parent: int  # address of its node, or 0


_NODE_SIZE = sizeof(_Node)


@inline
def _require(condition: bool) -> None:
    if not condition:
        cpython.clear_error()
        raise RefusedError


@kernel_with_gil
def read_objects(address: int, bindings: int, messages: int, check_required: bool) -> int:
    """Fills the job's table from a list of messages, and returns the number of columns."""
    job = view(Job, address)
    release(job.table)
    release(job.results)
    release(job.pending)
    job.root = 0
    root = add_column(job, NONE, 0)
    root.count = cpython.size_of(messages)
    root.objects = take_zeros(job.pending, _NODE_SIZE * root.count)
    for row in range(root.count):
        view(_Node, root.objects)[row].item = cpython.items_of(messages)[row]
    index = 0
    while index < column_count(job):
        column = columns_of(job)[index]
        if job.fields[column.field].form == MESSAGE:
            _require(column.depth <= MAX_DEPTH)
            _read_messages(job, view(Bindings, bindings), index, check_required)
        elif column.objects:  # a list of strings
            elements = add_column(job, index, column.field)
            _read_strings(job, view(Bindings, bindings), elements, view(Int64s, column.objects))
        index += 1
    return index


@inline
def _read_messages(job: Job, bindings: Bindings, index: int, check_required: bool) -> None:
    parent = columns_of(job)[index]
    type_index, nodes, rows = job.fields[parent.field].child, view(_Node, parent.objects), parent.count
    kind = job.types[type_index]
    release(job.work)
    by_field = view(Int64s, take_zeros(job.work, INT64_SIZE * kind.field_count))  # each: an object or 0 per row
    for row in range(rows):
        if kind.is_map_entry:
            _file(job, by_field, 0, rows, row, nodes[row].key)
            _file(job, by_field, 1, rows, row, nodes[row].item)
        else:
            _file_attributes(job, bindings, type_index, nodes[row], by_field, rows, row)
    for place in range(kind.field_count):
        field, values = job.fields[kind.first_field + place], view(Int64s, by_field[place])
        for row in range(rows if check_required and field.required else 0):
            _require(by_field[place] != 0 and values[row] != 0)
        if by_field[place]:
            _read_field(job, bindings, index, kind.first_field + place, values)


@inline
def _file(job: Job, by_field: Int64s, place: int, rows: int, row: int, value: int) -> None:
    if by_field[place] == 0:
        by_field[place] = take_zeros(job.work, INT64_SIZE * rows)
    view(Int64s, by_field[place])[row] = value


@inline
def _file_attributes(
    job: Job, bindings: Bindings, kind: int, node: _Node, by_field: Int64s, rows: int, row: int
) -> None:
    _require(cpython.type_of(node.item) == bindings.classes[kind])
    above = node.parent
    while above:  # A message that holds itself would multiply at every level.
        _require(view(_Node, above).item != node.item or view(_Node, above).key != 0)
        above = view(_Node, above).parent
    was_collecting = cpython.pause_collector()  # A collection could run finalizers.
    attributes = cpython.attributes_of(node.item, 0)
    if was_collecting:
        cpython.resume_collector()
    _require(attributes != 0)
    cpython.drop(attributes)  # The message keeps it alive.
    cursor = view(cpython.DictCursor, job.dict_cursor)
    cursor.position = 0
    while cpython.next_item(attributes, cursor):
        _require(cpython.type_of(cursor.key) == bindings.str_type)
        found = cpython.dict_get(bindings.places[kind], cursor.key)
        _require(found != 0)
        place, value = cpython.int_value(found), cursor.value
        field = job.fields[job.types[kind].first_field + place]
        if field.repeated:
            _require(cpython.type_of(value) == (bindings.dict_type if field.is_map else bindings.list_type))
        if not field.repeated or _length(field, value):
            _file(job, by_field, place, rows, row, value)


@inline
def _length(field: Field, value: int) -> int:
    if value == 0 or not field.repeated:
        return int(value != 0)
    return cpython.dict_size(value) if field.is_map else cpython.size_of(value)


@inline
def _read_field(job: Job, bindings: Bindings, parent: int, field_index: int, values: Int64s) -> None:
    column, field = add_column(job, parent, field_index), job.fields[field_index]
    if field.form == MESSAGE or field.repeated:
        column.offsets = take_zeros(job.results, INT64_SIZE * (column.rows + 1))
        for row in range(column.rows):
            column.count += _length(field, values[row])
            view(Int64s, column.offsets)[row + 1] = column.count
    else:
        column.count = column.rows
        if field.tracks_presence:
            column.present = take(job.results, column.rows)
            for row in range(column.rows):
                view(Bytes, column.present)[row] = values[row] != 0
    if field.form == MESSAGE:
        _queue_messages(job, column, values)
        return
    if field.repeated:
        flat, offsets = take(job.pending, INT64_SIZE * column.count), view(Int64s, column.offsets)
        for row in range(column.rows):
            for index in range(offsets[row + 1] - offsets[row]):
                view(Int64s, flat)[offsets[row] + index] = cpython.items_of(values[row])[index]
        if field.form >= TEXT:
            column.objects = flat
            return
        values = view(Int64s, flat)
    if field.form >= TEXT:
        _read_strings(job, bindings, column, values)
    else:
        _read_numbers(job, bindings, column, values)


@inline
def _queue_messages(job: Job, column: Column, values: Int64s) -> None:
    field, offsets = job.fields[column.field], view(Int64s, column.offsets)
    column.objects = take_zeros(job.pending, _NODE_SIZE * column.count)
    nodes, parents = view(_Node, column.objects), columns_of(job)[column.parent].objects
    cursor = view(cpython.DictCursor, job.dict_cursor)
    for row in range(column.rows):
        cursor.position = 0
        for index in range(offsets[row + 1] - offsets[row]):
            node = nodes[offsets[row] + index]
            node.parent = parents + _NODE_SIZE * row
            if field.is_map:
                cpython.next_item(values[row], cursor)
                node.key, node.item = cursor.key, cursor.value
            else:
                node.item = cpython.items_of(values[row])[index] if field.repeated else values[row]


@helper
def _read_strings(job: Job, bindings: Bindings, column: Column, values: Int64s) -> None:
    field, size = job.fields[column.field], 0
    column.offsets = take_zeros(job.results, INT64_SIZE * (column.rows + 1))
    offsets = view(Int64s, column.offsets)
    for row in range(column.rows):  # Each value gives way to the address of its bytes.
        value = values[row]
        if value and field.form == TEXT and cpython.type_of(value) == bindings.str_type:
            values[row] = cpython.utf8_of(value, address_of(job.text_size))
            _require(values[row] != 0)
            size += job.text_size[0]
        elif value:
            _require(cpython.type_of(value) == bindings.bytes_type and not field.checks_utf8)
            values[row] = cpython.contents_of(value)
            size += cpython.size_of(value)
        offsets[row + 1] = size
    column.data, column.count = take(job.results, size), size
    for row in range(column.rows):
        copy(column.data + offsets[row], values[row], offsets[row + 1] - offsets[row])


@inline
def _read_numbers(job: Job, bindings: Bindings, column: Column, values: Int64s) -> None:
    field = job.fields[column.field]
    column.data = take(job.results, field.width * column.count)
    for index in range(column.count):
        bits = _bits_of(bindings, field, values[index]) if values[index] else 0
        if field.width == 8:
            view(Int64s, column.data)[index] = bits
        elif field.width == 4:
            view(Int32s, column.data)[index] = bits
        else:
            view(Bytes, column.data)[index] = bits


@inline
def _bits_of(bindings: Bindings, field: Field, value: int) -> int:
    if field.form == BOOL:
        _require(value == bindings.true or value == bindings.false)
        return int(value == bindings.true)
    if field.form == FLOAT:
        _require(cpython.type_of(value) == bindings.float_type)
        bits = cpython.float_value(value)
        return bits if field.width == 8 else _as_single(bits)
    _require(cpython.type_of(value) == bindings.int_type)
    bits = cpython.unsigned_value(value) if field.form == UNSIGNED else cpython.int_value(value)
    _require(bits != -1 or cpython.error_occurred() == 0)
    if field.width == 4:
        _require(bits >> 32 == 0 if field.form == UNSIGNED else bits == bits << 32 >> 32)
    _require(field.enum_size == 0 or is_declared(field, bits))
    return bits


@inline
def _as_single(bits: int) -> int:
    single, payload = narrow_float(bits), bits >> 29 & 0x7FFFFF
    if bits >> 52 & 0x7FF != 0x7FF:
        _require(single >> 23 & 0xFF != 0xFF)  # too large for a float
    elif payload:  # A NaN keeps its bits, which the CPU's conversion would not.
        return single & ~0x7FFFFF | payload
    return single
