"""ONNX's sharding specs, as shardings."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardwire.columns import Records
from shardwire.columns.arrays import Array, any_by_group, offsets_of, positions_in_lists, take_lists
from shardwire.columns.distinct import is_repeat
from shardwire.columns.inner import min_by_list
from shardwire.formats.onnx.axes import TiledDimensions, axis_order, read_axes
from shardwire.formats.onnx.devices import NO_GROUP, DeviceLists
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.frames import UNKNOWN
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import MAX_DEVICES, CommonRule
from shardwire.sharding.shardings import (
    INVALID,
    REPLICATED,
    SINGLE,
    SPLIT,
    UNANNOTATED,
    WHOLE_AXIS,
    Shardings,
    TileAssignment,
    strides_of,
)
from shardwire.sharding.sizes import Shapes


class _Grid(NamedTuple):
    """A row for each spec, and a column for each tiled dimension, in order of axis."""

    axis: Array
    tile_counts: Array
    factor_size: Array
    listed_strides: Array  # in the grid as the spec lists its axes


class _Listed(NamedTuple):
    """ONNX spells out every device, so the assignment of all specs is simply kept."""

    whole: TileAssignment

    def assign(self, rows: Array) -> TileAssignment:
        tile, offsets = take_lists(self.whole.tile, self.whole.offsets, rows)
        partition, _ = take_lists(self.whole.partition, self.whole.offsets, rows)
        return TileAssignment(offsets, tile, partition)


def read_specs(
    specs: Records, shapes: Shapes, device_counts: Array, symbols: Mapping[str, int]
) -> tuple[Shardings, Shapes]:
    """A sharding for each spec, and the shapes with the sizes filled in that only the specs give."""
    problems = Problems()
    dimensions, tiles, shapes = read_axes(specs, shapes, symbols, problems)
    lists = DeviceLists.of(specs)
    _check_devices(lists, tiles, device_counts, problems)
    _check_groups(lists, device_counts, problems)

    is_valid = ~problems.is_fatal(len(specs))
    tiles = np.where(is_valid, tiles, 1)
    grid = _as_grid(dimensions.where(is_valid[dimensions.spec]), len(specs))
    entry_sizes = np.where(is_valid[lists.entries.parents], lists.entry_sizes, 0)
    assignment, repeats_a_device = _assignment(lists, entry_sizes, tiles, grid, problems)

    shard_count = np.diff(assignment.offsets)
    kind = np.full(len(specs), UNANNOTATED)
    kind[shard_count == 1] = SINGLE
    kind[shard_count > 1] = REPLICATED
    kind[tiles > 1] = SPLIT
    kind[~is_valid] = INVALID
    smallest_group = min_by_list(entry_sizes, lists.entries.offsets)
    copies = np.where(tiles > 1, np.minimum(smallest_group, shard_count // tiles), shard_count)
    shardings = Shardings(
        kind=kind,
        axis=grid.axis,
        tile_counts=grid.tile_counts,
        factor_size=grid.factor_size,
        shard_count=shard_count,
        copies=np.where(shard_count > 0, copies, UNKNOWN),
        is_everywhere=~repeats_a_device & (shard_count == device_counts) & (shard_count > 0),
        problems=problems,
        assigner=_Listed(assignment),
    )
    return shardings, shapes


def _as_grid(dimensions: TiledDimensions, count: int) -> _Grid:
    lengths = np.bincount(dimensions.spec, minlength=count)
    is_used = np.arange(lengths.max(initial=0)) < lengths[:, None]

    def padded(values: Array, fill: int) -> Array:
        matrix = np.full(is_used.shape, fill)
        matrix[is_used] = values
        return matrix

    listed_strides = strides_of(padded(dimensions.tile_count, 1))[is_used]
    order = np.lexsort((axis_order(dimensions.axis), dimensions.spec))
    return _Grid(
        axis=padded(dimensions.axis[order], 0),
        tile_counts=padded(dimensions.tile_count[order], 1),
        factor_size=padded(dimensions.factor_size[order], WHOLE_AXIS),
        listed_strides=padded(listed_strides[order], 1),
    )


def _assignment(
    lists: DeviceLists, entry_sizes: Array, tiles: Array, grid: _Grid, problems: Problems
) -> tuple[TileAssignment, Array]:
    """Also tells, by spec, whether some device holds more than one tile."""
    # By entry of `device`. With one tile, every entry holds it.
    entry_spec = lists.entries.parents
    entry_tile = np.where(tiles[entry_spec] > 1, positions_in_lists(lists.entries.offsets), 0)

    # By device, with the groups expanded.
    spec = np.repeat(entry_spec, entry_sizes)
    partition = lists.expanded(entry_sizes)
    tile = _in_order_of_axis(np.repeat(entry_tile, entry_sizes), spec, grid)
    is_again = is_repeat(spec, partition)
    if is_again.any():
        is_new_shard = ~is_repeat(offsets_of(tiles)[spec] + tile, partition)
        message = "device {device} holds two different shards; list it once, unless that is meant"
        problems.add(OnnxRule.DEVICE_IN_TWO_CELLS, is_again & is_new_shard, message, spec, device=partition)
        spec, tile, partition, is_again = (column[is_new_shard] for column in (spec, tile, partition, is_again))

    offsets = offsets_of(np.bincount(spec, minlength=len(tiles)))
    return TileAssignment(offsets, tile, partition), any_by_group(spec, is_again, len(tiles))


def _in_order_of_axis(tile: Array, spec: Array, grid: _Grid) -> Array:
    """Renumbers the tiles of the specs that list their axes in another order."""
    strides = strides_of(grid.tile_counts)
    is_reordered = (strides != grid.listed_strides).any(axis=1)
    moved = np.flatnonzero(is_reordered[spec])
    rows = spec[moved]
    position = tile[moved, None] // grid.listed_strides[rows] % grid.tile_counts[rows]
    tile[moved] = (position * strides[rows]).sum(axis=1)
    return tile


def _check_devices(lists: DeviceLists, tiles: Array, device_counts: Array, problems: Problems) -> None:
    # By spec.
    entries = lists.entries.lengths
    is_mismatch = (tiles > 1) & (entries > 0) & (entries != tiles)
    message = "{entries} entries in device for {tiles} shards; list one device or group for each shard"
    problems.add(CommonRule.DEVICE_COUNT_MISMATCH, is_mismatch, message, entries=entries, tiles=tiles)
    message = "no device is listed, so the holders are not known; fill in device"
    problems.add(OnnxRule.DEVICES_MISSING, entries == 0, message)
    message = f"the groups expand to {{count}} devices, more than the limit of {MAX_DEVICES:,}"
    problems.add(CommonRule.TOO_MANY_DEVICES, lists.counts > MAX_DEVICES, message, count=lists.counts)

    # By device: those listed directly, and then the members of groups.
    is_direct = lists.group_of_entry == NO_GROUP
    spec = np.append(lists.entries.parents[is_direct], lists.keys.parents[lists.members.parents])
    device = np.append(lists.entries.values[is_direct], lists.members.values)
    count = device_counts[spec]
    message = (
        "{device} is neither a device nor, in this place, a group's key; use a device number from 0, or add the group"
    )
    problems.add(CommonRule.DEVICE_OUT_OF_RANGE, device < 0, message, spec, device=device)
    message = "device {device} does not exist among {count} devices; renumber it, or raise num_devices"
    is_too_high = (count > 0) & (device >= count)
    problems.add(CommonRule.DEVICE_OUT_OF_RANGE, is_too_high, message, spec, device=device, count=count)


def _check_groups(lists: DeviceLists, device_counts: Array, problems: Problems) -> None:
    # By group.
    spec, key = lists.keys.parents, lists.keys.values
    is_repeated = is_repeat(spec, key)
    is_unused = np.ones(len(key), bool)
    is_unused[lists.group_of_entry[lists.group_of_entry != NO_GROUP]] = False
    is_unused &= ~np.isin(spec, spec[is_repeated])  # There it is not clear which group an entry means.
    hides_a_device = (key >= 0) & (key < device_counts[spec])
    message = "two groups have the key {key}; give each its own"
    problems.add(OnnxRule.GROUP_KEY_REPEATED, is_repeated, message, spec, key=key)
    message = "group {key} is not in the device list; list it, or remove it"
    problems.add(OnnxRule.GROUP_UNUSED, is_unused, message, spec, key=key)
    message = "group {key} has no members; add its devices"
    problems.add(OnnxRule.GROUP_EMPTY, lists.members.lengths == 0, message, spec, key=key)
    message = "the group key {key} hides the device with that number; use a negative key"
    problems.add(OnnxRule.KEY_HIDES_DEVICE, hides_a_device, message, spec, key=key)

    # By member.
    group, device = lists.members.parents, lists.members.values
    message = "device {device} is in one group twice; list it once"
    problems.add(OnnxRule.GROUP_MEMBER_REPEATED, is_repeat(group, device), message, spec[group], device=device)
