"""Reads TensorFlow's clustering results, from binary summaries and from the log of `mark_for_compilation_pass`."""

import io
import json
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from shardwire.batch.core import Batch
from shardwire.batch.functions import encode
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.sources import kinds
from shardwire.sources.finding import ModelFile
from shardwire.sources.loading import Group
from shardwire.sources.models import Models
from shardwire.sources.names import path_text

_CHUNK = 1 << 22
_LOGGER = "mark_for_compilation_pass"
_HEADER = "Clustering info for graph of size"
_COUNT = r"\d{1,9}"
_SHARE = rf"\s*/\s*{_COUNT}\s*\("
_LINE = "|".join(
    [
        rf"{_HEADER}\s+(?P<size>{_COUNT})",
        rf"Built\s+(?P<built>{_COUNT})\s+clusters,\s+size\s+(?P<clustered>{_COUNT}){_SHARE}",
        rf"Unclustered\s+nodes:\s+(?P<unclustered>{_COUNT}){_SHARE}",
        rf"(?P<op>[^\s\]]+):\s+(?P<count>{_COUNT})\s+instances",
        rf"(?P<name>[^\s\]]+)\s+(?P<nodes>{_COUNT}){_SHARE}",
    ]
).replace(" ", r"\s+")


@dataclass
class ClusterModels(Models):
    summaries: Records
    file_id: Array  # by summary
    graph: Array
    is_log: bool


def read_clusters(group: Group) -> ClusterModels:
    batch: Batch = group.batch["summary"] if group.format is kinds.ACTIVITY else group.batch
    _, firsts, file_id = np.unique([file.number for file in group.files], return_index=True, return_inverse=True)
    files = [group.files[row] for row in firsts]
    summary = pl.DataFrame({"module": [path_text(file.relative_path) for file in files]})
    graph = positions_in_lists(offsets_of(np.bincount(file_id)))
    return ClusterModels(files, summary, batch._records, file_id, graph, group.format is kinds.LOG)


def _log_lines(stream: IO[bytes]) -> pl.DataFrame | None:
    """The lines of the clustering blocks, whatever stands before them."""
    encoding = json.detect_encoding(stream.read(4))  # PowerShell redirects in UTF-16.
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, "replace")
    tables: list[pl.DataFrame] = []
    rest = ""
    while chunk := text.read(_CHUNK) or (rest and "\n"):
        whole, _, rest = (rest[-_CHUNK:] + chunk).rpartition("\n")
        if tables or "Clustering" in whole:
            lines = pl.DataFrame({"line": whole.split("\n")}).with_columns(
                pl.col("line").str.replace_all(r"\x1b\[[\d;]*m", "")
            )
            parsed = lines.filter(pl.col("line").str.contains_any(["Clustering", "/", "instances"])).select(
                pl.col("line").str.extract_groups(_LINE).struct.unnest(),
                is_own=pl.col("line").str.contains(_LOGGER, literal=True),
                thread=pl.col("line").str.extract(rf"(\d+)\s+\S*{_LOGGER}"),
            )
            tables.append(parsed.filter(pl.any_horizontal(pl.exclude("is_own", "thread").is_not_null())))
    text.detach()
    return pl.concat(tables) if tables else None


def summaries_in_log(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    """A serialized summary for each block."""
    lines = _log_lines(stream)
    if lines is None or lines["size"].is_null().all():
        return []
    if lines.filter(pl.col("size").is_not_null())["is_own"].all():  # Other loggers may write similar lines.
        lines = lines.filter("is_own")
    lines = lines.with_columns(pl.exclude("op", "name", "is_own", "thread").cast(pl.Int32)).with_row_index()

    def since(starts: pl.Expr) -> pl.Expr:
        return pl.when(starts.is_not_null()).then("index").forward_fill().over("thread")

    lines = lines.with_columns(block=since(pl.col("size")), part=since(pl.coalesce("size", "nodes", "unclustered")))
    histograms = lines.filter(pl.col("op").is_not_null()).group_by("part").agg(op_histogram=pl.struct("op", "count"))
    lines = lines.drop_nulls("block").join(
        histograms, left_on="index", right_on="part", how="left", maintain_order="left"
    )
    blocks = lines.group_by("block", maintain_order=True).agg(
        pl.col("size", "clustered", "unclustered").drop_nulls().first(),
        clusters=pl.struct("name", pl.col("nodes").alias("size"), "op_histogram").filter(pl.col("name").is_not_null()),
        unclustered_op_histogram=pl.col("op_histogram").filter(pl.col("unclustered").is_not_null()).first(),
    )
    if (cut := blocks["clustered"].null_count()) == len(blocks):
        raise kinds.UnreadableError("the log ends right after the heading of its only clustering block")
    if cut:
        file.detail = f"{cut} of {len(blocks)} clustering blocks end right after their heading, and are left out"
    table = blocks.drop_nulls("clustered").select(
        "clusters",
        "unclustered_op_histogram",
        clustered_node_count="clustered",
        unclustered_node_count=pl.coalesce("unclustered", pl.col("size") - pl.col("clustered")),
    )
    return encode(Batch.from_arrow(XlaAutoClusteringSummary, table)).to_list()
