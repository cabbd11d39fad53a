"""Which devices a collective joins. A program repeats a few lists of groups many times, so each is read once."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.codec.encoding import encode_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.columns.distinct import distinct_rows, distinct_values
from shardwire.columns.inner import take
from shardwire.formats.xla.containers import HloInstructionProto, IotaReplicaGroupListProto
from shardwire.formats.xla.encodings import GROUP_FIELDS
from shardwire.formats.xla.opcodes import SEND_PAIRS, WITH_GLOBAL_IDS, WITH_PAIRS
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.text.shapes import numbers_in
from shardwire.formats.xla.tiling import ShardingError, iota_order, named_tiling
from shardwire.message.base import bridge_of
from shardwire.protos.xla import DimensionSharding, NamedShardingProto
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.rules import MAX_DEVICES


class _Devices(NamedTuple):
    partitions: int  # or UNKNOWN
    replicas: int
    mesh: Mesh | None


class _Reach(NamedTuple):
    group_size: int | None = None
    axes: list[str] | None = None
    moves: bool = True  # False for a permute that leaves everything where it is


class _Groups(NamedTuple):
    size: int
    pairs: Callable[[], tuple[Array, Array]]  # each member, and the first of its group


def read_groups(models: HloModels, instructions: Records, module: Array, opcode: pl.Series) -> pl.DataFrame:
    """`group_size`, `axes` and `moves`. The opcodes are without their `-start`."""
    devices = list(map(_Devices, models.partitions.tolist(), models.replicas.tolist(), models.meshes))
    numbers = {each: number for number, each in enumerate(devices)}
    devices_of_row = np.array([numbers[each] for each in devices], np.int64)[module]
    has_channel = instructions["channel_id"] > 0
    fields = instructions.only(*GROUP_FIELDS).without("channel_id")
    _, salts = distinct_values(devices_of_row, has_channel, opcode.rank("dense").to_numpy())
    firsts, distinct_of_row = distinct_rows(encode_records(fields), salts)
    messages = bridge_of(fields.selection).to_messages(take(fields, firsts))
    reaches = [
        _reach(message, opcode[row], has_channel[row], devices[module[row]])
        for row, message in zip(firsts.tolist(), messages, strict=True)
    ]
    schema = pl.Schema({"group_size": pl.Int64(), "axes": pl.List(pl.String), "moves": pl.Boolean()})
    return pl.DataFrame([each._asdict() for each in reaches], schema)[distinct_of_row]


def _reach(instruction: HloInstructionProto, opcode: str, has_channel: bool, devices: _Devices) -> _Reach:
    partitions, replicas, mesh = devices
    lists_global_ids = instruction.use_global_device_ids
    lists_partitions = has_channel and opcode not in WITH_GLOBAL_IDS
    lists_replicas = not lists_global_ids and not lists_partitions
    spans_all_partitions = lists_replicas and has_channel

    def axes_between(ones: Array, others: Array) -> list[str] | None:
        if mesh is None:
            return None
        return [] if lists_replicas and replicas > 1 else mesh.axes_between(ones % partitions, others % partitions)

    if opcode in WITH_PAIRS:
        sources, targets = _pairs(instruction)
        is_told = opcode != "send" or len(sources) > 0
        return _Reach(None, axes_between(sources, targets), bool((sources != targets).any())) if is_told else _Reach()
    try:
        groups = _groups(instruction)
    except ShardingError:
        return _Reach()
    every_axis = None if mesh is None else list(mesh.names)
    if groups is None:  # one group of all
        size = replicas if lists_replicas else partitions * replicas if lists_global_ids else partitions
        axes = every_axis if has_channel or lists_global_ids or mesh is None else []
    else:
        size = groups.size
        try:
            axes = every_axis if spans_all_partitions or mesh is None else axes_between(*groups.pairs())
        except ShardingError:
            axes = None
    size *= partitions if spans_all_partitions else 1
    return _Reach(size if size > 0 else None, axes)


def _pairs(instruction: HloInstructionProto) -> tuple[Array, Array]:
    ends = [end for pair in instruction.source_target_pairs for end in (pair.source, pair.target)]
    for attribute in instruction.frontend_attributes.map if instruction.frontend_attributes else ():
        if attribute.key == SEND_PAIRS:
            ends = [end for end in numbers_in(attribute.value) if 0 <= end < MAX_DEVICES]
    count = len(ends) // 2
    return np.array(ends[0::2][:count], np.int64), np.array(ends[1::2], np.int64)


def _groups(instruction: HloInstructionProto) -> _Groups | None:
    """Raises `ShardingError` for groups that contradict themselves."""
    older = instruction.collective_device_list
    if over_mesh := instruction.mesh_axes_replica_group_list:
        # As a sharding over those axes, a tile is a place within a group, and its copies are the groups.
        sharding = NamedShardingProto(mesh=over_mesh.mesh, dim_shardings=[DimensionSharding(axes=over_mesh.axes)])
        tiling = named_tiling(sharding)
        size = math.prod(tiling.tiles or ())
        order = tiling.devices or partial(np.arange, 1)
        return _Groups(size, lambda: _with_firsts(order().reshape(size, -1).T))
    if iota := instruction.iota_collective_device_list or (older and older.iota_replica_group_list):
        grid = [iota.num_replica_groups, iota.num_devices_per_group]
        return _Groups(grid[1], lambda: _with_firsts(_iota_groups(iota, grid)))
    lists = [each.replica_ids for each in instruction.replica_groups or (older.replica_groups if older else [])]
    if not (lists := list(filter(None, lists))):
        return None
    lengths = list(map(len, lists))
    return _Groups(max(lengths), lambda: (np.concatenate(lists), np.repeat([ids[0] for ids in lists], lengths)))


def _iota_groups(iota: IotaReplicaGroupListProto, grid: list[int]) -> Array:
    if min(grid) < 1:
        raise ShardingError(XlaRule.BAD_IOTA, "the groups are empty")
    return iota_order(iota.iota_reshape_dims, iota.iota_transpose_perm, math.prod(grid), grid)().reshape(grid)


def _with_firsts(groups: Array) -> tuple[Array, Array]:
    return groups, groups[:, :1]
