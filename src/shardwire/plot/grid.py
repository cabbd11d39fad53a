"""A tensor's grid of shards, labelled with the partitions that hold them."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle

from shardwire.columns.arrays import Array
from shardwire.placement.geometry import Geometry, Pieces
from shardwire.placement.layouts import WHOLE_AXIS
from shardwire.placement.wording import number_ranges
from shardwire.plot.figure import Picture, label

_MOST_LABELS = 16  # along each side


def plot_grid(geometry: Geometry, title: str) -> Picture:
    """The leading cut axes run down and the rest across. One long axis is wrapped like text."""
    if not geometry.is_placed[0]:
        raise ValueError("the tensor has no placement to draw")
    layouts, layout = geometry.layouts, geometry.layout[0]
    pieces = geometry.pieces(np.zeros(1, np.int64))
    pieces = pieces.take(np.lexsort((pieces.partition, pieces.cell)))
    cuts, cells = np.flatnonzero(layouts.is_cut[layout]).tolist(), int(layouts.cells[layout])
    starts = np.searchsorted(pieces.cell, np.arange(cells + 1))
    first = pieces.take(starts[:-1])

    shards = layouts.shards[layout]
    is_wrapped = len(cuts) == 1 and cells > _MOST_LABELS
    if len(cuts) > 1:
        down = min(range(1, len(cuts)), key=lambda count: abs(math.log(shards[:count].prod() ** 2 / cells)))
    else:
        down = int(bool(cuts) and layouts.axis[layout, 0] == 0 and geometry.shapes.ranks[0] > 1)
    columns = 2 ** math.ceil(math.log2(cells) / 2) if is_wrapped else int(shards[down:].prod())
    rows = -(-cells // columns)

    is_lone = len(pieces.cell) == cells
    shown = min(rows, _MOST_LABELS), min(columns, _MOST_LABELS if is_lone else _MOST_LABELS // 2)
    figure = Picture(max(5.5, 2.2 + shown[1] * (0.5 if is_lone else 1.1)), max(2.4, 1.6 + shown[0] * 0.38))
    axes = figure.subplots()
    colours = np.ma.masked_less(np.append(first.partition, np.full(rows * columns - cells, -1)), 0).reshape(
        rows, columns
    )
    is_labelled = (rows, columns) == shown
    image = axes.imshow(colours, cmap="viridis", alpha=0.4, aspect="auto", interpolation="nearest")
    for row in _spaced(rows, shown[0]):
        for column in _spaced(columns, shown[1] if is_labelled else shown[1] // 2):
            if (cell := row * columns + column) < cells:
                held = pieces.partition[starts[cell] : starts[cell + 1]]
                _label_cell(axes, row, column, held, (first.high[cell] == first.low[cell]).any(), is_labelled)
    if not is_labelled:
        figure.colorbar(image, label="partition" if is_lone else "lowest partition", shrink=0.8)

    def names(chosen: list[int]) -> str:
        return ", ".join(dict.fromkeys(f"axis {layouts.axis[layout, cut]}" for cut in chosen))

    def ranges(chosen: list[int], step: int) -> Callable[[int], str]:
        return lambda place: ", ".join(_range(geometry, first, place * step, cut) for cut in chosen)

    if is_wrapped:
        _ticks(axes.yaxis, rows, f"{names(cuts)}, wrapped: each row's first slice", ranges(cuts, columns))
        _ticks(axes.xaxis, columns, "shards further along", lambda place: f"+{place}")
    else:
        _ticks(axes.yaxis, rows, names(cuts[:down]), ranges(cuts[:down], columns))
        _ticks(axes.xaxis, columns, names(cuts[down:]), ranges(cuts[down:], 1))
    if max(len(tick.get_text()) for tick in axes.get_xticklabels()) > (4 if is_lone else 11) and columns > 4:
        axes.tick_params("x", labelrotation=60)
    figure.suptitle(label(title, 90), fontsize=10)
    return figure


def _spaced(count: int, most: int) -> range:
    """Every place, or evenly spaced ones that keep clear of the edges."""
    step = -(-count // max(most, 1))
    return range(step // 2, count, step)


def _label_cell(axes: Axes, row: int, column: int, held: Array, is_empty: bool, is_framed: bool) -> None:
    text = number_ranges([None if partition < 0 else partition for partition in held[:4096].tolist()], 4)
    if len(text) > 16 or len(held) > 4096:
        text = f"{held[0]} +{len(held) - 1} more"
    axes.text(column, row, text, ha="center", va="center", fontsize=9 if is_framed else 8)
    hatch = "///" if is_empty else None
    axes.add_patch(
        Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, edgecolor="white", linewidth=1.2, hatch=hatch)
    )


def _range(geometry: Geometry, pieces: Pieces, cell: int, cut: int) -> str:
    """A factor of a fused axis is given with its size."""
    layout, low, high = geometry.layout[0], pieces.low[cell, cut], pieces.high[cell, cut]
    size = geometry.layouts.size[layout, cut]
    if high < 0:
        return f"#{geometry.layouts.coordinates(np.array([layout]), np.array([cell]))[0, cut]}"
    return f"{low}:{high}" if size == WHOLE_AXIS else f"{low}:{high} of {size}"


def _ticks(axis: Axis, count: int, name: str, text: Callable[[int], str]) -> None:
    places = range(0, count, -(-count // _MOST_LABELS))
    axis.set_ticks(list(places), list(map(text, places)), fontsize=8)
    axis.set_label_text(name, fontsize=9)
    axis.set_tick_params(length=0)
