"""Renumbers the devices in a batch of ONNX's annotations."""

from collections.abc import Mapping

import numpy as np

from shardwire.batch.core import Batch, records_of, type_name_of, with_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array, frozen, rows_holding
from shardwire.columns.loops import translated
from shardwire.formats.onnx.devices import NO_GROUP, Groups
from shardwire.message.values import checked_item
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.schema import schema_of


def remap_devices(batch: Batch, mapping: Mapping[int, int]) -> Batch:
    """Renumbers the devices of ONNX specs, all at once. Group members change too, and group keys do not.

    >>> import shardwire as sw
    >>> remap_devices(sw.Batch.from_messages([ShardingSpecProto(device=[0, 1, 2])]), {0: 1, 1: 0})[0]
    ShardingSpecProto(device=[1, 0, 2])
    """
    if not hasattr(mapping, "items"):
        raise TypeError(f"the mapping must be a dict from old device to new, not {type(mapping).__name__}")
    field = schema_of(ShardingSpecProto).field("device")
    pairs = sorted([checked_item(field, device, "a device number") for device in pair] for pair in mapping.items())
    old, new = np.array(pairs, np.int64).reshape(-1, 2).T
    if type_name_of(batch) == ShardingSpecProto.type_name:
        return with_records(batch, _remapped(records_of(batch), old, new, np.arange(len(batch) + 1)))
    if batch.type_name != NodeDeviceConfigurationProto.type_name:
        raise TypeError(f"remap_devices takes a batch of ShardingSpecProto, not of {batch.type_name}")
    specs = records_of(batch).lists("sharding_spec")
    changed = _remapped(specs.values, old, new, specs.offsets)
    return with_records(batch, records_of(batch).with_items("sharding_spec", changed))


def _remapped(specs: Records, old: Array, new: Array, row_offsets: Array) -> Records:
    entries, groups = specs.lists("device"), Groups.of(specs)
    devices, members = translated(entries.values, old, new), translated(groups.members.values, old, new)
    uses = groups.uses_in(entries)
    devices[uses.entry] = entries.values[uses.entry]
    if np.isin(groups.keys.values, new).any():
        _refuse_keys(groups, entries.parents, entries.values, devices, row_offsets)
        _refuse_keys(groups, groups.keys.parents[groups.members.parents], groups.members.values, members, row_offsets)
    new_groups = specs.lists("index_to_device_group_map").values.with_items("value", frozen(members))
    return specs.with_items("device", frozen(devices)).with_items("index_to_device_group_map", new_groups)


def _refuse_keys(groups: Groups, spec: Array, before: Array, after: Array, row_offsets: Array) -> None:
    """A device must not become what its spec would read as a group."""
    moved = np.flatnonzero((before != after) & (groups.keys.lengths > 0)[spec])
    clashes = moved[groups.find(spec[moved], after[moved]) != NO_GROUP]
    if len(clashes):
        row, old, new = rows_holding(row_offsets, spec[clashes[0]]), before[clashes[0]], after[clashes[0]]
        raise ValueError(f"row {row}: device {old} would become {new}, which is a group's key there")
