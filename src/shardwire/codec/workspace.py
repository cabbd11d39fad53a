"""Scratch memory for one thread's kernels, reused from call to call."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from shardwire.codec.plan import Plan
from shardwire.columns.arrays import Array, address, frozen
from shardwire.kernels import cpython, tables
from shardwire.kernels.decode.load import MAX_BLOCK_SIZE, MAX_ROWS
from shardwire.kernels.decode.wire import TAIL_SIZE
from shardwire.kernels.objects.make import MEMO_SIZE
from shardwire.kernels.scratch import ScratchFullError

Result = TypeVar("Result")

_REGIONS = ("results", "work", "pending", "table", "faults")
_FIXED_SCRATCH = {
    "tail": TAIL_SIZE,
    "rows": MAX_ROWS * tables.SPAN_SIZE,
    "staging": MAX_BLOCK_SIZE,
    "group_stack": tables.MAX_DEPTH * tables.INT32_SIZE,
    "buffer": ctypes.sizeof(cpython.Buffer),
    "dict_cursor": ctypes.sizeof(cpython.DictCursor),
    "text_size": tables.INT64_SIZE,
    "memo": MEMO_SIZE,
}
_FIRST_SIZE = 1 << 22  # Only the pages that get used cost anything.
_KEPT_SIZE = 1 << 24  # A larger region is given back to the system after the call.
_MAX_IDLE = 8


def _new_memory(size: int) -> Array:
    return np.empty(size, np.uint8)


def _grown_size(size: int, wanted: int) -> int:
    return max(3 * size, wanted * 3 // 2)


class Workspace:
    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._has_grown = False
        self._regions = {name: tables.Region() for name in _REGIONS}
        for name in _REGIONS:
            self._resize(name, _FIRST_SIZE)
        self.results, self.table, self.faults = (self._regions[name] for name in ("results", "table", "faults"))
        self.job = tables.Job(
            **{name: self._allocate(name, size) for name, size in _FIXED_SCRATCH.items()},
            **{name: ctypes.addressof(region) for name, region in self._regions.items()},
        )
        self.address = ctypes.addressof(self.job)
        self.plan: Plan | None = None
        self.held: object = None  # keeps the block's input alive

    def _allocate(self, name: str, size: int) -> int:
        self._memory[name] = _new_memory(size + tables.SLACK)
        return address(self._memory[name])

    def _resize(self, name: str, size: int) -> None:
        region = self._regions[name]
        region.start = region.next = self._allocate(name, size)
        region.end = region.start + size
        region.wanted = 0

    def run(self, step: Callable[..., Result], *args: Any) -> Result:
        """Calls a step that starts from empty regions, with more memory until it fits."""
        while True:
            try:
                return step(*args)
            except ScratchFullError:
                self._has_grown = True
                for name, region in self._regions.items():
                    if region.wanted:
                        self._resize(name, _grown_size(region.end - region.start, region.wanted))

    def columns(self, first: int) -> list[tables.Column]:
        addresses = range(self.table.start + first * tables.COLUMN_SIZE, self.table.next, tables.COLUMN_SIZE)
        return list(map(tables.Column.from_address, addresses))

    def root(self) -> tables.Column:
        return tables.Column.from_address(self.table.start + self.job.root * tables.COLUMN_SIZE)

    def take_results(self) -> bytes | Array:
        """The results, in memory that nothing will reuse."""
        size = self.results.next - self.results.start
        if size <= _KEPT_SIZE:
            return self._memory["results"][:size].tobytes()
        memory = self._memory["results"]
        self._resize("results", _FIRST_SIZE)
        memory.resize(size, refcheck=False)
        return frozen(memory)

    def give_back(self) -> None:
        self.held = None
        if self._has_grown:
            self._has_grown = False
            for name, region in self._regions.items():
                if region.end - region.start > _KEPT_SIZE:
                    self._resize(name, _FIRST_SIZE)
        if len(_IDLE) < _MAX_IDLE:
            _IDLE.append(self)


# `pop` and `append` are atomic, so this needs no lock that a fork could leave held.
_IDLE: list[Workspace] = []


def borrow(plan: Plan) -> Workspace:
    try:
        workspace = _IDLE.pop()
    except IndexError:
        workspace = Workspace()
    if workspace.plan is not plan:
        workspace.plan = plan
        workspace.job.types = plan.types_address  # type: ignore[assignment]
        workspace.job.fields = plan.fields_address  # type: ignore[assignment]
    return workspace
