"""Replays the heap traces of a proto, to find what is alive when most is."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Records
from shardwire.columns.arrays import NO_ROW, Array, first_rows, offsets_of, positions_in_groups, take_or
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import max_by_list
from shardwire.formats.models import once
from shardwire.formats.xla.assignment_containers import EventKind
from shardwire.formats.xla.memory.allocations import allocations
from shardwire.formats.xla.reader import HloModels


class LogicalBuffers(NamedTuple):
    """Numbered across all modules."""

    records: Records
    module: Array
    allocation: Array  # a row of `allocations`, or `NO_ROW`

    def rows_of(self, module: Array, ids: Array) -> Array:
        return rows_matching((module, ids), (self.module, self.records["id"]))


class Heap(NamedTuple):
    # By event that changes it.
    module: Array
    bytes: Array  # in use in its trace after the event
    # At the first maximum of each trace.
    alive: Array  # logical buffers
    sizes: Array


@once
def logical_buffers(models: HloModels) -> LogicalBuffers:
    lists = models.assignments.lists("logical_buffers")
    buffers = LogicalBuffers(lists.values, lists.parents, np.full(len(lists.values), NO_ROW))
    by_module = models.assignments.lists("buffer_allocations")
    assigned = by_module.values.lists("assigned")
    rows = buffers.rows_of(by_module.parents[assigned.parents], assigned.values["logical_buffer_id"])
    buffers.allocation[rows[rows != NO_ROW]] = assigned.parents[rows != NO_ROW]
    return buffers


@once
def replay(models: HloModels) -> Heap:
    buffers = logical_buffers(models)
    traces = models.assignments.lists("heap_simulator_traces")
    events = traces.values.lists("events")
    module = traces.parents[events.parents]
    buffer = buffers.rows_of(module, events.values["buffer_id"])
    shares = (events.values["kind"] == EventKind.SHARE_WITH) & (buffer != NO_ROW)
    canonical = buffers.rows_of(module[shares], events.values["share_with_canonical_id"][shares])
    root_of = _roots(len(buffers.module), buffer[shares], canonical)

    # By event on the device. A root takes memory while its count is above 0.
    is_on_device = allocations(models)["is_on_device"].to_numpy()
    kept = np.flatnonzero(take_or(is_on_device, take_or(buffers.allocation, buffer, NO_ROW), False))
    trace, buffer = events.parents[kept], buffer[kept]
    root, step = root_of[buffer], np.where(events.values["kind"][kept] == EventKind.FREE, -1, 1)
    by_root = np.argsort(root, kind="stable")
    count = np.empty_like(step)
    count[by_root] = _running_sums(step[by_root], root[by_root])

    # By event that raises a count to 1, or lowers it to 0.
    changes = np.flatnonzero(count == (step > 0))
    trace, buffer, root, step = trace[changes], buffer[changes], root[changes], step[changes]
    size = buffers.records["size"][root]
    in_use = _running_sums(step * size, trace)
    offsets = offsets_of(np.bincount(trace, minlength=len(events)))
    peak = first_rows(trace, len(events), in_use == max_by_list(in_use, offsets)[trace])
    until_peak = np.flatnonzero(np.arange(len(trace)) <= peak[trace])
    last_change = np.full(len(root_of), NO_ROW)
    np.maximum.at(last_change, root[until_peak], until_peak)
    alive = last_change[take_or(step, last_change, 0) > 0]
    return Heap(traces.parents[trace], in_use, buffer[alive], size[alive])


def _roots(count: int, sharing: Array, canonical: Array) -> Array:
    """By buffer. The buffer that one shares with may itself be sharing."""
    root = np.arange(count)
    root[sharing[canonical != NO_ROW]] = canonical[canonical != NO_ROW]
    for _ in range(count.bit_length()):  # Each round halves the longest chain.
        root, before = root[root], root
        if np.array_equal(root, before):
            break
    return root


def _running_sums(values: Array, groups: Array) -> Array:
    """Within each run of equal groups."""
    sums = np.cumsum(values)
    first = np.arange(len(values)) - positions_in_groups(groups)
    within: Array = sums - sums[first] + values[first]
    return within
