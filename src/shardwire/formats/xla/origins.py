"""Takes from a program's first phase what its compiled phase has lost: shardings, global shapes, names and the mesh."""

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import NO_ROW, Array, any_by_group, positions_in_lists, take_or
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import take
from shardwire.columns.records import concatenate
from shardwire.formats.loading import load_companions
from shardwire.formats.models import OUTPUT, PARAMETER
from shardwire.formats.xla.dumps import ORIGIN, mark_used
from shardwire.formats.xla.encodings import MODULE, PROTO, TEXT, modules_in
from shardwire.formats.xla.leaves import (
    NO_SHARDING,
    ON_EVERY_DEVICE,
    Leaves,
    geometry_of,
    most_devices,
    own_names,
    read_leaves,
)
from shardwire.formats.xla.meshes import meshes_in
from shardwire.formats.xla.modules import Modules
from shardwire.formats.xla.shapes import bits_of, dims_of
from shardwire.frames import UNKNOWN, as_series
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.shardings import SINGLE
from shardwire.sharding.sizes import Shapes, pick
from shardwire.sources.file import ModelFile

_MISMATCH = "its parameters do not match those of {}, so one of the two is from an earlier run"


class Joined(NamedTuple):
    leaves: Leaves  # with the first phase's sharding where they had none
    # By leaf, and not known where the first phase does not tell.
    global_shapes: Shapes
    names: pl.Series
    # By module.
    meshes: list[list[Mesh]]


def join_origins(files: list[ModelFile], leaves: Leaves, is_partitioned: Array, is_spmd: Array) -> Joined:
    origins, module_of_origin = _load(files, is_partitioned)
    meshes: list[list[Mesh]] = [[] for _ in files]
    if origins is None:
        return Joined(
            leaves, Shapes.unknown(len(leaves.leaf)), pl.Series([None] * len(leaves.leaf), dtype=pl.String), meshes
        )
    first = read_leaves(origins, has_activations=np.zeros(len(origins), bool))
    undeclared = np.zeros(len(origins), bool)
    geometry = geometry_of(first, bits_of(first.arrays), most_devices(first, len(origins)), undeclared)
    first_module, (_, *first_keys) = module_of_origin[first.module], first.keys
    twin = rows_matching(leaves.keys, (first_module, *first_keys))
    fits = _fits(leaves, twin, first, geometry)

    def all_fit(role: int) -> Array:
        counts = [
            np.bincount(each, minlength=len(files))
            for each in (leaves.module[leaves.role == role], first_module[first.role == role])
        ]
        fit: Array = (counts[0] == counts[1]) & ~any_by_group(leaves.module, (leaves.role == role) & ~fits, len(files))
        return fit

    is_same_program = all_fit(PARAMETER)
    is_joined = (leaves.role == PARAMETER) | ((leaves.role == OUTPUT) & all_fit(OUTPUT)[leaves.module])
    twin = np.where(is_joined & is_same_program[leaves.module], twin, NO_ROW)
    for module, own_meshes in zip(module_of_origin, meshes_in(origins, first), strict=True):
        if is_same_program[module]:
            mark_used(files[module], ORIGIN)
            meshes[module] = own_meshes
        else:
            _set_apart(files[module])

    global_shapes = geometry.shapes.take_or_unknown(twin)
    given = take_or(first.parsed_of_leaf, twin, NO_SHARDING)
    is_whole = global_shapes.equals(dims_of(leaves.arrays)) & is_spmd[leaves.module]  # Replicas hold other data.
    is_open = ~take_or(geometry.is_placed, twin, False)
    taken = np.where(is_open, np.where(is_whole, ON_EVERY_DEVICE, NO_SHARDING), len(leaves.parsed) + given)
    leaves = dataclasses.replace(
        leaves,
        parsed=[*leaves.parsed, *first.parsed],
        parsed_of_leaf=np.where(leaves.parsed_of_leaf == NO_SHARDING, taken, leaves.parsed_of_leaf),
    )
    return Joined(leaves, global_shapes, own_names(origins, first).gather(as_series(twin)), meshes)


def _load(files: list[ModelFile], is_partitioned: Array) -> tuple[Modules | None, Array]:
    """The first phases that can be read, and the module that each belongs to."""
    wanted = [module for module, file in enumerate(files) if ORIGIN in file.companions and is_partitioned[module]]
    module_of_copy = {dataclasses.replace(files[module].companions[ORIGIN], status="ok"): module for module in wanted}
    records, modules = [], []
    for group in load_companions(module_of_copy, [MODULE, PROTO, TEXT]):
        kept = np.flatnonzero([file in module_of_copy for file in group.files])
        kept = kept[Modules(modules_in(group)).entry[kept] != NO_ROW]
        records.append(modules_in(group) if len(kept) == len(group.files) else take(modules_in(group), kept))
        modules += [module_of_copy[group.files[row]] for row in kept]
    for module in set(wanted) - set(modules):  # Reading it alone will tell what is wrong with it.
        files[module].companions[ORIGIN].status = "ok"
        files[module].companions[ORIGIN].detail = None
    return Modules(concatenate(records)) if modules else None, np.array(modules, np.int64)


def _fits(leaves: Leaves, twin: Array, first: Leaves, geometry: Geometry) -> Array:
    """Whether each leaf can be one device's part of its twin."""
    local = dims_of(leaves.arrays)
    has_same_type = take_or(first.arrays["element_type"], twin, UNKNOWN) == leaves.arrays["element_type"]
    is_predicted = take_or(geometry.kind <= SINGLE, twin, False)
    is_as_predicted = geometry.shard_shapes.take_or_unknown(twin).equals(local)
    whole = geometry.shapes.take_or_unknown(twin)
    owner = local.dims.parents
    is_larger = local.dims.values > pick(whole.dims, owner, positions_in_lists(local.dims.offsets))
    is_within = (whole.ranks == local.ranks) & ~any_by_group(owner, is_larger, len(twin))
    fits: Array = has_same_type & np.where(is_predicted, is_as_predicted, is_within)
    return fits


def _set_apart(file: ModelFile) -> None:
    origin = file.companions[ORIGIN]
    origin.status, origin.detail = "ok", _MISMATCH.format(file.own_name)
    file.detail = _MISMATCH.format(origin.own_name)
