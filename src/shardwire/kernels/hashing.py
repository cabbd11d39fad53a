"""Hashing and comparing bytes. Callers seed with an address, which varies, so no input can be made to collide."""

from shardwire.kernels.jit import inline
from shardwire.kernels.machine import high_product, load_byte, load_word, shift_right
from shardwire.kernels.structs import Int32s, Int64s, view

_ODD = 0x2545F4914F6CDD1D


@inline
def mix(value: int) -> int:
    value = (value ^ shift_right(value, 32)) * _ODD
    return value ^ shift_right(value, 29)


@inline
def hash_bytes(seed: int, key: int, address: int, size: int) -> int:
    """The key is a mixed secret, and the seed must depend on another."""
    hashed = seed + size * _ODD
    for offset in range(0, size - 16, 16):
        hashed = _fold(hashed ^ load_word(address + offset), key ^ load_word(address + offset + 8))
    before_last = load_word(address + max(size - 16, 0)) if size >= 8 else 0
    return _fold(_fold(hashed ^ before_last, key ^ _last_word(address, size)), _ODD)


@inline
def _fold(one: int, other: int) -> int:
    return one * other ^ high_product(one, other)


@inline
def is_equal(one: int, other: int, size: int) -> bool:
    difference = _last_word(one, size) ^ _last_word(other, size)
    for word in range((size - 1) >> 3):
        difference |= view(Int64s, one)[word] ^ view(Int64s, other)[word]
    return difference == 0


@inline
def _last_word(address: int, size: int) -> int:
    """Holds all of up to eight bytes, and reads none beside them."""
    if size >= 8:
        return load_word(address + size - 8)
    if size >= 4:
        return (view(Int32s, address)[0] << 32) ^ view(Int32s, address + size - 4)[0]
    if size == 0:
        return 0
    return (load_byte(address) << 16) | (load_byte(address + (size >> 1)) << 8) | load_byte(address + size - 1)
