"""The collectives of HLO modules."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array
from shardwire.columns.inner import as_ragged, max_by_list, sum_by_list, take
from shardwire.formats.declarations import Table
from shardwire.formats.sections import Block, Excerpt, Line, Listing, total_size
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.shapes import bits_of, dims_of, is_tuple, leaves_of
from shardwire.frames import UNKNOWN, as_array, as_series, as_text, text_column
from shardwire.sharding.sizes import in_bytes, pick, product_by_list

_COLLECTIVES = (
    "all-gather all-reduce all-to-all collective-broadcast collective-permute ragged-all-to-all reduce-scatter"
)
_OPCODES = [name + ending for name in _COLLECTIVES.split() for ending in ("", "-start")]


def _collectives(models: HloModels) -> pl.DataFrame:
    """An asynchronous pair counts at its start. One wrapped in `async-start` counts in the wrapped computation."""
    rows = np.flatnonzero(models.modules.instructions["opcode"].isin(_OPCODES))
    found, file = take(models.modules.instructions, rows), models.modules.module_of(rows)
    opcode, op_name = found["opcode"], as_text(found["metadata"]["op_name"])
    everyone = as_array(models.overview["num_devices"])[file]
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
    def longest(groups: Ragged[Records]) -> Array:
        sizes: Array = max_by_list(groups.values.lists("replica_ids").lengths, groups.offsets)
        return sizes

    over_mesh = found["mesh_axes_replica_group_list"]
    mesh_axes, references = over_mesh["mesh"].lists("axes"), over_mesh.lists("axes")
    axis_sizes = as_ragged(mesh_axes.values["size"], mesh_axes.offsets)
    whole = pick(axis_sizes, references.parents, references.values["mesh_axis_index"])
    sizes = np.where(references.values.present("sub_axis_info"), references.values["sub_axis_info"]["size"], whole)
    listed = np.maximum(
        longest(found.lists("replica_groups")), longest(found["collective_device_list"].lists("replica_groups"))
    )
    group_sizes: Array = np.select(
        [found.present("mesh_axes_replica_group_list"), found.present("iota_collective_device_list"), listed > 0],
        [
            product_by_list(sizes, references.offsets),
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
    rough = sum_by_list(np.where(sizes < 0, np.inf, sizes), leaves.offsets)
    return as_series(np.where(rough < 2.0**63, sum_by_list(sizes, leaves.offsets), UNKNOWN))


def _report(excerpt: Excerpt) -> Iterator[Block]:
    kinds = excerpt.rows("collectives").group_by("opcode").agg("result_bytes", "group_size").sort("opcode")
    rows = [
        [opcode, f"{len(sizes):,}", total_size(sizes), ", ".join(map(str, sorted(set(filter(None, groups)))))]
        for opcode, sizes, groups in kinds.rows()
    ]
    yield Listing(["Collectives", "count", "results", "group sizes"], rows, numbers=[1, 2])
    if rows:
        yield Line("    an asynchronous pair counts once, and so does a loop body", is_dim=True)


COLLECTIVES = Table(
    name="collectives",
    doc="HLO's collectives. An asynchronous pair counts once, and so does one in a loop's body.",
    columns={
        **dict.fromkeys(["node", "opcode", "op_name"], pl.String),
        **dict.fromkeys(["group_size", "result_bytes"], pl.Int64),
    },
    query=_collectives,
    report=_report,
)
