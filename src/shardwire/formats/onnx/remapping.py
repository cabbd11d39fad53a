"""Renumbers the devices in a batch of ONNX's annotations."""

from collections.abc import Mapping

import numpy as np

from shardwire.batch.core import Batch, records_of, type_name_of
from shardwire.columns import Ragged
from shardwire.columns.arrays import Array
from shardwire.columns.inner import as_ragged
from shardwire.formats.onnx.devices import NO_GROUP, DeviceLists, find_keys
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
    if type_name_of(batch) == NodeDeviceConfigurationProto.type_name:
        specs = batch["sharding_spec"]
        changed = _remapped(specs.values, mapping, specs.parents)
        return batch.replace({"sharding_spec": Ragged(changed, specs.offsets)})
    if batch.type_name != ShardingSpecProto.type_name:
        raise TypeError(f"remap_devices takes a batch of ShardingSpecProto, not of {batch.type_name}")
    return _remapped(batch, mapping, np.arange(len(batch)))


def _remapped(specs: Batch, mapping: Mapping[int, int], rows: Array) -> Batch:
    field = schema_of(ShardingSpecProto).field("device")
    pairs = sorted([checked_item(field, device, "a device number") for device in pair] for pair in mapping.items())
    old, new = np.array(pairs, np.int64).reshape(-1, 2).T
    entries, keys, members, group_of_entry = DeviceLists.of(records_of(specs))

    def renumbered(devices: Array, spec: Array, is_device: Array | bool) -> Array:
        if not pairs:
            return devices
        places = np.minimum(np.searchsorted(old, devices), len(old) - 1)
        result = np.where((old[places] == devices) & is_device, new[places], devices)
        moved = np.flatnonzero((result != devices) & np.isin(result, keys.values))
        if len(clashes := moved[find_keys(keys, spec[moved], result[moved]) != NO_GROUP]):
            row, before, after = rows[spec[clashes[0]]], devices[clashes[0]], result[clashes[0]]
            raise ValueError(f"row {row}: device {before} would become {after}, which is a group's key there")
        return result

    devices = renumbered(entries.values, entries.parents, group_of_entry == NO_GROUP)
    grouped = renumbered(members.values, keys.parents[members.parents], True)
    return specs.replace({"device": as_ragged(devices, entries.offsets), "index_to_device_group_map.value": grouped})
