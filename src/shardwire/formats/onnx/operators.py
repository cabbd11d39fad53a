"""ONNX's proposed rules for operators: can a node compute each tile of its result from what a device holds?

One method serves all. Align the operands' axes with those that the operator runs over. Operands
that span an axis must cut it alike, and each tile must have a device that holds all its inputs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.distinct import distinct_lists, distinct_rows, distinct_values
from shardwire.formats.onnx.constants import STANDARD_DOMAINS
from shardwire.formats.onnx.flow import node_values, specs_of, usable_specs
from shardwire.formats.onnx.reader import OnnxModels
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.frames import text_column
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.problems import Problems

_ELEMENTWISE = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual "
    "Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
).split()
_SECOND_FACTOR = {"MatMul": 1, "Gemm": 1, "MatMulInteger": 1, "QLinearMatMul": 3}  # its place among the inputs
_CONTRACTED = 0  # The other axes are counted from the right, as -1, -2, ...
_MOST_PAIRS = 1 << 24


class _Operand(NamedTuple):
    """All three go by the operator's axis."""

    sizes: dict[int, int]
    tilings: dict[int, tuple[tuple[int, int], ...]]  # the tile count and size of each factor, if the axis is tiled
    partitions: pl.DataFrame  # `partition`, and its position along each axis that is tiled


class _Verdict(NamedTuple):
    is_wrong: bool
    text: str  # empty if there is nothing to say


def check_operators(models: OnnxModels) -> Iterator[pl.DataFrame]:
    graphs, geometry = models.graphs, models.applied_geometry
    operands = _operands(models)
    nodes = operands.group_by("node", "configuration_id", maintain_order=True).agg(pl.col("op").first(), count=pl.len())
    node, offsets, spec = nodes["node"].to_numpy(), offsets_of(nodes["count"].to_numpy()), operands["spec"].to_numpy()

    # Nodes whose operands look alike get one verdict. Of a shape, only the axes of length 1 matter.
    shapes = geometry.shapes.take(spec)
    broadcast_axes = shapes.with_dims((shapes.dims.values == 1).astype(np.int64))
    placement = geometry.shardings.fingerprints(geometry.sharding[spec])
    _, operand_class = distinct_rows(broadcast_axes.as_bytes(), salts=placement)
    is_product = nodes["op"].is_in(list(_SECOND_FACTOR)).to_numpy()
    is_transposed = np.column_stack([graphs.integer_attribute(name)[node] != 0 for name in ("transA", "transB")])
    _, operator_class = distinct_values(is_product, *is_transposed.T)
    firsts, node_class = distinct_lists(operand_class, offsets, salts=operator_class)

    verdicts = []
    for first in firsts:
        aligned = []
        for position, row in enumerate(spec[offsets[first] : offsets[first + 1]]):
            rank = len(geometry.shapes.dims[int(row)])
            axes = _product_axes(rank, position, is_transposed[first]) if is_product[first] else list(range(-rank, 0))
            aligned.append(_operand(geometry, row, axes))
        verdicts.append(_verdict(aligned))

    is_wrong = np.array([verdict.is_wrong for verdict in verdicts], bool)[node_class]
    texts = np.array([verdict.text for verdict in verdicts], str)[node_class]
    problems = Problems()
    problems.add(OnnxRule.MATMUL_MISMATCH, is_wrong & is_product, "{text}", text=texts)
    problems.add(OnnxRule.ELEMENTWISE_MISMATCH, is_wrong & ~is_product, "{text}", text=texts)
    problems.add(OnnxRule.REPLICATED_OPERAND, ~is_wrong & (texts != ""), "{text}", text=texts)
    places = models.configurations.select("file_id", "configuration")[nodes["configuration_id"]]
    yield problems.at(places.with_columns(node=graphs.node_names.gather(node)))


