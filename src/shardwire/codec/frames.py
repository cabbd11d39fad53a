"""A stream of length-delimited messages, as a series of blocks."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from shardwire.codec.errors import DecodeError, Stream
from shardwire.codec.inputs import Input, load_nothing
from shardwire.codec.workspace import Workspace
from shardwire.columns import Payloads
from shardwire.columns.arrays import Array, address
from shardwire.columns.loops import copy_ranges
from shardwire.columns.memory import new_array
from shardwire.compression import DAMAGE
from shardwire.files import when_readable
from shardwire.kernels.decode.load import load_frames, read_prefix
from shardwire.kernels.tables import FIXED_PREFIX

Framing = Literal["varint", "fixed32"]

_READ_SIZE = 1 << 18


def is_fixed(framing: Framing) -> bool:
    if framing not in ("varint", "fixed32"):
        raise ValueError(f"framing must be 'varint' or 'fixed32', not {framing!r}")
    return framing == "fixed32"


def with_fixed_lengths(payloads: Payloads) -> Array:
    """The bytes of a stream in which each length takes four, big-endian."""
    lengths, count = payloads.lengths, len(payloads)
    prefix_starts = FIXED_PREFIX * np.arange(count)
    frame_starts = payloads.offsets[:-1] + prefix_starts
    stream = new_array(len(payloads.data) + FIXED_PREFIX * count, np.uint8)
    copy_ranges(stream, frame_starts, lengths.astype(">u4").view(np.uint8), prefix_starts, np.full(count, FIXED_PREFIX))
    copy_ranges(stream, frame_starts + FIXED_PREFIX, payloads.data, payloads.offsets, lengths)
    return stream


def _frame_fault(prefix_size: int, declared: int, available: int, is_fixed: bool = False) -> str:
    """Why the stream stops inside a frame. `prefix_size` is as `load_frames` gives it."""
    if prefix_size < 0:
        return f"the frame's length is not {'' if is_fixed else 'a varint '}under 2 GiB"
    if prefix_size == 0:
        return "the stream ends inside the frame's length"
    return f"the stream ends inside the frame, which declares {declared} bytes but has {available}"


def read_frame(source: Any, type_name: str) -> bytes:
    """The first message of a buffer, or the next of a file, of which not a byte more is read."""
    if isinstance(source, io.TextIOBase):
        raise TypeError("open the file in binary mode")
    is_file = hasattr(source, "read")
    read = partial(when_readable, source, source.read) if is_file else _reader(source)
    prefix, prefix_size, declared = b"", 0, 0
    while prefix_size == 0 and (byte := read(1)):
        prefix += byte
        prefix_size, declared = read_prefix(id(prefix))
    if not prefix and is_file:
        raise EOFError("the stream has no more messages")
    parts, available = [], 0
    while available < declared and (part := read(min(declared - available, _READ_SIZE))):
        parts.append(part)
        available += len(part)
    if prefix_size <= 0 or available < declared:
        raise DecodeError(_frame_fault(prefix_size, declared, available), type_name, 0, available, "", "frame 0")
    return b"".join(parts)


def _reader(buffer: Any) -> Callable[[int], bytes]:
    """Holds no view between reads, which an error's traceback would keep alive."""
    position = 0

    def read(count: int) -> bytes:
        nonlocal position
        position += count
        return bytes(memoryview(buffer).cast("B")[position - count : position])

    return read


class Frames:
    """The unread part of a stream. A buffer is read in place, and a file a window at a time."""

    def __init__(self, source: Any, framing: Framing, name: str = "", size: int = 0) -> None:
        self._is_fixed = is_fixed(framing)
        self._file = source if hasattr(source, "readinto") else None
        self._window: Array = np.frombuffer(b"" if self._file else source, np.uint8)
        self._address = address(self._window)
        self.name = name
        self.size = size or len(self._window)  # 0 if it is not known
        self.position = 0  # in the stream, of the next frame
        self.count = 0  # frames loaded
        self._unread = len(self._window)
        self._damage = ""
        self.fault: tuple[str, int] | None = None  # its cause, and the bytes there are of its message
        self.is_done = False

    def load(self, workspace: Workspace, budget: int) -> None:
        """Loads at least one frame, unless the stream has none left."""
        while True:
            workspace.held = self._window
            taken, prefix_size, declared = load_frames(
                workspace.address, budget, self._address, self._unread, self._is_fixed
            )
            if taken:
                self._address += taken
                self._unread -= taken
                self.position += taken
                self.count += workspace.job.row_count
                self.is_done = not (self._unread or self._refill(0) or self._damage)
                return
            if prefix_size < 0 or not self._refill(prefix_size + declared):
                break
        self.is_done = True
        available = max(self._unread - prefix_size, 0) if prefix_size > 0 else 0
        if self._unread or self._damage:
            self.fault = self._damage or _frame_fault(prefix_size, declared, available, self._is_fixed), available

    def close(self) -> None:
        """Lets go of the caller's buffer, which an error's traceback would keep locked."""
        self._window = np.zeros(0, np.uint8)

    def _refill(self, wanted: int) -> bool:
        """Reads more. The window grows with the bytes that arrive, never by a declared length alone."""
        if self._file is None:
            return False
        kept = filled = self._unread
        window = np.empty(max(kept + _READ_SIZE, min(wanted, 4 * kept)), np.uint8)
        start = self._address - address(self._window)
        window[:kept] = self._window[start : start + kept]
        read = getattr(self._file, "readinto1", self._file.readinto)  # loses nothing before an error
        try:
            while filled < len(window) and (arrived := when_readable(self._file, read, window.data[filled:])):
                filled += arrived
        except DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            self._damage = f"the compressed stream is damaged: {error}"
        if filled < len(window):
            self._file = None
        self._window, self._address, self._unread = window, address(window), filled
        return filled > kept


class FrameInput(Input):
    """The next frames of a stream, up to about `limit` bytes."""

    def __init__(self, frames: Frames, limit: int | None = None) -> None:
        self._frames = frames
        self._start = frames.position
        self._limit = limit
        self.first_frame = frames.count
        self.stream: Stream = Stream(frames.name, frames.count)

    def size(self) -> int:
        """0 if it is not known."""
        left = self._frames.size and self._frames.size - self._start
        return min(filter(None, [self._limit, left]), default=0)

    def load(self, workspace: Workspace, size: int) -> None:
        frames, limit = self._frames, self._limit
        if frames.is_done:
            load_nothing(workspace)
        else:
            frames.load(workspace, min(size, limit - (frames.position - self._start)) if limit else size)
        self.rows = frames.count - self.first_frame
        taken = frames.position - self._start
        expected = self.size()
        self.is_done = frames.is_done or (limit is not None and taken >= limit)
        self.progress = 1 if self.is_done else min(taken / expected, 0.99) if expected > 0 else 0

    def cut_frame(self, type_name: str) -> DecodeError | None:
        """The error for a last frame that is not whole. Its row follows those loaded."""
        frames = self._frames
        if frames.fault is None:
            return None
        cause, available = frames.fault
        place = f"{self.stream.place(self.rows)} at byte {frames.position}"
        return DecodeError(cause, type_name, self.rows, available, "", place)
