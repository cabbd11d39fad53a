"""Copies a file with some of its ranges exchanged, a window at a time."""

import errno
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from shardwire.columns import Payloads
from shardwire.columns.arrays import Array, gathered, offsets_of
from shardwire.columns.inner import as_payloads, take
from shardwire.files import write_all

_WINDOW = 1 << 22


class Splices(NamedTuple):
    """Each range of the old bytes, and what takes its place. No two overlap."""

    start: Array
    end: Array
    contents: Payloads

    @property
    def growth(self) -> Array:
        growth: Array = self.contents.lengths - (self.end - self.start)
        return growth

    @classmethod
    def in_order(cls, parts: Sequence["Splices"]) -> "Splices":
        starts, ends, contents = zip(*parts, strict=True)
        start, end = np.concatenate(starts), np.concatenate(ends)
        lengths = np.concatenate([part.lengths for part in contents])
        joined = as_payloads(np.concatenate([part.data for part in contents]), offsets_of(lengths))
        order = np.lexsort((end, start))
        return cls(start[order], end[order], take(joined, order))


def copy_spliced(source: IO[bytes], size: int, splices: Splices, target: Any) -> None:
    """A window that ends inside a splice goes on to its end."""
    position = done = 0
    while position < size or done < len(splices.start):
        stop = min(position + _WINDOW, size)
        reached = int(np.searchsorted(splices.start, stop, "right"))
        stop = max(stop, int(splices.end[reached - 1])) if reached else stop
        window = source.read(stop - position)
        if len(window) != stop - position:
            raise OSError(errno.EIO, "the file shrank while it was read")
        some = slice(done, reached)
        inside = Splices(splices.start[some] - position, splices.end[some] - position, take(splices.contents, some))
        write_all(target, _spliced(window, inside) if reached > done else memoryview(window))
        position, done = stop, reached


def _spliced(window: bytes, splices: Splices) -> memoryview:
    """What is kept and what is new take turns."""
    both = np.concatenate([np.frombuffer(window, np.uint8), splices.contents.data])
    starts, lengths = np.empty((2, 2 * len(splices.start) + 1), np.int64)
    starts[::2] = np.append(0, splices.end)
    lengths[::2] = np.append(splices.start, len(window)) - starts[::2]
    starts[1::2] = len(window) + splices.contents.offsets[:-1]
    lengths[1::2] = splices.contents.lengths
    return gathered(both, starts, offsets_of(lengths)).data
