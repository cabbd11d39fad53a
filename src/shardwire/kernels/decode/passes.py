"""Takes one field from all messages at once, wherever it comes next.

Writers emit fields in order of number, so one pass for each field reads nearly everything, with no dispatch and few
branches to mispredict. A pass never fails: it leaves whatever looks unusual.
"""

from shardwire.kernels.decode.cursors import Cursors, choose_rows, head_at, read_heads
from shardwire.kernels.decode.events import Bucket, take_spans
from shardwire.kernels.decode.wire import (
    MAX_TAG,
    locate,
    own_bits,
    read_long_varint,
    read_varint,
    short_varint_values,
    source_in_place,
    source_of,
    unpacked_run_end,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.lanes import (
    WIDTH,
    Lanes,
    append_true,
    load_firsts,
    load_lanes,
    load_seconds,
    padded,
    spread,
    store_bytes,
    store_lanes,
    store_pairs,
    store_words,
    where,
)
from shardwire.kernels.machine import copy, load_word, zero
from shardwire.kernels.numbers import take_wide
from shardwire.kernels.scratch import take, take_zeros
from shardwire.kernels.structs import Bytes, Int64s, address_of, view
from shardwire.kernels.tables import (
    GROUP_START,
    INT32_SIZE,
    INT64_SIZE,
    LENGTH,
    MAX_VARINT,
    MESSAGE,
    SPAN_SIZE,
    TEXT,
    VARINT,
    Field,
    Job,
    Region,
)
from shardwire.kernels.varints import varint_words

_SMALLEST_FIELD = 2  # bytes


@inline
def take_field(job: Job, cursors: Cursors, field: Field, wire: int, bucket: Bucket) -> bool:
    """Returns whether there is a pass for this field in this wire type."""
    is_list_of_numbers = field.repeated != 0 and field.form < TEXT
    if is_list_of_numbers and wire == LENGTH:
        _take_delimited(job, cursors, field, bucket)
    elif wire != field.wire or wire == GROUP_START:
        return False
    elif is_list_of_numbers and wire == VARINT and field.tag_size == 1:
        _take_unpacked_runs(job, cursors, field, bucket)
    elif is_list_of_numbers:
        return False
    elif field.repeated:
        _take_lists(job, cursors, field, bucket)
    elif wire == LENGTH:
        _take_delimited(job, cursors, field, bucket)
    else:
        _take_numbers(job, cursors, field, bucket)
    return True


@inline
def _tag_mask(field: Field) -> int:
    return (1 << (8 * field.tag_size)) - 1


@inline
def _copy_of_cursors(job: Job, cursors: Cursors) -> int:
    starts = take(job.work, INT32_SIZE * cursors.count)
    copy(starts, address_of(cursors.at), INT32_SIZE * cursors.count)
    return starts


@inline
def _open_slots(job: Job, cursors: Cursors, field: Field, bucket: Bucket) -> int:
    """Returns the address of the presence bytes."""
    is_shown = field.tracks_presence != 0 and field.form != MESSAGE
    bucket.starts = _copy_of_cursors(job, cursors)
    bucket.present = take(job.results if is_shown else job.work, padded(cursors.count))
    return bucket.present


@inline
def _region_for(job: Job, field: Field) -> Region:
    """The spans of messages are needed until their own turn comes."""
    return job.pending if field.form == MESSAGE else job.work


@inline
def _tag_and_varint(heads: Lanes, tag_mask: int, tag_bits: int) -> tuple[Lanes, Lanes, Lanes]:
    """The varint after the tag, the size of both, and whether they end within these four bytes."""
    own = own_bits(heads, tag_mask)
    size = ((own >> 16) & 1) + (own >> 31) + 2
    return short_varint_values((heads & own) >> tag_bits), size, ((own & heads) ^ -1) < 0


@helper
def _take_numbers(job: Job, cursors: Cursors, field: Field, bucket: Bucket) -> None:
    """Eight rows at a time, and then one by one those whose value is too long for that."""
    at, end, heads, long_rows, count = cursors.at, cursors.end, cursors.heads, cursors.chosen, cursors.count
    tag, tag_size, tag_mask = field.tag, field.tag_size, _tag_mask(field)
    fixed_size = 0 if field.wire == VARINT else field.width
    bucket.values = values = take_wide(job, field, padded(count))
    present = _open_slots(job, cursors, field, bucket)
    may_be_short, long_count = spread(0 if fixed_size else -1), 0
    for row in range(0, count, WIDTH):
        head, start = load_lanes(heads, row), load_lanes(at, row)
        unread = load_lanes(end, row) - start
        value, size, is_short = _tag_and_varint(head, tag_mask, 8 * tag_size)
        is_short &= may_be_short
        has_tag = ((head & tag_mask) == tag) & (size <= unread)
        found = has_tag & is_short  # all ones or zero, so `x & found` keeps or clears x
        store_words(address_of(values) + INT64_SIZE * row, value & found)
        store_bytes(present + row, found & 1)
        store_lanes(at, row, start + (size & found))
        long_count = append_true(long_rows, long_count, has_tag ^ found, row)

    source = source_of(job)
    for index in range(long_count):
        row = long_rows[index]
        address = locate(source, at[row]) + tag_size
        number, number_size = (load_word(address), fixed_size) if fixed_size else read_long_varint(address)
        stop = at[row] + tag_size + number_size
        if number_size <= MAX_VARINT and stop <= end[row]:
            values[row], at[row] = number, stop
            view(Bytes, present)[row] = True
    read_heads(job, cursors)


@helper
def _take_delimited(job: Job, cursors: Cursors, field: Field, bucket: Bucket) -> None:
    """One occurrence from each message, if its tag and length take up to four bytes."""
    at, end, heads, count = cursors.at, cursors.end, cursors.heads, cursors.count
    tag, tag_bits, tag_mask = (field.tag & ~7) | LENGTH, 8 * field.tag_size, _tag_mask(field)
    present = _open_slots(job, cursors, field, bucket)
    bucket.spans = spans = take_spans(_region_for(job, field), padded(count))
    bucket.span_count = count
    for row in range(0, count, WIDTH):
        head, start = load_lanes(heads, row), load_lanes(at, row)
        length, size, is_short = _tag_and_varint(head, tag_mask, tag_bits)
        found = ((head & tag_mask) == tag) & is_short & (size + length <= load_lanes(end, row) - start)
        contents = start + (size & found)
        stop = contents + (length & found)
        store_pairs(address_of(spans[row]), contents, stop)
        store_bytes(present + row, found & 1)
        store_lanes(at, row, stop)
    read_heads(job, cursors)


@helper
def take_unknown(job: Job, cursors: Cursors, number_and_wire: int, bucket: Bucket, is_kept: bool) -> None:
    """A short varint or a delimited field, where it is the message's first unknown field or follows the last."""
    at, end, heads, count = cursors.at, cursors.end, cursors.heads, cursors.count
    tag, _, tag_size = varint_words(number_and_wire)
    tag_mask, has_length = (1 << (8 * tag_size)) - 1, spread(-1 if tag & 7 == LENGTH else 0)
    if not bucket.starts:
        _open_empty_slots(job, cursors, bucket)
    spans, present, is_dropped = bucket.spans, bucket.present, spread(0 if is_kept else -1)
    for row in range(0, count, WIDTH):
        head, start = load_lanes(heads, row), load_lanes(at, row)
        length, size, is_short = _tag_and_varint(head, tag_mask, 8 * tag_size)
        size += length & has_length
        kept_at, kept_end = load_firsts(address_of(spans[row])), load_seconds(address_of(spans[row]))
        is_empty = kept_at == kept_end
        found = ((head & tag_mask) == tag) & is_short & (size <= load_lanes(end, row) - start)
        found &= is_empty | (kept_end == start) | is_dropped
        stop = start + (size & found)
        store_pairs(address_of(spans[row]), where(is_empty, start, kept_at), where(found | is_empty, stop, kept_end))
        store_bytes(present + row, (found | (is_empty ^ -1)) & 1)
        store_lanes(at, row, stop)
    read_heads(job, cursors)


@helper
def _open_empty_slots(job: Job, cursors: Cursors, bucket: Bucket) -> None:
    at, count = cursors.at, cursors.count
    bucket.starts = _copy_of_cursors(job, cursors)
    bucket.present = take_zeros(job.work, padded(count))
    bucket.spans = spans = take_spans(job.work, padded(count))
    bucket.span_count = count
    for row in range(0, count, WIDTH):
        store_pairs(address_of(spans[row]), load_lanes(at, row), load_lanes(at, row))


@helper
def _take_unpacked_runs(job: Job, cursors: Cursors, field: Field, bucket: Bucket) -> None:
    _open_empty_slots(job, cursors, bucket)
    at, end, heads, rows = cursors.at, cursors.end, cursors.heads, cursors.chosen
    source, tag, spans, present = source_of(job), field.tag, bucket.spans, view(Bytes, bucket.present)
    bucket.has_tags = True
    for index in range(choose_rows(cursors, tag + 1)):
        row = rows[index]
        stop = unpacked_run_end(source, at[row], end[row], tag)
        present[row] = stop > at[row]
        spans[row].end = at[row] = stop
        heads[row] = head_at(source, stop)


@helper
def _take_lists(job: Job, cursors: Cursors, field: Field, bucket: Bucket) -> None:
    """All the messages or strings that follow each other. Their spans go into the free part of a region."""
    rows, count = cursors.chosen, choose_rows(cursors, ((field.number << 3) | LENGTH) + 1)
    bucket.starts = _copy_of_cursors(job, cursors)
    bucket.offsets = take(job.results, INT64_SIZE * (cursors.count + 1))
    zero(bucket.offsets, INT64_SIZE * (1 if count == cursors.count else cursors.count + 1))
    region = _region_for(job, field)
    bucket.spans = take_spans(region, 0)
    _, safe, _ = source_of(job)
    most_spans = (cursors.end[rows[count - 1]] - cursors.at[rows[0]]) // _SMALLEST_FIELD
    plain = count if field.tag_size == 1 and SPAN_SIZE * most_spans <= region.end - region.next else 0
    while plain and cursors.end[rows[plain - 1]] > safe:
        plain -= 1
    _take_plain_lists(job, cursors, plain, field, bucket)
    _take_elements(job, cursors, plain, count, field, bucket, False)
    take_spans(region, bucket.span_count)
    if count < cursors.count:
        carry_forward(view(Int64s, bucket.offsets), cursors.count)


@helper
def _take_plain_lists(job: Job, cursors: Cursors, count: int, field: Field, bucket: Bucket) -> None:
    """The same loop, compiled again for one-byte tags, in rows that lie before the tail and surely have room."""
    _take_elements(job, cursors, 0, count, field, bucket, True)


@inline
def _take_elements(
    job: Job, cursors: Cursors, first: int, stop: int, field: Field, bucket: Bucket, is_plain: bool
) -> None:
    source, tag = source_in_place(job) if is_plain else source_of(job), field.tag
    tag_size, tag_mask = (1, 0xFF) if is_plain else (field.tag_size, _tag_mask(field))
    at, ends, heads, rows = cursors.at, cursors.end, cursors.heads, cursors.chosen
    region, offsets = _region_for(job, field), view(Int64s, bucket.offsets)
    spans, count, room = bucket.spans, bucket.span_count, (region.end - region.next) // SPAN_SIZE
    for index in range(first, stop):
        row = rows[index]
        start, end, head = at[row], ends[row], heads[row]
        while start < end and head & tag_mask == tag:
            length, size = (head >> (8 * tag_size)) & 0xFF, 1
            if length >= 0x80:
                length, size = read_varint(locate(source, start) + tag_size)
            contents = start + tag_size + size
            if size > MAX_TAG or contents + length > end:
                break
            if not is_plain and count == room:
                take_spans(region, count + 1)  # which fails
            start = contents + length
            spans[count].at, spans[count].end = contents, start
            count += 1
            head = head_at(source, start)
        at[row], heads[row], offsets[row + 1] = start, head, count
    bucket.span_count = count


@helper
def carry_forward(offsets: Int64s, rows: int) -> None:
    """Rows without items were left at 0: they end where the row before them does."""
    reached = 0
    for row in range(1, rows + 1):
        reached = max(reached, offsets[row])
        offsets[row] = reached
