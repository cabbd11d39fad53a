"""Placements in words."""

from collections.abc import Sequence

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.shardings import KINDS, SINGLE, SPLIT, WHOLE_AXIS, Shardings

_SHOWN = 8


def number_ranges(numbers: Sequence[int] | Array, limit: int = _SHOWN) -> str:
    """`0-3, 8`; or `0, 4, …, 60` for even steps. The numbers are distinct."""
    values = np.sort(numbers)
    steps = np.diff(values)
    if len(values) > 4 and steps[0] > 1 and (steps == steps[0]).all():
        return f"{values[0]}, {values[1]}, …, {values[-1]}"
    breaks = np.flatnonzero(steps != 1)
    runs = zip(values[np.append(0, breaks + 1)][:limit], values[np.append(breaks, -1)], strict=False)
    words = [
        f"{first}" if first == last else f"{first}{', ' if last == first + 1 else '-'}{last}" for first, last in runs
    ]
    return ", ".join(words) + (f", … ({len(values):,} in all)" if len(breaks) >= limit else "")


def partitions_text(geometry: Geometry, partitions: Array, limit: int = _SHOWN) -> str:
    """Of one tile of the geometry's one tensor. `{replicated}` names no partitions, yet is on all that there are."""
    if partitions[0] >= 0:
        return number_ranges(partitions, limit)
    return "all" if geometry.is_everywhere[0] else "not known"


def slice_text(start: Sequence[int | None] | None, stop: Sequence[int | None] | None) -> str:
    """`[0:4, 0:8]`, or without a start, the shape `[4, 8]`."""
    if stop is None:
        return "?"
    words = [["?" if index is None else str(index) for index in side] for side in (start, stop) if side is not None]
    return f"[{', '.join(map(':'.join, zip(*words, strict=True)))}]"


def describe(geometry: Geometry, with_partitions: bool = False) -> list[str]:
    """For each tensor, such as `axis 0 in 2, axis 1 in 4, 2 copies`."""
    distinct, places = np.unique(geometry.sharding, return_inverse=True)
    texts = np.array([_describe(geometry.shardings, row, with_partitions) for row in distinct], object)
    return list(texts[places])


def _describe(shardings: Shardings, row: int, with_partitions: bool) -> str:
    kind, copies, is_tiled = shardings.kind[row], shardings.copies[row], shardings.is_tiled[row]
    words = [] if kind == SPLIT else [KINDS[kind]]
    for axis in dict.fromkeys(shardings.axis[row][is_tiled].tolist()):
        dims = is_tiled & (shardings.axis[row] == axis)
        counts = "×".join(map(str, shardings.tile_counts[row][dims]))
        is_fused = (shardings.factor_size[row][dims] != WHOLE_AXIS).any()
        words.append(f"axis {axis} in {counts} (fused)" if is_fused else f"axis {axis} in {counts}")
    if copies > 1:
        words.append(f"{copies:,} copies")
    is_obvious = shardings.is_everywhere[row] and shardings.tiles[row] == 1
    if shardings.shard_count[row] and (kind == SINGLE or (with_partitions and not is_obvious)):
        return f"{', '.join(words)} on {_in_tile_order(shardings, row)}"
    return ", ".join(words)


def _in_tile_order(shardings: Shardings, row: int) -> str:
    assigned = shardings.assignment(np.array([row]))
    order = assigned.partition[np.lexsort((assigned.partition, assigned.tile))]
    if np.array_equal(order, np.arange(len(order))):
        return number_ranges(order)
    listed = ", ".join(map(str, order[:_SHOWN]))
    return f"{listed}, …" if len(order) > _SHOWN else listed
