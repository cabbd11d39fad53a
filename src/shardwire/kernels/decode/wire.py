"""Reading varints, tags and whole fields.

The invariant under every wide load: for 0 <= position <= size, the 64 bytes at
`locate(source, position)` may be read. Near the end of the block they come from a padded copy, so
nothing outside the input is ever touched. Bytes past a message's end may be looked at, but a
result is used only once it is known to lie inside the message.
"""

from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import Lanes
from shardwire.kernels.machine import (
    can_move_bits,
    choose,
    copy,
    copy_16,
    copy_32,
    deposit_bits,
    equal_bits,
    extract_bits,
    few_high_bits,
    high_bits,
    leading_zeros,
    load_byte,
    load_word,
    shift_right,
    trailing_zeros,
    zero,
)
from shardwire.kernels.tables import (
    BAD_LENGTH,
    BAD_TAG,
    BAD_WIRE_TYPE,
    CUT_SHORT,
    DIRECT_NUMBERS,
    FIXED32,
    FIXED64,
    GROUP_END,
    GROUP_START,
    LENGTH,
    LENGTH_OVERRUN,
    LONG_VARINT,
    MAX_DEPTH,
    MAX_MESSAGE_SIZE,
    MAX_VARINT,
    NO_FAULT,
    NONE,
    OPEN_GROUP,
    STRAY_GROUP_END,
    TEXT,
    TOO_DEEP,
    VARINT,
    Field,
    Job,
    Type,
)

REACH = 64
TAIL_SIZE = 2 * REACH
MAX_TAG = 5  # also the most bytes in a length

_LOW_BITS = 0x7F7F7F7F7F7F7F7F

Source = tuple[int, int, int]


@inline
def copy_tail(job: Job) -> None:
    safe = max(job.size - REACH, 0)
    zero(job.tail, TAIL_SIZE)
    copy(job.tail, job.base + safe, job.size - safe)


@inline
def source_of(job: Job) -> Source:
    """The block's address, the first position that is read from the copy, and the copy's origin."""
    safe = max(job.size - REACH, 0)
    return job.base, safe, job.tail - safe


@inline
def source_in_place(job: Job) -> Source:
    """For positions before the copy, where `locate` then costs nothing."""
    return job.base, 0, job.base


@inline
def locate(source: Source, position: int) -> int:
    base, safe, tail = source
    return choose(position < safe, base, tail) + position


@inline
def copy_contents(target: int, source: Source, at: int, length: int, length_bits: int) -> None:
    """May scribble on 64 bytes. `length_bits` is the union of all lengths in the loop, so it predicts well."""
    address = locate(source, at)
    if length_bits < 16:
        copy_16(target, address)
    elif length_bits < 32:
        copy_32(target, address)
    elif length <= 64:
        copy_32(target, address)
        copy_32(target + 32, address + 32)
    else:
        copy(target, source[0] + at, length)


@inline
def varint_size(address: int) -> int:
    """Above MAX_VARINT if the varint does not end in time."""
    return trailing_zeros(~few_high_bits(address)) + 1


@inline
def varint_value(address: int, size: int) -> int:
    """Branch-free: small and ten-byte values often alternate at random."""
    word = _without_top_bits(load_word(address) & choose(size < 8, (1 << (8 * size & 63)) - 1, -1))
    return word | choose(size > 8, _top_byte(address), 0)


@inline
def read_long_varint(address: int) -> tuple[int, int]:
    """The value and size of a varint, where those of up to eight bytes seldom mix with longer ones."""
    word = load_word(address)
    last_bytes = ~(word | _LOW_BITS)
    if last_bytes:
        return _without_top_bits(word & (last_bytes ^ (last_bytes - 1))), (trailing_zeros(last_bytes) >> 3) + 1
    has_tenth = load_byte(address + 8) >> 7
    is_too_long = has_tenth & (load_byte(address + 9) >> 7)
    return _without_top_bits(word) | _top_byte(address), 9 + has_tenth + is_too_long


@inline
def _top_byte(address: int) -> int:
    """A tenth byte exists just when the ninth has its top bit set, and only its lowest bit counts."""
    return (load_byte(address + 8) & (0x7F | (load_byte(address + 9) << 7))) << 56


@inline
def _without_top_bits(word: int) -> int:
    if can_move_bits():
        return extract_bits(word, _LOW_BITS)
    word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
    return (word & 0x000000000FFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4)


@inline
def own_bits(groups: Lanes, ignored: int) -> Lanes:
    """Of four bytes: the bits up to the first byte that ends a varint and is not `ignored`. Or else all."""
    last_bytes = (groups ^ -1) & (0x80808080 & ~ignored)
    return last_bytes ^ (last_bytes - 1)


