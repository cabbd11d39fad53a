"""The buffers on the device at a program's peak."""

import numpy as np
import polars as pl

from shardwire.columns import Ragged
from shardwire.columns.arrays import NO_ROW, Array, any_by_group, offsets_of, positions_in_groups, take_or
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import as_ragged, take
from shardwire.formats.declarations import Table
from shardwire.formats.models import PARAMETER, once
from shardwire.formats.xla.dtypes import XLA_TYPES
from shardwire.formats.xla.memory.allocations import allocations
from shardwire.formats.xla.memory.heap import logical_buffers, replay
from shardwire.formats.xla.modules import Modules, source_lines
from shardwire.formats.xla.printed import PrintedAssignments
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.shapes import at_indices, dims_of, is_tuple
from shardwire.frames import NUMBERS, UNKNOWN, as_array, as_series, text_column


@once
def has_peak(models: HloModels) -> Array:
    """By module. Without temporaries there is no heap to trace."""
    table = allocations(models)
    is_temporary = (table["is_on_device"] & (table["role"] == "temporary") & (table["size"] > 0)).fill_null(False)
    needs_trace = any_by_group(table["file_id"].to_numpy(), is_temporary.to_numpy(), len(models.files))
    has_trace = models.assignments.present("heap_simulator_traces")
    known: Array = models.assignments.present("logical_buffers") & (has_trace | ~needs_trace)
    return known


@once
def _fixed(models: HloModels) -> Array:
    """The largest logical buffer of each allocation that is no temporary; of several, the first."""
    buffers, table = logical_buffers(models), allocations(models)
    is_fixed = (table["is_on_device"] & (table["role"] != "temporary")).fill_null(False).to_numpy()
    rows = np.flatnonzero(take_or(is_fixed, buffers.allocation, False) & has_peak(models)[buffers.module])
    rows = rows[np.lexsort((-buffers.records["size"][rows], buffers.allocation[rows]))]
    largest: Array = rows[positions_in_groups(buffers.allocation[rows]) == 0]
    return largest


def _alive(models: HloModels) -> tuple[Array, Array]:
    """The logical buffers at the peak, and their sizes."""
    fixed, heap = _fixed(models), replay(models)
    return np.append(fixed, heap.alive), np.append(logical_buffers(models).records["size"][fixed], heap.sizes)


def peak_by_program(models: HloModels) -> pl.Series:
    rows, sizes = _alive(models)
    peaks = np.zeros(len(models.files), np.int64)
    np.add.at(peaks, logical_buffers(models).module[rows], sizes)
    return as_series(np.where(has_peak(models), peaks, UNKNOWN))


def _from_protos(models: HloModels) -> pl.DataFrame:
    (rows, sizes), buffers, modules = _alive(models), logical_buffers(models), models.modules
    module, location = buffers.module[rows], take(buffers.records["defined_at"], rows)
    instruction = rows_matching(
        (module, location["instruction_id"]), (modules.module_by_instruction, modules.instructions["id"])
    )
    columns = {
        "file_id": module,
        "allocation": buffers.allocation[rows],
        "node": text_column(location, "instruction_name").replace("", None),  # Older protos have only this.
        "instruction": as_series(instruction),
        "shape_index": pl.Series(location.lists("shape_index")),
        "bytes": sizes,
    }
    table = pl.DataFrame(columns).with_columns(is_printed=False)
    return _by_name(table, modules) if table["node"].count() else table


def _by_name(table: pl.DataFrame, modules: Modules) -> pl.DataFrame:
    """Finds the `instruction` of each row that has a `node`."""
    every = np.arange(len(modules.instructions))
    columns = {
        "file_id": modules.module_by_instruction,
        "node": text_column(modules.instructions, "name"),
        "named": every,
    }
    known = pl.DataFrame(columns).unique(["file_id", "node"], keep="last")
    table = table.join(known, ["file_id", "node"], "left", maintain_order="left")
    return table.with_columns(instruction=pl.coalesce("named", "instruction")).drop("named")


