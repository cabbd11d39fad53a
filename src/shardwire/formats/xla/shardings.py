"""XLA's shardings in the common form. A module repeats a few of them many times, so each distinct one is read once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwire.codec.encoding import encode_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.columns.distinct import distinct_rows
from shardwire.columns.inner import as_ragged, take
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.tiling import ShardingError, Tiling, read_tiling
from shardwire.frames import UNKNOWN
from shardwire.message.base import bridge_of
from shardwire.protos.xla import OpSharding
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import CommonRule, Rule
from shardwire.sharding.shardings import INVALID, SINGLE, UNANNOTATED, WHOLE_AXIS, Shardings, TileAssignment

ParsedSharding = Tiling | ShardingError


def parse_distinct(shardings: Records) -> tuple[list[ParsedSharding], Array]:
    """What each distinct sharding says, and which of them each row is."""
    shardings = shardings.without("metadata", "tile_shape", "shard_group_id")
    firsts, parsed_of_row = distinct_rows(encode_records(shardings))
    parsed: list[ParsedSharding] = []
    for sharding in bridge_of(shardings.selection).to_messages(take(shardings, firsts)):
        try:
            parsed.append(read_tiling(sharding))
        except ShardingError as error:
            parsed.append(error.with_traceback(None))
    return parsed, parsed_of_row


class AppliedSharding(NamedTuple):
    parsed: ParsedSharding
    rank: int
    device_count: int  # or UNKNOWN
    is_declared: bool  # The count is given, rather than the most that any sharding of the module uses.


class _Checked(NamedTuple):
    tiling: Tiling
    breaches: list[tuple[Rule, str]]


def _checked(applied: AppliedSharding) -> _Checked:
    def invalid(rule: Rule, message: str) -> _Checked:
        return _Checked(Tiling(INVALID), [(rule, message)])

    tiling, rank, count, is_declared = applied
    if isinstance(tiling, ShardingError):
        return invalid(tiling.rule, str(tiling))
    if tiling.tiles is not None and len(tiling.tiles) != rank:
        message = f"the sharding tiles {len(tiling.tiles)} axes, but the tensor has {rank}; make them agree"
        return invalid(XlaRule.RANK_MISMATCH, message)
    if is_declared and tiling.highest >= count:
        message = f"device {tiling.highest} does not exist among {count} devices; renumber it"
        return invalid(CommonRule.DEVICE_OUT_OF_RANGE, message)
    if tiling.kind == SINGLE or tiling.count is None or tiling.count >= count:
        return _Checked(tiling, tiling.warnings)
    if is_declared:
        message = f"the sharding uses {tiling.count} of {count} devices; replicate over the others"
        return invalid(XlaRule.DEVICES_LEFT_OUT, message)
    message = f"the sharding uses {tiling.count} devices, but others in the module use {count}; use one mesh"
    return _Checked(tiling, [*tiling.warnings, (XlaRule.DEVICE_COUNTS_DIFFER, message)])


class _Expander(NamedTuple):
    """Lists the devices of iotas and meshes."""

    tilings: list[Tiling]
    shard_count: Array
    partitions_per_tile: Array

    def assign(self, rows: Array) -> TileAssignment:
        distinct, place_in_distinct = np.unique(rows, return_inverse=True)
        orders = np.concatenate([np.zeros(0, np.int64), *map(self._order, distinct)])
        partitions = take(as_ragged(orders, offsets_of(self.shard_count[distinct])), place_in_distinct)
        tile = positions_in_lists(partitions.offsets) // np.repeat(self.partitions_per_tile[rows], partitions.lengths)
        return TileAssignment(partitions.offsets, tile, partitions.values)

    def _order(self, row: int) -> Array:
        devices = self.tilings[row].devices
        return devices() if devices else np.arange(self.shard_count[row])


def as_shardings(applied: Sequence[AppliedSharding]) -> Shardings:
    checked = list(map(_checked, applied))
    tilings = [each.tiling for each in checked]

    def column(values: list[int]) -> Array:
        return np.array(values, np.int64)

    kind = column([tiling.kind for tiling in tilings])
    available = column([each.device_count for each in applied])
    named = column([tiling.count or UNKNOWN for tiling in tilings])
    copies = column([tiling.copies or UNKNOWN for tiling in tilings])
    highest = column([tiling.highest for tiling in tilings])
    tiles = column([math.prod(tiling.tiles or ()) for tiling in tilings])

    is_placed = kind < UNANNOTATED
    is_on_all = named == UNKNOWN
    shard_count = np.where(is_placed, np.where(is_on_all, np.maximum(available, 0), named), 0)
    axis, tile_counts = _tiled_dimensions(tilings)
    return Shardings(
        kind=kind,
        axis=axis,
        tile_counts=tile_counts,
        factor_size=np.full(axis.shape, WHOLE_AXIS),
        shard_count=shard_count,
        copies=np.where(is_placed, np.where(copies == UNKNOWN, available, copies), UNKNOWN),
        is_everywhere=is_placed & (is_on_all | ((named == available) & (highest < available))),
        problems=_problems(checked),
        assigner=_Expander(tilings, shard_count, np.maximum(shard_count // tiles, 1)),
    )


def single_sharding(sharding: OpSharding, rank: int, device_count: int) -> Shardings:
    """For a sharding outside of any module. Without a count of devices, its own is taken."""
    tiling, is_declared = read_tiling(sharding), device_count != UNKNOWN
    if not is_declared and tiling.kind != SINGLE:
        device_count = tiling.count or UNKNOWN
    return as_shardings([AppliedSharding(tiling, rank, device_count, is_declared)])


def _tiled_dimensions(tilings: list[Tiling]) -> tuple[Array, Array]:
    """The axis and the tile count of each."""
    rows = [[(axis, count) for axis, count in enumerate(tiling.tiles or ()) if count > 1] for tiling in tilings]
    width = max(map(len, rows), default=0)
    padded = np.array([row + [(0, 1)] * (width - len(row)) for row in rows], np.int64).reshape(len(rows), width, 2)
    return padded[..., 0], padded[..., 1]


def _problems(checked: list[_Checked]) -> Problems:
    by_rule: dict[Rule, list[tuple[int, str]]] = {}
    for row, each in enumerate(checked):
        for rule, message in each.breaches:
            by_rule.setdefault(rule, []).append((row, message))
    problems = Problems()
    for rule, breaches in by_rule.items():
        rows, texts = map(np.array, zip(*breaches, strict=True))
        problems.add(rule, np.ones(len(rows), bool), "{text}", rows, text=texts)
    return problems
