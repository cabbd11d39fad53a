"""Eight int32s that kernels compute with as if they were one.

Operators work lane by lane, and an int stands for eight copies of itself. A comparison gives -1 or
0 in each lane, and `>>` shifts zeros in. LLVM maps all this onto whatever vectors the CPU has.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from shardwire.kernels.jit import builtin, inline
from shardwire.kernels.machine import LANE, as_bits, call, count_ones, load, pick, splat, store
from shardwire.kernels.structs import BYTE, WORD, Int32s, address_of, view
from shardwire.kernels.tables import INT32_SIZE

WIDTH = 8
_VECTOR = ir.VectorType(LANE, WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None


class Lanes:
    numba_type = _LanesType("Lanes")

    if TYPE_CHECKING:

        def __add__(self, other: Self | int) -> Self: ...

        __radd__ = __sub__ = __rsub__ = __and__ = __rand__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __lt__ = __le__ = __gt__ = __eq__ = __ne__ = __add__  # type: ignore[assignment]


_LANES = Lanes.numba_type


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Integer, _LanesType)
def _from_int(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, source, types.int32), WIDTH)


def _define(function: Any, emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def type_of_result(context: Any) -> Any:
        return lambda left, right: _LANES(_LANES, _LANES) if _LANES in (left, right) else None

    lower_builtin(function, _LANES, _LANES)(lambda context, builder, signature, args: emit(builder, *args))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.sext(builder.icmp_signed(symbol, left, right), _VECTOR)


for _name, _method in {"add": "add", "sub": "sub", "and": "and_", "or": "or_", "xor": "xor"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, f"__{_prefix}{_name}__"), getattr(ir.IRBuilder, _method))
_define(operator.lshift, ir.IRBuilder.shl)
_define(operator.rshift, ir.IRBuilder.lshr)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _comparison(_symbol))


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turns `emit(builder, *operands)` into a function that kernels can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *args) or WORD(0)

        return builtin(emit.__name__, lambda: result(*parameters), len(parameters), codegen)

    return decorate


_Decorator = Callable[[Callable[..., Any]], Callable[..., Lanes]]
_INT = types.int64


def _giving_lanes(*parameters: Any) -> _Decorator:
    return cast(_Decorator, _operation(_LANES, *parameters))


def _giving_int(*parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    return _operation(_INT, *parameters)


def _truths(builder: Any, mask: Any) -> Any:
    return builder.icmp_signed("<", mask, _VECTOR(None))


@_giving_lanes(_LANES)
def spread(builder: Any, value: Any) -> Any:
    return value


@_giving_lanes(_LANES, _LANES, _LANES)
def where(builder: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(_truths(builder, mask), if_true, if_false)


@_giving_int(_LANES)
def true_bits(builder: Any, mask: Any) -> Any:
    """Bit i tells whether lane i is negative."""
    return as_bits(builder, _truths(builder, mask))


@_giving_lanes(_LANES, _LANES)
def minimum(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.icmp_signed("<", one, other), one, other)


@_giving_int(_LANES)
def lowest_lane(builder: Any, value: Any) -> Any:
    return builder.sext(call(builder, f"llvm.vector.reduce.smin.v{WIDTH}i32", LANE, value), WORD)


@_giving_lanes(_INT)
def _load(builder: Any, address: Any) -> Any:
    return load(builder, address, _VECTOR)


@_giving_int(_INT, _LANES)
def _store(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, value)


@_giving_lanes(_INT)
def load_firsts(builder: Any, address: Any) -> Any:
    """Of eight pairs."""
    pairs = load(builder, address, ir.VectorType(LANE, 2 * WIDTH))
    return pick(builder, pairs, pairs, range(0, 2 * WIDTH, 2))


@_giving_lanes(_INT)
def load_seconds(builder: Any, address: Any) -> Any:
    pairs = load(builder, address, ir.VectorType(LANE, 2 * WIDTH))
    return pick(builder, pairs, pairs, range(1, 2 * WIDTH, 2))


@_giving_int(_INT, _LANES, _LANES)
def store_pairs(builder: Any, address: Any, firsts: Any, seconds: Any) -> None:
    store(
        builder, address, pick(builder, firsts, seconds, [lane + half for lane in range(WIDTH) for half in (0, WIDTH)])
    )


@_giving_int(_INT, _LANES)
def store_words(builder: Any, address: Any, value: Any) -> None:
    """As int64s. No lane may be negative."""
    store(builder, address, builder.zext(value, ir.VectorType(WORD, WIDTH)))


@_giving_int(_INT, _LANES)
def store_bytes(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, builder.trunc(value, ir.VectorType(BYTE, WIDTH)))


@inline
def load_lanes(numbers: Int32s, first: int) -> Lanes:
    return _load(address_of(numbers) + INT32_SIZE * first)


@inline
def store_lanes(numbers: Int32s, first: int, value: Lanes) -> None:
    _store(address_of(numbers) + INT32_SIZE * first, value)


# For each set of eight bits: the places of those that are set, and then the others.
SET_BITS = np.argsort(1 - (np.arange(1 << WIDTH)[:, None] >> np.arange(WIDTH) & 1), kind="stable").astype(np.int32)


@inline
def append_true(numbers: Int32s, count: int, mask: Lanes, first: int) -> int:
    """Appends `first` plus the place of each true lane, and returns the new count. May scribble on eight numbers."""
    bits = true_bits(mask)
    places = view(Int32s, int(np.int64(SET_BITS.ctypes.data)))
    store_lanes(numbers, count, load_lanes(places, WIDTH * bits) + first)
    return count + count_ones(bits)


@inline
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH
