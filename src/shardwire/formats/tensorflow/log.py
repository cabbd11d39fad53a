"""Reads the clustering blocks in the log of TensorFlow's `mark_for_compilation_pass`.

A block is a heading, a line of totals, each cluster with its histogram, and then the nodes that were left out. Other
lines may stand anywhere, and several ranks and threads may write blocks at once.
"""

from collections.abc import Iterator
from typing import IO

import polars as pl

from shardwire.batch.core import Batch
from shardwire.batch.functions import encode
from shardwire.compression import DAMAGE
from shardwire.files import text_of
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile, UnreadableError

_CHUNK = 1 << 22
_MAX_LINES = 1 << 21
_LOGGER = "mark_for_compilation_pass"
_COLOURS = r"\x1b\[[0-9;]*m"
_COUNT = "[0-9]{1,9}"
_PERCENT = r"\s*\((?:[0-9]+[.,][0-9]|-?nan|$)"  # Progress bars mostly print whole percents. A cut line has none.
_LIKELY_LINE = rf"(?m)^.*(?:Clustering|instances|[0-9]\s*/\s*{_COUNT}{_PERCENT}).*"
_LINE = "|".join(
    [
        rf"Clustering\s+info\s+for\s+graph\s+of\s+size\s+(?P<size>{_COUNT})",
        rf"Built\s+(?P<built>{_COUNT})\s+clusters,\s+size\s+(?P<clustered>{_COUNT})\s*/",
        rf"Unclustered\s+nodes:\s+(?P<unclustered>{_COUNT})\s*/",
        rf"(?P<op>[^\s\]]+):\s+(?P<count>{_COUNT})\s+instances",
        rf"(?P<name>[^\s\]]+)\s+(?P<nodes>{_COUNT})\s*/\s*{_COUNT}\s*\(",
    ]
)
_NUMBERS = ["size", "built", "clustered", "unclustered", "count", "nodes", "graph_size"]
# Dates, times of day, and seconds with a fraction, which never tell one writer from another.
_TIMES = r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}|[0-9]+(?::[0-9]+){2}(?:[.,][0-9]+)?|[0-9]+\.[0-9]{3,}|\b[IWEF][0-9]{4}\b"
_WORD = r"[0-9]+|\p{L}+"
_MOST_WORDS = 8  # that are cut off the start of a label, or kept there

MIXED_BLOCKS = "mixed blocks"  # among a file's notes
INTERLEAVED = (
    "several ranks or threads wrote clustering blocks at once, and their lines are interleaved; "
    "give each rank its own log or label, and set TF_CPP_LOG_THREAD_ID=1"
)


def summaries_in_log(file: ModelFile, contents: Contents) -> list[bytes]:
    """A serialized summary for each block that is whole enough."""
    lines = _block_lines(file, contents.stream())
    if lines is None:
        return []
    blocks = _soundest_blocks(lines)
    whole = blocks.filter(~pl.col("is_mixed")).drop_nulls("clustered")
    mixed = file.notes[MIXED_BLOCKS] = int(blocks["is_mixed"].sum())
    if whole.is_empty():
        cut_short = "the log ends right after the heading of its only clustering block"
        raise UnreadableError(INTERLEAVED if mixed else cut_short)
    if mixed:
        file.detail = f"{mixed} of {len(blocks)} clustering blocks are interleaved, and are left out"
    elif cut := len(blocks) - len(whole):
        file.detail = f"{cut} of {len(blocks)} clustering blocks end right after their heading, and are left out"
    table = whole.select(
        "clusters",
        "unclustered_op_histogram",
        clustered_node_count="clustered",
        unclustered_node_count=pl.coalesce("unclustered", pl.col("size") - pl.col("clustered")),
    )
    return encode(Batch.from_arrow(XlaAutoClusteringSummary, table)).to_list()


def _chunks_of_lines(stream: IO[bytes]) -> Iterator[str]:
    """A line that is longer than a chunk may be cut."""
    with text_of(stream) as text:
        while chunk := text.read(_CHUNK):
            yield chunk + text.readline(_CHUNK)


def _block_lines(file: ModelFile, stream: IO[bytes]) -> pl.DataFrame | None:
    """The lines of the clustering blocks, whatever stands before them. None if there is no block."""
    tables: list[pl.DataFrame] = []
    graph_sizes: set[int] = set()
    has_bare_heading = False
    try:
        for chunk in _chunks_of_lines(stream):
            telling_words = ["Clustering", "instances", "("] if has_bare_heading else ["Clustering", _LOGGER]
            if not any(word in chunk for word in telling_words):
                continue
            lines = _parsed(chunk)
            headings = lines.drop_nulls("size")
            graph_sizes.update(headings["size"].unique())
            has_bare_heading |= not headings["names_logger"].all()
            # Without the logger's name, only the size of its graph tells a block's line from a look-alike.
            fits_a_graph = pl.col("graph_size").is_in(list(graph_sizes)).fill_null(True)
            tables.append(lines.filter(pl.col("names_logger") | (fits_a_graph & has_bare_heading)))
            if sum(map(len, tables)) > _MAX_LINES:
                raise UnreadableError(f"the log has more than {_MAX_LINES:,} lines on clusters: split it")
    except DAMAGE as error:
        if file.is_named or getattr(error, "errno", None) or graph_sizes or _has_heading_before_damage(stream):
            raise
    return pl.concat(tables) if graph_sizes else None


def _has_heading_before_damage(stream: IO[bytes]) -> bool:
    """The chunk that met the damage was lost whole, so this goes line by line."""
    try:
        with text_of(stream) as text:
            return any("Clustering info" in line for line in iter(lambda: text.readline(_CHUNK), ""))
    except DAMAGE:
        return False


