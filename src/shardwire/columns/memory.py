"""Memory for columns. The system's fresh pages cost more than decoding into them, so freed ones are used again."""

import contextlib
import ctypes
import errno
import functools
import mmap
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_IDLE_BYTES = 256_000_000
_SMALLEST_BLOCK = 1 << 17  # `malloc` keeps smaller ones well enough.
_SIZES_PER_DOUBLING = 8
_SIZES_TO_TRY = 4
# Where a host takes idle memory back from its virtual machine, huge pages are the dearer ones, and elsewhere the
# cheaper. So they are asked for only once more is in use than could be kept.
_HUGE_PAGE = 1 << 21


class _Pool:
    """Whoever finds the lock taken does without the pool, so neither a finalizer nor a fork can wait for ever."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[int, list[mmap.mmap]] = {}  # by size, the least recently freed first
        self.idle_bytes = 0
        self.leased_bytes = 0  # roughly, as no lock guards it

    def is_outgrown(self, size: int) -> bool:
        return self.leased_bytes + size > MOST_IDLE_BYTES

    def take(self, size: int) -> mmap.mmap | None:
        """A block of at least this size, and not much larger."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            for _ in range(_SIZES_TO_TRY):
                size = _block_size(size)
                if size in self._idle:
                    return self._pop(size)
                size += 1
            return None
        finally:
            self._lock.release()

    def keep(self, block: mmap.mmap) -> None:
        size = len(block)
        self.leased_bytes -= size
        if size > MOST_IDLE_BYTES or not self._lock.acquire(blocking=False):
            return
        try:
            while self.idle_bytes + size > MOST_IDLE_BYTES:
                self._pop(next(iter(self._idle)))
            self._idle[size] = blocks = self._idle.pop(size, [])
            blocks.append(block)
            self.idle_bytes += size
        finally:
            self._lock.release()

    def drop_all(self) -> bool:
        """Returns whether there was any."""
        sizes = list(self._idle)
        dropped = [block for size in sizes for block in iter(functools.partial(self.take, size), None)]
        return bool(dropped)

    def _pop(self, size: int) -> mmap.mmap:
        block = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        self.idle_bytes -= size
        return block


POOL = _Pool()


class _Lease:
    """Owns a block for as long as any array looks at it."""

    def __init__(self, block: mmap.mmap, is_fresh: bool) -> None:
        self.is_fresh = is_fresh
        self.block = block
        POOL.leased_bytes += len(block)
        self._keep = POOL.keep  # The module's names may be gone at exit.
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self.__array_interface__ = {"data": (address, False), "shape": (len(block),), "typestr": "|u1", "version": 3}

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self._keep(self.block)


def _block_size(size: int) -> int:
    step = (1 << (size.bit_length() - 1)) // _SIZES_PER_DOUBLING
    return -(-size // step) * step


def fresh_pages(size: int, are_huge: bool = False) -> mmap.mmap:
    """Zeros, which cost nothing until they are touched."""
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        if not POOL.drop_all():
            raise MemoryError(f"there is no room for {size:,} bytes") from None
        return fresh_pages(size, are_huge)
    _advise(pages, "MADV_HUGEPAGE" if are_huge else "MADV_NOHUGEPAGE")
    return pages


def _advise(pages: mmap.mmap, advice: str, start: int = 0) -> None:
    with contextlib.suppress(AttributeError, OSError):  # Not every system takes it.
        pages.madvise(getattr(mmap, advice), start)


def new_array(count: int, dtype: Any) -> NDArray[Any]:
    """As `np.empty`."""
    size = int(count) * np.dtype(dtype).itemsize
    if size < _SMALLEST_BLOCK:
        return np.empty(count, dtype)
    used_before = POOL.take(size)
    block = used_before or fresh_pages(_block_size(size), are_huge=size >= _HUGE_PAGE and POOL.is_outgrown(size))
    array: NDArray[Any] = np.asarray(_Lease(block, is_fresh=used_before is None))[:size].view(dtype)
    return array


def _lease_of(array: NDArray[Any]) -> _Lease | None:
    owner = getattr(array.base, "base", None)
    return owner if isinstance(owner, _Lease) else None


def has_fresh_pages(array: NDArray[Any]) -> bool:
    """Of a `new_array`."""
    lease = _lease_of(array)
    return lease is not None and lease.is_fresh


def shortened(array: NDArray[Any], count: int) -> NDArray[Any]:
    """The start of a `new_array`. If that is a small part, the memory of the rest is given back."""
    lease, size = _lease_of(array), count * array.itemsize
    if lease is None or size < _SMALLEST_BLOCK:
        return array if count == len(array) else array[:count].copy()
    if size < len(lease.block) // 3:
        _advise(lease.block, "MADV_DONTNEED", size + -size % mmap.PAGESIZE)
    return array[:count]


@functools.cache
def _zero_pages(size: int) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview(fresh_pages(size)).toreadonly(), np.uint8)


def zeros(count: int, dtype: Any) -> NDArray[Any]:
    """Read-only and shared, so they take neither time nor memory."""
    size = count * np.dtype(dtype).itemsize
    array: NDArray[Any] = _zero_pages(max(_SMALLEST_BLOCK, 1 << size.bit_length()))[:size].view(dtype)
    return array
