"""The axes that ONNX's specs cut, as tiled dimensions. docs/semantics.md has our choices where ONNX is silent."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardwire.columns import Records, Strings
from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.columns.inner import owners_of, sum_by_list
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.frames import UNKNOWN
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import MAX_DEVICES, CommonRule
from shardwire.sharding.shardings import WHOLE_AXIS
from shardwire.sharding.sizes import Shapes, product_by_list

_AFTER_ALL_AXES = 1 << 62


def bound_sizes(dims: Records, symbols: Mapping[str, int]) -> Array:
    """The sizes of messages that hold either a `dim_value` or a `dim_param`."""
    sizes = np.where(dims.present("dim_value"), np.maximum(dims["dim_value"], UNKNOWN), UNKNOWN)
    if symbols and "dim_param" in dims.columns:
        names: Strings = dims["dim_param"]
        firsts, name_class = distinct_rows(names)
        bound = np.array([symbols.get(name, UNKNOWN) for name in names[firsts]], np.int64)
        sizes = np.where(dims.present("dim_param"), bound[name_class], sizes)
    return sizes


def axis_order(axis: Array) -> Array:
    """Without a rank, negative axes stay negative. They are taken to follow the others."""
    return np.where(axis < 0, axis + _AFTER_ALL_AXES, axis)


class TiledDimensions(NamedTuple):
    """Flat, in the order of each spec's list."""

    spec: Array
    axis: Array
    tile_count: Array
    factor_size: Array

    def where(self, mask: Array) -> "TiledDimensions":
        return TiledDimensions(*(column[mask] for column in self))


class _Axes(NamedTuple):
    """A row for each `sharded_dim`."""

    spec: Array
    stated: Array  # as written, perhaps negative
    axis: Array
    is_in_shape: Array
    offsets: Array  # into the factors, which are its `simple_sharding` entries


def read_axes(
    specs: Records, shapes: Shapes, symbols: Mapping[str, int], problems: Problems
) -> tuple[TiledDimensions, Array, Shapes]:
    """Also gives each spec's number of tiles, and the shapes with the sizes filled in that only the specs give."""
    sharded_dims = specs.lists("sharded_dim")
    factors = sharded_dims.values.lists("simple_sharding")
    axes = _checked_axes(sharded_dims.values, sharded_dims.parents, factors.offsets, shapes, problems)

    tile_counts, tiles_by_axis = _checked_tile_counts(factors.values["num_shards"], axes, problems)
    tiles = product_by_list(tiles_by_axis, sharded_dims.offsets)
    message = f"the axes are cut into more than {MAX_DEVICES:,} shards, which is the limit; check num_shards"
    problems.add(CommonRule.TOO_MANY_DEVICES, (tiles < 0) | (tiles > MAX_DEVICES), message)
    _check_ascending(axes, tiles_by_axis > 1, problems)

    sizes = bound_sizes(factors.values, symbols)
    length, shapes = _checked_lengths(sizes, axes, shapes, problems)
    sizes, has_sizes = _fused_sizes(sizes, length, axes, problems)
    owner = factors.parents
    owner, tile_counts, sizes = _simplified(owner, tile_counts, sizes, (factors.lengths > 1)[owner], has_sizes[owner])
    return TiledDimensions(axes.spec[owner], axes.axis[owner], tile_counts, sizes), tiles, shapes


def _checked_axes(sharded_dims: Records, spec: Array, offsets: Array, shapes: Shapes, problems: Problems) -> _Axes:
    stated, rank = sharded_dims["axis"], shapes.ranks[spec]
    has_rank = rank != UNKNOWN
    is_outside = has_rank & ((stated < -rank) | (stated >= rank))
    axis = np.where(has_rank & (stated < 0), stated + rank, stated)

    message = "no axis is given, so it is read as 0; set axis"
    problems.add(OnnxRule.AXIS_MISSING, ~sharded_dims.present("axis"), message, spec)
    message = "axis {axis} does not exist in a tensor of rank {rank}; name one that does"
    problems.add(OnnxRule.AXIS_OUT_OF_RANGE, is_outside, message, spec, axis=stated, rank=rank)
    message = "axis {axis} is listed twice; keep one sharded_dim for it"
    problems.add(OnnxRule.AXIS_REPEATED, is_repeat(spec, axis), message, spec, axis=axis)
    message = "axis {axis} has no simple_sharding, so it counts as one shard; add one, or drop the sharded_dim"
    problems.add(OnnxRule.NO_SIMPLE_SHARDING, np.diff(offsets) == 0, message, spec, axis=stated)
    return _Axes(spec, stated, axis, has_rank & ~is_outside, offsets)


def _checked_tile_counts(stated: Array, axes: _Axes, problems: Problems) -> tuple[Array, Array]:
    """By factor, and by axis."""
    owner = owners_of(axes.offsets)
    message = "num_shards of axis {axis} is {shards} or missing; set it to 1 or more"
    problems.add(OnnxRule.SHARD_COUNT, stated < 1, message, axes.spec[owner], axis=axes.stated[owner], shards=stated)
    tile_counts = np.maximum(stated, 1)
    return tile_counts, product_by_list(tile_counts, axes.offsets)


