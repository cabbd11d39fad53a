"""The tables of clusters and of graphs."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array
from shardwire.columns.to_arrow import arrow_lists
from shardwire.formats.declarations import Table
from shardwire.formats.models import once
from shardwire.formats.sections import Block, Excerpt, Line, Listing, largest
from shardwire.formats.tensorflow.reader import ClusterModels
from shardwire.frames import text_column
from shardwire.text import counted

_HISTOGRAM = pl.List(pl.Struct({"op": pl.String, "count": pl.Int64}))
_PLUMBING_OPS = ["NoOp", "_Arg", "_Retval", "_DeviceArg"]
_SHOWN_OPS = 3


def _histogram(lists: Ragged[Records], sizes: Array) -> pl.Series:
    """Null where there are nodes but no ops: a log at level 2 leaves them out."""
    entries = pa.StructArray.from_arrays(
        [text_column(lists.values, "op").to_arrow(), lists.values["count"]], ["op", "count"]
    )
    is_missing = (lists.lengths == 0) & (sizes > 0)
    return pl.Series(arrow_lists(lists.offsets, entries, ~is_missing))


@once
def clusters(models: ClusterModels) -> pl.DataFrame:
    lists = models.summaries.lists("clusters")
    summary, found = lists.parents, lists.values
    columns = {"file_id": models.file_id[summary], "graph": models.graph[summary], "name": text_column(found, "name")}
    return pl.DataFrame(
        {**columns, "size": found["size"], "op_histogram": _histogram(found.lists("op_histogram"), found["size"])}
    )


@once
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


def _commonest(histogram: list[dict[str, Any]] | None) -> str:
    ranked = sorted(histogram or [], key=lambda entry: -entry["count"])
    words = [f"{entry['op']} {entry['count']:,}" for entry in ranked[:_SHOWN_OPS]]
    return ", ".join([*words, "…"] if len(ranked) > _SHOWN_OPS else words)


def _report(excerpt: Excerpt) -> Iterator[Block]:
    graphs, found = excerpt.rows("clustering"), excerpt.rows("clusters")
    inside, outside = int(graphs["clustered_nodes"].sum()), int(graphs["unclustered_nodes"].sum())
    coverage = f"{inside:,} of {inside + outside:,} nodes ({inside / (inside + outside or 1):.0%})"
    yield Line()
    yield Line(
        f"  Coverage: {coverage} in {counted(len(found), 'cluster')}, over {counted(len(graphs), 'graph')}",
        is_bold=True,
    )
    entries = graphs["unclustered_op_histogram"].explode(empty_as_null=False).drop_nulls().struct.unnest()
    if len(entries):
        left = entries.filter(~pl.col("op").is_in(_PLUMBING_OPS)).group_by("op").sum().sort("op")
        yield Line(f"    {inside / (inside + int(left['count'].sum()) or 1):.0%} without arguments, results and no-ops")
        yield Line(f"    unclustered: {_commonest(left.to_dicts()) or 'nothing else'}")
    shown = largest(found, "size", excerpt.top).select("name", "graph", "size", "op_histogram")
    rows = [[name, str(graph), f"{size:,}", _commonest(ops)] for name, graph, size, ops in shown.rows()]
    yield Listing(["Largest clusters", "graph", "nodes", "commonest ops"], rows, numbers=[1, 2])


CLUSTERS = Table(
    name="clusters",
    doc="TensorFlow's XLA clusters.",
    columns={"graph": pl.Int64, "name": pl.String, "size": pl.Int64, "op_histogram": _HISTOGRAM},
    query=clusters,
    report=_report,
)
CLUSTERING = Table(
    name="clustering",
    doc="A row for each TensorFlow graph: how much of it is clustered.",
    columns={
        **dict.fromkeys(["graph", "clusters", "clustered_nodes", "unclustered_nodes"], pl.Int64),
        "unclustered_op_histogram": _HISTOGRAM,
    },
    query=clustering,
)
