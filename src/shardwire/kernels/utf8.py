"""UTF-8 validation: no surrogates, overlong forms or code points past U+10FFFF."""

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import load_byte, load_word

_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


@inline
def is_ascii(address: int, size: int) -> bool:
    seen = 0
    for word in range(size >> 3):
        seen |= load_word(address + 8 * word)
    for index in range(size & ~7, size):
        seen |= load_byte(address + index)
    return seen & _HIGH_BITS == 0


@helper
def is_utf8(at: int, end: int) -> bool:
    while at < end:
        lead = load_byte(at)
        if lead < 0x80:
            at += 8 if at + 8 <= end and load_word(at) & _HIGH_BITS == 0 else 1
            continue
        size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        if lead < 0xC2 or lead > 0xF4 or at + size > end:
            return False
        lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        if not lowest <= load_byte(at + 1) <= highest:
            return False
        if load_byte(at + size - 1) & 0xC0 != 0x80 or (size == 4 and load_byte(at + 2) & 0xC0 != 0x80):
            return False
        at += size
    return True