def _parsed(chunk: str) -> pl.DataFrame:
    line = pl.col("line")
    likely_lines = pl.Series([chunk]).str.replace_all(_COLOURS, "").str.extract_all(_LIKELY_LINE)[0]
    table: pl.DataFrame = likely_lines.to_frame("line")
    names_logger = line.str.contains(_LOGGER, literal=True)
    message = line.str.replace(rf"^.*{_LOGGER}\S*\]", "")
    logger_prefix = line.str.extract(rf"^(.*?)\S*{_LOGGER}")
    bare_prefix = line.str.extract(rf"^(.*?)(?:\*+\s+)?(?:{_LINE})")
    prefix = pl.coalesce(logger_prefix, bare_prefix).str.replace_all(_TIMES, "")
    table = table.select(
        message.str.extract_groups(_LINE).struct.unnest(),
        graph_size=message.str.extract(rf"[0-9]\s*/\s*({_COUNT})\s*\("),
        names_logger=names_logger,
        thread=line.str.extract(rf"([0-9]+)\s+\S*{_LOGGER}"),
        label=prefix.str.extract_all(_WORD).list.join(" "),
    )
    is_in_a_block = pl.any_horizontal(pl.col("size", "built", "unclustered", "op", "name").is_not_null())
    return table.filter(is_in_a_block).with_columns(pl.col(_NUMBERS).cast(pl.Int32))


def _soundest_blocks(lines: pl.DataFrame) -> pl.DataFrame:
    """Nothing in a label says which part names the writer, but only the right part makes the blocks add up."""
    best, best_score = pl.DataFrame(), (-1, -1)
    for writer in _possible_writers(lines):
        blocks = _blocks(lines.with_columns(writer=writer))
        sound_lines = int(blocks.filter("is_sound")["line_count"].sum())
        if sound_lines == len(lines):
            return blocks
        score = sound_lines, blocks["clustered"].count()
        if score > best_score:
            best, best_score = blocks, score
    return best


def _possible_writers(lines: pl.DataFrame) -> Iterator[pl.Series]:
    """Each way to tell the lines' writers, starting with the whole label. A writer is the number of its first line.

    A clock or a line number may stand before the writer's name, and an unfinished line of other output after it.
    """
    words = pl.col("label").str.split(" ")
    ends = [words.list.slice(count) for count in range(1, _MOST_WORDS + 1)]
    starts = [words.list.head(count) for count in range(_MOST_WORDS, -1, -1)]
    names = [pl.col("label"), *(part.list.join(" ") for part in [*ends, *starts])]
    labels = lines.select("label", "thread").with_row_index()
    distinct = labels.unique(["label", "thread"], keep="first", maintain_order=True)
    tried: list[pl.Series] = []
    for name in names:
        writers = distinct.with_columns(name=name).with_columns(writer=pl.col("index").first().over("name", "thread"))
        if not any(writers["writer"].equals(earlier) for earlier in tried):
            tried.append(writers["writer"])
            yield labels.join(writers, on=["label", "thread"], nulls_equal=True, maintain_order="left")["writer"]
        if len(distinct) == 1:
            return


def _blocks(lines: pl.DataFrame) -> pl.DataFrame:
    """A row for each heading. A line belongs to the last heading of its `writer`."""

    def last_line_with(value: pl.Expr) -> pl.Expr:
        return pl.when(value.is_not_null()).then("index").forward_fill().over("writer")

    lines = lines.with_row_index().with_columns(
        block=last_line_with(pl.col("size")),
        part=last_line_with(pl.coalesce("size", "built", "nodes", "unclustered")),
        has_histograms=pl.col("op").is_not_null().any().over("writer"),
    )
    histograms = (
        lines.drop_nulls("op")
        .group_by("part")
        .agg(op_histogram=pl.struct("op", "count"), counted=pl.col("count").cast(pl.Int64).sum())
    )
    lines = lines.drop_nulls("block").join(
        histograms, left_on="index", right_on="part", how="left", maintain_order="left"
    )

    counted, stated = pl.col("counted").fill_null(0), pl.coalesce("nodes", "unclustered", 0)
    clusters_listed, clusters_built = pl.col("name").count(), pl.col("built").drop_nulls().first().fill_null(0)
    closing_lines = pl.col("built").count(), pl.col("unclustered").count()
    blocks = lines.group_by("block", maintain_order=True).agg(
        pl.col("writer").first(),
        pl.col("size", "clustered", "unclustered").drop_nulls().first(),
        line_count=pl.len(),
        clusters=pl.struct("name", pl.col("nodes").alias("size"), "op_histogram").filter(pl.col("name").is_not_null()),
        unclustered_op_histogram=pl.col("op_histogram").filter(pl.col("unclustered").is_not_null()).first(),
        lacks_lines=(
            (pl.min_horizontal(closing_lines) == 0)
            | (clusters_listed < clusters_built)
            | (pl.col("has_histograms") & (counted < stated)).any()
        ),
        has_spare_lines=(
            (pl.max_horizontal(closing_lines) > 1)
            | (clusters_listed > clusters_built)
            | (counted > stated).any()
            | (pl.col("graph_size") != pl.col("size").first()).any()
        ),
    )
    return blocks.with_columns(is_sound=~pl.col("lacks_lines") & ~pl.col("has_spare_lines"), is_mixed=_is_mixed())


def _is_mixed() -> pl.Expr:
    """The lines that one block lacks turn up in a later one. A block that was only cut or edited stands alone."""
    lacks, has_spare = pl.col("lacks_lines"), pl.col("has_spare_lines")
    lack_before = lacks.cum_sum().shift(fill_value=0) > 0
    spare_after = has_spare.cum_sum(reverse=True).shift(-1, fill_value=0) > 0
    return ((lacks & spare_after) | (has_spare & lack_before)).over("writer")
