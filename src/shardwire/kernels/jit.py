"""The one place that decides how kernels are compiled and cached.

Kernels hold no arrays, only integers and addresses, so each has a single signature and no
reference counting. Importing compiles nothing.
"""

import hashlib
import inspect
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shardwire.kernels.cache import KernelCache
from shardwire.kernels.compiling import compile_into
from shardwire.kernels.structs import pointer_type

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def inline(function: Function) -> Function:
    """Pasted into the kernels that call it."""
    return _subroutine(function, "alwaysinline")


def helper(function: Function) -> Function:
    """Called by kernels, and kept apart so that its loops have all the registers."""
    return _subroutine(function, "noinline")


def kernel(function: Function) -> Function:
    """An entry point that releases the GIL."""
    return _entry_point(function, nogil=True)


def kernel_with_gil(function: Function) -> Function:
    """An entry point that touches Python objects, or is too short to be worth a hand-over."""
    return _entry_point(function, nogil=False)


def _entry_point(function: Function, nogil: bool) -> Function:
    # numba names its cache files after the function but watches only that function's own file.
    # With the digest in the name, a change to any helper leaves no stale code to load.
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = numba.njit(nogil=nogil, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def builtin(name: str, signature: Callable[[], Any], arity: int, codegen: Callable[..., Any]) -> Any:
    """A function for kernels with one fixed signature, whose code `codegen` writes."""

    def typer(*given: Any, **named: Any) -> Any:
        return signature(), codegen

    names = ["context", *(f"operand{index}" for index in range(arity))]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    typer.__name__ = name
    return intrinsic(typer)


def _subroutine(function: Function, inlining: str) -> Function:
    """Compiles a function into the module of each entry point that reaches it, typed by its annotations.

    As an ordinary jitted function, it would be optimised and assembled again at every level of the
    call tree, which triples the time of the first compile.
    """
    compiled: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def signature() -> Any:
        *parameters, result = map(_numba_type, function.__annotations__.values())
        return result(*parameters)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        library = context.active_code_library
        if library not in compiled:
            compiled[library] = compile_into(library, context, function, signature)
        callee = context.declare_function(builder.module, compiled[library])
        status, result = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, args, attrs=(inlining,)
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return cast(Function, builtin(function.__name__, signature, function.__code__.co_argcount, codegen))


def _numba_type(annotation: Any) -> Any:
    if get_args(annotation):
        return types.Tuple([_numba_type(member) for member in get_args(annotation)])
    plain = {int: types.int64, bool: types.boolean, None: types.void}
    return plain.get(annotation) or getattr(annotation, "numba_type", None) or pointer_type(annotation)
