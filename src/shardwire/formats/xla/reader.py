"""Reads HLO modules: which of their instructions give tensors, and how each is placed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, positions_in_lists, take_or
from shardwire.columns.distinct import distinct_values
from shardwire.columns.inner import take
from shardwire.columns.records import concatenate
from shardwire.formats.declarations import Group, Options
from shardwire.formats.models import ACTIVATION, OUTPUT, PARAMETER, PlacedModels
from shardwire.formats.xla.dtypes import XLA_TYPES
from shardwire.formats.xla.encodings import modules_in
from shardwire.formats.xla.modules import DeviceAssignment, Modules
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.shapes import bits_of, dims_of, is_tuple, leaves_of
from shardwire.formats.xla.shardings import AppliedSharding, ParsedSharding, as_shardings, parse_distinct
from shardwire.formats.xla.text import IS_PARTITIONED
from shardwire.formats.xla.tiling import ShardingError, Tiling
from shardwire.frames import UNKNOWN, as_series, labels, row_numbers, text_column
from shardwire.protos.xla import PrimitiveType, ShardingType
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.shardings import SINGLE, UNANNOTATED

_NO_SHARDING, _WRONG_LENGTH, _NOT_A_TUPLE = range(3)
_FIXED_SHARDINGS: list[ParsedSharding] = [
    Tiling(UNANNOTATED),
    ShardingError(
        XlaRule.TUPLE_MISMATCH, "the tuple sharding must have one element for each array in the shape; make them agree"
    ),
    ShardingError(
        XlaRule.TUPLE_MISMATCH, "a tuple's sharding must be a tuple, with one element for each array; wrap it in one"
    ),
]


@dataclass(kw_only=True)
class HloModels(PlacedModels):
    """A module is a file, and has one configuration."""

    modules: Modules
    has_bad_assignment: Array  # by module
    has_tuple_metadata: Array  # by tensor

    def pairing_key(self) -> pl.Expr:
        return pl.format("{} {} {}", "role", "index", "leaf")


class _Chosen(NamedTuple):
    """The instructions that give tensors, in the order of the table."""

    instruction: Array
    module: Array
    role: Array


def read_hlo(group: Group, options: Options) -> HloModels:
    modules = Modules(modules_in(group))
    if (modules.entry == NO_ROW).any():
        detail = "the module has no entry computation: it is cut short, or not HLO"
        return read_hlo(group.keeping(modules.entry != NO_ROW, detail), options)

    # By module.
    records = modules.records
    is_partitioned = records.present("spmd_output_sharding") | records.present("spmd_parameters_shardings")
    is_partitioned |= np.array([IS_PARTITIONED in file.notes for file in group.files], bool)
    assignment = DeviceAssignment.of(records["device_assignment"])
    is_declared = assignment.partitions > 0

    # By chosen instruction.
    chosen = _choose(modules, is_partitioned)
    instructions = take(modules.instructions.only("name", "shape", "metadata", "parameter_number"), chosen.instruction)
    shardings, sharding = _shardings_of(modules, chosen)
    leaves = leaves_of(instructions["shape"])
    in_tuple = is_tuple(instructions["shape"])

    # By leaf: each is a tensor.
    owner, leaf, arrays = leaves.parents, positions_in_lists(leaves.offsets), leaves.values
    module, role = chosen.module[owner], chosen.role[owner]
    parsed, parsed_of_leaf = _leaf_shardings(shardings, sharding, leaves, in_tuple)
    partitions = np.where(
        is_declared, assignment.partitions, _most_devices(parsed, parsed_of_leaf, module, len(modules))
    )
    geometry = _geometry(parsed, parsed_of_leaf, arrays, partitions[module], is_declared[module])
    index = np.full(len(leaf), UNKNOWN)
    index[role == PARAMETER] = instructions["parameter_number"][owner[role == PARAMETER]]
    index[role == OUTPUT] = leaf[role == OUTPUT]
    columns = {
        "file_id": module,
        "configuration_id": module,
        "node": text_column(instructions, "name").gather(owner),
        "op_name": text_column(instructions["metadata"], "op_name").gather(owner),
        "role": role,
        "index": as_series(index),
        "leaf": leaf,
        "dtype": XLA_TYPES.name(arrays["element_type"]),
    }
    tensors = pl.DataFrame(columns).with_columns(
        configuration=pl.lit(None, pl.String), value_id=row_numbers(), tensor=_tensor_name(in_tuple[owner])
    )

    overview = {
        "module": text_column(records, "name"),
        "phase": labels(["global", "partitioned"], is_partitioned.astype(np.int64)),
        "num_devices": as_series(partitions * assignment.replicas),
    }
    configurations = pl.DataFrame({"file_id": np.arange(len(modules)), "partitions": as_series(partitions)})
    has_tuple_metadata = (shardings["type"] == ShardingType.TUPLE) & shardings.present("metadata")
    return HloModels(
        files=group.files,
        overview=pl.DataFrame(overview),
        configurations=configurations.with_columns(configuration=pl.lit(None, pl.String)),
        tensors=tensors,
        geometry=_with_global_shapes(geometry, is_partitioned[module], partitions[module]),
        assignment=assignment.table,
        modules=modules,
        has_bad_assignment=assignment.is_bad,
        has_tuple_metadata=take_or(has_tuple_metadata, sharding, False)[owner] & (leaf == 0),
    )


def _tensor_name(in_tuple: Array) -> pl.Expr:
    has_own_name = (pl.col("role") == PARAMETER) & (pl.col("op_name") != "")
    name = pl.when(has_own_name).then("op_name").otherwise("node")
    return pl.when(pl.Series(in_tuple)).then(name + "{" + pl.col("leaf").cast(pl.String) + "}").otherwise(name)


def _choose(modules: Modules, is_partitioned: Array) -> _Chosen:
    parameters, roots = modules.parameters, modules.roots
    annotated = np.flatnonzero(modules.instructions.present("sharding"))
    others = np.setdiff1d(annotated, np.append(parameters, roots), assume_unique=True)
    # What partitioning leaves on other instructions no longer tells their global shapes.
    others = others[~is_partitioned[modules.module_of(others)]]

    instruction = np.concatenate([parameters, roots, others])
    role = np.repeat([PARAMETER, OUTPUT, ACTIVATION], [len(parameters), len(roots), len(others)])
    module = modules.module_of(instruction)
    within_role = np.where(role == PARAMETER, modules.instructions["parameter_number"][instruction], instruction)
    order = np.lexsort((within_role, role, module))
    return _Chosen(instruction[order], module[order], role[order])


def _shardings_of(modules: Modules, chosen: _Chosen) -> tuple[Records, Array]:
    """All shardings, and that of each chosen instruction, or `NO_ROW`. A partitioned module keeps them apart."""
    own = modules.instructions.lists("sharding")
    of_parameters = modules.records.lists("spmd_parameters_shardings")
    of_output = modules.records.lists("spmd_output_sharding")
    first_of_parameters = len(own.values)
    first_of_outputs = first_of_parameters + len(of_parameters.values)
    instruction, module, role = chosen

    has_own = own.offsets[instruction + 1] > own.offsets[instruction]
    sharding = np.where(has_own, own.offsets[instruction], NO_ROW)
    is_listed = (role == OUTPUT) & (of_output.lengths[module] > 0)
    sharding = np.where(is_listed, first_of_outputs + of_output.offsets[module], sharding)
    number = modules.instructions["parameter_number"][instruction]
    is_listed = (role == PARAMETER) & (number >= 0) & (number < of_parameters.lengths[module])
    sharding = np.where(is_listed, first_of_parameters + of_parameters.offsets[module] + number, sharding)
    return concatenate([own.values, of_parameters.values, of_output.values]), sharding


def _leaf_shardings(
    shardings: Records, sharding: Array, leaves: Ragged[Records], in_tuple: Array
) -> tuple[list[ParsedSharding], Array]:
    """The distinct shardings, parsed, and which belongs to each leaf."""
    # A leaf takes one candidate: a whole sharding, or an element of a tuple sharding.
    elements = shardings.lists("tuple_shardings")
    candidates = concatenate([shardings.without("tuple_shardings"), elements.values])
    parsed, parsed_of_candidate = parse_distinct(candidates)
    parsed = [*_FIXED_SHARDINGS, *parsed]
    is_tuple_sharding = (shardings["type"] == ShardingType.TUPLE) & ~shardings.present("named_sharding")

    # By instruction.
    has_elements = take_or(is_tuple_sharding, sharding, False)
    fits = in_tuple & (take_or(elements.lengths, sharding, 0) == leaves.lengths)
    has_wrong_length = has_elements & ~fits
    lacks_tuple = in_tuple & ~has_elements & (sharding != NO_ROW)
    first_element = len(shardings) + elements.offsets[sharding]

    # By leaf.
    instruction = leaves.parents
    element = first_element[instruction] + positions_in_lists(leaves.offsets)
    candidate = np.where(has_elements[instruction], element, sharding[instruction])
    candidate[has_wrong_length[instruction]] = NO_ROW
    parsed_of_leaf = take_or(len(_FIXED_SHARDINGS) + parsed_of_candidate, candidate, _NO_SHARDING)
    parsed_of_leaf[has_wrong_length[instruction]] = _WRONG_LENGTH
    parsed_of_leaf[lacks_tuple[instruction]] = _NOT_A_TUPLE

    # XLA does not check the tiles of what has no size.
    is_sizeless = np.isin(leaves.values["element_type"], [PrimitiveType.TOKEN, PrimitiveType.OPAQUE_TYPE])
    has_tiles = np.array([isinstance(each, Tiling) and each.tiles is not None for each in parsed], bool)
    parsed_of_leaf[is_sizeless & has_tiles[parsed_of_leaf]] = _NO_SHARDING
    return parsed, parsed_of_leaf


def _most_devices(parsed: list[ParsedSharding], parsed_of_leaf: Array, module: Array, module_count: int) -> Array:
    """By module. A sharding onto a single device says nothing of how many there are."""
    counts = np.full(len(parsed), UNKNOWN)
    for number, tiling in enumerate(parsed):
        if isinstance(tiling, Tiling) and tiling.count and tiling.kind != SINGLE:
            counts[number] = tiling.count
    most = np.full(module_count, UNKNOWN)
    np.maximum.at(most, module, counts[parsed_of_leaf])
    return most


def _geometry(
    parsed: list[ParsedSharding], parsed_of_leaf: Array, arrays: Records, partitions: Array, is_declared: Array
) -> Geometry:
    shapes = dims_of(arrays)
    ranks = shapes.ranks
    firsts, sharding = distinct_values(parsed_of_leaf, ranks, partitions, is_declared)
    applied = [
        AppliedSharding(parsed[parsed_of_leaf[leaf]], int(ranks[leaf]), int(partitions[leaf]), bool(is_declared[leaf]))
        for leaf in firsts
    ]
    return Geometry(as_shardings(applied), sharding, shapes, bits_of(arrays))


def _with_global_shapes(geometry: Geometry, is_local: Array, partitions: Array) -> Geometry:
    """After partitioning a shape is one device's shard. Without a valid sharding, the whole is not known."""
    if not is_local.any():
        return geometry
    is_known = ~is_local | geometry.is_placed | (partitions == 1) | (geometry.shapes.ranks == 0)
    shapes = geometry.shapes.replaced_where(is_local, geometry.times_tile_counts())
    return geometry.with_shapes(shapes.take_or_unknown(np.where(is_known, np.arange(len(geometry)), NO_ROW)))
