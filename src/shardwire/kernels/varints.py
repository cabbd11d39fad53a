"""Writing one varint."""

from shardwire.kernels.jit import inline
from shardwire.kernels.machine import choose, leading_zeros, shift_right, store_word

_CONTINUATIONS = ~0x7F7F7F7F7F7F7F7F


@inline
def varint_words(value: int) -> tuple[int, int, int]:
    """Its first eight bytes, the others, and its size. Branch-free."""
    size = (9 * (64 - leading_zeros(value | 1)) + 64) >> 6
    word = (value & 0x000000000FFFFFFF) | (value & 0x00FFFFFFF0000000) << 4
    word = (word & 0x00003FFF00003FFF) | (word & 0x0FFFC0000FFFC000) << 2
    word = (word & 0x007F007F007F007F) | (word & 0x3F803F803F803F80) << 1
    word |= _CONTINUATIONS & choose(size > 8, -1, (1 << (8 * size - 8 & 63)) - 1)
    return word, shift_right(value, 56) | shift_right(value, 63) << 8, size


@inline
def short_varint_word(value: int) -> tuple[int, int]:
    """The bytes and the size of a value of up to 28 bits."""
    word = (value & 0x00003FFF) | ((value & 0x0FFFC000) << 2)
    word = (word & 0x007F007F) | ((word & 0x3F803F80) << 1)
    second, third, fourth = -int(value >= 1 << 7), -int(value >= 1 << 14), -int(value >= 1 << 21)
    return word | (second & 0x80) | (third & 0x8000) | (fourth & 0x800000), 1 - second - third - fourth


@inline
def write_varint(address: int, value: int) -> int:
    """Returns its size. Scribbles on 16 bytes whatever the size."""
    head, tail, size = varint_words(value)
    store_word(address, head)
    store_word(address + 8, tail)
    return size
