"""Reads HLO modules."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.batch.core import Batch
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists, rows_holding
from shardwire.columns.distinct import distinct_values, is_repeat
from shardwire.columns.records import concatenate
from shardwire.placement import layouts
from shardwire.placement.from_xla import Reading, Use, layouts_of_tilings, read_distinct
from shardwire.placement.geometry import Geometry
from shardwire.placement.sizes import UNKNOWN, Shapes, as_series
from shardwire.placement.tiling import ShardingError, Tiling
from shardwire.protos.xla import PrimitiveType, ShardingType
from shardwire.sources import kinds
from shardwire.sources.dtypes import XLA_TYPES
from shardwire.sources.hlo_shapes import bits_of, dims_of, is_tuple, leaves_of
from shardwire.sources.loading import Group
from shardwire.sources.models import ACTIVATION, OUTPUT, PARAMETER, ROLES, PlacedModels
from shardwire.sources.names import as_text, labels, text_column

_INSTRUCTION_FIELDS = (
    "name opcode shape metadata.op_name parameter_number id sharding replica_groups "
    "collective_device_list iota_collective_device_list mesh_axes_replica_group_list"
)
_MODULE_FIELDS = [
    *"name entry_computation_name entry_computation_id device_assignment".split(),
    *"spmd_output_sharding spmd_parameters_shardings computations.name computations.id computations.root_id".split(),
    *(f"computations.instructions.{name}" for name in _INSTRUCTION_FIELDS.split()),
]
_MODULE_PATHS = {kinds.HLO_MODULE.root: "", kinds.HLO.root: "hlo_module.", kinds.SNAPSHOT.root: "hlo.hlo_module."}
FIELDS: dict[type, list[str]] = {root: [path + name for name in _MODULE_FIELDS] for root, path in _MODULE_PATHS.items()}


@dataclass
class HloModels(PlacedModels):
    instructions: Ragged[Records]  # by file
    has_bad_assignment: Array  # by file
    has_tuple_metadata: Array  # by tensor


class _Program(NamedTuple):
    modules: Records
    instructions: Ragged[Records]  # by file
    computation_offsets: Array  # into the instructions
    entry: Array  # by file: a computation, or -1

    @classmethod
    def of(cls, group: Group) -> "_Program":
        path = _MODULE_PATHS[group.format.root]
        batch: Batch = group.batch[path[:-1]] if path else group.batch
        modules = batch._records
        computations = modules.lists("computations")
        file, bodies = computations.parents, computations.values
        entry_name = modules["entry_computation_name"]
        by_name = bodies["name"] == entry_name._take(file)
        by_id = bodies["id"] == modules["entry_computation_id"][file]
        is_last = np.arange(len(bodies)) + 1 == computations.offsets[file + 1]
        # A module cut between two computations has lost its id, which then reads as 0.
        score = np.where(
            entry_name.lengths[file] > 0, by_name * 2 + (by_id & (bodies["id"] != 0)) * 4, by_id * 2 + is_last
        )
        best = Ragged._trusted(score << 32 | np.arange(len(bodies)), computations.offsets).max().filled(0)
        lists = bodies.lists("instructions")
        instructions = Ragged._trusted(lists.values, lists.offsets[computations.offsets])
        return cls(modules, instructions, lists.offsets, np.where(best >> 32, best & 0xFFFFFFFF, -1))


def read_hlo(group: Group) -> HloModels:
    program = _Program.of(group)
    if (program.entry < 0).any():
        group = group.keeping(program.entry >= 0, "the module has no entry computation: it is cut short, or not HLO")
        program = _Program.of(group)
    modules, instructions = program.modules, program.instructions.values
    has_spmd = modules.present("spmd_output_sharding") | modules.present("spmd_parameters_shardings")
    is_partitioned = has_spmd | np.array([file.is_partitioned for file in group.files], bool)
    assignment, declared, is_bad = _device_assignment(modules["device_assignment"])

    rows, file, role = _chosen(program, is_partitioned)
    chosen = instructions.only("name", "shape", "metadata", "parameter_number")._take(rows)
    shardings, sharding = _shardings(program, rows, file, role)
    leaves = leaves_of(chosen["shape"])
    owner, leaf, arrays = leaves.parents, positions_in_lists(leaves.offsets), leaves.values
    in_tuple = is_tuple(chosen["shape"])
    readings, reading = _leaf_readings(shardings, sharding, leaves, in_tuple)
    is_sizeless = np.isin(arrays["element_type"], [PrimitiveType.TOKEN, PrimitiveType.OPAQUE_TYPE])
    has_tiles = np.array([isinstance(each, Tiling) and each.tiles is not None for each in readings], bool)
    reading = np.where(is_sizeless & has_tiles[reading], 0, reading)  # XLA does not check these.

    file, role, shapes = file[owner], role[owner], dims_of(arrays)
    partitions = np.where(declared > 0, declared, _most_devices(readings, reading, file, len(modules)))
    contexts = (reading, shapes.ranks, partitions[file], declared[file] > 0)
    firsts, layout = distinct_values(*contexts)
    uses = [Use(readings[number], *rest) for number, *rest in zip(*(c[firsts].tolist() for c in contexts), strict=True)]
    geometry = Geometry(layouts_of_tilings(uses), layout, shapes, bits_of(arrays))
    geometry = _with_global_shapes(geometry, is_partitioned[file], partitions[file])

    node, op_name = text_column(chosen, "name").gather(owner), as_text(chosen["metadata"]["op_name"]).gather(owner)
    index = np.select([role == PARAMETER, role == OUTPUT], [chosen["parameter_number"][owner], leaf], UNKNOWN)
    columns = {"file_id": file, "conf": file, "key": np.arange(len(file)), "node": node, "leaf": leaf}
    tensors = pl.DataFrame(columns).with_columns(
        configuration=pl.lit(None, pl.String),
        tensor=pl.when(pl.Series(role == PARAMETER) & (op_name != "")).then(op_name).otherwise("node")
        + pl.when(pl.Series(in_tuple[owner])).then("{" + pl.col("leaf").cast(pl.String) + "}").otherwise(pl.lit("")),
        role=labels(ROLES, role),
        index=as_series(index),
        dtype=XLA_TYPES.name(arrays["element_type"]),
    )
    replicas = np.where(declared > 0, modules["device_assignment"]["replica_count"], 1)
    summary = pl.DataFrame(
        {
            "module": text_column(modules, "name"),
            "phase": labels(["global", "partitioned"], is_partitioned.astype(np.int64)),
            "num_devices": as_series(partitions * replicas),
        }
    )
    configurations = pl.DataFrame({"file_id": np.arange(len(modules)), "partitions": as_series(partitions)})
    configurations = configurations.with_columns(configuration=pl.lit(None, pl.String))
    has_metadata = np.append((shardings["type"] == ShardingType.TUPLE) & shardings.present("metadata"), False)
    extras = program.instructions, is_bad, has_metadata[sharding][owner] & (leaf == 0)
    return HloModels(group.files, summary, configurations, tensors, geometry, *extras, assignment=assignment)


def _device_assignment(assignments: Records) -> tuple[pl.DataFrame, Array, Array]:
    """The table; and by file, the number of partitions and whether the assignment contradicts itself."""
    partitions = assignments.lists("computation_devices")
    devices, file = partitions.values.lists("replica_device_ids"), partitions.parents
    is_wrong = devices.lengths != np.maximum(assignments["replica_count"][file], 1)
    is_bad = (np.bincount(file[is_wrong], minlength=len(assignments)) > 0) | (assignments["replica_count"] < 0)
    is_bad |= (partitions.lengths != assignments["computation_count"]) | (
        (assignments["replica_count"] == 0) & (partitions.lengths > 0)
    )
    owner = devices.parents
    is_bad[file[owner][is_repeat(file[owner], devices.values) | (devices.values < 0)]] = True
    table = pl.DataFrame(
        {"conf": file[owner], "partition": positions_in_lists(partitions.offsets)[owner], "device": devices.values}
    )
    return table.filter(~is_bad[file[owner]]), np.where(is_bad, 0, partitions.lengths), is_bad


def _chosen(program: _Program, is_partitioned: Array) -> tuple[Array, Array, Array]:
    """The instructions that give tensors, with their files and roles, in the order of the table."""
    modules, by_file, offsets, entry = program
    instructions = by_file.values
    counts = offsets[entry + 1] - offsets[entry]
    entry_file = np.repeat(np.arange(len(modules)), counts)
    in_entry = offsets[entry][entry_file] + positions_in_lists(offsets_of(counts))
    parameters = in_entry[instructions["opcode"]._take(in_entry) == "parameter"]
    root_ids = modules.lists("computations").values["root_id"][entry]
    roots = in_entry[instructions["id"][in_entry] == root_ids[entry_file]]
    file_of = partial(rows_holding, by_file.offsets)
    roots = roots[np.diff(file_of(roots), append=-1) != 0]
    # What partitioning leaves on other instructions no longer tells their global shapes.
    others = np.setdiff1d(np.flatnonzero(instructions.present("sharding")), np.append(parameters, roots), True)
    others = others[~is_partitioned[file_of(others)]]
    rows = np.concatenate([parameters, roots, others])
    role = np.repeat([PARAMETER, OUTPUT, ACTIVATION], [len(parameters), len(roots), len(others)])
    order = np.lexsort((np.where(role == PARAMETER, instructions["parameter_number"][rows], rows), role, file_of(rows)))
    return rows[order], file_of(rows[order]), role[order]


def _shardings(program: _Program, rows: Array, file: Array, role: Array) -> tuple[Records, Array]:
    """All shardings, and that of each chosen instruction, or -1. A partitioned module keeps them apart."""
    modules, instructions = program.modules, program.instructions.values
    own = instructions.lists("sharding")
    parameters, outputs = modules.lists("spmd_parameters_shardings"), modules.lists("spmd_output_sharding")
    number = instructions["parameter_number"][rows]
    sharding = np.select(
        [
            (role == PARAMETER) & (number >= 0) & (number < parameters.lengths[file]),
            (role == OUTPUT) & (outputs.lengths[file] > 0),
            own.offsets[rows + 1] > own.offsets[rows],
        ],
        [
            len(own.values) + parameters.offsets[file] + number,
            len(own.values) + len(parameters.values) + outputs.offsets[file],
            own.offsets[rows],
        ],
        -1,
    )
    return concatenate([own.values, parameters.values, outputs.values]), sharding


def _leaf_readings(
    shardings: Records, sharding: Array, leaves: Ragged[Records], in_tuple: Array
) -> tuple[list[Reading], Array]:
    """The distinct readings, and which belongs to each leaf. The first is for no sharding at all."""
    elements = shardings.lists("tuple_shardings")
    readings, sets = read_distinct(concatenate([shardings.without("tuple_shardings"), elements.values]))
    faults = [
        "the tuple sharding must have one element for each array in the shape; make them agree",
        "a tuple's sharding must be a tuple, with one element for each array; wrap it in one",
    ]
    readings = [Tiling(layouts.UNANNOTATED), *(ShardingError("tuple-mismatch", text) for text in faults), *readings]
    is_listed = np.append((shardings["type"] == ShardingType.TUPLE) & ~shardings.present("named_sharding"), False)[
        sharding
    ]
    fits = in_tuple & (np.append(elements.lengths, 0)[sharding] == leaves.lengths)
    owner = leaves.parents
    element = len(shardings) + elements.offsets[sharding][owner] + positions_in_lists(leaves.offsets)
    chosen = np.append(sets + 3, 0)[np.where(is_listed[owner], np.where(fits[owner], element, -1), sharding[owner])]
    is_spread = in_tuple & ~is_listed & (sharding >= 0)
    return readings, np.select([(is_listed & ~fits)[owner], is_spread[owner]], [1, 2], chosen)


def _most_devices(readings: list[Reading], reading: Array, file: Array, file_count: int) -> Array:
    """By file. A sharding onto a single device says nothing of how many there are."""
    counts = [r.count if isinstance(r, Tiling) and r.count and r.kind != layouts.SINGLE else UNKNOWN for r in readings]
    most = np.full(file_count, UNKNOWN)
    np.maximum.at(most, file, np.array(counts)[reading])
    return most


def _with_global_shapes(geometry: Geometry, is_local: Array, partitions: Array) -> Geometry:
    """After partitioning a shape is one device's piece. Without a valid sharding, the whole is not known."""
    if not is_local.any():
        return geometry
    count = len(is_local)
    options = Shapes.joined([geometry.shapes, geometry.from_local().shapes, Shapes.unknown(1)])
    is_known = geometry.is_placed | (partitions == 1) | (geometry.shapes.ranks == 0)
    rows = np.where(is_local, np.where(is_known, count + np.arange(count), 2 * count), np.arange(count))
    return Geometry(geometry.layouts, geometry.layout, options.take(rows), geometry.bits)
