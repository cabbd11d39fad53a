"""The bytes of weights and parameters on each device.

Tensors that share a layout are summed before any device is listed, so the work goes with the number
of distinct layouts, and not of tensors, times the devices.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.analysis.tensors import on_devices, stored_rows
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists, steps_within
from shardwire.columns.distinct import distinct_values
from shardwire.placement.geometry import Geometry
from shardwire.placement.layouts import UNANNOTATED, mixed
from shardwire.placement.sizes import as_series
from shardwire.sources.models import PlacedModels

_BOXES_AT_A_TIME = 1 << 20
_ROWS_AT_A_TIME = 1 << 19
_FEW_UNEVEN_CUTS = 4  # Each doubles the boxes of a tensor.


def total(column: str) -> pl.Expr:
    """In 128 bits, so that a sum past int64 can become null instead of wrapping around."""
    return pl.col(column).cast(pl.Int128).sum()


def memory(models: PlacedModels) -> Iterator[pl.DataFrame]:
    """The table in parts, each of some whole configurations. A tiny file may declare millions of devices."""
    rows = stored_rows(models)
    conf = models.tensors["conf"].to_numpy()[rows]
    declared = models.configurations["partitions"].fill_null(0).to_numpy()
    named = models.geometry.layouts.holder_count[models.geometry.layout[rows]]
    devices = np.where(declared > 0, declared, np.bincount(conf, named, len(declared)).astype(np.int64))
    for step in steps_within(devices + 1, _ROWS_AT_A_TIME):
        yield _memory_of(models, step, rows[(step.start <= conf) & (conf < step.stop)])


def _memory_of(models: PlacedModels, configurations: slice, rows: Array) -> pl.DataFrame:
    geometry = models.geometry.take(rows)
    layouts, conf = geometry.layouts, models.tensors["conf"].to_numpy()[rows]
    firsts, tensor = distinct_values(conf, models.tensors["key"].to_numpy()[rows])
    is_held = (layouts.holder_count[geometry.layout] > 0) | layouts.is_everywhere[geometry.layout]
    is_counted = is_held & (geometry.shard_bytes >= 0)
    is_bare = geometry.kind == UNANNOTATED

    def count(where: Array) -> Array:
        return np.bincount(tensor[where], minlength=len(firsts))

    has_no_placement = count(~is_bare) == 0
    is_unknown = np.where(has_no_placement, geometry.global_bytes[firsts] < 0, count(~is_bare & ~is_counted) > 0)
    is_alone = is_counted & (count(is_counted)[tensor] == 1)
    is_uniform = is_alone & layouts.is_everywhere[geometry.layout] & ~geometry.is_uneven.any(axis=1)
    by_tensor = {
        "conf": conf[firsts],
        "everywhere": np.zeros(len(firsts), np.int64),
        "unannotated_bytes": np.where(has_no_placement & ~is_unknown, geometry.global_bytes[firsts], 0),
        "unknown_tensors": is_unknown,
    }
    by_tensor["everywhere"][tensor[is_uniform]] = geometry.shard_bytes[is_uniform]
    common = pl.DataFrame(by_tensor).group_by("conf").agg(map(total, list(by_tensor)[1:]))

    is_jagged = is_alone & (geometry.is_uneven.sum(axis=1) > _FEW_UNEVEN_CUTS)
    parts = [
        _devices(models, configurations, geometry, conf),
        *_by_layout(geometry, conf, np.flatnonzero(is_alone & ~is_uniform & ~is_jagged)),
        *_by_holder(geometry, conf, np.flatnonzero(is_jagged)),
        *_by_piece(geometry, conf, tensor, np.flatnonzero(is_counted & ~is_alone)),
    ]
    table = parts[0] if len(parts) == 1 else _summed(pl.concat(parts))
    table = on_devices(table, models).select("conf", "device", "bytes").sort("conf", "device")
    by_conf = models.configurations.select("file_id", "configuration", conf=pl.int_range(pl.len()))
    by_conf = by_conf.join(common, on="conf", how="left", maintain_order="left")
    by_conf = by_conf.with_columns(pl.col(common.columns[1:]).fill_null(0))
    held = (table["bytes"] + by_conf["everywhere"].gather(table["conf"])).cast(pl.Int64, strict=False)
    by_conf = by_conf.drop("everywhere").cast(dict.fromkeys(common.columns[2:], pl.Int64), strict=False)
    return by_conf[table["conf"]].with_columns(device=table["device"], weight_bytes=held)


def _table(conf: Array, partition: Array, size: pl.Series | Array) -> pl.DataFrame:
    return pl.DataFrame({"conf": conf, "partition": as_series(partition), "bytes": pl.Series(size).cast(pl.Int128)})


def _summed(table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by("conf", "partition").agg(total("bytes"))


def _devices(models: PlacedModels, configurations: slice, geometry: Geometry, conf: Array) -> pl.DataFrame:
    """Every partition, idle or not. Where their number is not known: those named, or else one null."""
    counts = models.configurations["partitions"].fill_null(0).to_numpy()
    is_open = counts[conf] == 0
    firsts = np.flatnonzero(is_open)[distinct_values(conf[is_open], geometry.layout[is_open])[0]]
    holders = geometry.layouts.holders(geometry.layout[firsts])
    named = conf[firsts][holders.owner]
    kept = distinct_values(named, holders.partition)[0]
    wanted, counts = np.arange(len(counts))[configurations], counts[configurations]
    nameless = np.setdiff1d(wanted[counts == 0], named)
    confs = np.concatenate([np.repeat(wanted, counts), named[kept], nameless])
    partitions = [positions_in_lists(offsets_of(counts)), holders.partition[kept], np.full(len(nameless), -1)]
    return _table(confs, np.concatenate(partitions), np.zeros(len(confs), np.int64))


def _boxes(geometry: Geometry, tensor: Array) -> tuple[Array, Array, Array, Array]:
    """Boxes of cells whose pieces have one size: the tensor, the first and last cell, and the bytes.

    Along an uneven cut there are two: the full pieces, and the one that holds the rest.
    """
    low, high, extents = np.zeros_like(geometry.shards[tensor]), geometry.shards[tensor] - 1, geometry.steps[tensor]
    for cut in np.flatnonzero(geometry.is_uneven[tensor].any(axis=0)):
        rows = np.flatnonzero(geometry.is_uneven[tensor, cut])
        full, rest = np.divmod(geometry.lengths[tensor[rows], cut], extents[rows, cut])
        high[rows, cut] = full - 1
        added = slice(len(tensor), None)
        tensor, low, high, extents = (np.concatenate([column, column[rows]]) for column in (tensor, low, high, extents))
        low[added, cut], high[added, cut], extents[added, cut] = full, full, rest
    strides = geometry.layouts.strides[geometry.layout[tensor]]
    return tensor, (low * strides).sum(axis=1), (high * strides).sum(axis=1), geometry.bytes_of(tensor, extents)


def _by_layout(geometry: Geometry, conf: Array, tensors: Array) -> Iterator[pl.DataFrame]:
    if not len(tensors):
        return
    layouts = geometry.layouts
    boxes: list[pl.DataFrame] = []
    at_a_time = _BOXES_AT_A_TIME >> _FEW_UNEVEN_CUTS
    for first in range(0, len(tensors), at_a_time):
        tensor, low, high, size = _boxes(geometry, tensors[first : first + at_a_time])
        table = pl.DataFrame(
            {"conf": conf[tensor], "layout": geometry.layout[tensor], "low": low, "high": high, "bytes": size}
        )
        boxes = [
            pl.concat([*boxes, table.cast({"bytes": pl.Int128})]).group_by(pl.exclude("bytes")).agg(total("bytes"))
        ]
    confs, layout, low, high = (boxes[0][name].to_numpy() for name in ("conf", "layout", "low", "high"))
    lowest, highest = (layouts.coordinates(layout, cells) for cells in (low, high))
    strides, shards = layouts.strides[layout], layouts.shards[layout]
    result = _table(confs[:0], confs[:0], confs[:0])
    for step in layouts.in_steps(layout):
        holders = layouts.holders(layout[step])
        box = step.start + holders.owner
        inside = np.ones(len(box), bool)
        for cut in np.flatnonzero(layouts.is_cut[layout[step]].any(axis=0)):
            position = holders.cell // strides[box, cut] % shards[box, cut]
            inside &= (lowest[box, cut] <= position) & (position <= highest[box, cut])
        held = _table(confs[box[inside]], holders.partition[inside], boxes[0]["bytes"].gather(box[inside]))
        result = _summed(pl.concat([result, held]))
    yield result


def _by_holder(geometry: Geometry, conf: Array, tensors: Array) -> Iterator[pl.DataFrame]:
    """For tensors whose pieces come in so many sizes that boxes would save nothing."""
    if not len(tensors):
        return
    result = _table(conf[:0], conf[:0], conf[:0])
    for step in geometry.layouts.in_steps(geometry.layout[tensors]):
        some = geometry.take(tensors[step])
        holders = some.layouts.holders(some.layout)
        owner = holders.owner
        held = _table(conf[tensors[step]][owner], holders.partition, some.bytes_in_cells(owner, holders.cell))
        result = _summed(pl.concat([result, held]))
    yield result


def _by_piece(geometry: Geometry, conf: Array, tensor: Array, rows: Array) -> Iterator[pl.DataFrame]:
    """For tensors with several placements: a piece that two of them put on one device counts once."""
    if not len(rows):
        return
    pieces = geometry.pieces(rows)
    layout, lengths = geometry.layout[pieces.tensor], geometry.lengths[pieces.tensor]
    identity = np.zeros(len(layout), np.int64)
    for cut in range(lengths.shape[1]):
        low, high = pieces.low[:, cut], pieces.high[:, cut]
        hashed = mixed(identity, geometry.layouts.axis[layout, cut], geometry.layouts.size[layout, cut], low, high)
        is_part = (high - low < lengths[:, cut]) | (geometry.layouts.size[layout, cut] >= 0)
        identity = np.where(is_part, hashed, identity)
    kept = distinct_values(tensor[pieces.tensor], pieces.partition, identity)[0]
    yield _table(conf[pieces.tensor[kept]], pieces.partition[kept], pieces.bytes[kept])