def _check_ascending(axes: _Axes, is_split: Array, problems: Problems) -> None:
    spec, order = axes.spec[is_split], axis_order(axes.axis[is_split])
    falls = (spec[1:] == spec[:-1]) & (np.diff(order) < 0)
    message = "the axes are not in ascending order, which tools may read differently; reorder them and the devices"
    problems.add(OnnxRule.AXES_NOT_ASCENDING, falls, message, spec[1:])


def _checked_lengths(sizes: Array, axes: _Axes, shapes: Shapes, problems: Problems) -> tuple[Array, Shapes]:
    """The length of each axis: the shape's, or else what the spec claims."""
    factor_count = np.diff(axes.offsets)
    claimed = np.where(factor_count > 0, product_by_list(sizes, axes.offsets), UNKNOWN)
    place_in_dims = (shapes.dims.offsets[axes.spec] + axes.axis)[axes.is_in_shape]
    length = np.full(len(claimed), UNKNOWN)
    length[axes.is_in_shape] = shapes.dims.values[place_in_dims]

    differs = (factor_count == 1) & (length >= 0) & (claimed >= 0) & (claimed != length)
    divides = (claimed > 0) & (length % np.maximum(claimed, 1) == 0)
    message = "dim_value is {claimed}, but axis {axis} has length {length}; set it to the length"
    words = {"claimed": claimed, "axis": axes.stated, "length": length}
    problems.add(OnnxRule.DIM_VALUE_DIVIDES, differs & divides, message, axes.spec, **words)
    problems.add(OnnxRule.DIM_VALUE_MISMATCH, differs & ~divides, message, axes.spec, **words)

    length = np.where(length == UNKNOWN, claimed, length)
    dims = shapes.dims.values.copy()
    dims[place_in_dims] = length[axes.is_in_shape]
    return length, shapes.with_dims(dims)


def _fused_sizes(sizes: Array, length: Array, axes: _Axes, problems: Problems) -> tuple[Array, Array]:
    """Derives a single missing factor from the axis's length. Also tells, by axis, whether all are known."""
    is_missing = sizes < 0

    # By axis.
    is_fused = np.diff(axes.offsets) > 1
    missing = sum_by_list(is_missing, axes.offsets)
    known = product_by_list(np.where(is_missing, 1, sizes), axes.offsets)
    quotient, remainder = np.divmod(length, np.maximum(known, 1))
    can_divide = (length == 0) | ((known > 0) & (remainder == 0))
    fits = np.where(missing == 0, known == length, can_divide)
    can_derive = (missing == 1) & (length >= 0) & (known > 0)
    has_sizes = (known >= 0) & ((missing == 0) | can_derive)

    message = "the fused sizes multiply to {known}, but axis {axis} has length {length}; correct their dim_value"
    is_wrong = is_fused & (length >= 0) & ~fits
    problems.add(
        OnnxRule.FUSED_SIZE_MISMATCH, is_wrong, message, axes.spec, known=known, axis=axes.stated, length=length
    )
    message = "the fused sizes of axis {axis} are not known, so neither are its slices; give their dim_value"
    problems.add(OnnxRule.FUSED_SIZE_UNKNOWN, is_fused & ~has_sizes, message, axes.spec, axis=axes.stated)
    return np.where(is_missing, quotient[owners_of(axes.offsets)], sizes), has_sizes


def _simplified(
    owner: Array, tile_counts: Array, sizes: Array, is_fused: Array, has_sizes: Array
) -> tuple[Array, Array, Array]:
    """Merges neighbouring factors that one tiled dimension describes as well, so that equal placements look alike.

    All arguments go by factor, and `owner` is each one's axis.
    """
    is_kept = ~(is_fused & has_sizes & (sizes == 1) & (tile_counts == 1))
    owner, tile_counts, sizes, is_fused, has_sizes = (
        column[is_kept] for column in (owner, tile_counts, sizes, is_fused, has_sizes)
    )
    if not len(owner):
        return owner, tile_counts, sizes

    # By pair of an outer factor and the inner one after it.
    is_even = sizes % tile_counts == 0
    inner_stays_whole = is_even[:-1] & (tile_counts[1:] == 1)
    outer_is_cut_to_ones = (tile_counts[:-1] == sizes[:-1]) & is_even[1:]
    merges = (owner[1:] == owner[:-1]) & (inner_stays_whole | outer_is_cut_to_ones | ~has_sizes[1:])

    # By merged factor.
    firsts = np.flatnonzero(np.append(True, ~merges))
    owner = owner[firsts]
    tile_counts = np.multiply.reduceat(tile_counts, firsts)
    sizes = np.multiply.reduceat(sizes, firsts)
    is_whole_axis = np.bincount(owner)[owner] == 1
    sizes[is_whole_axis] = WHOLE_AXIS
    sizes[is_fused[firsts] & ~has_sizes[firsts] & (tile_counts > 1)] = UNKNOWN
    is_tiled = (tile_counts > 1) | (sizes != WHOLE_AXIS)
    return owner[is_tiled], tile_counts[is_tiled], sizes[is_tiled]
