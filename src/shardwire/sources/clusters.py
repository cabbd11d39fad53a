"""Reads TensorFlow's clustering results, from binary summaries and from the log of `mark_for_compilation_pass`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from shardwire.batch.core import Batch
from shardwire.batch.functions import encode
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.files import text_of
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.sources import kinds
from shardwire.sources.finding import ModelFile
from shardwire.sources.loading import Group
from shardwire.sources.models import Models
from shardwire.sources.names import path_text

_CHUNK = 1 << 22
_MAX_LINES = 1 << 21
_LOGGER = "mark_for_compilation_pass"
_HEADER = "Clustering info for graph of size"
_COUNT = "[0-9]{1,9}"
_SHARE = rf"\s*/\s*{_COUNT}\s*\("
_LIKELY_LINE = rf"(?m)^.*(?:Clustering|instances|[0-9]{_SHARE}).*"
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


def _chunks_of_lines(text: IO[str]) -> Iterator[str]:
    """A line that is longer than a chunk may be cut."""
    while chunk := text.read(_CHUNK):
        yield chunk + text.readline(_CHUNK)


def _parsed(chunk: str) -> pl.DataFrame:
    lines = pl.Series("line", [chunk]).str.replace_all(r"\x1b\[[0-9;]*m", "").str.extract_all(_LIKELY_LINE)[0]
    parsed: pl.DataFrame = lines.to_frame("line").select(
        pl.col("line").str.replace(rf"^.*{_LOGGER}\S*\]", "").str.extract_groups(_LINE).struct.unnest(),
        is_own=pl.col("line").str.contains(_LOGGER, literal=True),
        thread=pl.col("line").str.extract(rf"([0-9]+)\s+\S*{_LOGGER}"),
    )
    parsed = parsed.filter(pl.any_horizontal(pl.exclude("is_own", "thread").is_not_null()))
    return parsed.with_columns(pl.exclude("op", "name", "is_own", "thread").cast(pl.Int32))


def _log_lines(stream: IO[bytes]) -> pl.DataFrame | None:
    """The lines of the clustering blocks, whatever stands before them."""
    tables: list[pl.DataFrame] = []
    with text_of(stream) as text:
        for chunk in _chunks_of_lines(text):
            if "Clustering" in chunk or (tables and ("instances" in chunk or "(" in chunk)):
                tables.append(_parsed(chunk))
            if sum(map(len, tables)) > _MAX_LINES:
                raise kinds.UnreadableError(f"the log has more than {_MAX_LINES:,} lines on clusters: split it")
    return pl.concat(tables) if tables else None


def summaries_in_log(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    """A serialized summary for each block."""
    lines = _log_lines(stream)
    if lines is None or lines["size"].is_null().all():
        return []
    if lines.filter(pl.col("size").is_not_null())["is_own"].all():  # Other loggers may write similar lines.
        lines = lines.filter("is_own")
    lines = lines.with_row_index()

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
