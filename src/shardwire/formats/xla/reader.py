"""Reads XLA programs: their devices and mesh, their tensors, and how each is placed."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import NO_ROW, Array
from shardwire.columns.inner import take
from shardwire.formats.declarations import Group, Options
from shardwire.formats.models import OUTPUT, PARAMETER, WEIGHT, PlacedModels
from shardwire.formats.xla.dtypes import XLA_TYPES
from shardwire.formats.xla.dumps import IS_COMPILED, unwanted
from shardwire.formats.xla.encodings import assignments_in, modules_in
from shardwire.formats.xla.leaves import (
    ON_EVERY_DEVICE,
    ON_THE_ONLY_DEVICE,
    Leaves,
    geometry_of,
    most_devices,
    own_names,
    read_leaves,
    with_leaf,
)
from shardwire.formats.xla.live import MESH
from shardwire.formats.xla.meshes import meshes_in
from shardwire.formats.xla.modules import DeviceAssignment, Modules
from shardwire.formats.xla.origins import join_origins
from shardwire.formats.xla.printed import PrintedAssignments, read_printed
from shardwire.formats.xla.signature import Layouts, read_donations, read_layouts
from shardwire.formats.xla.tiling import Tiling
from shardwire.frames import UNKNOWN, as_series, as_text, labels, row_numbers, text_column
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.sizes import Shapes
from shardwire.sources.file import ModelFile


@dataclass(kw_only=True)
class HloModels(PlacedModels):
    """A module is a file, and has one configuration. `tensors` also has `instruction`, `own_name` and `is_donated`."""

    modules: Modules
    assignments: Records  # by module: its buffer assignment, if its proto has one
    printed: PrintedAssignments | None  # of those that have it as text
    # By module.
    is_partitioned: Array
    partitions: Array
    replicas: Array
    has_bad_assignment: Array
    # By tensor.
    layouts: Layouts
    has_tuple_metadata: Array

    def pairing_key(self) -> pl.Expr:
        return pl.col("own_name")


def read_hlo(group: Group, options: Options) -> HloModels:
    modules = Modules(modules_in(group))
    names = text_column(modules.records, "name")
    for file, name, entry in zip(group.files, names, modules.entry, strict=True):
        if entry == NO_ROW:
            file.fail("the module has no entry computation: it is cut short, or not HLO")
        elif not options.wants(name):
            file.skip(unwanted(options))
    if (kept := group.still_ok()) is not group:
        return read_hlo(kept, options)

    is_spmd, is_partitioned = _phases(modules, group.files)
    # What partitioning leaves on other instructions no longer tells their global shapes.
    own_leaves = read_leaves(modules, has_activations=~is_partitioned)
    joined = join_origins(group.files, own_leaves, is_partitioned, is_spmd)

    # By module.
    assignment = DeviceAssignment.of(modules.records["device_assignment"])
    most = most_devices(joined.leaves, len(modules))
    # Text that counts only its replicas may still be sharded.
    is_declared = (assignment.partitions > 1) | (
        (assignment.partitions == 1) & ((assignment.replicas == 1) | (most <= 1))
    )
    partitions = np.where(is_declared, assignment.partitions, most)
    partitions[is_partitioned & ~is_spmd & (partitions == UNKNOWN)] = 1
    found_meshes = zip(group.files, meshes_in(modules, own_leaves), joined.meshes, partitions, strict=True)
    meshes = [_mesh([file.notes.get(MESH), *first, *own], options, count) for file, own, first, count in found_meshes]

    # By leaf: each is a tensor.
    leaves = _with_implied_shardings(joined.leaves, is_partitioned, partitions * assignment.replicas)
    layouts = read_layouts(modules, leaves)
    geometry = geometry_of(leaves, layouts.bits, partitions, is_declared)
    tensors = _tensors(modules, leaves, joined.names, is_partitioned).with_columns(is_on_host=layouts.is_on_host)

    overview = {
        "module": names,
        "phase": labels(["global", "partitioned"], is_partitioned.astype(np.int64)),
        "num_devices": as_series(partitions * assignment.replicas),
    }
    configurations = pl.DataFrame({"file_id": np.arange(len(modules)), "partitions": as_series(partitions)})
    assignments = assignments_in(group)
    return HloModels(
        files=group.files,
        overview=pl.DataFrame(overview),
        configurations=configurations.with_columns(configuration=pl.lit(None, pl.String)),
        tensors=tensors,
        geometry=_with_global_shapes(
            geometry, joined.global_shapes, is_partitioned[leaves.module], partitions[leaves.module]
        ),
        assignment=assignment.table.filter(pl.Series(is_declared).gather(assignment.table["configuration_id"])),
        meshes=meshes,
        modules=modules,
        assignments=assignments,
        printed=read_printed(group.files, ~assignments.present("buffer_allocations"), modules, leaves),
        is_partitioned=is_partitioned,
        partitions=partitions,
        replicas=assignment.replicas,
        has_bad_assignment=assignment.is_bad,
        layouts=layouts,
        has_tuple_metadata=leaves.has_tuple_metadata,
    )


def _phases(modules: Modules, files: list[ModelFile]) -> tuple[Array, Array]:
    """By module: whether the partitioner has rewritten it, and whether its shapes are one device's for any reason."""
    records = modules.records
    entry_names = as_text(take(modules.computations.values["name"], modules.entry))
    is_spmd = entry_names.str.contains("_spmd", literal=True).to_numpy()
    is_spmd = is_spmd | records.present("spmd_output_sharding") | records.present("spmd_parameters_shardings")
    is_compiled = records.present("schedule") | np.array([IS_COMPILED in file.notes for file in files], bool)
    return is_spmd, is_spmd | is_compiled


