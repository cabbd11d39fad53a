"""Tells a stream of messages from a single one, where that is sure."""

import enum
from typing import Any

import numpy as np

from shardwire.batch.core import Batch
from shardwire.batch.functions import decode
from shardwire.batch.streams import read_delimited

_FRAMES_TO_TRUST = 8  # This many good messages in a row are no accident, whatever follows them.
_ADVICE = "give --single or --delimited to say what its framing is"


class _Fit(enum.IntEnum):
    NONE = 0
    LOOSE = 1  # It has fields that the type lacks, as from a newer writer.
    EXACT = 2


def is_stream(kind: Any, head: bytes, is_whole: bool) -> bool:
    """Reads the start of a file both ways. A `ValueError` unless one way clearly fits better."""
    if head.startswith(b"\0"):  # As a stream it would start with empty messages, which any bytes of 0 read as.
        raise ValueError(
            "it starts with a zero byte, as four-byte lengths, gRPC's framing and Confluent's header do; "
            "if it is a stream with varint lengths, give --delimited"
        )
    frames = read_delimited(kind, head, on_error="mask")
    if not is_whole:  # The sample cuts the last frame, and would cut a single message.
        return _stream_fit(frames[:-1]) is not _Fit.NONE
    message = decode(kind, [head], on_error="mask")
    as_stream, as_message = _stream_fit(frames), _fit(message)
    if as_stream != as_message:
        return as_stream > as_message
    if as_stream is not _Fit.NONE or not head:
        raise ValueError(f"it reads both as one message and as a stream: {_ADVICE}")
    cause = f" (as one message, {message.errors[0].detail})" if message.errors else ""
    raise ValueError(f"it reads well neither as one {message.type_name} nor as a stream of them{cause}: {_ADVICE}")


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
