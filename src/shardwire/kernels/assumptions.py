"""What the kernels take for granted about numba, CPython and numpy. If it is false, they would read wild memory."""

import ctypes
import importlib
import operator
import sys
import sysconfig

import numba
import numpy as np

TESTED_NUMBA = (0, 61), (0, 68)  # the lowest and the highest

# Objects, as the kernels read them. The header's size depends on how the interpreter was built.
WORD_SIZE = 8
HEADER_SIZE = object.__basicsize__
TYPE_OFFSET = HEADER_SIZE - WORD_SIZE
LENGTH_OFFSET = HEADER_SIZE  # of a list or of bytes
LIST_ITEMS_OFFSET = HEADER_SIZE + WORD_SIZE
BYTES_CONTENTS_OFFSET = bytes.__basicsize__ - 1
ARRAY_DATA_OFFSET = HEADER_SIZE
SHORT_COPY = 32  # Short bytes are loaded this many at a time, back from their end and into their header.

_NUMBA_INTERNALS = {
    "numba.core.caching": [
        "FunctionCache._load_overload",
        "IndexDataCacheFile._load_index",
        "IndexDataCacheFile._load_data",
    ],
    "numba.core.cgutils": ["get_or_insert_function", "raw_memcpy", "memset", "if_unlikely"],
    "numba.core.compiler": [
        "compile_extra",
        "DefaultPassBuilder.define_nopython_pipeline",
        "Flags.no_compile",
        "Flags.no_cpython_wrapper",
    ],
    "numba.core.cpu": ["CPUContext.active_code_library", "CPUContext.declare_function", "CPUContext.call_conv"],
    "numba.core.registry": ["cpu_target"],
    "numba.core.typing.templates": ["AttributeTemplate"],
}


class UnsupportedEnvironmentError(ImportError):
    """The kernels cannot run here."""


def check_assumptions() -> None:
    problem = _interpreter_problem() or _numba_problem() or _layout_problem()
    if problem:
        raise UnsupportedEnvironmentError(f"shardwire cannot run here: {problem}")


def _interpreter_problem() -> str | None:
    if sys.implementation.name != "cpython":
        return f"it needs CPython, and this is {sys.implementation.name}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "it needs a build of CPython that has the GIL"
    if ctypes.sizeof(ctypes.c_void_p) != WORD_SIZE or sys.byteorder != "little":
        return "it needs a 64-bit, little-endian machine"
    return None


def _numba_problem() -> str | None:
    lowest, highest = TESTED_NUMBA
    advice = f"run `pip install 'numba>={lowest[0]}.{lowest[1]},<{highest[0]}.{highest[1] + 1}'`"
    if not lowest <= tuple(map(int, numba.__version__.split(".")[:2])) <= highest:
        return f"it uses the inside of numba's compiler, and is not tested with numba {numba.__version__}: {advice}"
    if numba.config.DISABLE_JIT:
        return "its kernels exist only as compiled code: unset NUMBA_DISABLE_JIT"
    for module, names in _NUMBA_INTERNALS.items():
        for name in names:
            try:
                operator.attrgetter(name)(importlib.import_module(module))
            except (ImportError, AttributeError):
                return f"numba {numba.__version__} lacks {module}.{name}: {advice}"
    return None


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _layout_problem() -> str | None:
    some_bytes, array = b"shardwire", np.zeros(3)
    a_list = [some_bytes, array]
    is_as_assumed = (  # No pointer is followed before what surrounds it has proved right.
        _word_at(id(a_list) + TYPE_OFFSET) == id(list)
        and _word_at(id(some_bytes) + LENGTH_OFFSET) == len(some_bytes)
        and _word_at(id(a_list) + LENGTH_OFFSET) == len(a_list)
        and BYTES_CONTENTS_OFFSET >= SHORT_COPY
        and ctypes.string_at(id(some_bytes) + BYTES_CONTENTS_OFFSET, len(some_bytes)) == some_bytes
        and _word_at(_word_at(id(a_list) + LIST_ITEMS_OFFSET) + WORD_SIZE) == id(array)
    )
    if not is_as_assumed:
        return f"Python {sys.version.split()[0]} lays out lists or bytes in a way that the kernels do not know"
    if _word_at(id(array) + ARRAY_DATA_OFFSET) != array.ctypes.data:
        return f"numpy {np.__version__} lays out arrays in a way that the kernels do not know: install an earlier one"
    return None
