"""The devices that a batch of shardings names."""

from collections.abc import Callable, Mapping

import numpy as np

from shardwire.batch.core import Batch
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, frozen, offsets_of
from shardwire.columns.records import concatenate
from shardwire.message.values import checked_item
from shardwire.placement.from_xla import read_distinct
from shardwire.placement.layouts import SINGLE
from shardwire.placement.onnx_devices import NO_GROUP, DeviceLists, find_keys
from shardwire.placement.rules import MAX_DEVICES
from shardwire.placement.tiling import ShardingError
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.xla import OpSharding, ShardingType
from shardwire.schema import Selection, schema_of

_MAX_EXPANDED = 1 << 30
_SHARDING_FIELDS = (
    "type tile_assignment_dimensions tile_assignment_devices replicate_on_last_tile_dim last_tile_dims "
    "iota_reshape_dims iota_transpose_perm named_sharding"
).split()


def device_lists(batch: Batch) -> Ragged[Array]:
    """The real devices of each `ShardingSpecProto` or `OpSharding`, in tile order.

    Groups, iotas and meshes are expanded. A sharding that names no device gives an empty row.

    >>> import shardwire as sw
    >>> iota = {"iota_reshape_dims": [2, 2], "iota_transpose_perm": [1, 0]}
    >>> sharding = OpSharding(type=3, tile_assignment_dimensions=[4], **iota)
    >>> device_lists(sw.Batch.from_messages([sharding, OpSharding()])).to_list()
    [[0, 2, 1, 3], []]
    """
    if _type_name(batch) == OpSharding.type_name:
        return _xla_devices(batch._records)
    if batch.type_name != ShardingSpecProto.type_name:
        raise TypeError(f"device_lists takes a batch of ShardingSpecProto or OpSharding, not of {batch.type_name}")
    lists = DeviceLists.of(batch._records)
    if not len(lists.keys.values):
        return lists.entries
    if (is_large := lists.counts > MAX_DEVICES).any():
        raise ValueError(f"row {is_large.argmax()}: the groups expand to more than {MAX_DEVICES:,} devices")
    _check_expansion(lists.counts.sum())
    devices = lists.expanded(lists.entry_sizes)
    return Ragged._trusted(frozen(devices.values), frozen(devices.offsets))


def _check_expansion(count: int) -> None:
    if count > _MAX_EXPANDED:
        raise ValueError(f"the lists expand to {count:,} devices, over the limit of 2^30: take fewer rows at a time")


def _type_name(batch: Batch) -> str:
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, not {type(batch).__name__}")
    return batch.type_name


def _xla_devices(shardings: Records) -> Ragged[Array]:
    for field in map(shardings.selection.field, _SHARDING_FIELDS):
        if field.is_message and shardings.selection.child(field).is_partial:
            raise KeyError(f"{field.name!r} was not decoded whole: add it to fields=")
    listed, types = shardings.lists("tile_assignment_devices"), shardings["type"]
    is_named = shardings.present("named_sharding")
    is_implied = is_named | ((types == ShardingType.OTHER) & shardings.present("iota_reshape_dims"))
    rows = np.flatnonzero(is_implied)
    kept = {name: shardings.columns[name] for name in _SHARDING_FIELDS if name in shardings.columns}
    readings, sets = read_distinct(Records(Selection.of(schema_of(OpSharding)), len(shardings), kept)._take(rows))
    orders: list[Callable[[], Array]] = []
    counts = np.zeros(1 + len(readings), np.int64)  # The first list is empty.
    for number, reading in enumerate(readings):
        if isinstance(reading, ShardingError):
            raise ValueError(f"row {rows[np.argmax(sets == number)]}: {reading}")
        # As in XLA's own conversion, a mesh that is all replicated, or all manual, names no devices.
        is_plain = reading.tiles is None and reading.kind != SINGLE and reading.copies in (1, reading.count)
        if reading.devices and reading.count and not is_plain:
            orders.append(reading.devices)
            counts[1 + number] = reading.count
    _check_expansion(counts[1 + sets].sum())
    names_some = np.isin(types, [ShardingType.OTHER, ShardingType.MAXIMAL])
    sources = np.where(names_some, len(counts) + np.arange(len(listed)), 0)
    sources[rows] = 1 + sets
    expanded = Ragged._trusted(np.concatenate([counts[:0], *(order() for order in orders)]), offsets_of(counts))
    result: Ragged[Array] = concatenate([expanded, listed])._take(sources)
    return result


def remap_devices(batch: Batch, mapping: Mapping[int, int]) -> Batch:
    """Renumbers the devices of ONNX specs, all at once. Group members change too, and group keys do not.

    >>> import shardwire as sw
    >>> remap_devices(sw.Batch.from_messages([ShardingSpecProto(device=[0, 1, 2])]), {0: 1, 1: 0})[0]
    ShardingSpecProto(device=[1, 0, 2])
    """
    if not hasattr(mapping, "items"):
        raise TypeError(f"the mapping must be a dict from old device to new, not {type(mapping).__name__}")
    if _type_name(batch) == NodeDeviceConfigurationProto.type_name:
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
    entries, keys, members, group_of_entry = DeviceLists.of(specs._records)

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
    return specs.replace(
        {"device": Ragged._trusted(devices, entries.offsets), "index_to_device_group_map.value": grouped}
    )
