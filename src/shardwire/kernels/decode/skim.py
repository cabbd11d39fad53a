"""Walks a message that is still being read from a file, to tell which parts decoding will step over."""

from shardwire.kernels.decode.wire import REACH, accepts, find_field, read_field
from shardwire.kernels.jit import kernel_with_gil
from shardwire.kernels.structs import Struct, view
from shardwire.kernels.tables import GROUP_START, LENGTH, MAX_DEPTH, MESSAGE, NO_FAULT, NONE, Field, Type


class Level(Struct):
    """A message that the walk is inside."""

    kind: int
    end: int


@kernel_with_gil
def skim(types: int, fields: int, stack: int, depth: int, base: int, start: int, filled: int) -> tuple[int, int, int]:
    """Goes on from `start` for as long as the bytes before `filled` suffice. `REACH` bytes must follow the message.

    Returns the new depth and start, and from where on the bytes before that start are not needed.
    """
    levels, source = view(Level, stack), (base, 0, base)
    while True:
        while depth and start == levels[depth].end:
            depth -= 1
        kind, end = view(Type, types)[levels[depth].kind], levels[depth].end
        if start == end or min(start + REACH, end) > filled:
            return depth, start, start
        cause, tag, at, start = read_field(source, start, end)
        if cause != NO_FAULT or tag & 7 == GROUP_START:  # left whole, for the decoder to judge
            start = end
        elif tag & 7 == LENGTH and start > filled:
            members = view(Field, fields)[kind.first_field]
            place = find_field(kind, members, tag >> 3)
            field = members[place if place != NONE and accepts(members[place], LENGTH) else kind.field_count - 1]
            if field.skipped:
                return depth, start, at
            if field.form == MESSAGE and not field.is_map and depth < MAX_DEPTH:
                depth += 1
                levels[depth].kind, levels[depth].end, start = field.child, start, at
