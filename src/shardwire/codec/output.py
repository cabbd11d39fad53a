"""The arrays that the blocks of a large call are appended to."""

from typing import Any

import numpy as np

from shardwire.codec.plan import Plan
from shardwire.codec.tree import Node
from shardwire.codec.workspace import Workspace
from shardwire.columns.arrays import Array, address, frozen
from shardwire.columns.memory import has_fresh_pages, new_array, shortened
from shardwire.kernels import tables
from shardwire.kernels.append import Sink, reserve, transfer

_SINK = np.dtype(Sink)
_SINK_SIZE = _SINK.itemsize
# The first rows may be unlike the rest. So all arrays together get at most the largest of these.
_TRUSTED_BYTES = 1 << 27
_TIMES_THE_INPUT = 16
_TIMES_THE_NEED = 8


class Output:
    """Each array is allocated once, at the size that the rows so far predict.

    Pages that stay untouched cost nothing, and are cut off at the end.
    """

    def __init__(self, plan: Plan, input_size: int) -> None:
        self._plan = plan
        self._trusted_bytes = max(_TRUSTED_BYTES, _TIMES_THE_INPUT * input_size)
        self._table = np.zeros(0, np.uint8)
        self._address = self._count = 0
        self._arrays: dict[tuple[int, str], Array] = {}

    def try_reserve(self, workspace: Workspace) -> bool:
        if self._spare_sinks(workspace) < 0:
            return False
        self._count, fits = reserve(workspace.address, self._address, self._count)
        return fits

    def transfer(self, workspace: Workspace) -> None:
        transfer(workspace.address, self._address)

    def _spare_sinks(self, workspace: Workspace) -> int:
        incoming = (workspace.table.next - workspace.table.start) // tables.COLUMN_SIZE
        return len(self._table) // _SINK_SIZE - self._count - incoming

    def _sink(self, index: int) -> Sink:
        return Sink.from_address(self._address + index * _SINK_SIZE)

    def grow_and_reserve(self, workspace: Workspace, progress: float) -> None:
        """No transfer may be running. `progress` is the share of the input done, this block included."""
        if progress < 1:  # A few large messages say little of the others.
            progress /= 1 + 1 / max(workspace.root().count, 1) ** 0.5
        while not self.try_reserve(workspace):
            if (missing := -self._spare_sinks(workspace)) > 0:
                self._table = np.pad(self._table, (0, 2 * (self._count + missing) * _SINK_SIZE))
                self._address = address(self._table)
            sinks = self._table.view(_SINK)[: self._count]
            rows, items = sinks["wanted_rows"], sinks["wanted_items"]
            needed_bytes = int(tables.INT64_SIZE * rows.sum() + items @ sinks["width"])
            most_growth = max(_TIMES_THE_NEED, self._trusted_bytes / max(needed_bytes, 1))
            for index in np.flatnonzero((rows > sinks["row_capacity"]) | (items > sinks["item_capacity"])).tolist():
                self._grow(index, self._sink(index), progress, most_growth)

    def _grow(self, index: int, sink: Sink, progress: float, most_growth: float) -> None:
        if sink.wanted_rows > sink.row_capacity:
            sink.row_capacity = _guess(sink.wanted_rows, progress, most_growth)
            if sink.has_present:
                sink.present = self._move(index, "present", bool, sink.row_capacity, sink.rows)
            if sink.has_offsets:
                sink.offsets = self._move(index, "offsets", np.int64, sink.row_capacity + 1, sink.rows + 1)
        if sink.wanted_items > sink.item_capacity:
            sink.item_capacity = _guess(sink.wanted_items, progress, most_growth)
            sink.data = self._move(index, "data", self._plan.fields[sink.field].dtype, sink.item_capacity, sink.count)

    def _move(self, index: int, name: str, dtype: Any, capacity: int, used: int) -> int:
        old = self._arrays.get((index, name))
        new = self._arrays[index, name] = new_array(capacity, dtype)
        self._sink(index).is_fresh |= has_fresh_pages(new)
        if old is None:
            new[0] = 0  # the first offset
        else:
            new[:used] = old[:used]
        return address(new)

    def finish(self) -> list[Node]:
        nodes: list[Node] = []
        for index in range(self._count):
            sink = self._sink(index)
            rows = nodes[sink.parent][3] if index else sink.rows
            count = sink.count if sink.has_offsets or not index else rows
            present = self._trim(index, "present", sink.rows, rows, 0) if sink.has_present else None
            offsets = self._trim(index, "offsets", sink.rows + 1, rows + 1, count) if sink.has_offsets else None
            data = self._trim(index, "data", sink.count, count, 0) if sink.item_capacity else None
            nodes.append((index, sink.parent, sink.field, count, present, offsets, data))
        return nodes

    def _trim(self, index: int, name: str, filled: int, size: int, fill: int) -> Array:
        old = self._arrays.pop((index, name))
        if size <= len(old):
            array = shortened(old, size)
        else:
            array = new_array(size, old.dtype)
            array[:filled] = old[:filled]
        array[filled:] = fill  # The field did not occur in the last blocks.
        return frozen(array)


def _guess(needed: int, progress: float, most_growth: float) -> int:
    if progress >= 1:
        return needed
    # The fewer items seen, the less their rate can be trusted.
    expected = needed / progress * (1.1 + 4 / needed**0.5) if progress else 4 * needed
    return int(min(max(expected, 1.25 * needed), most_growth * needed))
