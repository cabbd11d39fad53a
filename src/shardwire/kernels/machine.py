"""Loads, bit counts and vector operations, as portable LLVM IR.

What names an instruction set has a portable twin, which the tests run
with NUMBA_CPU_NAME=generic. Words are little-endian, as on x86-64 and Arm.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from shardwire.kernels.jit import builtin
from shardwire.kernels.structs import BYTE, WORD

Operands = ParamSpec("Operands")
BIT, LANE = ir.IntType(1), ir.IntType(32)


def instruction(emit: Callable[Concatenate[Any, Operands], Any], count: int | None = None) -> Callable[Operands, int]:
    """Turns `emit(builder, *operands)` into a function of `count` int64s that kernels can call."""
    count = emit.__code__.co_argcount - 1 if count is None else count

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cast(Any, emit)(builder, *args) or WORD(0)

    operands = [types.int64] * count
    return cast(Callable[Operands, int], builtin(emit.__name__, lambda: types.int64(*operands), count, codegen))


def _target() -> Any:
    """The system, the CPU and its features."""
    return cpu_target.target_context.codegen().magic_tuple()


def has_feature(name: str) -> bool:
    """Whether the CPU that kernels are compiled for has an instruction set."""
    return f"+{name}" in _target()[2].split(",")


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


@instruction
def load_byte(builder: Any, address: Any) -> Any:
    return builder.zext(load(builder, address, BYTE), WORD)


@instruction
def load_word(builder: Any, address: Any) -> Any:
    return load(builder, address, WORD)


@instruction
def store_word(builder: Any, address: Any, value: Any) -> None:
    store(builder, address, value)


@instruction
def copy_16(builder: Any, target: Any, source: Any) -> None:
    store(builder, target, load(builder, source, ir.VectorType(BYTE, 16)))


@instruction
def copy_32(builder: Any, target: Any, source: Any) -> None:
    store(builder, target, load(builder, source, ir.VectorType(BYTE, 32)))


LINE = 64  # bytes of the cache
WORDS_IN_A_LINE = LINE // 8


@instruction
def fill_line(builder: Any, target: Any, word: Any) -> None:
    store(builder, target, splat(builder, word, WORDS_IN_A_LINE))


@instruction
def stream_line(builder: Any, target: Any, source: Any, addend: Any) -> None:
    """Adds a number to eight int64s, and writes them to a whole line without reading that into the cache."""
    words = ir.VectorType(WORD, WORDS_IN_A_LINE)
    sums = builder.add(load(builder, source, words), splat(builder, addend, words.count))
    stored = builder.store(sums, builder.inttoptr(target, words.as_pointer()), align=LINE)
    stored.set_metadata("nontemporal", builder.module.add_metadata([LANE(1)]))


@instruction
def finish_streaming(builder: Any) -> None:
    """Only then can another thread see the lines."""
    if _target()[0].startswith("x86"):
        call(builder, "llvm.x86.sse.sfence", ir.VoidType())
    builder.fence("seq_cst")


_PAGE = 4096  # at least
_MADV_POPULATE_WRITE = 23


@instruction
def map_pages(builder: Any, address: Any, size: Any) -> None:
    """Asks Linux for the pages of a range at once, which costs half as much as a fault for each. It may refuse."""
    if "linux" in _target()[0]:
        start = builder.and_(address, WORD(-_PAGE))
        length = builder.add(size, builder.sub(address, start))
        call(builder, "madvise", LANE, builder.inttoptr(start, BYTE.as_pointer()), length, LANE(_MADV_POPULATE_WRITE))


@instruction
def prefetch(builder: Any, address: Any) -> None:
    """Any address will do."""
    pointer = builder.inttoptr(address, BYTE.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, LANE(0), LANE(2), LANE(1))


@instruction
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointers = [builder.inttoptr(address, BYTE.as_pointer()) for address in (target, source)]
    cgutils.raw_memcpy(builder, *pointers, size, 1)


@instruction
def zero(builder: Any, target: Any, size: Any) -> None:
    cgutils.memset(builder, builder.inttoptr(target, BYTE.as_pointer()), size, 0)


@instruction
def shift_right(builder: Any, value: Any, bits: Any) -> Any:
    """Shifts zeros in, where `>>` would repeat the sign."""
    return builder.lshr(value, bits)


@instruction
def high_product(builder: Any, one: Any, other: Any) -> Any:
    """The upper half of the unsigned 128-bit product."""
    wide = ir.IntType(128)
    return builder.trunc(builder.lshr(builder.mul(builder.zext(one, wide), builder.zext(other, wide)), wide(64)), WORD)


@instruction
def count_ones(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@instruction
def trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, BIT(0))


@instruction
def leading_zeros(builder: Any, value: Any) -> Any:
    return builder.ctlz(value, BIT(0))


@instruction
def choose(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional move that LLVM may not turn back into a branch."""
    chosen = builder.select(builder.icmp_signed("!=", condition, WORD(0)), if_true, if_false)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def splat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, LANE(0))
    return pick(builder, vector, vector, [0] * count)


def pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(LANE, len(lanes))(list(lanes)))


def as_bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), WORD)


@instruction
def high_bits(builder: Any, address: Any) -> Any:
    """Bit i is the top bit of byte i, for 64 bytes."""
    return _high_bits(builder, address, 64)


@instruction
def few_high_bits(builder: Any, address: Any) -> Any:
    """The same for 16 bytes."""
    return _high_bits(builder, address, 16)


def _high_bits(builder: Any, address: Any, count: int) -> Any:
    window = load(builder, address, ir.VectorType(BYTE, count))
    return as_bits(builder, builder.icmp_signed("<", window, window.type(None)))


@instruction
def equal_bits(builder: Any, address: Any, byte: Any) -> Any:
    """Bit i tells whether byte i equals `byte`, for 64 bytes."""
    window = load(builder, address, ir.VectorType(BYTE, 64))
    return as_bits(builder, builder.icmp_signed("==", window, splat(builder, builder.trunc(byte, BYTE), 64)))


def _shuffle(builder: Any, window: Any, pattern_address: Any) -> Any:
    """Byte i of the result is `window[pattern[i]]`, for 16 bytes."""
    pattern = load(builder, pattern_address, window.type)
    if has_feature("ssse3"):
        return call(builder, "llvm.x86.ssse3.pshuf.b.128", window.type, window, pattern)
    if _target()[0].startswith(("aarch64", "arm64")):
        return call(builder, "llvm.aarch64.neon.tbl1.v16i8", window.type, window, pattern)
    result = window.type(ir.Undefined)
    for lane in map(LANE, range(16)):
        index = builder.zext(builder.extract_element(pattern, lane), WORD)
        result = builder.insert_element(result, builder.extract_element(window, index), lane)
    return result


def _shifted_part(builder: Any, lanes: Any, mask: int, bits: int) -> Any:
    part = builder.and_(lanes, lanes.type(mask))
    return builder.shl(part, lanes.type(bits)) if bits >= 0 else builder.lshr(part, lanes.type(-bits))


@instruction
def pick_bytes(builder: Any, target: Any, source: Any, pattern: Any) -> None:
    """Stores 32 bytes, each the one of 16 source bytes that the pattern names."""
    window = load(builder, source, ir.VectorType(BYTE, 16))
    if has_feature("avx2"):
        twice = pick(builder, window, window, range(32))
        store(
            builder,
            target,
            call(builder, "llvm.x86.avx2.pshuf.b", twice.type, twice, load(builder, pattern, twice.type)),
        )
        return
    for offset in map(WORD, (0, 16)):
        store(builder, builder.add(target, offset), _shuffle(builder, window, builder.add(pattern, offset)))


@instruction
def pick_few_bytes(builder: Any, target: Any, source: Any, pattern: Any) -> None:
    """The first half of `pick_bytes`."""
    store(builder, target, _shuffle(builder, load(builder, source, ir.VectorType(BYTE, 16)), pattern))


def _moves_bits() -> bool:
    """AMD's first CPUs with these instructions take hundreds of cycles for them."""
    return has_feature("bmi2") and _target()[1] not in ("bdver4", "znver1", "znver2")


