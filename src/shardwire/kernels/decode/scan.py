"""Finds every field of a set of messages and files it in its bucket.

The lowest tag that comes next in any message gets a pass. `_step_through` reads what the passes leave, one field at a
time and with every check, and hands each message back at the next field that may still get a pass.
"""

from shardwire.kernels.decode.cursors import (
    ALL_READ,
    LONG_TAGS,
    Cursors,
    choose_rows,
    head_at,
    lowest_tag,
    open_cursors,
)
from shardwire.kernels.decode.events import HAS_TAG, Bucket, push, report
from shardwire.kernels.decode.passes import take_field, take_unknown
from shardwire.kernels.decode.wire import accepts, find_field, read_field, read_group, source_of, unpacked_run_end
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.scratch import columns_of
from shardwire.kernels.structs import view
from shardwire.kernels.tables import GROUP_END, GROUP_START, LENGTH, NO_FAULT, NONE, VARINT, Job, Span, Type

_FEW_BYTES = 256  # Messages that lie within so many get no passes.
_SPARE_ROUNDS = 16
_COMMON = 4  # A field that fills no column gets a pass if one message in so many has it.


@inline
def scan(job: Job, parent: int, kind: Type, buckets: Bucket) -> None:
    column = columns_of(job)[parent]
    spans, count = view(Span, column.spans), column.span_count
    cursors = open_cursors(job, spans, count)
    lowest, previous = lowest_tag(cursors), NONE
    is_small = spans[count - 1].end - spans[0].at <= _FEW_BYTES
    rounds = 0 if is_small else 2 * kind.field_count + _SPARE_ROUNDS  # Each looks at every message.
    while rounds and lowest < LONG_TAGS:
        if lowest == previous or not _take(job, kind, buckets, cursors, lowest, column.owners != 0):
            _step_through(job, parent, kind, buckets, cursors, _next_open_tag(job, kind, buckets, lowest), True)
        lowest, previous = lowest_tag(cursors), lowest
        rounds -= 1
    if lowest != ALL_READ:
        _step_through(job, parent, kind, buckets, cursors, ALL_READ, False)


@inline
def _is_open(bucket: Bucket) -> bool:
    """Whether it may get a pass: what that takes must come before the field's other occurrences."""
    return bucket.starts | bucket.count == 0


@inline
def _take(job: Job, kind: Type, buckets: Bucket, cursors: Cursors, tag: int, are_merged: bool) -> bool:
    """Returns whether there was a pass. A pass costs memory for each message, as a column does."""
    fields, wire = job.fields[kind.first_field], tag & 7
    place = find_field(kind, fields, tag >> 3)
    fills_a_column = place != NONE and not fields[place].skipped and not are_merged
    if not fills_a_column and _COMMON * choose_rows(cursors, tag + 1) < cursors.count:
        return False
    if place != NONE:
        return _is_open(buckets[place]) and take_field(job, cursors, fields[place], wire, buckets[place])
    if tag < 8 or (wire != VARINT and wire != LENGTH):
        return False
    take_unknown(job, cursors, tag, buckets[kind.field_count - 1], _keeps_unknown(job, kind))
    return True


@inline
def _keeps_unknown(job: Job, kind: Type) -> bool:
    """An unknown field in a map's entry always matters, as it makes the whole entry unknown."""
    return not job.fields[kind.first_field + kind.field_count - 1].skipped or kind.is_map_entry != 0


@inline
def _next_open_tag(job: Job, kind: Type, buckets: Bucket, tag: int) -> int:
    for place in range(kind.field_count - 1):
        first_tag = job.fields[kind.first_field + place].number << 3
        if first_tag > tag and _is_open(buckets[place]):
            return min(first_tag, ALL_READ)
    return ALL_READ


@helper
def _step_through(
    job: Job, parent: int, kind: Type, buckets: Bucket, cursors: Cursors, limit: int, hands_back: bool
) -> None:
    """Reads at least one field of each message whose next tag is below the limit."""
    source, depth = source_of(job), columns_of(job)[parent].depth
    fields = job.fields[kind.first_field]
    unknown, keeps_unknown = kind.field_count - 1, _keeps_unknown(job, kind)
    for index in range(choose_rows(cursors, limit)):
        row = cursors.chosen[index]
        first, end = cursors.at[row], cursors.end[row]
        start = first
        while start < end:
            cause, tag, at, stop = read_field(source, start, end)
            wire, following = tag & 7, stop
            place = find_field(kind, fields, tag >> 3)
            if hands_back and start != first and place != NONE and _is_open(buckets[place]):
                break
            if cause == NO_FAULT and (wire == GROUP_START or wire == GROUP_END):
                cause, stop, following = read_group(job, tag, at, end, depth)
            if cause != NO_FAULT:
                field = NONE if place == NONE else kind.first_field + place
                report(job, start, cause, parent, field, stop - at, end - at)
                start = end
                break
            if place == NONE or not accepts(fields[place], wire):
                place, at, stop = unknown, HAS_TAG, following
            elif wire == VARINT and fields[place].repeated and at - start == 1:
                at = start
                stop = following = unpacked_run_end(source, stop, end, tag)
            if place != unknown or keeps_unknown:
                push(job, buckets[place], row, start, at, stop)
            start = following
        cursors.at[row], cursors.heads[row] = start, head_at(source, start)
