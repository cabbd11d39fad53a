"""Bytes per device, and TensorFlow's clusters."""

import os

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shardwire.plot.figure import Picture, label
from shardwire.text import BYTE_UNITS, byte_unit, counted

_MOST_PANELS, _MOST_BARS, _MOST_ROWS = 8, 64, 15
_BLUE, _GREY = "#3b75af", "#c4c4c4"


def _of_file(table: pl.DataFrame, file: str | os.PathLike[str] | None, what: str) -> pl.DataFrame:
    """`file` is a path as in the tables, or the end of one."""
    chosen = table if file is None else table.filter(pl.col("file").str.ends_with(os.fspath(file)))
    if chosen.is_empty():
        raise ValueError(f"there are no {what} to draw" + ("" if file is None else f" for {os.fspath(file)!r}"))
    return chosen


def plot_memory(memory: pl.DataFrame, file: str | None, configuration: str | None) -> Picture:
    memory = memory if configuration is None else memory.filter(pl.col("configuration") == configuration)
    panels = _of_file(memory, file, "devices").partition_by("file", "configuration", maintain_order=True)
    if len(panels) > _MOST_PANELS:
        raise ValueError(f"there are {len(panels)} models and configurations: choose with file= or configuration=")
    figure = Picture(7.5, 0.3 + 2.4 * len(panels))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False).ravel(), panels, strict=True):
        _draw_memory(axes, panel)
    return figure


def _draw_memory(axes: Axes, panel: pl.DataFrame) -> None:
    held, bare = (panel[name].fill_null(0).to_numpy().astype(float) for name in ("weight_bytes", "unannotated_bytes"))
    unit = byte_unit((held + bare).max())
    held, bare, places = held / 1024**unit, bare / 1024**unit, np.arange(len(panel))
    for bottom, height, colour, name in (
        (0 * held, held, _BLUE, "placed"),
        (held, bare, _GREY, "unannotated, at full size"),
    ):
        if len(panel) <= _MOST_BARS:
            axes.bar(places, height, 0.8, bottom, color=colour, label=name)
        else:  # The outline keeps a single device visible among thousands.
            axes.fill_between(
                places, bottom, bottom + height, step="mid", color=colour, linewidth=0.8 * height.any(), label=name
            )
    ticks = [
        int(t)
        for t in MaxNLocator(16, integer=True, steps=[1, 2, 4, 5, 8]).tick_values(0, len(panel))
        if 0 <= t < len(panel)
    ]
    axes.set_xticks(
        ticks, ["?" if device is None else str(device) for device in panel["device"].gather(ticks)], fontsize=8
    )
    axes.set(xlabel="device", ylabel=f"weights, {BYTE_UNITS[unit]}", ylim=(0, 1.3 * (held + bare).max() or 1))
    row = panel.row(0, named=True)
    words = [label(row["file"], 60), *([label(row["configuration"], 24)] if row["configuration"] else [])]
    if row["unknown_tensors"] or panel["weight_bytes"].has_nulls():
        words.append(f"without {counted(row['unknown_tensors'], 'tensor')} of unknown size")
    axes.set_title(", ".join(words), fontsize=9, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    if bare.any():
        axes.legend(fontsize=8, frameon=False, ncols=2, loc="upper right")


def plot_clusters(clusters: pl.DataFrame, clustering: pl.DataFrame, file: str | None) -> Picture:
    clustering = _of_file(clustering, file, "clustering results")
    if clustering["file"].n_unique() > 1:
        raise ValueError(f"there are {clustering['file'].n_unique()} clustering results: choose one with file=")
    clusters = clusters.filter(pl.col("file") == clustering["file"][0])
    largest = clusters.sort("size", descending=True, maintain_order=True).head(_MOST_ROWS)
    counts = pl.concat(
        table.select(pl.col(column).alias("op"))
        .explode("op", empty_as_null=False)
        .drop_nulls()
        .unnest("op")
        .with_columns(inside=inside)
        for table, column, inside in ((clusters, "op_histogram", True), (clustering, "unclustered_op_histogram", False))
    )
    ops = counts.group_by("op").agg(inside=pl.col("count").filter("inside").sum(), every=pl.col("count").sum())
    ops = ops.sort("every", "op", descending=[True, False]).head(_MOST_ROWS)

    figure = Picture(9.5, 1.4 + 0.24 * max(len(largest), len(ops), 5))
    left, right = figure.subplots(1, 2)
    left.bar_label(left.barh(np.arange(len(largest)), largest["size"], color=_BLUE), fontsize=8, padding=2)
    right.barh(np.arange(len(ops)), ops["every"], color=_GREY, label="unclustered")
    right.barh(np.arange(len(ops)), ops["inside"], color=_BLUE, label="in clusters")
    right.legend(fontsize=8, frameon=False, loc="lower right")
    names = [
        f"{name}, graph {graph}" if len(clustering) > 1 else name
        for name, graph in largest.select("name", "graph").rows()
    ]
    titles = (
        f"The largest of {counted(len(clusters), 'cluster')}",
        "The commonest ops" if len(ops) else "The log lists no ops",
    )
    for axes, rows, title in zip((left, right), (names, ops["op"].to_list()), titles, strict=True):
        axes.set_yticks(range(len(rows)), [label(row, 32) for row in rows], fontsize=8)
        axes.set(xlabel="nodes", ylim=(max(len(names), len(ops), 5) - 0.4, -0.6))
        axes.set_title(title, fontsize=9, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(label(clustering["file"][0]), fontsize=10)
    return figure
