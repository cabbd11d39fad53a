"""What fills a device, what a step sends, and the one against the other. The rows of `summary()` have a `label`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from shardwire.plot.charts import tidy
from shardwire.plot.figure import MUTED, Picture, label
from shardwire.text import BYTE_UNITS, byte_size, byte_unit, end_of, needed_for

_MOST_PROGRAMS, _MOST_ROWS = 40, 10
_COLOURS = ["#3b75af", "#e1a53c", "#4b9c6d", "#c4574e", "#8a6bb1", "#58b0c0", "#8c6a5a", "#c4c4c4"]
_ROLES = {"parameter": "arguments", "output": "outputs", "temporary": "temporaries", "constant": "constants"}
_PARTS = [*_ROLES.values(), "weights; the rest is not known"]
_MEMORY_COLOURS = dict(zip(_PARTS, [*_COLOURS[:4], _COLOURS[-1]], strict=True))
_ROW_HEIGHT, _MARGIN = 0.24, 1.0  # inches


def plot_memory(programs: pl.DataFrame, buffers: pl.DataFrame, timeline: pl.DataFrame) -> Picture:
    rows = [(program["label"], _needed(program)) for program in programs.iter_rows(named=True)]
    if len(rows) > 1:
        return _ranked_bars("Memory that a device needs", rows, _MEMORY_COLOURS)
    buffers, timeline = (table.filter(file=programs["file"][0]) for table in (buffers, timeline))
    largest = [(_buffer_name(row), {_ROLES[row["role"]]: row["bytes"]}) for row in buffers.head(_MOST_ROWS).to_dicts()]
    heights = [_height(1) + 0.2] + [_height(len(largest))] * bool(largest) + [2.0] * bool(len(timeline))
    figure = Picture(8, sum(heights))
    panels = iter(figure.subplots(len(heights), squeeze=False, height_ratios=[each - 0.7 for each in heights]).ravel())
    _draw_bars(next(panels), "Memory that a device needs", [(programs["module"][0], rows[0][1])], _MEMORY_COLOURS)
    if largest:
        _draw_bars(next(panels), "The largest buffers at the peak", largest, _MEMORY_COLOURS)
    if len(timeline):
        _draw_timeline(next(panels), timeline["bytes"].to_numpy())
    _add_legend(figure, _MEMORY_COLOURS, [*rows, *largest])
    return figure


def _needed(program: dict[str, Any]) -> dict[str, float]:
    return {_PARTS[-1]: program["weight_bytes"] or 0} if program["total_bytes"] is None else needed_for(program)


def _buffer_name(row: dict[str, Any]) -> str:
    array = f"{row['dtype'] or 'tuple'}[{','.join(map(str, row['shape'] or ()))}]"
    return f"{array}  {end_of(row['tensor'] or os.path.basename(row['source'] or '') or row['node'] or '', 26)}"


def plot_traffic(programs: pl.DataFrame, routes: pl.DataFrame) -> Picture:
    by_size = routes.group_by("over", maintain_order=True).agg(pl.col("bytes").sum()).sort("bytes", descending=True)
    named = by_size["over"].head(len(_COLOURS) - 1).to_list()
    colours = {**dict(zip(named, _COLOURS, strict=False)), "other axes": _COLOURS[-1]}
    routes = routes.with_columns(part=pl.when(pl.col("over").is_in(named)).then("over").otherwise(pl.lit("other axes")))
    rows = []
    for file, name, sent in programs.select("file", "label", "sent_bytes").rows():
        parts = routes.filter(file=file).group_by("part").agg(pl.col("bytes").sum())
        rows.append((name + " (not all is known)" * (sent is None), dict(parts.rows())))
    title = "Bytes that a device sends in a step"
    if len(rows) > 1:
        return _ranked_bars(title, rows, colours)
    largest = [
        (f"{row['kind']}  {os.path.basename(row['source'] or '')}", {row["part"]: row["bytes"]})
        for row in routes.head(_MOST_ROWS).to_dicts()
    ]
    by_axis = [(part, {part: rows[0][1][part]}) for part in colours if part in rows[0][1]]
    figure = Picture(8, _height(len(by_axis)) + _height(len(largest)))
    top, bottom = figure.subplots(2, height_ratios=[len(by_axis) + 0.5, len(largest) + 0.5])
    _draw_bars(top, title + " (not all is known)" * programs["sent_bytes"].has_nulls(), by_axis, colours)
    _draw_bars(bottom, "The lines that send most", largest, colours)
    return figure


def plot_summary(programs: pl.DataFrame) -> Picture:
    known = programs.drop_nulls(["total_bytes", "sent_bytes"]).sort("total_bytes", "sent_bytes", maintain_order=True)
    if known.is_empty():
        raise ValueError("no program has both total_bytes and sent_bytes: scan dump folders, or Compiled objects")
    shown = known.tail(_MOST_PROGRAMS)
    needed, sent = (shown[name].to_numpy().astype(float) for name in ("total_bytes", "sent_bytes"))
    is_best = sent < np.minimum.accumulate(np.append(np.inf, sent))[:-1]  # No other needs less and sends less.
    figure = Picture(9, max(4, 0.8 + 0.19 * len(shown)))
    axes = figure.subplots()
    for place, name in enumerate(shown["label"]):
        colour = _COLOURS[0] if is_best[place] else "#999999"
        axes.scatter(
            needed[place], sent[place], 150, colour, edgecolors="white", label=f"{place + 1}: {_name(name, 36)}"
        )
        axes.text(
            needed[place], sent[place], str(place + 1), color="white", fontsize=7, ha="center", va="center_baseline"
        )
    _scale(axes, "x", needed, "memory that a device needs")
    _scale(axes, "y", sent, "sent in a step")
    axes.margins(0.08)
    left_out = f"; {len(programs) - len(shown):,} not shown" if len(shown) < len(programs) else ""
    axes.set_title(f"In blue, no other is better at both{left_out}", fontsize=10, loc="left")
    tidy(axes)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False, markerscale=0.5)
    return figure


def _scale(axes: Axes, which: str, sizes: Any, title: str) -> None:
    axis, unit = getattr(axes, f"{which}axis"), byte_unit(sizes.max())
    least = sizes[sizes > 0].min(initial=sizes.max())
    if sizes.max() > 16 * least:
        getattr(axes, f"set_{which}scale")("symlog", linthresh=least)  # A program on one device sends 0.
        axes.set(**{f"{which}label": title})
        low, high = int(np.ceil(np.log2(least))), int(np.log2(sizes.max()))
        axis.set_ticks([2**power for power in range(low, high + 1, (high - low) // 7 + 1)])
        axis.set_major_formatter(FuncFormatter(lambda size, _: byte_size(int(size)).replace(".0 ", " ")))
        axis.set_minor_formatter(NullFormatter())
        axis.set_tick_params(which="minor", length=0)
    else:
        axes.set(**{f"{which}label": f"{title}, {BYTE_UNITS[unit]}"})
        axis.set_ticks(
            [
                tick * 1024**unit
                for tick in MaxNLocator(6, steps=[1, 2, 5]).tick_values(0, sizes.max() / 1024**unit or 1)
            ]
        )
        axis.set_major_formatter(FuncFormatter(lambda size, _: f"{size / 1024**unit:g}"))


_Bars = Sequence[tuple[str, Mapping[str, float]]]  # each one's name, and the sizes of its parts


def _height(rows: int) -> float:
    return _MARGIN + _ROW_HEIGHT * rows


def _name(text: str, width: int = 56) -> str:
    return label(end_of(text, width), width)


def _ranked_bars(title: str, rows: _Bars, colours: Mapping[str, str]) -> Picture:
    shown = sorted(rows, key=lambda row: -sum(row[1].values()))[:_MOST_PROGRAMS]
    figure = Picture(8, _height(len(shown)) + 0.4)
    left_out = f", without the {len(rows) - len(shown):,} smallest" if len(shown) < len(rows) else ""
    _draw_bars(figure.subplots(), title + left_out, shown, colours)
    _add_legend(figure, colours, shown)
    return figure


def _draw_bars(axes: Axes, title: str, rows: _Bars, colours: Mapping[str, str]) -> None:
    totals = [sum(parts.values()) for _, parts in rows]
    unit, places, filled = byte_unit(max(totals)), np.arange(len(rows)), np.zeros(len(rows))
    for part, colour in colours.items():
        sizes = np.array([parts.get(part, 0) for _, parts in rows]) / 1024**unit
        axes.barh(places, sizes, 0.7, filled, color=colour)
        filled = filled + sizes
    for place, total in enumerate(totals):
        axes.text(filled[place], place, f" {byte_size(int(total))}", va="center", fontsize=8, color=MUTED)
    axes.set_yticks(places, [_name(name) for name, _ in rows])
    axes.set(xlabel=BYTE_UNITS[unit], xlim=(0, 1.18 * filled.max() or 1), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, fontsize=10, loc="left")
    tidy(axes)


def _draw_timeline(axes: Axes, sizes: Any) -> None:
    unit = byte_unit(sizes.max())
    axes.stairs(sizes / 1024**unit, fill=True, color="#9aa7b4")
    axes.set(xlabel="allocations and frees, in order", ylabel=BYTE_UNITS[unit], xlim=(0, len(sizes)))
    axes.set_title(f"Alive along the schedule: at most {byte_size(int(sizes.max()))}", fontsize=10, loc="left")
    tidy(axes)


def _add_legend(figure: Picture, colours: Mapping[str, str], rows: _Bars) -> None:
    used = [part for part in colours if any(parts.get(part) for _, parts in rows)]
    patches = [Patch(color=colours[part]) for part in used]
    figure.legend(patches, list(map(label, used)), loc="outside lower center", ncols=5, fontsize=8, frameon=False)
