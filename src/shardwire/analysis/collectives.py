"""The collectives of HLO modules."""

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, rows_holding
from shardwire.placement.sizes import UNKNOWN, as_series, in_bytes, pick, products
from shardwire.sources.hlo_reader import HloModels
from shardwire.sources.hlo_shapes import bits_of, dims_of, is_tuple, leaves_of
from shardwire.sources.names import as_text, text_column

_COLLECTIVES = (
    "all-gather all-reduce all-to-all collective-broadcast collective-permute ragged-all-to-all reduce-scatter"
)
_OPCODES = [name + ending for name in _COLLECTIVES.split() for ending in ("", "-start")]


def collectives(models: HloModels) -> pl.DataFrame:
    """An asynchronous pair counts at its start. One wrapped in `async-start` counts in the wrapped computation."""
    rows = np.flatnonzero(models.instructions.values["opcode"].isin(_OPCODES))
    found, file = models.instructions.values._take(rows), rows_holding(models.instructions.offsets, rows)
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
    whole = pick(axis_sizes, references.parents, references.values["mesh_axis_index"])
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
