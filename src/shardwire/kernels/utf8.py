"""UTF-8 validation: no surrogates, overlong forms or code points past U+10FFFF."""

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.machine import load_byte
from shardwire.kernels.structs import Bytes, Int64s, view

_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


@helper
def are_all_utf8(data: int, size: int, offsets: Int64s, count: int) -> bool:
    """For strings that lie side by side: they are, if the whole is and none starts inside a character."""
    seen = 0
    for word in range(size >> 3):
        seen |= view(Int64s, data)[word]
    for index in range(size & ~7, size):
        seen |= load_byte(data + index)
    if seen & _HIGH_BITS == 0:
        return True
    is_cut = False
    for row in range(count):
        is_cut |= offsets[row] < size and _continues(load_byte(data + offsets[row]))
    return not is_cut and is_utf8(data, data + size)


@helper
def is_utf8(start: int, end: int) -> bool:
    """Each byte is judged by the three before it, so the long loop has no branch and becomes vector code."""
    text, size = view(Bytes, start), end - start
    is_wrong, third, second, first = False, 0, 0, 0
    for at in range(min(size, 3)):
        is_wrong |= _is_misplaced(third, second, first, text[at])
        third, second, first = second, first, text[at]
    if size > 3:
        for at in range(size - 3):
            is_wrong |= _is_misplaced(text[at], text[at + 1], text[at + 2], text[at + 3])
        third, second, first = text[size - 3], text[size - 2], text[size - 1]
    return not (is_wrong | _is_misplaced(third, second, first, 0))


@inline
def _continues(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@inline
def _is_misplaced(third: int, second: int, first: int, byte: int) -> bool:
    """`first` is the byte before, and `third` the earliest."""
    must_continue = (first >= 0xC0) | (second >= 0xE0) | (third >= 0xF0)
    is_overlong = (byte & 0xFE == 0xC0) | (first == 0xE0) & (byte < 0xA0) | (first == 0xF0) & (byte < 0x90)
    is_too_high = (byte > 0xF4) | (first == 0xF4) & (byte >= 0x90)
    return (must_continue ^ _continues(byte)) | is_overlong | is_too_high | (first == 0xED) & (byte >= 0xA0)
