"""The allocations of a buffer assignment, from a proto or from text, and their sums."""

import numpy as np
import polars as pl

from shardwire.columns.arrays import any_by_group
from shardwire.formats.models import WEIGHT, once
from shardwire.formats.xla.assignment_containers import HOST
from shardwire.formats.xla.live import LACKS_CONSTANTS
from shardwire.formats.xla.reader import HloModels
from shardwire.frames import row_numbers

_FLAGS = ["is_thread_local", "is_entry_computation_parameter", "is_constant", "maybe_live_out"]


@once
def allocations(models: HloModels) -> pl.DataFrame:
    """Those of the protos, and then those of the texts. The `role` of one that is never counted is null."""
    lists = models.assignments.lists("buffer_allocations")
    columns = {name: lists.values[name] for name in ("size", "color", *_FLAGS, "parameter_number")}
    index = pl.Series(lists.values.lists("parameter_shape_index"))
    table = pl.DataFrame({"file_id": lists.parents, **columns, "parameter_shape_index": index})
    if models.printed:
        table = pl.concat([table, models.printed.allocations.select(table.columns)])

    # Tiles tell a TPU, where the other colors are small fast memories.
    is_tpu = any_by_group(models.tensors["file_id"].to_numpy(), models.layouts.has_tiles, len(models.files))
    role = (
        pl.when("is_thread_local")
        .then(None)
        .when("is_entry_computation_parameter")
        .then(pl.lit("parameter"))
        .when("is_constant")
        .then(pl.lit("constant"))
        .when("maybe_live_out")
        .then(pl.lit("output"))
        .otherwise(pl.lit("temporary"))
    )
    is_on_host = pl.col("color") == HOST
    is_on_device = ~is_on_host & ((pl.col("color") == 0) | pl.Series(~is_tpu[table["file_id"].to_numpy()]))
    is_counted = ~pl.col("is_thread_local")
    return table.with_columns(role=role, is_on_host=is_on_host & is_counted, is_on_device=is_on_device & is_counted)


def allocated_by_program(models: HloModels) -> pl.DataFrame:
    """A row for each module, null where there is no buffer assignment."""
    role, is_live_out = pl.col("role"), pl.col("maybe_live_out")

    def size_of(is_wanted: pl.Expr) -> pl.Expr:
        return (pl.col("size").cast(pl.Int128) * is_wanted.fill_null(False).cast(pl.Int128)).sum()

    on_device = {
        "argument_bytes": role == "parameter",
        "output_bytes": is_live_out,
        "alias_bytes": (role == "parameter") & is_live_out,
        "temp_bytes": role == "temporary",
        "constant_bytes": role == "constant",
    }
    sums = (
        allocations(models)
        .group_by("file_id")
        .agg(
            **{name: size_of(is_wanted & pl.col("is_on_device")) for name, is_wanted in on_device.items()},
            host_bytes=size_of(pl.col("is_on_host") & (role != "constant")),
        )
    )
    is_weight = models.tensors["role"].to_numpy() == WEIGHT
    weights = np.bincount(
        models.tensors["file_id"].to_numpy()[is_weight], models.geometry.shard_bytes[is_weight], len(models.files)
    )
    has_constants = [LACKS_CONSTANTS not in file.notes for file in models.files]
    table = pl.DataFrame({"weights": weights, "has_constants": has_constants}).with_columns(file_id=row_numbers())
    table = table.join(sums, "file_id", "left", maintain_order="left")
    table = table.with_columns(constant_bytes=pl.when("has_constants").then("constant_bytes"))
    constants = pl.coalesce("constant_bytes", pl.col("weights").cast(pl.Int128))
    needed = (
        pl.col("argument_bytes") + pl.col("output_bytes") - pl.col("alias_bytes") + pl.col("temp_bytes") + constants
    )
    return table.select(*on_device, "host_bytes", total_bytes=needed).cast(pl.Int64, strict=False)