@inline
def short_varint_values(groups: Lanes) -> Lanes:
    """Zeros must follow each varint's own bytes."""
    pairs = (groups & 0x007F007F) | ((groups & 0x7F007F00) >> 1)
    return (pairs & 0x3FFF) | ((pairs & 0x3FFF0000) >> 2)


@inline
def read_varint(address: int) -> tuple[int, int]:
    """The value and size of a varint that is most likely a single byte."""
    first = load_byte(address)
    if first < 0x80:
        return first, 1
    second = load_byte(address + 1)
    if second < 0x80:
        return (first & 0x7F) | second << 7, 2
    size = varint_size(address)
    return varint_value(address, size), size


@inline
def odd_ones(bits: int) -> int:
    """The first, third, fifth... set bit."""
    if can_move_bits():
        return deposit_bits(0x5555555555555555, bits)
    parity = bits ^ (bits << 1)
    parity ^= parity << 2
    parity ^= parity << 4
    parity ^= parity << 8
    parity ^= parity << 16
    parity ^= parity << 32
    return bits & parity


@inline
def unpacked_run_end(source: Source, start: int, end: int, tag: int) -> int:
    """Steps over the whole pairs of one-byte `tag` and varint that follow each other from `start`."""
    while True:
        address = locate(source, start)
        room = choose(end - start < 63, end - start, 63)
        continues = high_bits(address)
        last_bytes = ~continues & ((1 << room) - 1)
        value_ends = last_bytes ^ odd_ones(last_bytes)
        for step in (1, 2, 4, 2):  # Leaves the bits that begin ten in a row: too long for a varint.
            continues &= shift_right(continues, step)
        tag_places = (value_ends << 1) | 1
        stops = (tag_places & ~equal_bits(address, tag)) | continues
        before_first_stop = (stops & -stops) - 1
        size = 64 - leading_zeros(value_ends & before_first_stop)
        start += size
        if size <= 63 - (1 + MAX_VARINT) or stops:
            return start


@inline
def read_field(source: Source, start: int, end: int) -> tuple[int, int, int, int]:
    """The fault, tag, and first and last position of the contents of the field at `start`.

    A group marker has no contents. The tag is 0 if it could not be read.
    """
    address = locate(source, start)
    tag, tag_size = read_varint(address)
    at = start + tag_size
    if at > end:
        return CUT_SHORT, 0, at, at
    if tag_size > MAX_TAG or tag < 8 or tag >> 32:
        return BAD_TAG, 0, at, at
    wire = tag & 7
    stop = at
    if wire == LENGTH:
        length, size = read_varint(address + tag_size)
        at += size
        if at > end:
            return CUT_SHORT, tag, at, at
        if size > MAX_TAG or length > MAX_MESSAGE_SIZE:
            return BAD_LENGTH, tag, at, at
        return (LENGTH_OVERRUN if at + length > end else NO_FAULT), tag, at, at + length
    if wire == VARINT:
        stop += varint_size(address + tag_size)
        if min(stop, end + 1) - at > MAX_VARINT:
            return LONG_VARINT, tag, at, at
    elif wire == FIXED64:
        stop += 8
    elif wire == FIXED32:
        stop += 4
    elif wire > FIXED32:
        return BAD_WIRE_TYPE, tag, at, at
    return (CUT_SHORT if stop > end else NO_FAULT), tag, at, stop


@helper
def read_group(job: Job, tag: int, at: int, end: int, depth: int) -> tuple[int, int, int]:
    """Walks the group opened by `tag`: the fault, and where its end marker starts and stops."""
    source = source_of(job)
    open_groups = 0
    start = at
    while True:
        if tag & 7 == GROUP_START:
            if depth + open_groups >= MAX_DEPTH:
                return TOO_DEEP, at, at
            job.group_stack[open_groups] = tag >> 3
            open_groups += 1
        elif tag & 7 == GROUP_END:
            open_groups -= 1
            if open_groups < 0 or job.group_stack[open_groups] != tag >> 3:
                return STRAY_GROUP_END, at, at
            if open_groups == 0:
                return NO_FAULT, start, at
        if at == end:
            return OPEN_GROUP, at, at
        start = at
        cause, tag, _, at = read_field(source, start, end)
        if cause != NO_FAULT:
            return (CUT_SHORT if cause == LENGTH_OVERRUN else cause), start, start


@inline
def find_field(kind: Type, fields: Field, number: int) -> int:
    """The place of a field number among the type's `fields`, or NONE."""
    if number < DIRECT_NUMBERS:
        return kind.by_number[number]
    low, high = 0, kind.field_count - 1
    while low < high:
        middle = (low + high) >> 1
        if fields[middle].number < number:
            low = middle + 1
        else:
            high = middle
    return low if fields[low].number == number else NONE


@inline
def accepts(field: Field, wire: int) -> bool:
    return wire == field.wire or (wire == LENGTH and field.repeated != 0 and field.form < TEXT)
