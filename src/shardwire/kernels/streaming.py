"""Copies past the cache, which saves reading the target, and leaves the cache to what comes next."""

from shardwire.kernels.jit import helper, inline, kernel
from shardwire.kernels.machine import LINE, copy, finish_streaming, prefetch, stream_line
from shardwire.kernels.structs import Int64s, view
from shardwire.kernels.tables import INT64_SIZE

_FETCHED_AHEAD = 2048  # bytes


@helper
def stream(target: int, source: int, size: int, addend: int, wanted: int, wanted_end: int) -> int:
    """With an addend, the bytes are int64s that it is added to. `finish_streaming` must follow.

    Meanwhile it asks for as many bytes that are wanted next, and returns how far it got with those.
    """
    first_line = min(-target & (LINE - 1), size)
    last_line_end = size - ((size - first_line) & (LINE - 1))
    _copy_adding(target, source, first_line, addend)
    for at in range(first_line, last_line_end, LINE):
        prefetch(min(wanted + at, wanted_end))
        stream_line(target + at, source + at, addend)
    _copy_adding(target + last_line_end, source + last_line_end, size - last_line_end, addend)
    return wanted + size


@inline
def _copy_adding(target: int, source: int, size: int, addend: int) -> None:
    copy(target, source, size)
    for index in range(size // INT64_SIZE if addend else 0):
        view(Int64s, target)[index] += addend


@kernel
def copy_past_cache(target: int, source: int, size: int) -> None:
    stream(target, source, size, 0, source + _FETCHED_AHEAD, source + size)
    finish_streaming()
