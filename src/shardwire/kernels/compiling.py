"""Compiles a subroutine with less of numba's work than a function on arrays would need."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler

# They serve arrays, closures and `with`, none of which kernels have.
_NEEDLESS_PASSES = {
    "inline_closure_likes",
    "inline_inlinables",
    "inline_overloads",
    "nopython_rewrites",
    "with_lifting",
}


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0].name() not in _NEEDLESS_PASSES]
        manager.finalize()
        return [manager]


class _Typing:
    """numba's typing context, which would try every overload again for each `+` of two integers."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve = cache(lambda function, arguments: context.resolve_function_type(function, arguments, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, arguments, keywords)
        return self._resolve(function, tuple(arguments))


_typing_for = cache(_Typing)


def compile_into(library: Any, context: Any, function: Callable[..., Any], signature: Any) -> Any:
    """Returns numba's description of the function."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    typing, types = _typing_for(context.typing_context), (signature.args, signature.return_type)
    description = compiler.compile_extra(typing, context, function, *types, flags, {}, library, _Pipeline).fndesc
    library.get_function(description.mangled_name).linkage = "linkonce_odr"  # dropped if unused
    return description
