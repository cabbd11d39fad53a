"""ONNX's proposed rules for operators: can a node compute each cell of its result from what a device holds?

One method serves all. Align the operands' axes with those that the operator runs over. Operands
that span an axis must cut it alike, and each cell must have a device that holds all its inputs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.analysis.onnx_checks import Check
from shardwire.analysis.onnx_flow import ends, produced, usable_specs
from shardwire.columns import Payloads
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.distinct import distinct_rows
from shardwire.placement.geometry import Geometry
from shardwire.placement.problems import Problems
from shardwire.sources.names import text_column
from shardwire.sources.onnx_reader import OnnxModels

_ELEMENTWISE = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual "
    "Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
).split()
_SECOND_FACTOR = {"MatMul": 1, "Gemm": 1, "MatMulInteger": 1, "QLinearMatMul": 3}  # its place among the inputs
_CONTRACTED = 0  # The other axes are counted from the right, as -1, -2, ...
_MOST_PAIRS = 1 << 24


class _Operand(NamedTuple):
    sizes: dict[int, int]  # by the operator's axis
    cuts: dict[int, tuple[tuple[int, int], ...]]
    holders: pl.DataFrame  # `partition`, and its position along each axis that is cut


def check_operators(models: OnnxModels) -> Iterator[Check]:
    graphs, geometry = models.graphs, models.spec_geometry
    op_type, specs = text_column(graphs.nodes, "op_type"), usable_specs(models)
    is_standard = graphs.nodes["domain"].isin(["", "ai.onnx"])
    inputs = ends(models, graphs.inputs)
    inputs = inputs.with_columns(op=op_type.gather(inputs["node"])).filter(is_standard[inputs["node"].to_numpy()])
    second = pl.col("op").replace_strict(_SECOND_FACTOR, default=None)
    inputs = inputs.filter(
        pl.col("op").is_in(_ELEMENTWISE) | ((pl.col("place") == 0) & second.is_not_null()) | (pl.col("place") == second)
    )
    # An input without a spec arrives as its producer left it.
    operands = inputs.join(specs.select("conf", "node").unique(), on="node").join(
        specs, on=["conf", "node", "key"], how="left"
    )
    inherited = produced(models, specs).unique(["conf", "key"], keep="first").select("conf", "key", before="spec")
    operands = operands.join(inherited, on=["conf", "key"], how="left").with_columns(spec=pl.coalesce("spec", "before"))
    operands = operands.drop_nulls("spec").sort("node", "conf", "place")
    operands = operands.filter(geometry.shapes.has_rank[operands["spec"].to_numpy()]).filter(
        pl.len().over("node", "conf") > 1
    )
    nodes = operands.group_by("node", "conf", maintain_order=True).agg(pl.col("op").first(), count=pl.len())
    node, offsets, spec = nodes["node"].to_numpy(), offsets_of(nodes["count"].to_numpy()), operands["spec"].to_numpy()

    # Of a shape only the axes of length 1 matter, so most nodes are alike, and need one look.
    shapes = geometry.shapes.take(spec)
    forms = distinct_rows(
        shapes.with_dims((shapes.dims.values == 1).astype(np.int64)).as_bytes(),
        geometry.layouts.fingerprints(geometry.layout[spec]),
    )[1]
    is_product = nodes["op"].is_in(list(_SECOND_FACTOR)).to_numpy()
    flips = np.column_stack([graphs.integer_attribute(name)[node] != 0 for name in ("transA", "transB")])
    firsts, sets = distinct_rows(Payloads._trusted(forms.view(np.uint8), 8 * offsets), is_product + flips @ [2, 4])
    verdicts = [
        _verdict(
            [
                _operand(geometry, row, place, is_product[first], flips[first])
                for place, row in enumerate(spec[offsets[first] : offsets[first + 1]])
            ]
        )
        for first in firsts
    ]
    is_wrong = np.array([wrong for wrong, _ in verdicts], bool)[sets]
    texts = np.array([text for _, text in verdicts], str)[sets]
    problems = Problems()
    problems.add("matmul-mismatch", is_wrong & is_product, "{text}", text=texts)
    problems.add("elementwise-mismatch", is_wrong & ~is_product, "{text}", text=texts)
    problems.add("replicated-operand", ~is_wrong & (texts != ""), "{text}", text=texts)
    places = models.configurations.select("file_id", "configuration")[nodes["conf"]]
    yield problems, places.with_columns(node=graphs.node_names.gather(node))


def _operand(geometry: Geometry, row: int, place: int, is_product: bool, flips: Array) -> _Operand:
    layouts, layout, dims = geometry.layouts, geometry.layout[row], geometry.shapes.dims[int(row)].tolist()
    axes = list(range(-len(dims), 0))
    if is_product and dims:
        own = [-2, _CONTRACTED] if place == 0 else [_CONTRACTED, -1]
        axes[-2:] = [_CONTRACTED] if len(dims) == 1 else own[::-1] if flips[place] else own
    holders = layouts.holders(np.array([layout]))
    position = layouts.coordinates(np.full(len(holders.cell), layout), holders.cell)
    cuts: dict[int, tuple[tuple[int, int], ...]] = {}
    columns: dict[str, Array] = {"partition": holders.partition}
    for cut in np.flatnonzero(layouts.is_cut[layout]):
        axis, shards = axes[layouts.axis[layout, cut]], int(layouts.shards[layout, cut])
        cuts[axis] = (*cuts.get(axis, ()), (shards, int(layouts.size[layout, cut])))
        columns[str(axis)] = columns.get(str(axis), 0) * shards + position[:, cut]
    return _Operand(dict(zip(axes, dims, strict=True)), cuts, pl.DataFrame(columns))


def _verdict(operands: list[_Operand]) -> tuple[bool, str]:
    """Whether the operands are incompatible, and what there is to say."""
    note, cells = "", 1
    for axis in dict.fromkeys(axis for operand in operands for axis in operand.cuts):
        name = "the contracted axis" if axis == _CONTRACTED else f"axis {axis}"
        sizes = [operand.sizes.get(axis, 1) for operand in operands]
        cuts = {operand.cuts[axis] for operand in operands if axis in operand.cuts}
        if any(size == 1 and axis in operand.cuts for size, operand in zip(sizes, operands, strict=True)) and set(
            sizes
        ) != {1}:
            return True, f"an input is cut along {name}, where it is broadcast; copy it to the devices instead"
        if len(cuts) > 1:
            return True, f"the inputs cut {name} differently; give them the same shards"
        if any(size != 1 and axis not in operand.cuts for size, operand in zip(sizes, operands, strict=True)):
            note = f"only some inputs are cut along {name}; that moves no data, but a strict backend may want all cut"
        cells *= math.prod(shards for shards, _ in cuts.pop())
    table = operands[0].holders
    for operand in operands[1:]:
        if len(table) * operand.holders["partition"].unique_counts().to_numpy().max() > _MOST_PAIRS:
            return False, note
        table = table.join(operand.holders, on=[name for name in table.columns if name in operand.holders.columns])
    grid = table.drop("partition")
    missing = cells - (grid.n_unique() if grid.width and len(table) else min(len(table), 1))
    if missing:
        return (
            True,
            f"for {missing} of {cells} cells no device holds all inputs; put matching shards on the same devices",
        )
    return False, note
