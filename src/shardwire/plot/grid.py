"""A tensor's grid of shards, labelled with the partitions that hold them."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from shardwire.columns import Ragged
from shardwire.columns.arrays import Array
from shardwire.placement.geometry import Geometry, Pieces
from shardwire.placement.layouts import WHOLE_AXIS
from shardwire.placement.wording import holders_text
from shardwire.plot.figure import MUTED, Picture, label

_MOST_ROWS, _WIDEST_CELL_TEXT = 16, 20
_GRID_WIDTH, _LETTER = 11.6, 0.075  # inches
_GAP = -1  # stands for the rows or columns that are left out


class _Side(NamedTuple):
    """The rows or the columns."""

    length: int
    name: str
    cuts: list[int]  # whose ranges label it; none for the columns of a wrapped axis


def plot_grid(geometry: Geometry, cells: Pieces, holders: Ragged[Array], title: str) -> Picture:
    """Of a large grid it draws the first and last rows and columns, as numpy prints a large array."""
    down, across = _sides(geometry)

    def ticks(side: _Side, places: list[int], step: int, joint: str) -> list[str]:
        def text(place: int) -> str:
            ranges = joint.join(_range(geometry, cells, place * step, cut) for cut in side.cuts)
            return ranges or f"+{place}" * (side.length > 1)

        return ["" if place == _GAP else text(place) for place in places]

    def cell_text(row: int, column: int) -> str:
        cell = row * across.length + column
        return _holders_text(geometry, holders[cell]) if _GAP not in (row, column) and cell < len(holders) else ""

    rows = _shown(down.length, _MOST_ROWS)
    for most in range(_MOST_ROWS, 3, -1):  # As many columns as fit.
        columns = _shown(across.length, most)
        texts, column_ticks = [[cell_text(r, c) for c in columns] for r in rows], ticks(across, columns, 1, "\n")
        letters = max(len(line) for text in [*np.ravel(texts), *column_ticks] for line in text.split("\n"))
        if (width := len(columns) * (0.2 + _LETTER * letters)) <= _GRID_WIDTH:
            break
    row_ticks, title = ticks(down, rows, across.length, ", "), label(title, 110)
    width = max(width + 0.6 + _LETTER * max(map(len, row_ticks)), 0.4 + 0.09 * len(title), 5.5)
    figure = Picture(width, 1.2 + 0.14 * len(across.cuts) + max(0.34 * len(rows), 1.1))

    axes, has_empty = figure.subplots(), False
    lowest = np.ma.getdata(holders.min())
    shades = (lowest - lowest.min()) / max(np.ptp(lowest), 1)
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            cell = row * across.length + column
            if texts[y][x]:
                is_empty = bool((cells.high[cell] == cells.low[cell]).any())
                has_empty |= is_empty
                _draw_cell(axes, x, y, texts[y][x], None if is_empty else shades[cell])
            elif _GAP in (row, column):
                dots = "⋱" if row == column else "⋮" if row == _GAP else "⋯"
                axes.text(x, y, dots, ha="center", va="center", color=MUTED)
    for axis, side, names in ((axes.yaxis, down, row_ticks), (axes.xaxis, across, column_ticks)):
        axis.set_ticks(range(len(names)), names, fontsize=8)
        axis.set_label_text(side.name, fontsize=9)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.xaxis.set(ticks_position="top", label_position="top")
    axes.tick_params(length=0)
    figure.suptitle(title, fontsize=11)
    remark = "Each shard shows the partitions that hold it." + " Grey ones are empty." * has_empty
    figure.supxlabel(remark, fontsize=8, color=MUTED)
    return figure


def _sides(geometry: Geometry) -> tuple[_Side, _Side]:
    """The leading cuts run down and the rest across. One long cut is wrapped like text."""
    layouts, layout = geometry.layouts, geometry.layout[0]
    cuts, count = np.flatnonzero(layouts.is_cut[layout]).tolist(), int(layouts.cells[layout])
    shards, axis = layouts.shards[layout], layouts.axis[layout]

    def side(chosen: list[int]) -> _Side:
        names = (f"axis {axis[cut]}" + " (a factor)" * int(layouts.size[layout, cut] != WHOLE_AXIS) for cut in chosen)
        return _Side(int(shards[chosen].prod()), ", ".join(names), chosen)

    if len(cuts) == 1 and count > _MOST_ROWS:
        columns = 2 ** math.ceil(math.log2(count) / 2)
        name = f"{side(cuts).name}, wrapped: first slice"
        return _Side(-(-count // columns), name, cuts), _Side(columns, "shards further along", [])
    if len(cuts) > 1:  # The squarest grid.
        down = min(range(1, len(cuts)), key=lambda first: abs(math.log(shards[cuts[:first]].prod() ** 2 / count)))
    else:
        down = int(bool(cuts) and axis[cuts[0]] == 0 and geometry.shapes.ranks[0] > 1)
    return side(cuts[:down]), side(cuts[down:])


def _shown(count: int, most: int) -> list[int]:
    return list(range(count)) if count <= most else [*range(min(most - 3, 6)), _GAP, count - 2, count - 1]


def _holders_text(geometry: Geometry, held: Array) -> str:
    text = holders_text(geometry, held, 4)
    return text if len(text) <= _WIDEST_CELL_TEXT else f"{held.min()} and {len(held) - 1:,} more"


def _draw_cell(axes: Axes, x: int, y: int, text: str, shade: float | None) -> None:
    """`shade` runs from 0 to 1, and an empty shard has none."""
    colour = "#ececec" if shade is None else colormaps["viridis"](0.25 + 0.75 * shade, 0.45)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", linewidth=2))
    axes.text(x, y, text, ha="center", va="center", fontsize=9, color=MUTED if shade is None else "black")


def _range(geometry: Geometry, cells: Pieces, cell: int, cut: int) -> str:
    """A factor of a fused axis is given with its size; along an unknown size, a shard has only its number."""
    layout, low, high = geometry.layout[0], cells.low[cell, cut], cells.high[cell, cut]
    size = geometry.layouts.size[layout, cut]
    if high < 0:
        return f"#{geometry.layouts.coordinates(np.array([layout]), np.array([cell]))[0, cut]}"
    return f"{low}:{high}" if size == WHOLE_AXIS else f"{low}:{high} of {size}"
