"""The one form of HLO modules that every encoding gives: the columns of `HloModuleProto`."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, any_by_group, positions_in_lists, rows_holding, take_or
from shardwire.columns.distinct import is_repeat, rows_matching
from shardwire.columns.inner import as_ragged, last_where, owners_of, take
from shardwire.frames import as_series, as_text


class Modules:
    """A row of `records` for each module. Computations and instructions are numbered across all of them."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.computations: Ragged[Records] = records.lists("computations")
        by_computation = self.computations.values.lists("instructions")
        self.instructions: Records = by_computation.values
        self.computation_offsets = by_computation.offsets  # into the instructions
        self._module_offsets = by_computation.offsets[self.computations.offsets]

    def __len__(self) -> int:
        return len(self.records)

    def module_of(self, instructions: Array) -> Array:
        return rows_holding(self._module_offsets, instructions)

    @cached_property
    def module_by_instruction(self) -> Array:
        return owners_of(self._module_offsets)

    @cached_property
    def entry(self) -> Array:
        """By module: its entry computation, or `NO_ROW`."""
        module, bodies, offsets = self.computations.parents, self.computations.values, self.computations.offsets
        entry_name = take(self.records["entry_computation_name"], module)
        has_name = entry_name.lengths > 0
        is_last = np.arange(len(bodies)) + 1 == offsets[module + 1]
        weak = np.where(has_name, bodies["name"] == entry_name, is_last)
        # A module cut between two computations has lost its entry's id, which then reads as 0.
        has_id = bodies["id"] == self.records["entry_computation_id"][module]
        strong = has_id & ~(has_name & (bodies["id"] == 0))

        entry = np.full(len(self), NO_ROW)
        for evidence in (weak, strong, strong & weak):  # Better evidence overrides.
            found = last_where(evidence, offsets)
            entry = np.where(found == NO_ROW, entry, found)
        return entry

    @cached_property
    def entry_instructions(self) -> Ragged[Array]:
        every = as_ragged(np.arange(len(self.instructions)), self.computation_offsets)
        by_module: Ragged[Array] = take(every, self.entry)
        return by_module

    @cached_property
    def parameters(self) -> Array:
        """The instructions that are parameters of an entry computation."""
        rows = self.entry_instructions.values
        parameters: Array = rows[take(self.instructions["opcode"], rows) == "parameter"]
        return parameters

    def parameter_rows(self, module: Array, number: Array) -> Array:
        """The instruction of each of those parameters, or `NO_ROW`."""
        known = self.module_of(self.parameters), self.instructions["parameter_number"][self.parameters]
        rows: Array = take_or(self.parameters, rows_matching((module, number), known), NO_ROW)
        return rows

    @cached_property
    def shapes(self) -> Records:
        """By instruction."""
        shapes: Records = self.instructions["shape"]
        return shapes

    @cached_property
    def roots(self) -> Array:
        """The root instruction of each entry computation that has one."""
        in_entry = self.entry_instructions
        root_id = self.computations.values["root_id"][self.entry]
        found = last_where(self.instructions["id"][in_entry.values] == root_id[in_entry.parents], in_entry.offsets)
        roots: Array = in_entry.values[found[found != NO_ROW]]
        return roots


class DeviceAssignment(NamedTuple):
    table: pl.DataFrame  # `configuration_id`, `partition` and `device`
    # By module.
    partitions: Array  # 0 if it has no assignment, or a bad one
    replicas: Array
    is_bad: Array  # It contradicts itself, and is ignored.

    @classmethod
    def of(cls, assignments: Records) -> "DeviceAssignment":
        count, replicas = len(assignments), assignments["replica_count"]
        partitions = assignments.lists("computation_devices")

        # By partition, and by device.
        module = partitions.parents
        devices = partitions.values.lists("replica_device_ids")
        has_wrong_length = devices.lengths != np.maximum(replicas[module], 1)
        partition = devices.parents
        is_wrong_device = is_repeat(module[partition], devices.values) | (devices.values < 0)

        is_bad = (replicas < 0) | ((replicas == 0) & (partitions.lengths > 0))
        is_bad |= partitions.lengths != assignments["computation_count"]
        is_bad |= any_by_group(module, has_wrong_length, count)
        is_bad |= any_by_group(module[partition], is_wrong_device, count)
        columns = {
            "configuration_id": module[partition],
            "partition": positions_in_lists(partitions.offsets)[partition],
            "device": devices.values,
        }
        declared = np.where(is_bad, 0, partitions.lengths)
        table = pl.DataFrame(columns).filter(~is_bad[module[partition]])
        return cls(table, declared, np.where(declared > 0, replicas, 1), is_bad)


def source_lines(modules: Modules, instructions: Array) -> pl.Series:
    """`file:line` of each one's innermost frame. Where an instruction has both, its frame's id may be stale."""
    module = modules.module_of(instructions)
    metadata = take(modules.instructions.only("metadata"), instructions)["metadata"]
    index = modules.records["stack_frame_index"]

    def row_in(table: Ragged[Any], ids: Array) -> Array:
        return np.where((ids > 0) & (ids <= table.lengths[module]), table.offsets[module] + ids - 1, NO_ROW)

    frames, locations, names = map(index.lists, ("stack_frames", "file_locations", "file_names"))
    frame = row_in(frames, metadata["stack_frame_id"])
    location = row_in(locations, take_or(frames.values["file_location_id"], frame, 0))
    name = row_in(names, take_or(locations.values["file_name_id"], location, 0))
    columns = {
        "own_file": as_text(metadata["source_file"]).replace("", None),
        "own_line": metadata["source_line"],
        "file": as_text(names.values).gather(as_series(name)),
        "line": take_or(locations.values["line"], location, 0),
    }
    lines = pl.format("{}:{}", "own_file", "own_line"), pl.format("{}:{}", "file", "line")
    return pl.DataFrame(columns).select(source=pl.coalesce(lines)).to_series()
