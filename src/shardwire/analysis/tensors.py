"""The tables with a row for each tensor, or for each of its pieces."""

import numpy as np
import polars as pl

from shardwire.columns import Ragged
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.placement.geometry import MAX_RANGES
from shardwire.placement.layouts import KINDS, MANUAL
from shardwire.placement.sizes import UNKNOWN, as_series, times
from shardwire.sources.models import NO_CONFIGURATION, PlacedModels
from shardwire.sources.names import labels

STORED_ROLES = ["weight", "parameter"]
_IDS_PER_FILE = 1 << 32


def tensor_ids(models: PlacedModels) -> Array:
    """From the file's number and the row within the file, so they do not depend on how files are grouped."""
    file = models.tensors["file_id"].to_numpy()
    numbers = np.array([each.number for each in models.files], np.int64)
    ids: Array = numbers[file] * _IDS_PER_FILE + positions_in_lists(offsets_of(np.bincount(file)))
    return ids


def stored_rows(models: PlacedModels) -> Array:
    """The weights and parameters."""
    is_stored = models.tensors["role"].is_in(STORED_ROLES) & (models.tensors["conf"] != NO_CONFIGURATION)
    return np.flatnonzero(is_stored.to_numpy())


def _replicas(models: PlacedModels) -> Array:
    """By tensor: the devices that run each partition."""
    first_partitions = models.assignment["conf"].to_numpy()[models.assignment["partition"].to_numpy() == 0]
    counts = np.bincount(first_partitions, minlength=len(models.configurations) + 1)
    replicas: Array = np.maximum(counts, 1)[models.tensors["conf"].to_numpy()]
    return replicas


def tensors(models: PlacedModels) -> pl.DataFrame:
    geometry = models.geometry
    return models.tensors.with_columns(
        tensor_id=tensor_ids(models),
        shape=geometry.shapes.to_series(),
        shard_shape=geometry.shard_shapes.to_series(),
        placement=labels(KINDS, geometry.kind),
        copies=as_series(times(geometry.layouts.copies[geometry.layout], _replicas(models))),
        global_bytes=as_series(geometry.global_bytes),
        shard_bytes=as_series(geometry.shard_bytes),
    )


def on_devices(table: pl.DataFrame, models: PlacedModels) -> pl.DataFrame:
    """Adds `device` to a table with `conf` and `partition`."""
    if models.assignment.is_empty():
        return table.with_columns(device="partition")
    joined = table.join(models.assignment, on=["conf", "partition"], how="left", maintain_order="left_right")
    return joined.with_columns(device=pl.coalesce("device", "partition"))


def shards(models: PlacedModels, wanted_ids: Array | None = None) -> pl.DataFrame:
    ids = tensor_ids(models)
    rows = np.arange(len(ids)) if wanted_ids is None else np.flatnonzero(np.isin(ids, wanted_ids))
    layouts, layout = models.geometry.layouts, models.geometry.layout[rows]
    count = (np.maximum(layouts.holder_count, layouts.cells)[layout] * _replicas(models)[rows]).sum(dtype=float)
    if count > MAX_RANGES:
        raise ValueError(f"that is more than {MAX_RANGES:,} pieces: pass some rows of tensors() at a time")
    pieces = models.geometry.pieces(rows)
    piece, start, stop, size = models.geometry.ranges(pieces)
    tensor = pieces.tensor[piece]
    table = models.tensors.select("file_id", "conf")[tensor].with_columns(
        tensor_id=ids[tensor],
        partition=as_series(pieces.partition[piece]),
        start=start.to_series(),
        stop=stop.to_series(),
        piece_bytes=as_series(size),
    )
    return on_devices(table.sort("tensor_id", "partition", maintain_order=True), models)


def replicated(models: PlacedModels) -> pl.DataFrame:
    geometry, table = models.geometry, tensors(models)
    layouts, rows = geometry.layouts, stored_rows(models)
    layout, copies = geometry.layout[rows], table["copies"].fill_null(UNKNOWN).to_numpy()[rows]
    redundant = times(geometry.global_bytes[rows], np.where(copies < 0, UNKNOWN, copies - 1))
    # ONNX's groups may differ in size, so that only some pieces have copies.
    is_ragged = (layouts.holder_count[layout] > layouts.cells[layout] * np.maximum(layouts.copies[layout], 0)) & (
        layouts.kind[layout] < MANUAL
    )
    if is_ragged.any():
        pieces = geometry.pieces(rows[is_ragged])
        offsets, whole = offsets_of(layouts.holder_count[layout[is_ragged]]), geometry.global_bytes[rows[is_ragged]]
        held = Ragged._trusted(pieces.bytes, offsets).sum()
        fits = times(whole, layouts.holder_count[layout[is_ragged]]) >= 0
        redundant[is_ragged] = np.where(fits, held - whole, UNKNOWN)
    is_copied = (copies > 1) | is_ragged | ((copies < 0) & layouts.is_everywhere[layout])
    return table[rows].with_columns(redundant_bytes=as_series(redundant)).filter(is_copied)
