"""XLA's shardings as layouts. A module repeats a few of them many times, so each distinct one is read once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.columns.distinct import distinct_rows
from shardwire.message.base import bridge_of
from shardwire.placement import layouts
from shardwire.placement.layouts import WHOLE_AXIS, Holders, Layouts
from shardwire.placement.problems import Problems
from shardwire.placement.sizes import UNKNOWN
from shardwire.placement.tiling import ShardingError, Tiling, read_tiling

Reading = Tiling | ShardingError


def read_distinct(shardings: Records) -> tuple[list[Reading], Array]:
    """What each distinct sharding says, and which of them each row is."""
    shardings = shardings.without("metadata", "tile_shape", "shard_group_id")
    firsts, sets = distinct_rows(encode_records(shardings))
    readings: list[Reading] = []
    for sharding in bridge_of(shardings.selection).to_messages(shardings._take(firsts)):
        try:
            readings.append(read_tiling(sharding))
        except ShardingError as error:
            readings.append(error.with_traceback(None))
    return readings, sets


class Use(NamedTuple):
    """A sharding, with what it is applied to."""

    reading: Reading
    rank: int
    device_count: int  # or UNKNOWN
    is_declared: bool  # the count is given, rather than the most that any sharding of the module uses


def _checked(use: Use) -> tuple[Tiling, list[tuple[str, str]]]:
    tiling, rank, count, is_declared = use
    if isinstance(tiling, ShardingError):
        return Tiling(layouts.INVALID), [(tiling.rule, str(tiling))]
    is_partial = tiling.kind != layouts.SINGLE and tiling.count is not None and tiling.count < count
    if tiling.tiles is not None and len(tiling.tiles) != rank:
        problem = (
            "rank-mismatch",
            f"the sharding tiles {len(tiling.tiles)} axes, but the tensor has {rank}; make them agree",
        )
    elif is_declared and tiling.highest >= count:
        problem = "device-out-of-range", f"device {tiling.highest} does not exist among {count} devices; renumber it"
    elif is_declared and is_partial:
        problem = "devices-left-out", f"the sharding uses {tiling.count} of {count} devices; replicate over the others"
    else:
        message = f"the sharding uses {tiling.count} devices, but others in the module use {count}; use one mesh"
        return tiling, tiling.warnings + [("device-counts-differ", message)] * is_partial
    return Tiling(layouts.INVALID), [problem]


def layouts_of_tilings(uses: Sequence[Use]) -> Layouts:
    checked = [_checked(use) for use in uses]
    tilings = [tiling for tiling, _ in checked]
    problems = Problems()
    found = [(row, rule, text) for row, (_, faults) in enumerate(checked) for rule, text in faults]
    for rule in dict.fromkeys(rule for _, rule, _ in found):
        rows, rules, texts = map(np.array, zip(*found, strict=True))
        problems.add(rule, rules == rule, "{text}", rows, text=texts)

    cuts = [[(axis, count) for axis, count in enumerate(tiling.tiles or ()) if count > 1] for tiling in tilings]
    width = max(map(len, cuts), default=0)
    padded = np.array([row + [(0, 1)] * (width - len(row)) for row in cuts], np.int64).reshape(len(uses), width, 2)
    kind = np.array([tiling.kind for tiling in tilings], np.int64)
    available = np.array([use.device_count for use in uses], np.int64)
    named = np.array([tiling.count or UNKNOWN for tiling in tilings], np.int64)
    is_placed = kind < layouts.UNANNOTATED
    holder_count = np.where(named < 0, np.maximum(available, 0), named) * is_placed
    copies = np.array([tiling.copies or use.device_count for tiling, use in zip(tilings, uses, strict=True)], np.int64)
    highest = np.array([tiling.highest for tiling in tilings], np.int64)
    is_everywhere = is_placed & ((named < 0) | ((named == available) & (highest < available)))
    group = np.maximum(holder_count // [math.prod(tiling.tiles or ()) for tiling in tilings], 1).astype(np.int64)

    def holders(layout: Array) -> Holders:
        wanted, places = np.unique(layout, return_inverse=True)
        lists = [(tilings[row].devices or np.arange(holder_count[row]).copy)() for row in wanted]
        joined = Ragged._trusted(np.concatenate([np.zeros(0, np.int64), *lists]), offsets_of(holder_count[wanted]))
        taken = joined._take(places)
        cell = positions_in_lists(taken.offsets) // np.repeat(group[layout], taken.lengths)
        return Holders(taken.offsets, cell, taken.values)

    size = np.full((len(uses), width), WHOLE_AXIS)
    copies = np.where(is_placed, copies, UNKNOWN)
    return Layouts(kind, padded[..., 0], padded[..., 1], size, holder_count, copies, is_everywhere, problems, holders)
