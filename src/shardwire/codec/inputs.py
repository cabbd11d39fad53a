"""Every kind of payloads, as a series of blocks."""

import mmap
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple

import numpy as np

from shardwire.codec.errors import Stream
from shardwire.codec.workspace import Workspace
from shardwire.columns.arrays import Array, address
from shardwire.columns.strings import ByteRows
from shardwire.kernels.decode.load import load_list, load_offsets

_SAMPLED_ROWS = 64
_MEASURED_ROWS = 2048
_CAST_ROWS = 1 << 14  # Arrow layouts that are not read in place are converted this many rows at a time.


class Input(ABC):
    rows = 0  # loaded so far
    is_done = False
    progress = 0.0
    stream: Stream | None = None

    @abstractmethod
    def load(self, workspace: Workspace, size: int) -> None:
        """Makes the next block, of about `size` bytes, the workspace's input."""

    @abstractmethod
    def size(self) -> int:
        """Roughly the bytes of the whole input, erring low."""

    def release(self) -> None:  # noqa: B027
        """Lets go of the caller's buffers. An error's traceback would keep them locked."""


class Segment(NamedTuple):
    """Rows that lie side by side in one buffer."""

    data: int
    size: int
    offsets: int
    width: int
    rows: int
    valid: int
    owner: tuple[Array, Array, Array | None]

    @classmethod
    def of(cls, data: Array, offsets: Array, valid: Array | None = None) -> "Segment":
        flags = 0 if valid is None else address(valid)
        count = len(offsets) - 1
        return cls(address(data), len(data), address(offsets), offsets.itemsize, count, flags, (data, offsets, valid))

    @classmethod
    def of_one(cls, payload: Any) -> "Segment":
        data = np.frombuffer(payload, np.uint8)
        return cls.of(data, np.array([0, len(data)], np.int64))

    def used_size(self) -> int:
        """The rows of a slice fill only a part of its buffer."""
        _, offsets, _ = self.owner
        return max(min(int(offsets[-1]) - int(offsets[0]), self.size), 0)  # They are not yet checked.

    def rows_worth(self, rows: int) -> float:
        """As how many average rows the first ones count. Their bytes predict the output better than their number."""
        _, offsets, _ = self.owner
        reached = int(offsets[rows]) - int(offsets[0])
        return self.rows * (reached + rows) / max(self.used_size() + self.rows, reached + rows, 1)

    def load(self, workspace: Workspace, budget: int, first: int) -> int:
        data, size, offsets, width, count, valid, workspace.held = self
        offsets, valid = offsets + width * first, valid and valid + first
        return load_offsets(workspace.address, budget, data, size, offsets, width, count - first, valid)


def load_nothing(workspace: Workspace) -> None:
    workspace.job.size = workspace.job.row_count = workspace.job.has_refused_rows = 0


class SegmentInput(Input):
    def __init__(self, segments: Iterable[Segment], total: int) -> None:
        self._segments = iter(segments)
        self._total = total
        self._position = self._count = 0

    def size(self) -> int:
        return self._segment.used_size()  # The rows of later segments may be far smaller.

    def release(self) -> None:
        self._segments = iter(())
        vars(self).pop("_segment", None)

    def load(self, workspace: Workspace, size: int) -> None:
        if self._total:
            while self._position == self._count:
                self._segment = next(self._segments)
                self._position, self._count = 0, self._segment.rows
            taken = self._segment.load(workspace, size, self._position)
            if not taken:
                raise ValueError(f"the payloads' offsets do not fit their data, at or after row {self.rows}")
            self._position += taken
            self.rows += taken
            self.progress = (self.rows - self._position + self._segment.rows_worth(self._position)) / self._total
        else:
            load_nothing(workspace)
        self.is_done = self.rows == self._total


