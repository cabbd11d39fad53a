"""The parts of CPython's C API that kernels call while they hold the GIL. Objects are addresses."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from shardwire.kernels.assumptions import BYTES_CONTENTS_OFFSET, LENGTH_OFFSET, LIST_ITEMS_OFFSET, TYPE_OFFSET
from shardwire.kernels.jit import inline
from shardwire.kernels.machine import LANE, call, instruction, load_word
from shardwire.kernels.structs import BYTE, WORD, Int32, Int64s, Struct, address_of, offset_of, view

_OBJECT = BYTE.as_pointer()
_C_TYPES = {"p": _OBJECT, "q": WORD, "i": LANE, "d": ir.DoubleType(), "v": ir.VoidType()}


def _c_function(name: str, result: str, parameters: str) -> Callable[..., int]:
    """Declares a function. Types are `p`ointer, `q` for 64 bits, `i`nt, `d`ouble (as its bits), `v`oid."""

    def emit(builder: Any, *words: Any) -> Any:
        into = {"p": builder.inttoptr, "q": builder.trunc, "i": builder.trunc, "d": builder.bitcast}
        back = {"p": builder.ptrtoint, "q": builder.sext, "i": builder.sext, "d": builder.bitcast}
        args = [into[code](word, _C_TYPES[code]) for code, word in zip(parameters, words, strict=True)]
        returned = call(builder, name, _C_TYPES[result], *args)
        return None if result == "v" else back[result](returned, WORD)

    return instruction(emit, len(parameters))


clear_error = _c_function("PyErr_Clear", "v", "")
error_occurred = _c_function("PyErr_Occurred", "p", "")
retain = _c_function("Py_IncRef", "v", "p")
drop = _c_function("Py_DecRef", "v", "p")
pause_collector = _c_function("PyGC_Disable", "i", "")
resume_collector = _c_function("PyGC_Enable", "i", "")
untrack = _c_function("PyObject_GC_UnTrack", "v", "p")
vector_call = _c_function("PyObject_Vectorcall", "p", "ppqp")
get_attribute = _c_function("PyObject_GetAttr", "p", "pp")
set_attribute = _c_function("PyObject_GenericSetAttr", "i", "ppp")  # passes over `__setattr__`
attributes_of = _c_function("PyObject_GenericGetDict", "p", "pp")
new_list = _c_function("PyList_New", "p", "q")
list_append = _c_function("PyList_Append", "i", "pp")
new_dict = _c_function("PyDict_New", "p", "")
dict_get = _c_function("PyDict_GetItem", "p", "pp")
dict_set = _c_function("PyDict_SetItem", "i", "ppp")
_dict_next = _c_function("PyDict_Next", "i", "pppp")
dict_size = _c_function("PyDict_Size", "q", "p")
new_int = _c_function("PyLong_FromLongLong", "p", "q")
new_unsigned = _c_function("PyLong_FromUnsignedLongLong", "p", "q")
new_float = _c_function("PyFloat_FromDouble", "p", "d")
new_str = _c_function("PyUnicode_DecodeUTF8", "p", "pqp")
new_bytes = _c_function("PyBytes_FromStringAndSize", "p", "pq")
int_value = _c_function("PyLong_AsLongLong", "q", "p")
unsigned_value = _c_function("PyLong_AsUnsignedLongLong", "q", "p")
float_value = _c_function("PyFloat_AsDouble", "d", "p")
utf8_of = _c_function("PyUnicode_AsUTF8AndSize", "p", "pp")
get_buffer = _c_function("PyObject_GetBuffer", "i", "ppi")
release_buffer = _c_function("PyBuffer_Release", "v", "p")


class Buffer(Struct):
    """A `Py_buffer`."""

    address: int
    owner: int
    size: int
    item_size: int
    is_read_only: Int32
    rank: Int32
    format: int
    shape: int
    strides: int
    suboffsets: int
    internal: int


class DictCursor(Struct):
    """What `PyDict_Next` moves along."""

    position: int
    key: int
    value: int


_KEY_OFFSET, _VALUE_OFFSET = offset_of(DictCursor, "key"), offset_of(DictCursor, "value")


@inline
def next_item(a_dict: int, cursor: DictCursor) -> bool:
    at = address_of(cursor)
    return _dict_next(a_dict, at, at + _KEY_OFFSET, at + _VALUE_OFFSET) != 0


@inline
def type_of(item: int) -> int:
    return load_word(item + TYPE_OFFSET)


@inline
def size_of(sequence: int) -> int:
    """The length of a list or of bytes."""
    return load_word(sequence + LENGTH_OFFSET)


@inline
def items_of(a_list: int) -> Int64s:
    return view(Int64s, load_word(a_list + LIST_ITEMS_OFFSET))


@inline
def contents_of(some_bytes: int) -> int:
    return some_bytes + BYTES_CONTENTS_OFFSET
