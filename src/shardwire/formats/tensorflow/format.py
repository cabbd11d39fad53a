"""TensorFlow's clustering, declared."""

from collections.abc import Callable

import polars as pl

from shardwire.formats.declarations import Format
from shardwire.formats.tensorflow.checks import check_clusters, check_files, check_graphs
from shardwire.formats.tensorflow.clusters import CLUSTERING, CLUSTERS
from shardwire.formats.tensorflow.encodings import ACTIVITY, LOG, SUMMARY
from shardwire.formats.tensorflow.reader import read_clusters
from shardwire.formats.tensorflow.rules import ClusterRule
from shardwire.text import counted


def _summarize(table: Callable[[str], pl.DataFrame]) -> str:
    graphs = table("clustering")
    return f"TensorFlow: {counted(int(graphs['clusters'].sum()), 'cluster')} in {counted(len(graphs), 'graph')}"


TENSORFLOW = Format(
    kind="clusters",
    title="TensorFlow clustering",
    phrase="a TensorFlow clustering result",
    encodings=[SUMMARY, ACTIVITY, LOG],
    read=read_clusters,
    tables=[CLUSTERS, CLUSTERING],
    rules=ClusterRule,
    checks=[check_files, check_graphs, check_clusters],
    summarize=_summarize,
)
