"""ONNX's device lists, in which an entry is a device unless it is the key of a group."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, frozen, offsets_of, ranges, repeated, take_or
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import as_ragged, sum_by_list
from shardwire.columns.loops import copy_ranges
from shardwire.columns.memory import new_array
from shardwire.sharding.rules import MAX_DEVICES, check_expansion

NO_GROUP = NO_ROW
_FEW_GROUPS = 4  # in a spec: its entries are then held against each in turn


class Groups(NamedTuple):
    keys: Ragged[Array]  # by spec
    members: Ragged[Array]  # by group

    @classmethod
    def of(cls, specs: Records) -> "Groups":
        groups = specs.lists("index_to_device_group_map")
        return cls(as_ragged(groups.values["key"], groups.offsets), groups.values.lists("value"))

    def find(self, specs: Array, values: Array) -> Array:
        """The last group with each value as its key in that spec, or `NO_GROUP`. Each of the specs has groups."""
        first, last = self.keys.offsets[specs], self.keys.offsets[specs + 1] - 1
        most = int((last - first).max(initial=0)) + 1
        if most > _FEW_GROUPS:
            from_end = rows_matching([specs, values], [self.keys.parents[::-1], self.keys.values[::-1]])
            return np.where(from_end == NO_ROW, NO_GROUP, len(self.members) - 1 - from_end)
        found = np.full(len(values), NO_GROUP)
        for place in range(most):
            group = np.minimum(first + place, last)
            found = np.where(self.keys.values[group] == values, group, found)
        return found

    def uses_in(self, entries: Ragged[Array]) -> "Uses":
        """Looks only at the specs that have groups."""
        specs = np.flatnonzero(self.keys.lengths > 0)
        starts = entries.offsets[specs]
        offsets = offsets_of(entries.offsets[specs + 1] - starts)
        entry, spec = ranges(starts, offsets), repeated(specs, offsets)
        group = self.find(spec, entries.values[entry])
        is_use = group != NO_GROUP
        return Uses(entry, spec, group) if is_use.all() else Uses(entry[is_use], spec[is_use], group[is_use])


class Uses(NamedTuple):
    """The entries that are keys, in order."""

    entry: Array
    spec: Array
    group: Array


class DeviceLists(NamedTuple):
    entries: Ragged[Array]  # by spec
    keys: Ragged[Array]  # by spec
    members: Ragged[Array]  # by group
    group_of_entry: Array

    @classmethod
    def of(cls, specs: Records) -> "DeviceLists":
        entries, groups = specs.lists("device"), Groups.of(specs)
        uses, group_of_entry = groups.uses_in(entries), np.full(len(entries.values), NO_GROUP)
        group_of_entry[uses.entry] = uses.group
        return cls(entries, *groups, group_of_entry)

    @property
    def entry_sizes(self) -> Array:
        sizes: Array = take_or(self.members.lengths, self.group_of_entry, 1)
        return sizes

    @property
    def counts(self) -> Array:
        """The devices that each spec expands to."""
        return sum_by_list(self.entry_sizes, self.entries.offsets)

    def expanded(self, sizes: Array) -> Array:
        """The devices of all specs. `sizes` are `entry_sizes`, or 0 for entries to leave out."""
        is_group = self.group_of_entry != NO_GROUP
        starts = np.where(is_group, self.members.offsets[self.group_of_entry], 0)
        replaced = np.flatnonzero(is_group | (sizes == 0))
        return _with_members(self.entries.values, replaced, self.members.values, starts[replaced], sizes[replaced])


def _with_members(entries: Array, replaced: Array, members: Array, starts: Array, sizes: Array) -> Array:
    """The entries, some of which give way to a range of the members."""
    growth = offsets_of(sizes - 1)
    devices = new_array(len(entries) + growth[-1], np.int64)
    kept_starts = np.append(0, replaced + 1)
    copy_ranges(devices, kept_starts + growth, entries, kept_starts, np.append(replaced, len(entries)) - kept_starts)
    copy_ranges(devices, replaced + growth[:-1], members, starts, sizes)
    return devices


def spec_devices(specs: Records) -> Ragged[Array]:
    entries, groups = specs.lists("device"), Groups.of(specs)
    if not len(groups.members):
        return entries
    uses = groups.uses_in(entries)
    starts = groups.members.offsets[uses.group]
    sizes = groups.members.offsets[uses.group + 1] - starts
    counts = entries.lengths
    np.add.at(counts, uses.spec, sizes - 1)
    if counts.max() > MAX_DEVICES:
        raise ValueError(
            f"row {(counts > MAX_DEVICES).argmax()}: the groups expand to more than {MAX_DEVICES:,} devices"
        )
    check_expansion(counts.sum())
    devices = _with_members(entries.values, uses.entry, groups.members.values, starts, sizes)
    return as_ragged(frozen(devices), offsets_of(counts))
