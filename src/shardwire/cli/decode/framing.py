"""Tells a stream of messages from a single one, where that is sure."""

import enum
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from shardwire.batch.core import Batch
from shardwire.batch.functions import decode
from shardwire.batch.streams import read_delimited
from shardwire.codec.decoding import Header
from shardwire.codec.frames import Framing
from shardwire.schema import FieldSchema, Schema, schema_of

_FRAMES_TO_TRUST = 8  # This many good messages in a row are no accident, whatever follows them.
_ADVICE = "give --single, --delimited or --framing to say what its framing is"
_TAGS_TO_CHECK = 1024
_VARINT, _FIXED64, _LENGTH, _GROUP, _FIXED32 = 0, 1, 2, 3, 5  # wire types
_FIXED_WIRES = {
    **dict.fromkeys(["double", "fixed64", "sfixed64"], _FIXED64),
    **dict.fromkeys(["float", "fixed32", "sfixed32"], _FIXED32),
}
_NEWLINE = 0x0A  # also the tag of field 1, with a length


class _Fit(enum.IntEnum):
    NONE = 0
    LOOSE = 1  # It has fields that the type lacks, as from a newer writer.
    EXACT = 2


def is_stream(kind: Any, head: bytes, is_whole: bool, header: Header = None) -> bool:
    """Reads the start of a file both ways. A `ValueError` unless one way clearly fits better."""
    if header:
        return _is_stream_with_headers(kind, head, is_whole, header)
    if head.startswith(b"\0"):  # As a stream it would start with empty messages, which any bytes of 0 read as.
        raise ValueError(
            "it starts with a zero byte: give --framing fixed32 for four-byte lengths, --header confluent for a record "
            "from Kafka, or --delimited for a stream with varint lengths"
        )
    schema = schema_of(kind)
    frames = read_delimited(kind, head, on_error="mask")
    as_stream = _stream_fit(frames if is_whole else frames[:-1])  # The sample cuts the last frame.
    first_frames = islice(_frames_in(head), _FRAMES_TO_TRUST)
    if as_stream is _Fit.LOOSE and not all(_is_as_written(schema, frame) for frame in first_frames):
        as_stream = _Fit.NONE
    has_other_framing = any(_has_fixed_lengths(kind, head, width) for width in (2, 4, 8))
    may_be_message = _is_as_written(schema, head) and not has_other_framing
    if not is_whole:  # It would cut a single message too.
        if as_stream is _Fit.NONE and not may_be_message:
            raise ValueError(f"it starts neither as one {schema.name} nor as a stream of them: {_ADVICE}")
        return as_stream is not _Fit.NONE
    message = decode(kind, [head], on_error="mask")
    as_message = _fit(message) if may_be_message else _Fit.NONE
    if as_stream != as_message:
        return as_stream > as_message
    if as_stream is not _Fit.NONE or not head:
        raise ValueError(f"it reads both as one message and as a stream: {_ADVICE}")
    cause = f" (as one message, {message.errors[0].detail})" if message.errors else ""
    raise ValueError(f"it reads well neither as one {message.type_name} nor as a stream of them{cause}: {_ADVICE}")


def _is_stream_with_headers(kind: Any, head: bytes, is_whole: bool, header: Header) -> bool:
    """A header starts with a zero byte, which no varint length before it can. A four-byte length does, too."""
    framing: Framing = "fixed32" if head.startswith(b"\0") else "varint"
    frames = read_delimited(kind, head, on_error="mask", framing=framing, header=header)
    fits_as_stream = _stream_fit(frames if is_whole else frames[:-1]) is not _Fit.NONE
    if fits_as_stream and framing == "fixed32":
        raise ValueError("it reads as a stream with four-byte lengths: give --framing fixed32, or --single")
    return fits_as_stream


def _stream_fit(frames: Batch) -> _Fit:
    good_frames = int(np.argmin(np.append(frames.valid, False)))
    if good_frames < len(frames) and _has_fields(frames[:good_frames]).sum() < _FRAMES_TO_TRUST:
        return _Fit.NONE
    return _fit(frames[:good_frames])


def _fit(rows: Batch) -> _Fit:
    has_fields, has_unknown = _has_fields(rows), rows.has("_unknown")
    if not has_fields.any() or (has_unknown & ~has_fields).sum() > has_fields.sum():
        return _Fit.NONE
    return _Fit.LOOSE if has_unknown.any() else _Fit.EXACT


def _has_fields(rows: Batch) -> Any:
    return np.logical_or.reduce([np.zeros(len(rows), bool), *map(rows.has, rows.fields)])


def _is_as_written(schema: Schema, data: bytes) -> bool:
    """Whether the first tags are as a writer gives them. A reader forgives more, even several messages run together."""
    fields = {field.number: field for field in schema.fields.values()}
    seen: set[int] = set()
    for tag in islice(_tags_in(data), _TAGS_TO_CHECK):
        number = tag >> 3
        field = fields.get(number)
        if field is not None and (tag & 7 not in _wires_of(field) or (number in seen and not field.repeated)):
            return False
        if tag == _NEWLINE and seen - {number}:  # Fields come in order, so this is what stands between two messages.
            return False
        seen.add(number)
    return True


def _wires_of(field: FieldSchema) -> set[int]:
    if not field.is_number:
        return {_GROUP if field.kind == "group" else _LENGTH}
    wire = _FIXED_WIRES.get(field.kind, _VARINT)
    return {wire, _LENGTH} if field.repeated else {wire}


def _has_fixed_lengths(kind: Any, head: bytes, width: int) -> bool:
    """Whether it reads as messages behind little-endian lengths of this width, which can pass for fields that are 0."""
    if head[1:2] != b"\0":
        return False
    frames: list[bytes] = []
    position = 0
    while position < len(head) and len(frames) < _FRAMES_TO_TRUST:
        start = position + width
        position = start + int.from_bytes(head[position:start], "little")
        frames.append(head[start:position])
    return position <= len(head) and _stream_fit(decode(kind, frames, on_error="mask")) is not _Fit.NONE


def _frames_in(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        size, start = _varint(data, position)
        position = start + size
        yield data[start:position]


def _tags_in(data: bytes) -> Iterator[int]:
    """Up to the first group, whose end only a decoder can find."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        yield tag
        wire = tag & 7
        if wire in (_VARINT, _LENGTH):
            value, position = _varint(data, position)
            position += value if wire == _LENGTH else 0
        elif wire in (_FIXED32, _FIXED64):
            position += 4 if wire == _FIXED32 else 8
        else:
            return


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    return value, len(data)
