"""ONNX's device lists, in which an entry is a device unless it is the key of a group."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, frozen, offsets_of, ranges, take_or
from shardwire.columns.distinct import pair_keys
from shardwire.columns.inner import as_ragged, sum_by_list
from shardwire.sharding.rules import MAX_DEVICES, check_expansion

NO_GROUP = NO_ROW


class DeviceLists(NamedTuple):
    entries: Ragged[Array]  # by spec
    keys: Ragged[Array]  # by spec
    members: Ragged[Array]  # by group
    group_of_entry: Array

    @classmethod
    def of(cls, specs: Records) -> "DeviceLists":
        entries, groups = specs.lists("device"), specs.lists("index_to_device_group_map")
        keys = as_ragged(groups.values["key"], groups.offsets)
        return cls(entries, keys, groups.values.lists("value"), find_keys(keys, entries.parents, entries.values))

    @property
    def entry_sizes(self) -> Array:
        sizes: Array = take_or(self.members.lengths, self.group_of_entry, 1)
        return sizes

    @property
    def counts(self) -> Array:
        """The devices that each spec expands to."""
        return sum_by_list(self.entry_sizes, self.entries.offsets)

    def expanded(self, sizes: Array) -> Ragged[Array]:
        """The devices of each spec. `sizes` are `entry_sizes`, or 0 for entries to leave out."""
        own_places = len(self.members.values) + np.arange(len(sizes))
        starts = np.where(self.group_of_entry == NO_GROUP, own_places, self.members.offsets[self.group_of_entry])
        offsets = offsets_of(sizes)
        devices = np.concatenate([self.members.values, self.entries.values])[ranges(starts, sizes, offsets)]
        return as_ragged(devices, offsets[self.entries.offsets])


def find_keys(keys: Ragged[Array], rows: Array, values: Array) -> Array:
    """The last group with each value as its key in that row, or NO_GROUP."""
    groups = np.full(len(values), NO_GROUP)
    candidates = np.flatnonzero(keys.lengths[rows])
    if len(candidates):
        pairs = pair_keys(np.append(keys.parents, rows[candidates]), np.append(keys.values, values[candidates]))
        known, wanted = pairs[: len(keys.values)], pairs[len(keys.values) :]
        order = np.argsort(known, kind="stable")
        found = order[np.searchsorted(known[order], wanted, "right") - 1]
        groups[candidates] = np.where(known[found] == wanted, found, NO_GROUP)
    return groups


def spec_devices(specs: Records) -> Ragged[Array]:
    lists = DeviceLists.of(specs)
    if not len(lists.keys.values):
        return lists.entries
    if (is_large := lists.counts > MAX_DEVICES).any():
        raise ValueError(f"row {is_large.argmax()}: the groups expand to more than {MAX_DEVICES:,} devices")
    check_expansion(lists.counts.sum())
    devices = lists.expanded(lists.entry_sizes)
    return as_ragged(frozen(devices.values), frozen(devices.offsets))