def _from_texts(models: HloModels, printed: PrintedAssignments) -> pl.DataFrame:
    of_protos = len(allocations(models)) - len(printed.allocations)
    table = printed.peak.drop("index").with_columns(
        pl.col("allocation") + of_protos, instruction=pl.lit(None, pl.Int64), is_printed=True
    )
    return _by_name(table, models.modules)


def _buffers(models: HloModels) -> pl.DataFrame:
    modules, table = models.modules, _from_protos(models)
    if models.printed:
        table = pl.concat([table, _from_texts(models, models.printed)], how="diagonal")
    held_in = allocations(models)[table["allocation"]].drop("file_id")
    table = table.hstack(held_in).filter("is_on_device")

    # A donated parameter's allocation holds other values on the way, but is shown as the parameter.
    is_parameter = (table["role"] == "parameter").to_numpy()
    parameter = modules.parameter_rows(table["file_id"].to_numpy(), table["parameter_number"].to_numpy())
    parameter[~is_parameter] = NO_ROW
    own = at_indices(modules.shapes, parameter, _as_lists(table["parameter_shape_index"]))
    known = (models.tensors[name].to_numpy() for name in ("role", "instruction", "leaf"))
    tensor = rows_matching((np.full(len(table), PARAMETER), parameter, own.leaf), list(known))
    tensor[is_tuple(own.shapes)] = NO_ROW
    is_replaced = pl.Series(is_parameter) & ~table["is_printed"]
    instruction = np.where(is_replaced.to_numpy(), parameter, as_array(table["instruction"]))
    index = table["parameter_shape_index"].zip_with(is_replaced, table["shape_index"])

    arrays = at_indices(modules.shapes, instruction, _as_lists(index)).shapes
    found = instruction[instruction != NO_ROW]
    instructions = take(modules.instructions.only("name", "metadata"), found)
    described = {
        "node": text_column(instructions, "name"),
        "op_name": text_column(instructions["metadata"], "op_name").replace("", None),
        "source": source_lines(modules, found),
    }
    place = as_series(np.where(instruction != NO_ROW, np.cumsum(instruction != NO_ROW) - 1, NO_ROW))
    table = table.with_columns(
        node=described["node"].gather(place).fill_null(table["node"]),
        op_name=described["op_name"].gather(place),
        source=described["source"].gather(place),
        tensor=models.tensors["tensor"].gather(as_series(tensor)),
        dtype=XLA_TYPES.name(arrays["element_type"]),
        shape=dims_of(arrays).to_series(),
    )
    return table.sort("file_id", "bytes", descending=[False, True], maintain_order=True)


def _as_lists(series: pl.Series) -> Ragged[Array]:
    values = series.explode(empty_as_null=False).to_numpy().astype(np.int64)
    return as_ragged(values, offsets_of(series.list.len().to_numpy().astype(np.int64)))


def _timeline(models: HloModels) -> pl.DataFrame:
    buffers, heap, fixed = logical_buffers(models), replay(models), _fixed(models)
    always = np.zeros(len(models.files), np.int64)
    np.add.at(always, buffers.module[fixed], buffers.records["size"][fixed])
    return pl.DataFrame({"file_id": heap.module, "bytes": heap.bytes + always[heap.module]})


BUFFERS = Table(
    name="buffers",
    doc="A row for each buffer on the device at an XLA program's peak, largest first.",
    columns={
        **dict.fromkeys(["node", "tensor", "role", "dtype"], pl.String),
        "shape": NUMBERS,
        "bytes": pl.Int64,
        **dict.fromkeys(["op_name", "source"], pl.String),
    },
    query=_buffers,
)
TIMELINE = Table(
    name="timeline",
    doc="The bytes alive on the device after each change, in the order of the schedule.",
    columns={"bytes": pl.Int64},
    query=_timeline,
    is_public=False,
)
