"""ONNX's device lists, in which an entry is a device unless it is the key of a group."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, ranges
from shardwire.columns.distinct import pair_keys

NO_GROUP = -1


class DeviceLists(NamedTuple):
    entries: Ragged[Array]  # by spec
    keys: Ragged[Array]  # by spec
    members: Ragged[Array]  # by group
    group_of_entry: Array

    @classmethod
    def of(cls, specs: Records) -> "DeviceLists":
        entries, groups = specs.lists("device"), specs.lists("index_to_device_group_map")
        keys = Ragged._trusted(groups.values["key"], groups.offsets)
        return cls(entries, keys, groups.values.lists("value"), find_keys(keys, entries.parents, entries.values))

    @property
    def entry_sizes(self) -> Array:
        sizes: Array = np.append(self.members.lengths, 1)[self.group_of_entry]
        return sizes

    @property
    def counts(self) -> Array:
        """The devices that each spec expands to."""
        return Ragged._trusted(self.entry_sizes, self.entries.offsets).sum()

    def expanded(self, sizes: Array) -> Ragged[Array]:
        """The devices of each spec. `sizes` are `entry_sizes`, or 0 for entries to leave out."""
        own_places = len(self.members.values) + np.arange(len(sizes))
        starts = np.where(self.group_of_entry == NO_GROUP, own_places, self.members.offsets[self.group_of_entry])
        offsets = offsets_of(sizes)
        devices = np.concatenate([self.members.values, self.entries.values])[ranges(starts, sizes, offsets)]
        return Ragged._trusted(devices, offsets[self.entries.offsets])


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
