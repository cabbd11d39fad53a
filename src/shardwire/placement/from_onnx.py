"""ONNX's sharding specs as layouts. Where the standard is silent, the choices are listed in docs/semantics.md."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists, take_lists
from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.placement import layouts
from shardwire.placement.layouts import WHOLE_AXIS, Holders, Layouts, strides_of
from shardwire.placement.onnx_devices import NO_GROUP, DeviceLists
from shardwire.placement.problems import Problems
from shardwire.placement.rules import MAX_DEVICES
from shardwire.placement.sizes import UNKNOWN, Shapes, products


def bound_sizes(dims: Records, symbols: Mapping[str, int]) -> Array:
    """The sizes of messages that hold either a `dim_value` or a `dim_param`."""
    sizes = np.where(dims.present("dim_value"), np.maximum(dims["dim_value"], UNKNOWN), UNKNOWN)
    if symbols and "dim_param" in dims.columns:
        names: Strings = dims["dim_param"]
        firsts, sets = distinct_rows(names)
        bound = np.array([symbols.get(name, UNKNOWN) for name in names[firsts]], np.int64)
        sizes = np.where(dims.present("dim_param"), bound[sets], sizes)
    return sizes


class _Cuts(NamedTuple):
    """Flat, in the order of the spec's list."""

    spec: Array
    axis: Array
    shards: Array
    size: Array


