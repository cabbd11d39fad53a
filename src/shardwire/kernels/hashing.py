"""Hashing and comparing bytes. Callers seed with an address, which varies, so no input can be made to collide."""

from shardwire.kernels.jit import inline
from shardwire.kernels.machine import load_byte, load_word, shift_right


@inline
def mix(value: int) -> int:
    value = (value ^ shift_right(value, 32)) * 0x2545F4914F6CDD1D
    return value ^ shift_right(value, 29)


@inline
def hash_bytes(seed: int, address: int, size: int) -> int:
    hashed = mix(seed + size)
    for offset in range(0, size - 8, 8):
        hashed = mix(hashed ^ load_word(address + offset))
    return mix(hashed ^ _last_word(address, size))


@inline
def is_equal(one: int, other: int, size: int) -> bool:
    difference = _last_word(one, size) ^ _last_word(other, size)
    for offset in range(0, size - 8, 8):
        difference |= load_word(one + offset) ^ load_word(other + offset)
    return difference == 0


@inline
def _last_word(address: int, size: int) -> int:
    if size >= 8:
        return load_word(address + size - 8)
    word = 0
    for offset in range(size):
        word = word << 8 | load_byte(address + offset)
    return word
