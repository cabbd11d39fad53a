"""Builds message objects from a tree of columns, children first.

Functions that return an object return a new reference, or 0 when memory ran out.
"""

from shardwire.kernels import cpython
from shardwire.kernels.jit import helper, inline, kernel_with_gil
from shardwire.kernels.machine import load_byte, load_word, widen_float
from shardwire.kernels.objects import Bindings
from shardwire.kernels.strings import new_string
from shardwire.kernels.structs import Int32s, Int64s, address_of, view
from shardwire.kernels.tables import BOOL, FLOAT, MESSAGE, TEXT, UNSIGNED, Column, Field, Job


@kernel_with_gil
def make_objects(address: int, bindings: int, tree: int, tree_size: int, result: int) -> None:
    """Appends the list of root messages to the list `result`."""
    job, columns = view(Job, address), view(Column, tree)
    # Nothing made here is garbage, and collections over a growing heap would take most of the time.
    was_collecting = cpython.pause_collector()
    made = cpython.new_list(tree_size)  # a list of objects for each message column
    succeeded = made != 0
    for index in range(tree_size - 1, -1, -1):
        if succeeded and job.fields[columns[index].field].form == MESSAGE and not columns[index].discarded:
            succeeded = _make_messages(job, view(Bindings, bindings), columns, index, cpython.items_of(made))
    succeeded = succeeded and cpython.list_append(result, cpython.items_of(made)[0]) == 0
    cpython.drop(made)
    if was_collecting:
        cpython.resume_collector()
    if not succeeded:
        cpython.clear_error()
        raise MemoryError


@inline
def _new_message(bindings: Bindings, kind: int) -> int:
    message = cpython.vector_call(bindings.new_object, address_of(bindings.classes) + 8 * kind, 1, 0)
    if message and bindings.is_partial[kind] and cpython.set_attribute(message, bindings.partial_name, bindings.true):
        cpython.drop(message)
        return 0
    return message


@inline
def _make_messages(job: Job, bindings: Bindings, columns: Column, index: int, made: Int64s) -> bool:
    column = columns[index]
    made[index] = cpython.new_list(column.count)
    if made[index] == 0:
        return False
    messages = cpython.items_of(made[index])
    for row in range(column.count):
        messages[row] = _new_message(bindings, job.fields[column.field].child)
        if messages[row] == 0:
            return False
    for child in range(column.first_child, column.first_child + column.child_count):
        if not columns[child].discarded and not _attach(job, bindings, columns, child, made[child], messages):
            return False
    return True


@inline
def _attach(job: Job, bindings: Bindings, columns: Column, index: int, children: int, messages: Int64s) -> bool:
    """Sets one field on every message that has it."""
    column = columns[index]
    field, offsets = job.fields[column.field], view(Int64s, column.offsets)
    items = columns[column.first_child] if field.repeated and TEXT <= field.form < MESSAGE else column
    for row in range(column.rows):
        if field.is_map:
            value = _make_dict(job, bindings, field, children, offsets[row], offsets[row + 1])
        elif field.repeated:
            value = _make_list(bindings, field, items, children, offsets[row], offsets[row + 1])
        elif not _is_set(field, column, row):
            continue
        else:
            value = _make_item(bindings, field, items, children, offsets[row] if field.form == MESSAGE else row)
        failed = value == 0 or cpython.set_attribute(messages[row], bindings.names[column.field], value) != 0
        cpython.drop(value)
        if failed:
            return False
    return True


@inline
def _bits_at(column: Column, index: int) -> int:
    if column.width == 8:
        return load_word(column.data + 8 * index)
    return view(Int32s, column.data)[index] if column.width == 4 else load_byte(column.data + index)


@inline
def _is_set(field: Field, column: Column, row: int) -> bool:
    if column.present:
        return load_byte(column.present + row) != 0
    if field.tracks_presence and field.form != MESSAGE:
        return True
    offsets = view(Int64s, column.offsets)
    return offsets[row] != offsets[row + 1] if column.offsets else _bits_at(column, row) != 0


@helper
def _make_item(bindings: Bindings, field: Field, column: Column, children: int, index: int) -> int:
    if field.form == MESSAGE:
        item = cpython.items_of(children)[index]
    elif field.form >= TEXT:
        offsets = view(Int64s, column.offsets)
        address, size = column.data + offsets[index], offsets[index + 1] - offsets[index]
        return new_string(address, size, field.form == TEXT)
    else:
        bits = _bits_at(column, index)
        if field.form == FLOAT:
            return cpython.new_float(bits if field.width == 8 else _as_double(bits))
        if field.form == UNSIGNED:
            return cpython.new_unsigned(bits if field.width == 8 else bits & 0xFFFFFFFF)
        if field.form != BOOL:
            return cpython.new_int(bits)
        item = bindings.true if bits else bindings.false
    cpython.retain(item)
    return item


@inline
def _as_double(bits: int) -> int:
    """The CPU's own conversion would change a signalling NaN."""
    if bits & 0x7FFFFFFF > 0x7F800000:
        return bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    return widen_float(bits)


@inline
def _make_list(bindings: Bindings, field: Field, column: Column, children: int, first: int, stop: int) -> int:
    result = cpython.new_list(stop - first)
    for index in range(stop - first if result else 0):
        item = _make_item(bindings, field, column, children, first + index)
        if item == 0:
            cpython.drop(result)
            return 0
        cpython.items_of(result)[index] = item
    return result


@inline
def _make_dict(job: Job, bindings: Bindings, field: Field, entries: int, first: int, stop: int) -> int:
    key_field = job.types[field.child].first_field
    result = cpython.new_dict()
    for index in range(first, stop if result else first):
        entry = cpython.items_of(entries)[index]
        key = cpython.get_attribute(entry, bindings.names[key_field])
        value = cpython.get_attribute(entry, bindings.names[key_field + 1])
        if value == bindings.none:
            cpython.drop(value)
            value = _new_message(bindings, job.fields[key_field + 1].child)
        failed = key == 0 or value == 0 or cpython.dict_set(result, key, value) != 0
        cpython.drop(key)
        cpython.drop(value)
        if failed:
            cpython.drop(result)
            return 0
    return result
