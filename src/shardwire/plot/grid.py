"""A tensor's grid of shards, labelled with the partitions that hold them."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from shardwire.columns import Ragged
from shardwire.columns.arrays import Array
from shardwire.plot.figure import MUTED, Picture, label
from shardwire.sharding.geometry import Geometry, Shards
from shardwire.sharding.shardings import WHOLE_AXIS
from shardwire.sharding.wording import partitions_text

_MOST_ROWS, _WIDEST_TILE_TEXT = 16, 20
_GRID_WIDTH, _LETTER = 11.6, 0.075  # inches
_GAP = -1  # stands for the rows or columns that are left out


class _Side(NamedTuple):
    """The rows or the columns."""

    length: int
    name: str
    dims: list[int]  # whose ranges label it; none for the columns of a wrapped axis


def plot_grid(geometry: Geometry, tiles: Shards, partitions: Ragged[Array], title: str) -> Picture:
    """Of a large grid it draws the first and last rows and columns, as numpy prints a large array."""
    down, across = _sides(geometry)

    def ticks(side: _Side, places: list[int], step: int, joint: str) -> list[str]:
        def text(place: int) -> str:
            ranges = joint.join(_range(geometry, tiles, place * step, dim) for dim in side.dims)
            return ranges or f"+{place}" * (side.length > 1)

        return ["" if place == _GAP else text(place) for place in places]

    def tile_text(row: int, column: int) -> str:
        tile = row * across.length + column
        return (
            _partitions_text(geometry, partitions[tile]) if _GAP not in (row, column) and tile < len(partitions) else ""
        )

    rows = _shown(down.length, _MOST_ROWS)
    for most in range(_MOST_ROWS, 3, -1):  # As many columns as fit.
        columns = _shown(across.length, most)
        texts, column_ticks = [[tile_text(r, c) for c in columns] for r in rows], ticks(across, columns, 1, "\n")
        letters = max(len(line) for text in [*np.ravel(texts), *column_ticks] for line in text.split("\n"))
        if (width := len(columns) * (0.2 + _LETTER * letters)) <= _GRID_WIDTH:
            break
    row_ticks, title = ticks(down, rows, across.length, ", "), label(title, 110)
    width = max(width + 0.6 + _LETTER * max(map(len, row_ticks)), 0.4 + 0.09 * len(title), 5.5)
    figure = Picture(width, 1.2 + 0.14 * len(across.dims) + max(0.34 * len(rows), 1.1))

    axes, has_empty = figure.subplots(), False
    lowest = np.ma.getdata(partitions.min())
    shades = (lowest - lowest.min()) / max(np.ptp(lowest), 1)
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            tile = row * across.length + column
            if texts[y][x]:
                is_empty = bool((tiles.high[tile] == tiles.low[tile]).any())
                has_empty |= is_empty
                _draw_tile(axes, x, y, texts[y][x], None if is_empty else shades[tile])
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
    """The leading tiled dimensions run down and the rest across. A single long one is wrapped like text."""
    shardings, sharding = geometry.shardings, geometry.sharding[0]
    dims, count = np.flatnonzero(shardings.is_tiled[sharding]).tolist(), int(shardings.tiles[sharding])
    tile_counts, axis = shardings.tile_counts[sharding], shardings.axis[sharding]

    def side(chosen: list[int]) -> _Side:
        names = (
            f"axis {axis[dim]}" + " (a factor)" * int(shardings.factor_size[sharding, dim] != WHOLE_AXIS)
            for dim in chosen
        )
        return _Side(int(tile_counts[chosen].prod()), ", ".join(names), chosen)

    if len(dims) == 1 and count > _MOST_ROWS:
        columns = 2 ** math.ceil(math.log2(count) / 2)
        name = f"{side(dims).name}, wrapped: first slice"
        return _Side(-(-count // columns), name, dims), _Side(columns, "shards further along", [])
    if len(dims) > 1:  # The squarest grid.
        down = min(range(1, len(dims)), key=lambda first: abs(math.log(tile_counts[dims[:first]].prod() ** 2 / count)))
    else:
        down = int(bool(dims) and axis[dims[0]] == 0 and geometry.shapes.ranks[0] > 1)
    return side(dims[:down]), side(dims[down:])


def _shown(count: int, most: int) -> list[int]:
    return list(range(count)) if count <= most else [*range(min(most - 3, 6)), _GAP, count - 2, count - 1]


def _partitions_text(geometry: Geometry, held: Array) -> str:
    text = partitions_text(geometry, held, 4)
    return text if len(text) <= _WIDEST_TILE_TEXT else f"{held.min()} and {len(held) - 1:,} more"


def _draw_tile(axes: Axes, x: int, y: int, text: str, shade: float | None) -> None:
    """`shade` runs from 0 to 1, and an empty shard has none."""
    colour = "#ececec" if shade is None else colormaps["viridis"](0.25 + 0.75 * shade, 0.45)
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", linewidth=2))
    axes.text(x, y, text, ha="center", va="center", fontsize=9, color=MUTED if shade is None else "black")


def _range(geometry: Geometry, tiles: Shards, tile: int, dim: int) -> str:
    """A factor of a fused axis is given with its size; along an unknown size, a shard has only its number."""
    sharding, low, high = geometry.sharding[0], tiles.low[tile, dim], tiles.high[tile, dim]
    size = geometry.shardings.factor_size[sharding, dim]
    if high < 0:
        return f"#{geometry.shardings.coordinates(np.array([sharding]), np.array([tile]))[0, dim]}"
    return f"{low}:{high}" if size == WHOLE_AXIS else f"{low}:{high} of {size}"
