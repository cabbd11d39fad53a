"""The tables with a row for each tensor, or for each of its shards."""

from itertools import takewhile

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array, offsets_of, positions_in_groups, take_or
from shardwire.columns.distinct import distinct_values
from shardwire.columns.inner import sum_by_list
from shardwire.formats.declarations import Table
from shardwire.formats.models import NO_CONFIGURATION, PARAMETER, ROLES, WEIGHT, PlacedModels, once
from shardwire.frames import NUMBERS, UNKNOWN, as_series, labels
from shardwire.sharding.geometry import MAX_SLICES, Geometry
from shardwire.sharding.mesh import InMeshWords, in_mesh_words
from shardwire.sharding.shardings import KINDS, SINGLE
from shardwire.sharding.sizes import times

STORED_ROLES = [ROLES[WEIGHT], ROLES[PARAMETER]]
_IN_MESH_WORDS = pl.Schema({"spec": pl.String(), "copied_over": pl.List(pl.String)})
_IDS_PER_FILE = 1 << 32


@once
def tensor_ids(models: PlacedModels) -> Array:
    """Ascending. They come from the file's number and the row within it, so not from how files are grouped."""
    file = models.tensors["file_id"].to_numpy()
    numbers = np.array([each.number for each in models.files], np.int64)
    ids: Array = numbers[file] * _IDS_PER_FILE + positions_in_groups(numbers[file])
    return ids


@once
def stored_rows(models: PlacedModels) -> Array:
    """The weights and parameters."""
    role, configuration = (models.tensors[name].to_numpy() for name in ("role", "configuration_id"))
    return np.flatnonzero(((role == WEIGHT) | (role == PARAMETER)) & (configuration != NO_CONFIGURATION))


def _replicas(models: PlacedModels) -> Array:
    """By tensor: the devices that run each partition."""
    configuration, partition = (models.assignment[name].to_numpy() for name in ("configuration_id", "partition"))
    counts = np.bincount(configuration[partition == 0], minlength=len(models.configurations))
    return take_or(np.maximum(counts, 1), models.tensors["configuration_id"].to_numpy(), 1)


@once
def _copies(models: PlacedModels) -> Array:
    return times(models.geometry.shardings.copies[models.geometry.sharding], _replicas(models))


@once
def tensors(models: PlacedModels) -> pl.DataFrame:
    geometry = models.geometry
    return models.tensors.with_columns(
        tensor_id=tensor_ids(models),
        role=labels(ROLES, models.tensors["role"].to_numpy()),
        shape=geometry.shapes.to_series(),
        shard_shape=geometry.shard_shapes.to_series(),
        placement=labels(KINDS, geometry.kind),
        copies=as_series(_copies(models)),
        global_bytes=as_series(geometry.global_bytes),
        shard_bytes=as_series(geometry.shard_bytes),
        memory_kind=labels(["device", "host"], models.is_on_host.astype(np.int64)),
        **mesh_words(models).to_dict(),
    )


@once
def mesh_words(models: PlacedModels) -> pl.DataFrame:
    """By tensor: `spec` and `copied_over`."""
    meshes = list(dict.fromkeys([None, *models.meshes]))
    if len(meshes) == 1:
        return pl.DataFrame(schema=_IN_MESH_WORDS).clear(len(models.tensors))
    numbers = {mesh: number for number, mesh in enumerate(meshes)}
    mesh_of_tensor = np.array([numbers[mesh] for mesh in models.meshes])[models.tensors["configuration_id"].to_numpy()]
    geometry = models.geometry
    columns = geometry.sharding, geometry.shapes.ranks, mesh_of_tensor
    firsts, distinct_of_tensor = distinct_values(*columns)
    words = [
        InMeshWords() if (mesh := meshes[number]) is None else in_mesh_words(geometry.shardings, row, rank, mesh)
        for row, rank, number in zip(*(column[firsts].tolist() for column in columns), strict=True)
    ]
    return pl.DataFrame([each._asdict() for each in words], _IN_MESH_WORDS)[distinct_of_tensor]