def _operands(models: OnnxModels) -> pl.DataFrame:
    """`node`, `configuration_id`, `op` and `spec`, for the nodes with several operands of known placement and rank."""
    graphs, specs = models.graphs, usable_specs(models)
    inputs = node_values(models, graphs.inputs)
    is_standard = graphs.nodes["domain"].isin(STANDARD_DOMAINS)[inputs["node"].to_numpy()]
    inputs = inputs.with_columns(op=text_column(graphs.nodes, "op_type").gather(inputs["node"])).filter(is_standard)
    position, second_factor = pl.col("position"), pl.col("op").replace_strict(_SECOND_FACTOR, default=None)
    is_factor = second_factor.is_not_null() & ((position == 0) | (position == second_factor))
    inputs = inputs.filter(pl.col("op").is_in(_ELEMENTWISE) | is_factor)

    # An input without a spec arrives as its producer left it.
    tensor = ["configuration_id", "value"]
    inherited = specs_of(models, graphs.outputs).unique(tensor, keep="first").select(*tensor, inherited="spec")
    operands = inputs.join(specs.select("configuration_id", "node").unique(), on="node")
    operands = operands.join(specs, on=["node", *tensor], how="left").join(inherited, on=tensor, how="left")
    operands = operands.with_columns(spec=pl.coalesce("spec", "inherited")).drop_nulls("spec")

    operands = operands.sort("node", "configuration_id", "position")
    has_rank = models.applied_geometry.shapes.has_rank[operands["spec"].to_numpy()]
    return operands.filter(has_rank).filter(pl.len().over("node", "configuration_id") > 1)


def _product_axes(rank: int, position: int, is_transposed: Array) -> list[int]:
    """The operator's axis for each axis of a matrix product's first or second factor."""
    if rank < 2:
        return [_CONTRACTED] * rank
    matrix = [-2, _CONTRACTED] if position == 0 else [_CONTRACTED, -1]
    if is_transposed[position]:
        matrix.reverse()
    return [*range(-rank, -2), *matrix]


def _operand(geometry: Geometry, row: int, axes: list[int]) -> _Operand:
    shardings, sharding = geometry.shardings, geometry.sharding[row]
    assigned = shardings.assignment(np.array([sharding]))
    position = shardings.coordinates(np.full(len(assigned.tile), sharding), assigned.tile)
    tilings: dict[int, tuple[tuple[int, int], ...]] = {}
    columns: dict[str, Array] = {"partition": assigned.partition}
    for dim in np.flatnonzero(shardings.is_tiled[sharding]):
        axis = axes[shardings.axis[sharding, dim]]
        tile_count = int(shardings.tile_counts[sharding, dim])
        tilings[axis] = (*tilings.get(axis, ()), (tile_count, int(shardings.factor_size[sharding, dim])))
        columns[str(axis)] = columns.get(str(axis), 0) * tile_count + position[:, dim]
    sizes = dict(zip(axes, geometry.shapes.dims[int(row)].tolist(), strict=True))
    return _Operand(sizes, tilings, pl.DataFrame(columns))


def _verdict(operands: list[_Operand]) -> _Verdict:
    note, tiles = "", 1
    for axis in dict.fromkeys(axis for operand in operands for axis in operand.tilings):
        name = "the contracted axis" if axis == _CONTRACTED else f"axis {axis}"
        tiled = [operand for operand in operands if axis in operand.tilings]
        spanning = [operand for operand in operands if operand.sizes.get(axis, 1) != 1]
        if spanning and any(operand.sizes.get(axis, 1) == 1 for operand in tiled):
            return _Verdict(
                True, f"an input is cut along {name}, where it is broadcast; copy it to the devices instead"
            )
        if len({operand.tilings[axis] for operand in tiled}) > 1:
            return _Verdict(True, f"the inputs cut {name} differently; give them the same shards")
        if any(axis not in operand.tilings for operand in spanning):
            note = f"only some inputs are cut along {name}; that moves no data, but a strict backend may want all cut"
        tiles *= math.prod(tile_count for tile_count, _ in tiled[0].tilings[axis])

    computable = _computable_tiles(operands)
    if computable is None or computable == tiles:
        return _Verdict(False, note)
    advice = "put matching shards on the same devices"
    return _Verdict(True, f"for {tiles - computable} of {tiles} cells no device holds all inputs; {advice}")


def _computable_tiles(operands: list[_Operand]) -> int | None:
    """How many tiles of the result have a partition that holds all their inputs. None if that takes too long."""
    table = operands[0].partitions
    for operand in operands[1:]:
        most_tiles_of_a_partition = operand.partitions["partition"].unique_counts().to_numpy().max()
        if len(table) * most_tiles_of_a_partition > _MOST_PAIRS:
            return None
        shared_columns = [name for name in table.columns if name in operand.partitions.columns]
        table = table.join(operand.partitions, on=shared_columns)
    positions = table.drop("partition")
    return positions.n_unique() if positions.width and len(table) else min(len(table), 1)
