"""What only HLO modules have: split configs and collectives."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.placement.onnx_devices import is_repeat
from shardwire.placement.rules import Problems
from shardwire.placement.sizes import UNKNOWN, Shapes, as_series, in_bytes, products
from shardwire.sources.hlo_reader import HloModels
from shardwire.sources.hlo_shapes import bits_of, dims_of, is_tuple, leaves_of
from shardwire.sources.names import as_text, text_column

_COLLECTIVES = (
    "all-gather all-reduce all-to-all collective-broadcast collective-permute ragged-all-to-all reduce-scatter"
)
_OPCODES = [name + ending for name in _COLLECTIVES.split() for ending in ("", "-start")]


def _file_of(models: HloModels, instructions: Array) -> Array:
    return np.searchsorted(models.instructions.offsets, instructions, "right") - 1


def _pick(lists: Ragged[Array], rows: Array, places: Array) -> Array:
    """`lists[row][place]`, or UNKNOWN where there is no such place."""
    exists = (places >= 0) & (places < lists.lengths[rows])
    picked: Array = np.append(lists.values, UNKNOWN)[np.where(exists, lists.offsets[rows] + places, -1)]
    return picked


def _has_splits(shapes: Records) -> bool:
    nested = "tuple_shapes" in shapes.columns and _has_splits(shapes.lists("tuple_shapes").values)
    return nested or "split_configs" in shapes.lists("layout").values.columns


class Splits(NamedTuple):
    table: pl.DataFrame
    problems: Problems

    @classmethod
    def of(cls, models: HloModels) -> "Splits":
        shapes = models.instructions.values.lists("shape")
        leaves = leaves_of(shapes.values if _has_splits(shapes.values) else shapes.values._take(slice(0, 0)))
        layouts, dims = leaves.values["layout"], dims_of(leaves.values).dims
        configs = layouts.lists("split_configs")
        leaf, dimension, indices = configs.parents, configs.values["dimension"], configs.values.lists("split_indices")
        instruction = np.searchsorted(shapes.offsets, leaves.parents[leaf], "right") - 1
        rank = dims.lengths[leaf]
        exists = (dimension >= 0) & (dimension < rank)
        order = layouts.lists("minor_to_major")
        axis = np.where(order.lengths[leaf] > 0, _pick(order, leaf, rank - 1 - dimension), dimension)
        axis = np.where(exists & (axis < rank), axis, UNKNOWN)
        length = _pick(dims, leaf, axis)

        stops = np.insert(indices.values, indices.offsets[1:], length)
        starts = np.insert(indices.values, indices.offsets[:-1], 0)
        offsets = offsets_of(indices.lengths + 1)
        config = np.repeat(np.arange(len(leaf)), indices.lengths + 1)
        is_open = (positions_in_lists(offsets) == indices.lengths[config]) & (length[config] < 0)
        is_wrong = ((stops <= starts) | (starts < 0)) & ~is_open & (indices.lengths[config] > 0)
        is_disordered = np.bincount(config[is_wrong], minlength=len(leaf)) > 0
        sizes = np.where(is_open | is_disordered[config], UNKNOWN, stops - starts)

        problems = Problems()
        message = (
            "the split config's dimension {dimension} does not exist in a shape of rank {rank}; name one that does"
        )
        problems.add("split-dimension", ~exists, message, dimension=dimension, rank=rank)
        message = "the split indices of dimension {dimension} must rise strictly, between 0 and its length {length}"
        problems.add("split-indices", is_disordered, message, dimension=dimension, length=as_series(length))
        message = "dimension {dimension} has two split configs; merge them"
        problems.add("split-repeated", is_repeat(leaf, dimension), message, dimension=dimension)
        columns = {
            "file_id": _file_of(models, instruction),
            "node": as_text(models.instructions.values["name"]._take(instruction)),
            "dimension": dimension,
            "axis": as_series(axis),
            "split_indices": pl.Series(pa.LargeListArray.from_arrays(indices.offsets, indices.values)),
            "sizes": Shapes.of(sizes, offsets).to_series(),
        }
        return cls(pl.DataFrame(columns), problems)


def splits(models: HloModels) -> pl.DataFrame:
    return Splits.of(models).table


def collectives(models: HloModels) -> pl.DataFrame:
    """An asynchronous pair counts at its start. One wrapped in `async-start` counts in the wrapped computation."""
    rows = np.flatnonzero(models.instructions.values["opcode"].isin(_OPCODES))
    found, file = models.instructions.values._take(rows), _file_of(models, rows)
    opcode, op_name = found["opcode"], as_text(found["metadata"]["op_name"])
    everyone = models.summary["num_devices"].fill_null(UNKNOWN).to_numpy()[file]
    is_permute = opcode.isin(["collective-permute", "collective-permute-start"])
    columns = {
        "file_id": file,
        "node": text_column(found, "name"),
        "opcode": as_text(opcode),
        "op_name": op_name.replace("", None),
        "group_size": as_series(np.where(is_permute, UNKNOWN, _group_sizes(found, everyone))),
        "result_bytes": _result_bytes(found["shape"], opcode.isin(set(_OPCODES[1::2]) - {"all-reduce-start"})),
    }
    return pl.DataFrame(columns)


def _group_sizes(found: Records, everyone: Array) -> Array:
    def largest(groups: Ragged[Records]) -> Array:
        sizes: Array = Ragged._trusted(groups.values.lists("replica_ids").lengths, groups.offsets).max().filled(0)
        return sizes

    over_mesh = found["mesh_axes_replica_group_list"]
    mesh_axes, references = over_mesh["mesh"].lists("axes"), over_mesh.lists("axes")
    axis_sizes = Ragged._trusted(mesh_axes.values["size"], mesh_axes.offsets)
    whole = _pick(axis_sizes, references.parents, references.values["mesh_axis_index"])
    sizes = np.where(references.values.present("sub_axis_info"), references.values["sub_axis_info"]["size"], whole)
    listed = np.maximum(
        largest(found.lists("replica_groups")), largest(found["collective_device_list"].lists("replica_groups"))
    )
    group_sizes: Array = np.select(
        [found.present("mesh_axes_replica_group_list"), found.present("iota_collective_device_list"), listed > 0],
        [
            products(Ragged._trusted(sizes, references.offsets)),
            found["iota_collective_device_list"]["num_devices_per_group"],
            listed,
        ],
        everyone,  # No groups means one group of all.
    )
    return group_sizes


def _result_bytes(shapes: Records, carries_operands: Array) -> pl.Series:
    """Most starts have a tuple of the operands, the result, and perhaps some context."""
    elements = shapes.lists("tuple_shapes")
    second = elements.offsets[:-1] + 1
    is_second = carries_operands & is_tuple(shapes) & (elements.lengths > 1)
    sizes = pl.concat([_total_bytes(shapes), _total_bytes(elements.values)])
    return sizes.gather(np.where(is_second, len(shapes) + second, np.arange(len(shapes))))


def _total_bytes(shapes: Records) -> pl.Series:
    leaves = leaves_of(shapes)
    sizes = in_bytes(dims_of(leaves.values).elements, bits_of(leaves.values))
    rough = Ragged._trusted(np.where(sizes < 0, np.inf, sizes), leaves.offsets).sum()
    return as_series(np.where(rough < 2.0**63, Ragged._trusted(sizes, leaves.offsets).sum(), UNKNOWN))
