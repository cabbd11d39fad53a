"""The bytes of weights and parameters on each device."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.analysis.tensors import on_devices, stored_rows
from shardwire.columns.arrays import Array, any_by_group, offsets_of, positions_in_lists, steps_within
from shardwire.columns.distinct import distinct_values
from shardwire.formats.declarations import Table
from shardwire.formats.models import PlacedModels, once
from shardwire.frames import UNKNOWN, row_numbers, total
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.holdings import bytes_by_partition, holdings, summed
from shardwire.sharding.shardings import UNANNOTATED

_ROWS_AT_A_TIME = 1 << 19


def memory(models: PlacedModels) -> Iterator[pl.DataFrame]:
    """The table in parts, each of some whole configurations. A tiny file may declare millions of devices."""
    first, *others = _steps(models)
    if others:
        yield from (_memory_of(models, step) for step in (first, *others))
    else:
        yield _whole_memory(models)


@once
def _whole_memory(models: PlacedModels) -> pl.DataFrame:
    return _memory_of(models, slice(0, len(models.configurations)))


def _declared_partitions(models: PlacedModels) -> Array:
    """By configuration; 0 if it does not tell."""
    return models.configurations["partitions"].fill_null(0).to_numpy()


def _steps(models: PlacedModels) -> Iterator[slice]:
    rows, declared = stored_rows(models), _declared_partitions(models)
    configuration = models.tensors["configuration_id"].to_numpy()[rows]
    most_named = np.bincount(configuration, models.geometry.shard_count[rows], len(declared)).astype(np.int64)
    return steps_within(np.where(declared > 0, declared, most_named) + 1, _ROWS_AT_A_TIME)


def _memory_of(models: PlacedModels, configurations: slice) -> pl.DataFrame:
    is_on_host = models.is_on_host
    if not is_on_host.any():
        return _held(models, configurations, models.geometry).with_columns(host_bytes=0)
    on_device = _held(models, configurations, models.geometry.weightless_where(is_on_host))
    on_host = _held(models, configurations, models.geometry.weightless_where(~is_on_host))
    return on_device.with_columns(host_bytes=on_host["weight_bytes"])


def _held(models: PlacedModels, configurations: slice, geometry: Geometry) -> pl.DataFrame:
    # By placement.
    rows = stored_rows(models)
    configuration = models.tensors["configuration_id"].to_numpy()[rows]
    is_wanted = (configurations.start <= configuration) & (configuration < configurations.stop)
    rows, configuration = rows[is_wanted], configuration[is_wanted]
    geometry = geometry.take(rows)
    firsts, tensor = distinct_values(configuration, models.tensors["value_id"].to_numpy()[rows])
    is_annotated = (geometry.kind != UNANNOTATED) | geometry.is_only_local
    is_everywhere = geometry.is_everywhere | geometry.is_only_local
    is_counted = ((geometry.shard_count > 0) | is_everywhere) & (geometry.shard_bytes >= 0)
    is_alone = is_counted & (np.bincount(tensor[is_counted], minlength=len(firsts))[tensor] == 1)
    is_uniform = is_alone & is_everywhere & ~geometry.is_uneven.any(axis=1)  # the same on every device

    # By tensor.
    has_placement = any_by_group(tensor, is_annotated, len(firsts))
    has_uncounted = any_by_group(tensor, is_annotated & ~is_counted, len(firsts))
    global_bytes = geometry.global_bytes[firsts]
    is_unknown = np.where(has_placement, has_uncounted, global_bytes == UNKNOWN)
    uniform_bytes = np.zeros(len(firsts), np.int64)
    uniform_bytes[tensor[is_uniform]] = geometry.shard_bytes[is_uniform]
    sums = {
        "uniform_bytes": uniform_bytes,
        "unannotated_bytes": np.where(has_placement | is_unknown, 0, global_bytes),
        "unknown_tensors": is_unknown,
    }

    # By configuration.
    common = pl.DataFrame({"configuration_id": configuration[firsts], **sums})
    common = common.group_by("configuration_id").agg(map(total, sums))
    table = models.configurations.select("file_id", "configuration", configuration_id=row_numbers())
    table = table.join(common, on="configuration_id", how="left", maintain_order="left")
    table = table.with_columns(pl.col(list(sums)).fill_null(0))

    # By device.
    idle = _every_partition(models, configurations, geometry, configuration)
    varying = bytes_by_partition(geometry, configuration, tensor, is_alone & ~is_uniform, is_counted & ~is_alone)
    held = summed([idle, *varying]) if varying else idle
    held = on_devices(held, models).sort("configuration_id", "device")
    weight_bytes = held["bytes"] + table["uniform_bytes"].gather(held["configuration_id"])
    table = table.drop("uniform_bytes").cast(
        dict.fromkeys(["unannotated_bytes", "unknown_tensors"], pl.Int64), strict=False
    )
    return table[held["configuration_id"]].with_columns(
        device=held["device"], weight_bytes=weight_bytes.cast(pl.Int64, strict=False)
    )


def _every_partition(
    models: PlacedModels, configurations: slice, geometry: Geometry, configuration: Array
) -> pl.DataFrame:
    """With no bytes yet. Where their number is not known: those that are named, or else one null."""
    counts = _declared_partitions(models)
    undeclared = np.flatnonzero(counts[configuration] == 0)
    distinct, _ = distinct_values(configuration[undeclared], geometry.sharding[undeclared])
    rows = undeclared[distinct]
    assigned = geometry.shardings.assignment(geometry.sharding[rows])
    naming = configuration[rows][assigned.owner]
    named, _ = distinct_values(naming, assigned.partition)

    wanted, counts = np.arange(len(counts))[configurations], counts[configurations]
    nameless = np.setdiff1d(wanted[counts == 0], naming)
    owner = np.concatenate([np.repeat(wanted, counts), naming[named], nameless])
    declared_partitions = positions_in_lists(offsets_of(counts))
    partition = np.concatenate([declared_partitions, assigned.partition[named], np.full(len(nameless), UNKNOWN)])
    return holdings(owner, partition, np.zeros(len(owner), np.int64))


MEMORY = Table(
    name="memory",
    doc="The bytes of weights and parameters on each device. Temporaries are not counted.",
    columns={
        "configuration": pl.String,
        **dict.fromkeys(["device", "weight_bytes", "unannotated_bytes", "unknown_tensors", "host_bytes"], pl.Int64),
    },
    query=memory,
)
