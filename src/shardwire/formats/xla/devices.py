"""The devices that each of a batch of XLA's shardings names."""

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.inner import as_ragged, take
from shardwire.columns.records import concatenate
from shardwire.formats.xla.shardings import parse_distinct
from shardwire.formats.xla.tiling import ShardingError, Tiling
from shardwire.protos.xla import OpSharding, ShardingType
from shardwire.schema import Selection, schema_of
from shardwire.sharding.rules import check_expansion
from shardwire.sharding.shardings import SINGLE

_FIELDS = [
    "type",
    "tile_assignment_dimensions",
    "tile_assignment_devices",
    "replicate_on_last_tile_dim",
    "last_tile_dims",
    "iota_reshape_dims",
    "iota_transpose_perm",
    "named_sharding",
]


def sharding_devices(shardings: Records) -> Ragged[Array]:
    for field in map(shardings.selection.field, _FIELDS):
        if field.is_message and shardings.selection.child(field).is_partial:
            raise KeyError(f"{field.name!r} was not decoded whole: add it to fields=")
    kind = shardings["type"]
    is_iota = (kind == ShardingType.OTHER) & shardings.present("iota_reshape_dims")
    implied = np.flatnonzero(is_iota | shardings.present("named_sharding"))
    as_our_type = Records(Selection.of(schema_of(OpSharding)), len(shardings), shardings.only(*_FIELDS).columns)
    parsed, parsed_of_implied = parse_distinct(take(as_our_type, implied))

    tilings = []
    for number, tiling in enumerate(parsed):
        if isinstance(tiling, ShardingError):
            raise ValueError(f"row {implied[np.argmax(parsed_of_implied == number)]}: {tiling}")
        tilings.append(tiling)
    counts = np.array(list(map(_named_count, tilings)), np.int64)
    check_expansion(counts[parsed_of_implied].sum())
    orders = [tiling.devices() for tiling, count in zip(tilings, counts, strict=True) if count and tiling.devices]

    # The choices are: no devices, each distinct order, and each row's own list.
    expanded = as_ragged(np.concatenate([counts[:0], *orders]), offsets_of(np.append(0, counts)))
    has_own_list = np.isin(kind, [ShardingType.OTHER, ShardingType.MAXIMAL])
    choice = np.where(has_own_list, len(expanded) + np.arange(len(shardings)), 0)
    choice[implied] = 1 + parsed_of_implied
    devices: Ragged[Array] = take(concatenate([expanded, shardings.lists("tile_assignment_devices")]), choice)
    return devices


def _named_count(tiling: Tiling) -> int:
    """As in XLA's own conversion, a mesh that is all replicated, or all manual, names no devices."""
    is_plain = tiling.tiles is None and tiling.kind != SINGLE and tiling.copies in (1, tiling.count)
    return tiling.count if tiling.devices and tiling.count and not is_plain else 0