def _mesh(candidates: list[Mesh | None], options: Options, partitions: int) -> Mesh | None:
    return next(
        (mesh for mesh in (*candidates, options.mesh) if mesh is not None and mesh.partitions == partitions), None
    )


def _with_implied_shardings(leaves: Leaves, is_partitioned: Array, devices: Array) -> Leaves:
    """Every device runs the same compiled program, with the same constants."""
    is_compiled, parsed = is_partitioned[leaves.module], leaves.parsed_of_leaf
    parsed = np.where(is_compiled & (leaves.role == WEIGHT), ON_EVERY_DEVICE, parsed)
    is_valid = np.array([isinstance(each, Tiling) and each.highest <= 0 for each in leaves.parsed], bool)
    parsed = np.where(is_compiled & (devices[leaves.module] == 1) & is_valid[parsed], ON_THE_ONLY_DEVICE, parsed)
    return dataclasses.replace(leaves, parsed_of_leaf=parsed)


def _tensors(modules: Modules, leaves: Leaves, first_names: pl.Series, is_partitioned: Array) -> pl.DataFrame:
    number = modules.instructions["parameter_number"][leaves.instruction]
    is_parameter = leaves.role == PARAMETER
    has_one_parameter = np.bincount(modules.module_of(modules.parameters), minlength=len(modules)) == 1
    is_tupled = is_parameter & leaves.in_tuple & (has_one_parameter & is_partitioned)[leaves.module]
    index = np.select([is_tupled | (leaves.role == OUTPUT), is_parameter], [leaves.leaf, number], UNKNOWN)
    donations = read_donations(modules, leaves)
    columns = {
        "file_id": leaves.module,
        "configuration_id": leaves.module,
        "instruction": leaves.instruction,
        "node": as_text(take(modules.instructions["name"], leaves.instruction)),
        "own_name": first_names.fill_null(own_names(modules, leaves)),
        "role": leaves.role,
        "index": as_series(index),
        "leaf": leaves.leaf,
        "dtype": XLA_TYPES.name(leaves.arrays["element_type"]),
        "reuses": as_series(donations.reuses),
        "is_donated": donations.is_donated,
    }
    table = pl.DataFrame(columns).with_columns(tensor=pl.coalesce("own_name", with_leaf(pl.col("node"), leaves)))
    return table.with_columns(
        configuration=pl.lit(None, pl.String),
        value_id=row_numbers(),
        tensor=pl.coalesce("new " + pl.col("tensor").gather("reuses"), "tensor"),
    )


def _with_global_shapes(geometry: Geometry, first_shapes: Shapes, is_local: Array, partitions: Array) -> Geometry:
    """After partitioning a shape is one device's shard. Without a valid sharding, the whole is not known."""
    if not is_local.any():
        return geometry
    rows = np.arange(len(geometry))
    is_known = ~is_local | geometry.is_placed | (partitions == 1) | (geometry.shapes.ranks == 0)
    shapes = geometry.shapes.replaced_where(is_local, geometry.times_tile_counts())
    shapes = shapes.take_or_unknown(np.where(is_known, rows, NO_ROW)).replaced_where(
        first_shapes.has_rank, first_shapes
    )
    return geometry.with_shapes(shapes, geometry.shapes.take_or_unknown(np.where(is_local, rows, NO_ROW)))