@instruction
def can_move_bits(builder: Any) -> Any:
    """Whether `extract_bits` and `deposit_bits` exist. It is a constant."""
    return WORD(int(_moves_bits()))


@instruction
def extract_bits(builder: Any, value: Any, mask: Any) -> Any:
    return call(builder, "llvm.x86.bmi.pext.64", WORD, value, mask) if _moves_bits() else None


@instruction
def deposit_bits(builder: Any, value: Any, mask: Any) -> Any:
    return call(builder, "llvm.x86.bmi.pdep.64", WORD, value, mask) if _moves_bits() else None


@instruction
def bits_of_eight(builder: Any, address: Any) -> Any:
    """The union of the bits of eight int64s."""
    return call(builder, "llvm.vector.reduce.or.v8i64", WORD, load(builder, address, ir.VectorType(WORD, 8)))


PACKING_SIZE = 48  # 16 bytes of shuffle, then four int64 ends


@instruction
def pack_short_varints(builder: Any, target: Any, size: Any, values: Any, tag: Any, packings: Any, ends: Any) -> Any:
    """Appends eight int64s to the `size` bytes at `target`, as varints of up to four bytes.

    A `tag` other than 0 is a byte to go before each value, and counts among the four. `packings`
    says, for each choice of four sizes, which bytes to keep and where each varint ends. The eight
    ends are stored at `ends`, and the last is returned.
    """
    lanes = builder.trunc(load(builder, values, ir.VectorType(WORD, 8)), ir.VectorType(LANE, 8))
    longer = [builder.icmp_signed(">=", lanes, lanes.type(1 << 7 * count)) for count in (1, 2, 3)]
    lanes = builder.or_(_shifted_part(builder, lanes, 0x3FFF, 0), _shifted_part(builder, lanes, 0x0FFFC000, 2))
    lanes = builder.or_(_shifted_part(builder, lanes, 0x007F007F, 0), _shifted_part(builder, lanes, 0x3F803F80, 1))
    for byte, continues in enumerate(longer):
        lanes = builder.or_(lanes, builder.select(continues, lanes.type(0x80 << 8 * byte), lanes.type(None)))
    room = builder.select(builder.icmp_signed("!=", tag, WORD(0)), LANE(8), LANE(0))
    lanes = builder.or_(builder.shl(lanes, splat(builder, room, 8)), splat(builder, builder.trunc(tag, LANE), 8))
    # Bit 0 and bit 1 of each size less one.
    bit_planes = [builder.xor(builder.xor(longer[0], longer[1]), longer[2]), longer[1]]
    low, high = (as_bits(builder, plane) for plane in bit_planes)
    for first in (0, 4):
        nibbles = [builder.and_(builder.lshr(bits, WORD(first)), WORD(15)) for bits in (low, high)]
        choice = builder.or_(nibbles[0], builder.shl(nibbles[1], WORD(4)))
        packing = builder.add(packings, builder.mul(choice, WORD(PACKING_SIZE)))
        half = builder.bitcast(pick(builder, lanes, lanes, range(first, first + 4)), ir.VectorType(BYTE, 16))
        store(builder, builder.add(target, size), _shuffle(builder, half, packing))
        steps = load(builder, builder.add(packing, WORD(16)), ir.VectorType(WORD, 4))
        store(builder, builder.add(ends, WORD(8 * first)), builder.add(steps, splat(builder, size, 4)))
        size = builder.add(size, load(builder, builder.add(packing, WORD(PACKING_SIZE - 8)), WORD))
    return size


@instruction
def widen_float(builder: Any, bits: Any) -> Any:
    single = builder.bitcast(builder.trunc(bits, LANE), ir.FloatType())
    return builder.bitcast(builder.fpext(single, ir.DoubleType()), WORD)


@instruction
def narrow_float(builder: Any, bits: Any) -> Any:
    single = builder.fptrunc(builder.bitcast(bits, ir.DoubleType()), ir.FloatType())
    return builder.zext(builder.bitcast(single, LANE), WORD)
