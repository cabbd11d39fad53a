"""TensorFlow's clusters, and the invariants that its summaries obey."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.placement.problems import Problems
from shardwire.sources.cluster_log import INTERLEAVED
from shardwire.sources.clusters import ClusterModels
from shardwire.sources.names import text_column


def _histogram(lists: Ragged[Records], sizes: Array) -> pl.Series:
    """Null where there are nodes but no ops: a log at level 2 leaves them out."""
    entries = pa.StructArray.from_arrays(
        [text_column(lists.values, "op").to_arrow(), lists.values["count"]], ["op", "count"]
    )
    is_missing = pa.array((lists.lengths == 0) & (sizes > 0))
    return pl.Series(pa.LargeListArray.from_arrays(lists.offsets, entries, mask=is_missing))


def clusters(models: ClusterModels) -> pl.DataFrame:
    lists = models.summaries.lists("clusters")
    summary, found = lists.parents, lists.values
    columns = {"file_id": models.file_id[summary], "graph": models.graph[summary], "name": text_column(found, "name")}
    return pl.DataFrame(
        {**columns, "size": found["size"], "op_histogram": _histogram(found.lists("op_histogram"), found["size"])}
    )


def clustering(models: ClusterModels) -> pl.DataFrame:
    summaries, left = models.summaries, models.summaries["unclustered_node_count"]
    columns = {
        "file_id": models.file_id,
        "graph": models.graph,
        "clusters": summaries.lists("clusters").lengths,
        "clustered_nodes": summaries["clustered_node_count"],
        "unclustered_nodes": left,
        "unclustered_op_histogram": _histogram(summaries.lists("unclustered_op_histogram"), left),
    }
    return pl.DataFrame(columns)


def check(models: ClusterModels) -> Iterator[tuple[Problems, pl.DataFrame]]:
    summaries, lists = models.summaries, models.summaries.lists("clusters")
    found, stated = lists.values, summaries["clustered_node_count"]
    of_graphs, of_clusters = Problems(), Problems()
    actual = Ragged._trusted(found["size"], lists.offsets).sum()
    message = "the clusters hold {actual} nodes, but the summary says {stated}; it is cut or edited, so write it again"
    of_graphs.add("cluster-total", actual != stated, message, actual=actual, stated=stated)
    is_again = is_repeat(lists.parents, distinct_rows(found["name"])[1])
    of_clusters.add("cluster-name-repeated", is_again, "another cluster of the graph has this name; rename one")
    of_clusters.add("cluster-size", found["size"] < 1, "the cluster has {size} nodes; remove it", size=found["size"])
    for problems, rule, histograms, sizes in [
        (
            of_graphs,
            "unclustered-total",
            summaries.lists("unclustered_op_histogram"),
            summaries["unclustered_node_count"],
        ),
        (of_clusters, "cluster-size", found.lists("op_histogram"), found["size"]),
    ]:
        owner, counts, op = histograms.parents, histograms.values["count"], text_column(histograms.values, "op")
        actual = Ragged._trusted(counts, histograms.offsets).sum()
        is_wrong = (actual != sizes) & ((histograms.lengths > 0) | (not models.is_log))
        message = "the histogram counts {actual} nodes, but there are {stated}; it is cut or edited, so write it again"
        problems.add(rule, is_wrong, message, actual=actual, stated=sizes)
        problems.add("op-count", counts < 1, "{op} has a count of {count}; remove it", owner, op=op, count=counts)
        is_again = is_repeat(owner, distinct_rows(histograms.values["op"])[1])
        problems.add("op-repeated", is_again, "{op} is in the histogram twice; add its counts up", owner, op=op)
    of_files = Problems()
    mixed = np.array([file.mixed_blocks for file in models.files])
    of_files.add("log-interleaved", mixed > 0, "{count} blocks are left out: " + INTERLEAVED, count=mixed)
    yield of_files, pl.DataFrame({"file_id": np.arange(len(mixed))})
    graph = "graph " + pl.col("graph").cast(pl.String)
    yield of_graphs, clustering(models).select("file_id", node=graph)
    yield of_clusters, clusters(models).select("file_id", node=graph + ": " + pl.col("name"))