def on_devices(table: pl.DataFrame, models: PlacedModels) -> pl.DataFrame:
    """Adds `device` to a table with `configuration_id` and `partition`."""
    if models.assignment.is_empty():
        return table.with_columns(device="partition")
    joined = table.join(models.assignment, ["configuration_id", "partition"], "left", maintain_order="left_right")
    return joined.with_columns(device=pl.coalesce("device", "partition"))


def shards(models: PlacedModels, wanted_ids: Array | None = None) -> pl.DataFrame:
    geometry, ids = models.geometry, tensor_ids(models)
    rows = np.arange(len(ids)) if wanted_ids is None else np.flatnonzero(np.isin(ids, wanted_ids))
    per_replica = np.maximum(geometry.shard_count, geometry.shardings.tiles[geometry.sharding])
    if (per_replica * _replicas(models))[rows].sum(dtype=float) > MAX_SLICES:
        raise ValueError(f"that is more than {MAX_SLICES:,} pieces: pass some rows of tensors() at a time")
    found = geometry.shards(rows)
    slices = geometry.slices(found)
    tensor = found.tensor[slices.shard]
    table = models.tensors.select("file_id", "configuration_id")[tensor].with_columns(
        tensor_id=ids[tensor],
        partition=as_series(found.partition[slices.shard]),
        start=slices.start.to_series(),
        stop=slices.stop.to_series(),
        piece_bytes=as_series(slices.bytes),
    )
    return on_devices(table.sort("tensor_id", "partition", maintain_order=True), models)


@once
def replicated(models: PlacedModels) -> pl.DataFrame:
    rows = stored_rows(models)
    geometry, copies = models.geometry.take(rows), _copies(models)[rows]
    shardings, sharding = geometry.shardings, geometry.sharding
    redundant = times(geometry.global_bytes, np.where(copies == UNKNOWN, UNKNOWN, copies - 1))

    # Groups of devices may differ in size, so that only some tiles have copies.
    even_count = shardings.tiles[sharding] * np.maximum(shardings.copies[sharding], 0)
    is_ragged = (geometry.shard_count > even_count) & (geometry.kind <= SINGLE)
    if is_ragged.any():
        redundant[is_ragged] = _redundant_by_shard(geometry.take(np.flatnonzero(is_ragged)))
    is_copied = (copies > 1) | is_ragged
    return tensors(models)[rows].with_columns(redundant_bytes=as_series(redundant)).filter(is_copied)


def _redundant_by_shard(geometry: Geometry) -> Array:
    held = sum_by_list(geometry.shards(np.arange(len(geometry))).bytes, offsets_of(geometry.shard_count))
    fits_int64 = times(geometry.global_bytes, geometry.shard_count) >= 0
    return np.where(fits_int64, held - geometry.global_bytes, UNKNOWN)


TENSORS = Table(
    name="tensors",
    doc="A row for each tensor, configuration and distinct placement.",
    columns={
        "tensor_id": pl.Int64,
        **dict.fromkeys(["configuration", "node", "tensor", "role"], pl.String),
        "index": pl.Int64,
        "dtype": pl.String,
        "shape": NUMBERS,
        "shard_shape": NUMBERS,
        "placement": pl.String,
        **dict.fromkeys(["copies", "global_bytes", "shard_bytes"], pl.Int64),
        **_IN_MESH_WORDS,
        "memory_kind": pl.String,
    },
    query=tensors,
)
SHARDS = Table(
    name="shards",
    doc="A row for each piece on each device.",
    columns={
        **dict.fromkeys(["tensor_id", "partition", "device"], pl.Int64),
        "start": NUMBERS,
        "stop": NUMBERS,
        "piece_bytes": pl.Int64,
    },
    query=shards,
)
_OLDER_COLUMNS = dict(takewhile(lambda column: column[0] != "spec", TENSORS.columns.items()))
REPLICATED = Table(
    name="replicated",
    doc="The weights and parameters that are held more than once, worst first.",
    columns={**_OLDER_COLUMNS, "redundant_bytes": pl.Int64, **TENSORS.columns},
    query=replicated,
    worst_first="redundant_bytes",
)
