"""Loops over lists of items that all have one width. Offsets, starts and lengths are int64."""

from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.machine import WORDS_IN_A_LINE, choose, copy, copy_32, fill_line, zero
from shardwire.kernels.structs import Bytes, Int32s, Int64s, view
from shardwire.kernels.tables import INT32_SIZE, INT64_SIZE

_SHORT_RANGE = 64  # bytes


@kernel
def copy_ranges(target: int, places: int, source: int, starts: int, lengths: int, count: int, width: int) -> None:
    """Copies each range of the source to its place in the target."""
    place, start, length = view(Int64s, places), view(Int64s, starts), view(Int64s, lengths)
    for row in range(count):
        copy(target + width * place[row], source + width * start[row], width * length[row])


@kernel
def count_flags(target: int, flags: int, offsets: int, count: int) -> None:
    """For each of the `count + 1` offsets, how many of the bytes before it are set."""
    ends, totals, is_set = view(Int64s, offsets), view(Int64s, target), view(Bytes, flags)
    total = totals[0] = 0
    for row in range(count):
        for index in range(ends[row], ends[row + 1]):
            total += is_set[index] != 0
        totals[row + 1] = total


@kernel
def keep_flagged(target: int, source: int, flags: int, count: int, width: int) -> None:
    """Copies the items whose byte is set. The target has room for one more."""
    if width == INT64_SIZE:  # The same loop, compiled again for the commonest widths.
        _keep_flagged(target, source, view(Bytes, flags), count, INT64_SIZE)
    elif width == INT32_SIZE:
        _keep_flagged(target, source, view(Bytes, flags), count, INT32_SIZE)
    else:
        _keep_flagged(target, source, view(Bytes, flags), count, width)


@inline
def _keep_flagged(target: int, source: int, flags: Bytes, count: int, width: int) -> None:
    for index in range(count):
        copy(target, source + width * index, width)
        target += width * (flags[index] != 0)


@kernel
def spread_items(target: int, source: int, ranks: int, count: int, width: int) -> None:
    """Puts the next item wherever the `count + 1` ranks rise, and a zero elsewhere."""
    rank = view(Int64s, ranks)
    while count and rank[count - 1] == rank[count]:  # These ranks lie past the source.
        count -= 1
        zero(target + width * count, width)
    for index in range(count):
        kept_bits = rank[index] - rank[index + 1]
        if width == INT64_SIZE:
            view(Int64s, target)[index] = view(Int64s, source)[rank[index]] & kept_bits
        elif width == INT32_SIZE:
            view(Int32s, target)[index] = view(Int32s, source)[rank[index]] & kept_bits
        elif width == 1:
            view(Bytes, target)[index] = view(Bytes, source)[rank[index]] & kept_bits
        else:
            zero(target + width * index, width)
            copy(target + width * index, source + width * rank[index], width & kept_bits)


@kernel
def repeat_words(target: int, source: int, offsets: int, count: int) -> None:
    """Fills each list with its row's word, or without a source with its row's number. Scribbles on a line more."""
    ends = view(Int64s, offsets)
    for row in range(count):
        word, start, stop = view(Int64s, source)[row] if source else row, ends[row], ends[row + 1]
        fill_line(target + INT64_SIZE * start, word)
        while start + WORDS_IN_A_LINE < stop:
            start += WORDS_IN_A_LINE
            fill_line(target + INT64_SIZE * start, word)


@kernel
def translate_words(target: int, source: int, count: int, table: int, size: int) -> None:
    """A word from 0 up to `size` becomes its entry in the table, and any other stays."""
    for index in range(count):
        word = view(Int64s, source)[index]
        is_listed = (word >= 0) & (word < size)
        view(Int64s, target)[index] = choose(is_listed, view(Int64s, table)[choose(is_listed, word, 0)], word)


@kernel
def sum_words(target: int, source: int, offsets: int, count: int) -> bool:
    """Returns whether every word fits 32 bits, beside its sign."""
    words, ends, all_bits = view(Int64s, source), view(Int64s, offsets), 0
    for row in range(count):
        total = 0
        for index in range(ends[row], ends[row + 1]):
            total += words[index]
            all_bits |= words[index] ^ (words[index] >> 63)
        view(Int64s, target)[row] = total
    return all_bits >> 32 == 0


@kernel
def gather_ranges(
    target: int, offsets: int, source: int, source_size: int, starts: int, count: int, width: int
) -> None:
    """`copy_ranges` for a target that is filled in order, where a short range may be copied with what follows it."""
    ends, start = view(Int64s, offsets), view(Int64s, starts)
    last_place, last_start = width * ends[count] - _SHORT_RANGE, source_size - _SHORT_RANGE
    for row in range(count):
        place, at, size = width * ends[row], width * start[row], width * (ends[row + 1] - ends[row])
        if size <= _SHORT_RANGE and place <= last_place and at <= last_start:
            copy_32(target + place, source + at)
            copy_32(target + place + 32, source + at + 32)
        else:
            copy(target + place, source + at, size)
