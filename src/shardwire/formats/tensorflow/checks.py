"""The invariants that TensorFlow's own summaries obey."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.columns.inner import sum_by_list
from shardwire.formats.tensorflow.clusters import clustering, clusters
from shardwire.formats.tensorflow.log import INTERLEAVED, MIXED_BLOCKS
from shardwire.formats.tensorflow.reader import ClusterModels
from shardwire.formats.tensorflow.rules import ClusterRule
from shardwire.frames import text_column
from shardwire.sharding.problems import Problems

_ADVICE = "it is cut or edited, so write it again"
_GRAPH = "graph " + pl.col("graph").cast(pl.String)


def check_files(models: ClusterModels) -> Iterator[pl.DataFrame]:
    problems = Problems()
    mixed = np.array([file.notes.get(MIXED_BLOCKS, 0) for file in models.files])
    problems.add(ClusterRule.LOG_INTERLEAVED, mixed > 0, "{count} blocks are left out: " + INTERLEAVED, count=mixed)
    yield problems.at(pl.DataFrame({"file_id": np.arange(len(mixed))}))


def check_graphs(models: ClusterModels) -> Iterator[pl.DataFrame]:
    summaries, problems = models.summaries, Problems()
    lists = summaries.lists("clusters")
    actual, stated = sum_by_list(lists.values["size"], lists.offsets), summaries["clustered_node_count"]
    message = "the clusters hold {actual} nodes, but the summary says {stated}; " + _ADVICE
    problems.add(ClusterRule.CLUSTER_TOTAL, actual != stated, message, actual=actual, stated=stated)
    histograms, sizes = summaries.lists("unclustered_op_histogram"), summaries["unclustered_node_count"]
    _check_histograms(histograms, sizes, ClusterRule.UNCLUSTERED_TOTAL, models.is_log, problems)
    yield problems.at(clustering(models).select("file_id", node=_GRAPH))


def check_clusters(models: ClusterModels) -> Iterator[pl.DataFrame]:
    lists, problems = models.summaries.lists("clusters"), Problems()
    found, sizes = lists.values, lists.values["size"]
    _, name_class = distinct_rows(found["name"])
    message = "another cluster of the graph has this name; rename one"
    problems.add(ClusterRule.CLUSTER_NAME_REPEATED, is_repeat(lists.parents, name_class), message)
    problems.add(ClusterRule.CLUSTER_SIZE, sizes < 1, "the cluster has {size} nodes; remove it", size=sizes)
    _check_histograms(found.lists("op_histogram"), sizes, ClusterRule.CLUSTER_SIZE, models.is_log, problems)
    yield problems.at(clusters(models).select("file_id", node=_GRAPH + ": " + pl.col("name")))


def _check_histograms(
    histograms: Ragged[Records], sizes: Array, rule: ClusterRule, may_be_missing: bool, problems: Problems
) -> None:
    owner, counts, op = histograms.parents, histograms.values["count"], text_column(histograms.values, "op")
    actual = sum_by_list(counts, histograms.offsets)
    is_excused = (histograms.lengths == 0) & may_be_missing
    message = "the histogram counts {actual} nodes, but there are {stated}; " + _ADVICE
    problems.add(rule, (actual != sizes) & ~is_excused, message, actual=actual, stated=sizes)
    message = "{op} has a count of {count}; remove it"
    problems.add(ClusterRule.OP_COUNT, counts < 1, message, owner, op=op, count=counts)
    _, op_class = distinct_rows(histograms.values["op"])
    message = "{op} is in the histogram twice; add its counts up"
    problems.add(ClusterRule.OP_REPEATED, is_repeat(owner, op_class), message, owner, op=op)