class ListInput(Input):
    def __init__(self, payloads: list[Any]) -> None:
        self._payloads = payloads
        self._total = len(payloads)

    def size(self) -> int:
        sample = self._payloads[:: 1 + self._total // _SAMPLED_ROWS]
        median = sorted(map(operator.length_hint, sample))[(len(sample) - 1) // 2]
        return self._total * median

    def release(self) -> None:
        self._payloads = []

    def load(self, workspace: Workspace, size: int) -> None:
        payloads, rows, total = self._payloads, self.rows, self._total
        taken = load_list(workspace.address, size, id(payloads), rows, total - rows, id(bytes), id(None))
        if not taken and total:
            taken = Segment.of_one(self._contiguous(rows)).load(workspace, size, 0)
        self.rows = rows = rows + taken
        self.is_done = rows == total
        self.progress = 1 if self.is_done else self._share_of(rows)

    def _share_of(self, rows: int) -> float:
        if self._total > _MEASURED_ROWS:
            return rows / self._total
        return self._bytes_before[rows] / self._bytes_before[-1]

    @cached_property
    def _bytes_before(self) -> list[int]:
        """Of a few large payloads, their bytes predict the output better than their number. Each counts one more."""
        sizes = map(operator.length_hint, self._payloads[: self._total])
        return list(map(operator.add, accumulate(chain(sizes, repeat(0)), initial=0), range(self._total + 1)))

    def _contiguous(self, row: int) -> Any:
        if row >= len(self._payloads):
            raise RuntimeError("the list of payloads shrank while it was decoded")
        payload = self._payloads[row]
        try:
            view = memoryview(payload)
        except TypeError:
            raise TypeError(f"row {row}: a payload must be bytes-like, not {type(payload).__name__}") from None
        return view if view.c_contiguous else view.tobytes()


def input_of(payloads: Any) -> Input:
    if type(payloads) is list:
        return ListInput(payloads)
    if isinstance(payloads, ByteRows):
        return SegmentInput([Segment.of(payloads.data, payloads.offsets)], len(payloads))
    is_buffer = isinstance(payloads, np.ndarray) and payloads.ndim == 1 and payloads.dtype.kind in "iu"
    if is_buffer or isinstance(payloads, bytes | bytearray | memoryview | mmap.mmap):
        raise TypeError(
            "decode takes many payloads: use Type.decode(data) for one message, or read_delimited for a stream"
        )
    if isinstance(payloads, str) or not isinstance(payloads, Iterable):
        raise TypeError(f"payloads must be an iterable of bytes or a binary array, not {type(payloads).__name__}")
    if isinstance(payloads, np.ndarray) and payloads.dtype.kind == "S":
        raise TypeError(f"an array of dtype {payloads.dtype} drops each payload's trailing zeros: use dtype=object")
    if (objects := pandas_objects(payloads)) is not None:
        return ListInput(objects)
    if speaks_arrow(payloads):
        chunks = arrow_chunks(payloads)
        return SegmentInput(_arrow_segments(chunks), sum(map(len, chunks)))
    return ListInput(list(payloads))


def pandas_objects(column: Any) -> list[Any] | None:
    """The items of a pandas column of objects, whose types Arrow would have to guess. None for anything else."""
    is_of_objects = getattr(column, "dtype", None) == np.dtype(object) and hasattr(column, "to_numpy")
    return column.to_numpy(na_value=None).tolist() if is_of_objects else None


def speaks_arrow(column: Any) -> bool:
    return any(hasattr(column, name) for name in ("__arrow_c_array__", "__arrow_c_stream__", "__arrow_array__"))


def arrow_chunks(column: Any) -> list[Any]:
    import pyarrow as pa

    if not isinstance(column, pa.Array) and not hasattr(column, "__arrow_c_stream__"):
        column = pa.array(column)
    if isinstance(column, pa.Array):
        return [column]
    chunked = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array(column)
    return list(chunked.chunks) or [pa.array([], chunked.type)]


def _arrow_segments(chunks: list[Any]) -> Iterator[Segment]:
    import pyarrow as pa

    for chunk in filter(len, chunks):
        kind = chunk.type
        if kind.id in (pa.binary().id, pa.large_binary().id):
            _, offsets, data = chunk.buffers()
            ends = np.frombuffer(offsets, "i4" if kind.id == pa.binary().id else "i8")[chunk.offset :][: len(chunk) + 1]
            valid = chunk.is_valid().to_numpy(zero_copy_only=False) if chunk.null_count else None
            yield Segment.of(np.frombuffer(data or b"", np.uint8), ends, valid)
        elif ("binary" in str(getattr(kind, "value_type", kind)) and not kind.num_fields) or kind == pa.null():
            for first in range(0, len(chunk), _CAST_ROWS):
                yield from _arrow_segments([chunk.slice(first, _CAST_ROWS).cast(pa.large_binary())])
        else:
            raise TypeError(f"payloads must be a binary column, not {kind}")
