"""The arrays of HLO modules that count as tensors, each with the sharding that its own module gives it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, positions_in_groups, positions_in_lists, take_or
from shardwire.columns.distinct import distinct_values
from shardwire.columns.inner import take
from shardwire.columns.records import concatenate
from shardwire.formats.models import ACTIVATION, OUTPUT, PARAMETER, WEIGHT
from shardwire.formats.xla.modules import Modules
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.shapes import dims_of, is_tuple, leaves_of, total_bytes
from shardwire.formats.xla.shardings import AppliedSharding, ParsedSharding, as_shardings, parse_distinct
from shardwire.formats.xla.tiling import ShardingError, Tiling, read_tiling
from shardwire.frames import UNKNOWN, text_column
from shardwire.protos.xla import OpSharding, PrimitiveType, ShardingType
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.shardings import REPLICATED, SINGLE, UNANNOTATED

LARGE = 1 << 20  # From this many bytes on, a constant is a weight, and a parameter is worth a warning.

NO_SHARDING, ON_EVERY_DEVICE, ON_THE_ONLY_DEVICE, _WRONG_LENGTH, _NOT_A_TUPLE = range(5)
_FIXED_SHARDINGS: list[ParsedSharding] = [
    Tiling(UNANNOTATED),
    Tiling(REPLICATED),
    read_tiling(OpSharding(type=ShardingType.MAXIMAL, tile_assignment_devices=[0])),
    ShardingError(
        XlaRule.TUPLE_MISMATCH, "the tuple sharding must have one element for each array in the shape; make them agree"
    ),
    ShardingError(
        XlaRule.TUPLE_MISMATCH, "a tuple's sharding must be a tuple, with one element for each array; wrap it in one"
    ),
]


@dataclass
class Leaves:
    """In order of module, role and parameter number. All but `parsed` go by leaf."""

    module: Array
    role: Array
    instruction: Array
    leaf: Array  # its place in its instruction's tuple
    in_tuple: Array
    arrays: Records
    parsed: list[ParsedSharding]
    parsed_of_leaf: Array
    has_tuple_metadata: Array

    @property
    def keys(self) -> tuple[Array, Array, Array]:
        """The module, the role, and the place among those. Tupling changes none of them."""
        return self.module, self.role, positions_in_groups(distinct_values(self.module, self.role)[1])


class _Chosen(NamedTuple):
    """The instructions that give tensors, in the order of the table."""

    instruction: Array
    module: Array
    role: Array


def read_leaves(modules: Modules, has_activations: Array) -> Leaves:
    chosen = _choose(modules, has_activations)
    shapes = take(modules.shapes, chosen.instruction)
    shardings, sharding = _shardings_of(modules, chosen)
    leaves, in_tuple = leaves_of(shapes), is_tuple(shapes)
    owner, leaf = leaves.parents, positions_in_lists(leaves.offsets)
    parsed, parsed_of_leaf = _leaf_shardings(shardings, sharding, leaves, in_tuple)
    has_tuple_metadata = (shardings["type"] == ShardingType.TUPLE) & shardings.present("metadata")
    return Leaves(
        module=chosen.module[owner],
        role=chosen.role[owner],
        instruction=chosen.instruction[owner],
        leaf=leaf,
        in_tuple=in_tuple[owner],
        arrays=leaves.values,
        parsed=parsed,
        parsed_of_leaf=parsed_of_leaf,
        has_tuple_metadata=take_or(has_tuple_metadata, sharding, False)[owner] & (leaf == 0),
    )


def _choose(modules: Modules, has_activations: Array) -> _Chosen:
    parameters, roots = modules.parameters, modules.roots
    constants = np.flatnonzero(modules.instructions["opcode"] == "constant")
    constants = constants[modules.shapes.present("dimensions")[constants] | is_tuple(modules.shapes)[constants]]
    sizes = total_bytes(take(modules.shapes, constants))
    weights = constants[(sizes >= LARGE) | (sizes == UNKNOWN)]
    annotated = np.flatnonzero(modules.instructions.present("sharding"))
    others = np.setdiff1d(annotated, np.concatenate([parameters, roots, weights]))
    others = others[has_activations[modules.module_of(others)]]

    instruction = np.concatenate([weights, parameters, roots, others])
    role = np.repeat([WEIGHT, PARAMETER, OUTPUT, ACTIVATION], list(map(len, (weights, parameters, roots, others))))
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
    parsed_of_leaf = take_or(len(_FIXED_SHARDINGS) + parsed_of_candidate, candidate, NO_SHARDING)
    parsed_of_leaf[has_wrong_length[instruction]] = _WRONG_LENGTH
    parsed_of_leaf[lacks_tuple[instruction]] = _NOT_A_TUPLE

    # XLA does not check the tiles of what has no size.
    is_sizeless = np.isin(leaves.values["element_type"], [PrimitiveType.TOKEN, PrimitiveType.OPAQUE_TYPE])
    has_tiles = np.array([isinstance(each, Tiling) and each.tiles is not None for each in parsed], bool)
    parsed_of_leaf[is_sizeless & has_tiles[parsed_of_leaf]] = NO_SHARDING
    return parsed, parsed_of_leaf


def most_devices(leaves: Leaves, module_count: int) -> Array:
    """By module. A sharding onto a single device says nothing of how many there are."""
    counts = np.full(len(leaves.parsed), UNKNOWN)
    for number, tiling in enumerate(leaves.parsed):
        if isinstance(tiling, Tiling) and tiling.count and tiling.kind != SINGLE:
            counts[number] = tiling.count
    most = np.full(module_count, UNKNOWN)
    np.maximum.at(most, leaves.module, counts[leaves.parsed_of_leaf])
    return most


def geometry_of(leaves: Leaves, bits: Array, partitions: Array, is_declared: Array) -> Geometry:
    """With the shapes as they stand in the module. The last two go by module."""
    shapes = dims_of(leaves.arrays)
    columns = leaves.parsed_of_leaf, shapes.ranks, partitions[leaves.module], is_declared[leaves.module]
    firsts, sharding = distinct_values(*columns)
    distinct = zip(*(column[firsts].tolist() for column in columns), strict=True)
    applied = [AppliedSharding(leaves.parsed[parsed], *rest) for parsed, *rest in distinct]
    return Geometry(as_shardings(applied), sharding, shapes, bits)


def own_names(modules: Modules, leaves: Leaves) -> pl.Series:
    """JAX's path of each parameter. Null where there is none, or where several share one."""
    metadata = take(modules.instructions.only("metadata"), leaves.instruction)["metadata"]
    columns = {"module": leaves.module, "role": leaves.role, "name": text_column(metadata, "op_name")}
    table = pl.DataFrame({**columns, "instruction": leaves.instruction})
    is_own = (
        (pl.col("role") == PARAMETER) & (pl.col("name") != "") & (pl.col("instruction").n_unique().over(*columns) == 1)
    )
    return table.select(pl.when(is_own).then(with_leaf(pl.col("name"), leaves))).to_series()


def with_leaf(name: pl.Expr, leaves: Leaves) -> pl.Expr:
    return (
        pl.when(pl.Series(leaves.in_tuple))
        .then(name + "{" + pl.Series(leaves.leaf).cast(pl.String) + "}")
        .otherwise(name)
    )
