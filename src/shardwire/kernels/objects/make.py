"""Builds message objects from a tree of columns, children first.

Functions that return an object return a new reference, or 0 when memory ran out.
"""

from ctypes import sizeof

from shardwire.kernels import cpython
from shardwire.kernels.hashing import hash_bytes, is_equal, mix
from shardwire.kernels.jit import helper, inline, kernel_with_gil
from shardwire.kernels.machine import leading_zeros, load_byte, load_word, widen_float, zero
from shardwire.kernels.objects import Bindings
from shardwire.kernels.strings import new_string
from shardwire.kernels.structs import Int32s, Int64s, Struct, address_of, view
from shardwire.kernels.tables import BOOL, FLOAT, INT64_SIZE, MESSAGE, TEXT, UNSIGNED, Column, Field, Job


class _Slot(Struct):
    row: int
    item: int  # borrowed from the message that it was made for


Memo = tuple[_Slot, int]  # the latest item for each hash, and the mask for hashes
_SLOT_SIZE, _MAX_SLOTS = sizeof(_Slot), 1 << 15
MEMO_SIZE = _SLOT_SIZE * _MAX_SLOTS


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
    message = cpython.vector_call(bindings.new_object, address_of(bindings.classes) + INT64_SIZE * kind, 1, 0)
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
    kind = job.fields[column.field].child
    for row in range(column.count):
        messages[row] = _new_message(bindings, kind)
        if messages[row] == 0:
            return False
        if bindings.is_flat[kind]:  # It can be in no cycle, so the collector need not visit it.
            cpython.untrack(messages[row])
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
    memo = _new_memo(job, field, items)
    for row in range(column.rows):
        if field.is_map:
            value = _make_dict(job, bindings, field, children, offsets[row], offsets[row + 1])
        elif field.repeated:
            value = _make_list(bindings, field, items, children, memo, offsets[row], offsets[row + 1])
        elif not _is_set(field, column, row):
            continue
        else:
            value = _find_item(bindings, field, items, children, memo, offsets[row] if field.form == MESSAGE else row)
        failed = value == 0 or cpython.set_attribute(messages[row], bindings.names[column.field], value) != 0
        cpython.drop(value)
        if failed:
            return False
    return True


@inline
def _bits_at(column: Column, index: int) -> int:
    if column.width == 8:
        return load_word(column.data + INT64_SIZE * index)
    return view(Int32s, column.data)[index] if column.width == 4 else load_byte(column.data + index)


@inline
def _is_set(field: Field, column: Column, row: int) -> bool:
    if column.present:
        return load_byte(column.present + row) != 0
    if field.tracks_presence and field.form != MESSAGE:
        return True
    offsets = view(Int64s, column.offsets)
    return offsets[row] != offsets[row + 1] if column.offsets else _bits_at(column, row) != 0


@inline
def _new_memo(job: Job, field: Field, column: Column) -> Memo:
    """A mask of 0 stands for none."""
    count = column.count if field.form < TEXT else column.rows
    if count < 1024 or field.form == MESSAGE or field.form == BOOL:
        return view(_Slot, 0), 0
    slots = min(1 << (60 - leading_zeros(count)), _MAX_SLOTS)  # about an eighth as many as there are items
    zero(job.memo, _SLOT_SIZE * slots)
    return view(_Slot, job.memo), slots - 1


@inline
def _find_item(bindings: Bindings, field: Field, column: Column, children: int, memo: Memo, index: int) -> int:
    """Small numbers and names recur, and are immutable: sharing them saves most of the memory."""
    slots, mask = memo
    if mask == 0 or (field.form < TEXT and _bits_at(column, index) & ~mask):
        return _make_item(bindings, field, column, children, index)
    if field.form < TEXT:
        slot = slots[_bits_at(column, index)]
        is_same = slot.item != 0
    else:
        offsets = view(Int64s, column.offsets)
        address, size = column.data + offsets[index], offsets[index + 1] - offsets[index]
        slot = slots[hash_bytes(address_of(slots), mix(address_of(slots)), address, size) & mask]
        is_same = slot.item != 0 and offsets[slot.row + 1] - offsets[slot.row] == size
        is_same = is_same and is_equal(column.data + offsets[slot.row], address, size)
    if is_same:
        cpython.retain(slot.item)
    else:
        slot.row, slot.item = index, _make_item(bindings, field, column, children, index)
    return slot.item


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
        return ((bits >> 31) << 63) | (0x7FF << 52) | ((bits & 0x7FFFFF) << 29)
    return widen_float(bits)


@inline
def _make_list(
    bindings: Bindings, field: Field, column: Column, children: int, memo: Memo, first: int, stop: int
) -> int:
    result = cpython.new_list(stop - first)
    for index in range(stop - first if result else 0):
        item = _find_item(bindings, field, column, children, memo, first + index)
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
        if value == bindings.none and not job.fields[key_field + 1].skipped:
            cpython.drop(value)
            value = _new_message(bindings, job.fields[key_field + 1].child)
        failed = key == 0 or value == 0 or cpython.dict_set(result, key, value) != 0
        cpython.drop(key)
        cpython.drop(value)
        if failed:
            cpython.drop(result)
            return 0
    return result
