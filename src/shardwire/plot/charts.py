"""Bytes per device, and TensorFlow's clusters."""

import os

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shardwire.files import PathLike
from shardwire.plot.figure import MUTED, Picture, label
from shardwire.text import BYTE_UNITS, byte_size, byte_unit, counted, end_of

_MOST_PANELS, _MOST_BARS, _MOST_ROWS = 8, 64, 15
_BLUE, _GREY = "#3b75af", "#c4c4c4"


def of_file(table: pl.DataFrame, file: PathLike | None, what: str) -> pl.DataFrame:
    """`file` is a path as in the tables, or the end of one."""
    chosen = table
    if file is not None:
        is_exact = table["file"] == os.fspath(file)
        chosen = table.filter(is_exact if is_exact.any() else table["file"].str.ends_with(os.fspath(file)))
    if chosen.is_empty():
        raise ValueError(f"there are no {what} to draw" + ("" if file is None else f" for {os.fspath(file)!r}"))
    return chosen


def plot_memory(memory: pl.DataFrame, file: PathLike | None, configuration: str | None) -> Picture:
    memory = memory if configuration is None else memory.filter(pl.col("configuration") == configuration)
    panels = of_file(memory, file, "devices").partition_by("file", "configuration", maintain_order=True)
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
    layers = [(held + bare, _GREY, "unannotated, at full size")] * bool(bare.any()) + [(held, _BLUE, "placed")]
    for height, colour, name in layers:
        if len(panel) <= _MOST_BARS:
            axes.bar(places, height, 0.8, color=colour, label=name)
        else:  # The outline keeps a single device visible among thousands.
            edges = np.flatnonzero(np.diff(height, prepend=-1, append=-1))
            axes.stairs(
                height[edges[:-1]], edges - 0.5, fill=True, color=colour, edgecolor=colour, linewidth=1, label=name
            )
    ticks = places[:: 1 << ((len(panel) - 1) // (16 if len(panel) <= 1024 else 8)).bit_length()]
    axes.set_xticks(ticks, ["each" if device is None else str(device) for device in panel["device"].gather(ticks)])
    axes.set(xlabel="device", ylabel=f"weights, {BYTE_UNITS[unit]}", ylim=(0, 1.25 * (held + bare).max() or 1))
    if len(panel) < 8:
        axes.set_xlim(len(panel) / 2 - 4.5, len(panel) / 2 + 3.5)
    row = panel.row(0, named=True)
    name = label(end_of(", ".join(filter(None, [row["file"], row["configuration"]])), 80), 90)
    axes.set_title(name, fontsize=10, loc="left", pad=18)
    axes.annotate(
        _extremes(panel), (0, 1), (0, 5), xycoords="axes fraction", textcoords="offset points", fontsize=8, color=MUTED
    )
    tidy(axes)
    if bare.any():
        axes.legend(fontsize=8, frameon=False, ncols=2, loc="upper right", reverse=True, borderaxespad=0)


def _extremes(panel: pl.DataFrame) -> str:
    """In words too, as one device among thousands is easily missed."""
    ranked = panel.sort("weight_bytes", maintain_order=True).select("weight_bytes", "device")
    (least, lightest), (most, heaviest) = ranked.row(0), ranked.row(-1)
    words = f"{byte_size(most)} placed on each device"
    if least != most:
        words = f"from {byte_size(least)} placed on device {lightest} to {byte_size(most)} on device {heaviest}"
    unknown = panel["unknown_tensors"][0]
    return words + f", without {counted(unknown, 'tensor')} of unknown size" * bool(unknown)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(9)


def plot_clusters(clusters: pl.DataFrame, clustering: pl.DataFrame, file: PathLike | None) -> Picture:
    clustering = of_file(clustering, file, "clustering results")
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
    if len(ops):
        right.legend(fontsize=8, frameon=False, loc="lower right", reverse=True)
    names = [
        f"{name}, graph {graph}" if len(clustering) > 1 else name
        for name, graph in largest.select("name", "graph").rows()
    ]
    titles = (
        f"The {len(largest)} largest of " * (len(largest) < len(clusters)) + counted(len(clusters), "cluster"),
        "The commonest ops" if len(ops) else "The log lists no ops",
    )
    for axes, rows, title in zip((left, right), (names, ops["op"].to_list()), titles, strict=True):
        axes.set_yticks(range(len(rows)), [label(row, 32) for row in rows])
        axes.set(xlabel="nodes", ylim=(max(len(names), len(ops), 5) - 0.4, -0.6))
        axes.set_xlim(0, max(1.04 * axes.get_xlim()[1], 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5]))
        axes.set_title(title, fontsize=9, loc="left")
        tidy(axes)
    figure.suptitle(label(end_of(clustering["file"][0], 80), 90), fontsize=10)
    return figure
