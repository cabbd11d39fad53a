"""How data moves through an ONNX graph: between layouts, and between pipeline stages."""

import numpy as np
import polars as pl

from shardwire.analysis.memory import total
from shardwire.columns import Ragged
from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_values
from shardwire.placement.geometry import Geometry, Pieces
from shardwire.placement.sizes import as_series, in_bytes, products
from shardwire.sources.dtypes import ONNX_TYPES
from shardwire.sources.models import NO_CONFIGURATION, WEIGHT
from shardwire.sources.names import as_text
from shardwire.sources.onnx_reader import OnnxModels

_MAX_BOX_PAIRS = 1 << 22


def ends(models: OnnxModels, lists: Ragged[Array]) -> pl.DataFrame:
    """`node`, `key` and `place` of the nodes' inputs or outputs. An omitted one has an empty name."""
    table = pl.DataFrame({"node": lists.parents, "key": lists.values}).with_columns(
        place=pl.int_range(pl.len()).over("node")
    )
    return table.filter(models.graphs.names(lists.values).lengths > 0)


def usable_specs(models: OnnxModels) -> pl.DataFrame:
    """`conf`, `node`, `key` and `spec`: the first valid spec that each node has for a tensor."""
    graphs = models.graphs
    table = pl.DataFrame({"conf": models.spec_conf, "node": graphs.spec_node, "key": graphs.spec_key})
    table = table.with_columns(spec=pl.int_range(pl.len())).filter(models.is_usable)
    return table.unique(["conf", "node", "key"], keep="first", maintain_order=True)


def produced(models: OnnxModels, specs: pl.DataFrame) -> pl.DataFrame:
    """Those of `specs` that are for an output of their node."""
    return specs.join(ends(models, models.graphs.outputs), on=["node", "key"], how="semi", maintain_order="left")


def reshards(models: OnnxModels) -> pl.DataFrame:
    graphs, geometry, specs = models.graphs, models.spec_geometry, usable_specs(models)
    consumed = specs.join(ends(models, graphs.inputs), on=["node", "key"], how="semi", maintain_order="left")
    edges = consumed.join(produced(models, specs), on=["conf", "key"], suffix="_before", maintain_order="left")
    prints = geometry.layouts.fingerprints(geometry.layout)
    edges = edges.filter(prints[edges["spec"].to_numpy()] != prints[edges["spec_before"].to_numpy()])
    before, after = edges["spec_before"].to_numpy(), edges["spec"].to_numpy()
    firsts, sets = distinct_values(geometry.layout[before], geometry.layout[after], geometry.bits[after])
    return models.configurations.select("file_id", "configuration")[edges["conf"]].with_columns(
        tensor=as_text(graphs.names(edges["key"].to_numpy())),
        producer=graphs.node_names.gather(edges["node_before"]),
        consumer=graphs.node_names.gather(edges["node"]),
        moved_bytes=_moved_bytes(geometry.take(before[firsts]), geometry.take(after[firsts])).gather(sets),
    )


def _moved_bytes(before: Geometry, after: Geometry) -> pl.Series:
    """Summed over devices: what each needs afterwards and did not hold before."""
    is_known = (before.shard_bytes >= 0) & (after.shard_bytes >= 0)
    # Every box of one piece is held against every box of the other, and fused axes can make very many.
    boxes = before.most_ranges * after.most_ranges
    is_known &= (boxes == 1) | (boxes * after.layouts.holder_count[after.layout] <= _MAX_BOX_PAIRS)
    rows = np.flatnonzero(is_known)
    pieces = [side.pieces(rows) for side in (before, after)]
    had, needs = (
        pl.DataFrame({"edge": found.tensor, "partition": found.partition}).with_row_index("piece") for found in pieces
    )
    pairs = needs.join(had, on=["edge", "partition"], suffix="_before")
    old, new = pairs["piece_before"].to_numpy().astype(np.int64), pairs["piece"].to_numpy().astype(np.int64)
    kept = np.zeros(len(needs), np.int64)
    np.add.at(kept, new, _shared_elements(before, pieces[0].take(old), after, pieces[1].take(new)))
    edge = pieces[1].tensor
    missing = after.elements_of(edge, pieces[1].high - pieces[1].low) - kept
    moved = needs.with_columns(bytes=in_bytes(missing, after.bits[edge])).group_by("edge").agg(total("bytes"))
    every = pl.DataFrame({"edge": np.arange(len(is_known))})
    return every.join(moved, on="edge", how="left", maintain_order="left")["bytes"].cast(pl.Int64, strict=False)


def _shared_elements(one: Geometry, ones: Pieces, other: Geometry, others: Pieces) -> Array:
    """For pairs of pieces of one tensor."""
    sides = one.ranges(ones), other.ranges(others)
    left, right = (pl.DataFrame({"pair": side.piece}).with_columns(box=pl.int_range(pl.len())) for side in sides)
    boxes = left.join(right, on="pair")
    rows = boxes["box"].to_numpy(), boxes["box_right"].to_numpy()
    starts = [side.start.take(chosen).dims for side, chosen in zip(sides, rows, strict=True)]
    stops = [side.stop.take(chosen).dims.values for side, chosen in zip(sides, rows, strict=True)]
    extents = np.maximum(np.minimum(*stops) - np.maximum(starts[0].values, starts[1].values), 0)
    shared = np.zeros(len(ones.tensor), np.int64)
    np.add.at(shared, boxes["pair"].to_numpy(), products(Ragged._trusted(extents, starts[0].offsets)))
    return shared


def staged_nodes(models: OnnxModels) -> pl.DataFrame:
    """`conf`, `node`, `pipeline_stage` and `entry`, for the nodes that have a stage."""
    entries = models.graphs.entries.values
    table = pl.DataFrame(
        {"conf": models.entry_conf, "node": models.graphs.entry_node, "pipeline_stage": entries["pipeline_stage"]}
    )
    has_stage = entries.present("pipeline_stage") & (models.entry_conf != NO_CONFIGURATION)
    table = table.with_columns(entry=pl.int_range(pl.len())).filter(has_stage)
    return table.unique(["conf", "node"], keep="first", maintain_order=True)


def _weights_read(models: OnnxModels, nodes: pl.DataFrame) -> pl.DataFrame:
    """A call without a stage leaves a weight to those of the function's nodes that have one."""
    graphs = models.graphs
    inputs = ends(models, graphs.inputs).select("node", "key")
    passed = inputs.rename({"key": "formal"}).join(models.calls.passed, on="formal").select("node", "key")
    direct, within = (
        nodes.join(reads.filter(graphs.role[reads["key"].to_numpy()] == WEIGHT), on="node")
        for reads in (inputs, passed)
    )
    within = within.drop_nulls("pipeline_stage")
    is_open_call = pl.col("pipeline_stage").is_null() & pl.col("node").is_in(pl.Series(models.calls.nodes).implode())
    open_calls = direct.filter(is_open_call).join(within, on=["conf", "key"], how="anti")
    return pl.concat([direct.filter(~is_open_call), open_calls, within])


def stages(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    configurations = models.configurations.with_columns(conf=pl.int_range(pl.len())).drop_nulls("configuration")
    nodes = pl.DataFrame({"file_id": graphs.node_file, "node": np.arange(len(graphs.node_file))})
    nodes = (
        configurations.select("file_id", "conf")
        .join(nodes, on="file_id")
        .join(staged_nodes(models), on=["conf", "node"], how="left")
    )
    reads = _weights_read(models, nodes)
    keys = reads["key"].to_numpy()
    sizes = in_bytes(graphs.shapes(keys).elements, ONNX_TYPES.bits(graphs.elem_type[keys]))
    stage = ["conf", "pipeline_stage"]
    weights = reads.with_columns(bytes=as_series(sizes)).unique([*stage, "key"])
    weights = weights.group_by(stage).agg(total("bytes"), is_unknown=pl.col("bytes").has_nulls())
    table = nodes.group_by(stage).agg(nodes=pl.len()).join(weights, on=stage, how="left", nulls_equal=True)
    size = pl.when(~pl.col("is_unknown").fill_null(False)).then(
        pl.col("bytes").fill_null(0).cast(pl.Int64, strict=False)
    )
    return table.with_columns(weight_bytes=size).join(configurations, on="conf").sort(stage, nulls_last=True)