def layouts_of_specs(
    specs: Records, shapes: Shapes, device_counts: Array, symbols: Mapping[str, int]
) -> tuple[Layouts, Shapes]:
    """A layout for each spec, and the shapes with the sizes filled in that only the specs give."""
    problems = Problems()
    cuts, cells, shapes = _read_cuts(specs, shapes, symbols, problems)
    lists = DeviceLists.of(specs)
    _check_devices(lists, cells, device_counts, problems)
    is_valid = ~problems.is_fatal(len(specs))
    cells = np.where(is_valid, cells, 1)
    axis, shards, size, listed_strides = _as_matrices(_Cuts(*(part[is_valid[cuts.spec]] for part in cuts)), len(specs))

    entry_spec = lists.entries.parents
    sizes = lists.entry_sizes * is_valid[entry_spec]
    devices = lists.expanded(sizes)
    spec, partition = np.repeat(entry_spec, sizes), devices.values
    # With one cell, every entry holds it.
    cell = np.repeat(positions_in_lists(lists.entries.offsets) * (cells > 1)[entry_spec], sizes)
    strides = strides_of(shards)
    moved = np.flatnonzero((strides != listed_strides).any(axis=1)[spec])
    rows = spec[moved]
    cell[moved] = (cell[moved, None] // listed_strides[rows] % shards[rows] * strides[rows]).sum(axis=1)

    first_cells = offsets_of(cells)
    is_again = is_repeat(spec, partition)
    if is_again.any():
        is_kept = ~is_repeat(first_cells[spec] + cell, partition)
        message = "device {device} holds two different shards; list it once, unless that is meant"
        problems.add("device-in-two-cells", is_again & is_kept, message, spec, device=partition)
        spec, cell, partition, is_again = (column[is_kept] for column in (spec, cell, partition, is_again))
    holder_count = np.bincount(spec, minlength=len(specs))
    offsets = offsets_of(holder_count)
    is_distinct = np.bincount(spec[is_again], minlength=len(specs)) == 0

    def holders(layout: Array) -> Holders:
        taken, taken_offsets = take_lists(cell, offsets, layout)
        return Holders(taken_offsets, taken, take_lists(partition, offsets, layout)[0])

    kind = np.select(
        [~is_valid, cells > 1, holder_count > 1, holder_count == 1],
        [layouts.INVALID, layouts.SPLIT, layouts.REPLICATED, layouts.SINGLE],
        layouts.UNANNOTATED,
    )
    fewest = np.ma.getdata(Ragged._trusted(np.where(is_valid[entry_spec], sizes, 0), lists.entries.offsets).min())
    copies = np.where(
        holder_count == 0, UNKNOWN, np.where(cells > 1, np.minimum(fewest, holder_count // cells), holder_count)
    )
    is_everywhere = is_distinct & (holder_count == device_counts) & (holder_count > 0)
    return Layouts(kind, axis, shards, size, holder_count, copies, is_everywhere, problems, holders), shapes


def _read_cuts(
    specs: Records, shapes: Shapes, symbols: Mapping[str, int], problems: Problems
) -> tuple[_Cuts, Array, Shapes]:
    dims = specs.lists("sharded_dim")
    parts = dims.values.lists("simple_sharding")
    spec, dim = dims.parents, parts.parents
    rank, stored = shapes.ranks[spec], dims.values["axis"]
    is_outside = (rank >= 0) & ((stored < -rank) | (stored >= rank))
    axis = np.where((stored < 0) & (rank >= 0), stored + rank, stored)
    shards = parts.values["num_shards"]
    problems.add("axis-missing", ~dims.values.present("axis"), "no axis is given, so it is read as 0; set axis", spec)
    message = "axis {axis} does not exist in a tensor of rank {rank}; name one that does"
    problems.add("axis-out-of-range", is_outside, message, spec, axis=stored, rank=rank)
    message = "axis {axis} is listed twice; keep one sharded_dim for it"
    problems.add("axis-repeated", is_repeat(spec, axis), message, spec, axis=axis)
    message = "axis {axis} has no simple_sharding, so it counts as one shard; add one, or drop the sharded_dim"
    problems.add("no-simple-sharding", parts.lengths == 0, message, spec, axis=stored)
    message = "num_shards of axis {axis} is {shards} or missing; set it to 1 or more"
    problems.add("shard-count", shards < 1, message, spec[dim], axis=stored[dim], shards=shards)
    shards = np.maximum(shards, 1)
    counts = products(Ragged._trusted(shards, parts.offsets))
    cells = products(Ragged._trusted(counts, dims.offsets))
    message = f"the axes are cut into more than {MAX_DEVICES:,} shards, which is the limit; check num_shards"
    problems.add("too-many-devices", (cells < 0) | (cells > MAX_DEVICES), message)
    split = np.flatnonzero(counts > 1)
    falls = (spec[split][1:] == spec[split][:-1]) & (np.diff(_axis_order(axis[split])) < 0)
    message = "the axes are not in ascending order, which tools may read differently; reorder them and the devices"
    problems.add("axes-not-ascending", falls, message, spec[split][1:])

    sizes = bound_sizes(parts.values, symbols)
    claimed = np.where(parts.lengths > 0, products(Ragged._trusted(sizes, parts.offsets)), UNKNOWN)
    in_shape = np.flatnonzero((rank >= 0) & ~is_outside)
    places, all_dims = shapes.dims.offsets[spec[in_shape]] + axis[in_shape], shapes.dims.values.copy()
    length = np.full(len(spec), UNKNOWN)
    length[in_shape] = all_dims[places]
    differs = (parts.lengths == 1) & (length >= 0) & (claimed >= 0) & (claimed != length)
    divides = (claimed > 0) & (length % np.maximum(claimed, 1) == 0)
    message = "dim_value is {claimed}, but axis {axis} has length {length}; set it to the length"
    for rule, where in {"dim-value-divides": differs & divides, "dim-value-mismatch": differs & ~divides}.items():
        problems.add(rule, where, message, spec, claimed=claimed, axis=stored, length=length)
    length = np.where(length < 0, claimed, length)
    all_dims[places] = length[in_shape]

    sizes, has_sizes = _fused_sizes(Ragged._trusted(sizes, parts.offsets), length, spec, stored, problems)
    dim, shards, sizes = _simplified(dim, shards, sizes, (parts.lengths > 1)[dim], has_sizes[dim])
    return _Cuts(spec[dim], axis[dim], shards, sizes), cells, shapes.with_dims(all_dims)


def _axis_order(axis: Array) -> Array:
    """Without a rank, negative axes stay negative. They are taken to follow the others."""
    return np.where(axis < 0, axis + (1 << 62), axis)


def _fused_sizes(
    sizes: Ragged[Array], length: Array, spec: Array, axis: Array, problems: Problems
) -> tuple[Array, Array]:
    """Derives a single missing factor from the axis's length. Also tells, by axis, whether all are known."""
    is_fused, is_missing, dim = sizes.lengths > 1, sizes.values < 0, sizes.parents
    missing = Ragged._trusted(is_missing, sizes.offsets).sum()
    known = products(Ragged._trusted(np.where(is_missing, 1, sizes.values), sizes.offsets))
    fits = np.where(missing == 0, known == length, (length == 0) | ((known > 0) & (length % np.maximum(known, 1) == 0)))
    message = "the fused sizes multiply to {known}, but axis {axis} has length {length}; correct their dim_value"
    problems.add(
        "fused-size-mismatch", is_fused & (length >= 0) & ~fits, message, spec, known=known, axis=axis, length=length
    )
    has_sizes = (known >= 0) & ((missing == 0) | ((missing == 1) & (length >= 0) & (known > 0)))
    message = "the fused sizes of axis {axis} are not known, so neither are its slices; give their dim_value"
    problems.add("fused-size-unknown", is_fused & ~has_sizes, message, spec, axis=axis)
    return np.where(is_missing, (length // np.maximum(known, 1))[dim], sizes.values), has_sizes


def _simplified(
    dim: Array, shards: Array, sizes: Array, is_fused: Array, has_sizes: Array
) -> tuple[Array, Array, Array]:
    """Merges neighbouring factors that one cut describes as well, so that equal placements look alike."""
    is_kept = ~is_fused | ~has_sizes | (sizes != 1) | (shards != 1)
    dim, shards, sizes, is_fused, has_sizes = (column[is_kept] for column in (dim, shards, sizes, is_fused, has_sizes))
    if not len(dim):
        return dim, shards, sizes
    is_even = sizes % shards == 0
    merges = (is_even[:-1] & (shards[1:] == 1)) | ((shards[:-1] == sizes[:-1]) & is_even[1:]) | ~has_sizes[1:]
    firsts = np.flatnonzero(np.append(True, ~merges | (dim[1:] != dim[:-1])))
    dim, shards, sizes = dim[firsts], np.multiply.reduceat(shards, firsts), np.multiply.reduceat(sizes, firsts)
    is_lost = is_fused[firsts] & ~has_sizes[firsts] & (shards > 1)
    sizes = np.where(is_lost, UNKNOWN, np.where(np.bincount(dim)[dim] == 1, WHOLE_AXIS, sizes))
    is_cut = (shards > 1) | (sizes != WHOLE_AXIS)
    return dim[is_cut], shards[is_cut], sizes[is_cut]


def _as_matrices(cuts: _Cuts, count: int) -> tuple[Array, Array, Array, Array]:
    """Axis, shards and size in order of axis, and the stride that each cut has in the order listed."""
    lengths = np.bincount(cuts.spec, minlength=count)
    is_used = np.arange(lengths.max(initial=0)) < lengths[:, None]

    def padded(values: Array, fill: int) -> Array:
        matrix = np.full(is_used.shape, fill)
        matrix[is_used] = values
        return matrix

    order = np.lexsort((_axis_order(cuts.axis), cuts.spec))
    listed_strides = strides_of(padded(cuts.shards, 1))[is_used]
    fills = ((cuts.axis, 0), (cuts.shards, 1), (cuts.size, WHOLE_AXIS), (listed_strides, 1))
    axis, shards, size, strides = (padded(values[order], fill) for values, fill in fills)
    return axis, shards, size, strides


def _check_devices(lists: DeviceLists, cells: Array, device_counts: Array, problems: Problems) -> None:
    entries, keys, members, group_of_entry = lists
    group_spec, member_group = keys.parents, members.parents
    message = "{entries} entries in device for {cells} shards; list one device or group for each shard"
    is_mismatch = (cells > 1) & (entries.lengths > 0) & (entries.lengths != cells)
    problems.add("device-count-mismatch", is_mismatch, message, entries=entries.lengths, cells=cells)
    problems.add(
        "devices-missing", entries.lengths == 0, "no device is listed, so the holders are not known; fill in device"
    )
    message = f"the groups expand to {{count}} devices, more than the limit of {MAX_DEVICES:,}"
    problems.add("too-many-devices", lists.counts > MAX_DEVICES, message, count=lists.counts)
    is_plain = group_of_entry == NO_GROUP
    spec = np.append(entries.parents[is_plain], group_spec[member_group])
    device, count = np.append(entries.values[is_plain], members.values), device_counts[spec]
    message = (
        "{device} is neither a device nor, in this place, a group's key; use a device number from 0, or add the group"
    )
    problems.add("device-out-of-range", device < 0, message, spec, device=device)
    message = "device {device} does not exist among {count} devices; renumber it, or raise num_devices"
    problems.add("device-out-of-range", (count > 0) & (device >= count), message, spec, device=device, count=count)
    is_repeated = is_repeat(group_spec, keys.values)
    is_unused = np.ones(len(keys.values), bool)
    is_unused[group_of_entry[~is_plain]] = False
    is_unused &= ~np.isin(group_spec, group_spec[is_repeated])
    hides = (keys.values >= 0) & (keys.values < device_counts[group_spec])
    for rule, where, message in [
        ("group-key-repeated", is_repeated, "two groups have the key {key}; give each its own"),
        ("group-unused", is_unused, "group {key} is not in the device list; list it, or remove it"),
        ("group-empty", members.lengths == 0, "group {key} has no members; add its devices"),
        ("key-hides-device", hides, "the group key {key} hides the device with that number; use a negative key"),
    ]:
        problems.add(rule, where, message, group_spec, key=keys.values)
    message = "device {device} is in one group twice; list it once"
    is_twice = is_repeat(member_group, members.values)
    problems.add("group-member-repeated", is_twice, message, group_spec[member_group], device=members.values)
