"""Placements in words."""

from collections.abc import Sequence

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.placement import layouts
from shardwire.placement.geometry import Geometry
from shardwire.placement.layouts import WHOLE_AXIS, Layouts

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


def holders_text(geometry: Geometry, partitions: Array, limit: int = _SHOWN) -> str:
    """Of one piece of the geometry's one tensor. `{replicated}` names no partitions, yet is on all that there are."""
    if partitions[0] >= 0:
        return number_ranges(partitions, limit)
    return "all" if geometry.layouts.is_everywhere[geometry.layout[0]] else "not known"


def slice_text(start: Sequence[int | None] | None, stop: Sequence[int | None] | None) -> str:
    """`[0:4, 0:8]`, or without a start, the shape `[4, 8]`."""
    if stop is None:
        return "?"
    words = [["?" if index is None else str(index) for index in side] for side in (start, stop) if side is not None]
    return f"[{', '.join(map(':'.join, zip(*words, strict=True)))}]"


def describe(geometry: Geometry, with_partitions: bool = False) -> list[str]:
    """For each tensor, such as `axis 0 in 2, axis 1 in 4, 2 copies`."""
    distinct, places = np.unique(geometry.layout, return_inverse=True)
    texts = np.array([_describe(geometry.layouts, row, with_partitions) for row in distinct], object)
    return list(texts[places])


def _describe(form: Layouts, row: int, with_partitions: bool) -> str:
    kind, copies = form.kind[row], form.copies[row]
    words = [] if kind == layouts.SPLIT else [layouts.KINDS[kind]]
    is_cut = form.is_cut[row]
    for axis in dict.fromkeys(form.axis[row][is_cut].tolist()):
        cuts = is_cut & (form.axis[row] == axis)
        is_fused = (form.size[row][cuts] != WHOLE_AXIS).any()
        words.append(f"axis {axis} in {'×'.join(map(str, form.shards[row][cuts]))}{' (fused)' * bool(is_fused)}")
    if copies > 1:
        words.append(f"{copies:,} copies")
    is_obvious = form.is_everywhere[row] and form.cells[row] == 1
    if form.holder_count[row] and (kind == layouts.SINGLE or (with_partitions and not is_obvious)):
        held = form.holders(np.array([row]))
        order = held.partition[np.lexsort((held.partition, held.cell))]
        is_plain = np.array_equal(order, np.arange(len(order)))
        listed = ", ".join(map(str, order[:_SHOWN])) + ", …" * (len(order) > _SHOWN)
        return f"{', '.join(words)} on {number_ranges(order) if is_plain else listed}"
    return ", ".join(words)
