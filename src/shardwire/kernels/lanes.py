"""Eight int64s that kernels compute with as if they were one.

Operators work lane by lane, and an int stands for eight copies of itself. A comparison gives -1 or
0 in each lane, and `>>` shifts zeros in. LLVM maps all this onto whatever vectors the CPU has.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from shardwire.kernels.jit import builtin, inline
from shardwire.kernels.machine import BIT, LANE, as_bits, call, has_feature, load, pick, splat, store
from shardwire.kernels.structs import BYTE, WORD

WIDTH = 8
_VECTOR = ir.VectorType(WORD, WIDTH)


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
    return splat(builder, context.cast(builder, value, source, types.int64), WIDTH)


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


@_giving_lanes(_INT)
def counting_from(builder: Any, first: Any) -> Any:
    return builder.add(splat(builder, first, WIDTH), _VECTOR(list(range(WIDTH))))


@_giving_lanes(_LANES, _LANES, _LANES)
def where(builder: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(_truths(builder, mask), if_true, if_false)


@_giving_int(_LANES)
def true_bits(builder: Any, mask: Any) -> Any:
    """Bit i tells whether lane i is negative."""
    return as_bits(builder, _truths(builder, mask))


@_giving_lanes(_LANES)
def count_bytes(builder: Any, mask: Any) -> Any:
    """How many of each lane's bytes are 0xFF, where the others are 0."""
    if has_feature("avx512vpopcntdq"):
        return builder.lshr(call(builder, f"llvm.ctpop.v{WIDTH}i64", _VECTOR, mask), _VECTOR(3))
    ones = builder.and_(mask, _VECTOR(0x0101010101010101))
    for bits in (32, 16, 8):
        ones = builder.add(ones, builder.lshr(ones, _VECTOR(bits)))
    return builder.and_(ones, _VECTOR(0xFF))


@_giving_lanes(_INT)
def load_words(builder: Any, address: Any) -> Any:
    return load(builder, address, _VECTOR)


@_giving_lanes(_INT, _INT)
def load_of_pairs(builder: Any, address: Any, member: Any) -> Any:
    """The first (`member` 0) or second word of each of eight pairs."""
    words = load(builder, address, ir.VectorType(WORD, 2 * WIDTH))
    firsts, seconds = (pick(builder, words, words, range(start, 2 * WIDTH, 2)) for start in (0, 1))
    return builder.select(builder.trunc(member, BIT), seconds, firsts)


@_giving_int(_INT, _LANES)
def store_words(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, value)


@_giving_int(_INT, _LANES)
def store_int32s(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, builder.trunc(value, ir.VectorType(LANE, WIDTH)))


@_giving_int(_INT, _LANES)
def store_bytes(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, builder.trunc(value, ir.VectorType(BYTE, WIDTH)))


@_giving_int(_INT, _LANES, _LANES, _LANES)
def append_pairs(builder: Any, address: Any, mask: Any, firsts: Any, seconds: Any) -> Any:
    """Stores a pair of words for each true lane, and returns the address after them. May scribble on eight pairs."""
    truths = _truths(builder, mask)
    bits = as_bits(builder, truths)

    def after(lanes: int) -> Any:
        return builder.add(address, builder.shl(builder.ctpop(builder.and_(bits, WORD((1 << lanes) - 1))), WORD(4)))

    if has_feature("avx512f"):
        name = "llvm.x86.avx512.mask.compress.v8i64"
        firsts, seconds = (call(builder, name, _VECTOR, each, each, truths) for each in (firsts, seconds))
        in_turn = [lane + half for lane in range(WIDTH) for half in (0, WIDTH)]
        store(builder, address, pick(builder, firsts, seconds, in_turn))
    else:
        for lane in range(WIDTH):
            store(builder, after(lane), pick(builder, firsts, seconds, [lane, lane + WIDTH]))
    return after(WIDTH)


@inline
def low_half(pairs: Lanes) -> Lanes:
    """Of two int32s side by side, the first."""
    return pairs & 0xFFFFFFFF


@inline
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH
