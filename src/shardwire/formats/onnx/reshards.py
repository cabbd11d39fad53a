"""The edges whose two ends place a tensor differently, and how much must move between them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_values
from shardwire.formats.declarations import Table
from shardwire.formats.onnx.flow import specs_of
from shardwire.formats.onnx.reader import OnnxModels
from shardwire.formats.sections import Block, Excerpt, Listing, largest, total_size
from shardwire.frames import as_text, row_numbers, total
from shardwire.sharding.geometry import Geometry, Shards
from shardwire.sharding.sizes import in_bytes, product_by_list
from shardwire.text import byte_size

_MAX_SLICE_PAIRS = 1 << 22


def _reshards(models: OnnxModels) -> pl.DataFrame:
    graphs, geometry = models.graphs, models.applied_geometry
    consumed, produced = specs_of(models, graphs.inputs), specs_of(models, graphs.outputs)
    edges = consumed.join(produced, on=["configuration_id", "value"], suffix="_before", maintain_order="left")
    fingerprint = geometry.shardings.fingerprints(geometry.sharding)
    edges = edges.filter(fingerprint[edges["spec"].to_numpy()] != fingerprint[edges["spec_before"].to_numpy()])

    before, after = edges["spec_before"].to_numpy(), edges["spec"].to_numpy()
    firsts, edge_class = distinct_values(geometry.sharding[before], geometry.sharding[after], geometry.bits[after])
    moved_bytes = _moved_bytes(geometry.take(before[firsts]), geometry.take(after[firsts]))
    return models.configurations.select("file_id", "configuration")[edges["configuration_id"]].with_columns(
        tensor=as_text(graphs.names(edges["value"].to_numpy())),
        producer=graphs.node_names.gather(edges["node_before"]),
        consumer=graphs.node_names.gather(edges["node"]),
        moved_bytes=moved_bytes.gather(edge_class),
    )


def _moved_bytes(before: Geometry, after: Geometry) -> pl.Series:
    """Summed over devices: what each needs afterwards and did not hold before."""
    # Every slice of one shard is held against every slice of the other, and fused axes can make very many.
    slice_pairs = before.most_slices * after.most_slices
    is_affordable = (slice_pairs == 1) | (slice_pairs * after.shard_count <= _MAX_SLICE_PAIRS)
    edges = np.flatnonzero((before.shard_bytes >= 0) & (after.shard_bytes >= 0) & is_affordable)
    held, needed = before.shards(edges), after.shards(edges)

    # By pair of a needed shard and one that the same partition held.
    pairs = _by_partition(needed).join(_by_partition(held), on=["edge", "partition"], suffix="_before")
    old, new = pairs["shard_before"].to_numpy(), pairs["shard"].to_numpy()
    shared = _shared_elements(before, held.take(old), after, needed.take(new))

    # By needed shard.
    missing = after.elements_of(needed.tensor, needed.high - needed.low)
    np.subtract.at(missing, new, shared)
    moved = pl.DataFrame({"edge": needed.tensor, "bytes": in_bytes(missing, after.bits[needed.tensor])})

    by_edge = moved.group_by("edge").agg(total("bytes"))
    every_edge = pl.DataFrame({"edge": np.arange(len(after))})
    return every_edge.join(by_edge, on="edge", how="left", maintain_order="left")["bytes"].cast(pl.Int64, strict=False)


def _by_partition(shards: Shards) -> pl.DataFrame:
    return pl.DataFrame({"edge": shards.tensor, "partition": shards.partition}).with_columns(shard=row_numbers())


def _shared_elements(one: Geometry, ones: Shards, other: Geometry, others: Shards) -> Array:
    """For pairs of shards of one tensor."""
    left, right = one.slices(ones), other.slices(others)
    sides = (pl.DataFrame({"pair": side.shard}).with_columns(slice=row_numbers()) for side in (left, right))
    crossed = next(sides).join(next(sides), on="pair")
    left_slice, right_slice = crossed["slice"].to_numpy(), crossed["slice_right"].to_numpy()

    # By axis of each two slices.
    left_start = left.start.take(left_slice).dims
    start = np.maximum(left_start.values, right.start.take(right_slice).dims.values)
    stop = np.minimum(left.stop.take(left_slice).dims.values, right.stop.take(right_slice).dims.values)
    overlap = product_by_list(np.maximum(stop - start, 0), left_start.offsets)

    shared = np.zeros(len(ones.tensor), np.int64)
    np.add.at(shared, crossed["pair"].to_numpy(), overlap)
    return shared


def _report(excerpt: Excerpt) -> Iterator[Block]:
    reshards = excerpt.rows("reshards")
    shown = largest(reshards, "moved_bytes", excerpt.top).select("tensor", "moved_bytes", "producer", "consumer")
    rows = [[tensor, byte_size(size), f"{start} -> {end}"] for tensor, size, start, end in shown.rows()]
    title = f"Reshards: {len(reshards):,}, {total_size(reshards['moved_bytes'].to_list())}"
    yield Listing([title, "moved", "edge"], rows, numbers=[1])


RESHARDS = Table(
    name="reshards",
    doc="ONNX edges whose producer and consumer place the tensor differently.",
    columns={**dict.fromkeys(["configuration", "tensor", "producer", "consumer"], pl.String), "moved_bytes": pl.Int64},
    query=_reshards,
    report=_report,
)
