"""The collectives of XLA programs."""

import numpy as np
import polars as pl

from shardwire.columns import Records, Strings
from shardwire.columns.arrays import NO_ROW, Array, take_or
from shardwire.columns.inner import take
from shardwire.formats.declarations import Table
from shardwire.formats.models import once
from shardwire.formats.xla import opcodes
from shardwire.formats.xla.modules import source_lines
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.shapes import is_tuple, total_bytes
from shardwire.formats.xla.traffic.groups import read_groups
from shardwire.formats.xla.traffic.runs import runs_of
from shardwire.frames import UNKNOWN, as_series, as_text, row_numbers, text_column


@once
def collectives(models: HloModels) -> pl.DataFrame:
    """An asynchronous pair counts at its start. One wrapped in `async-start` counts in the wrapped computation."""
    modules = models.modules
    rows = np.flatnonzero(
        modules.instructions["opcode"].isin(opcodes.WITH_STARTS) & ~modules.instructions["is_host_transfer"]
    )
    found, module = take(modules.instructions.without("backend_config"), rows), modules.module_of(rows)
    opcode = as_text(found["opcode"])
    kind = opcode.str.strip_suffix(opcodes.START)
    columns = {
        "file_id": module,
        "node": text_column(found, "name"),
        "opcode": opcode,
        "kind": kind,
        "op_name": as_text(found["metadata"]["op_name"]).replace("", None),
        "result_bytes": as_series(_result_bytes(found["shape"], found["opcode"])),
        "runs": as_series(runs_of(modules, rows)),
        "source": source_lines(modules, rows),
    }
    return pl.DataFrame(columns).hstack(read_groups(models, found, module, kind)).with_columns(sent_bytes=_sent_bytes())


def _result_bytes(shapes: Records, opcode: Strings) -> Array:
    """A start has a tuple of the operands, the result, and perhaps some context; a `send` has its payload first."""
    elements = shapes.lists("tuple_shapes")
    first = elements.offsets[:-1]
    has_several = is_tuple(shapes) & (elements.lengths > 1)
    begins_with_tuple = take_or(is_tuple(elements.values), np.where(has_several, first, NO_ROW), False)
    # The true opcode `all-reduce-start` has only results, while its abbreviated form has its operands first.
    is_start = opcode.isin(opcodes.WITH_STARTS[1::2]) & ((opcode != "all-reduce-start") | begins_with_tuple)
    element = np.select([has_several & is_start, has_several & (opcode == "send")], [first + 1, first], NO_ROW)
    return np.where(element == NO_ROW, total_bytes(shapes), take_or(total_bytes(elements.values), element, UNKNOWN))


def _sent_bytes() -> pl.Expr:
    """What one device sends in one run, if the group is a ring. It is rounded down once."""
    result, size = pl.col("result_bytes").cast(pl.Int128), pl.col("group_size").cast(pl.Int128)
    formulas = {
        "all-gather": result * (size - 1) // size,
        "all-to-all": result * (size - 1) // size,
        "all-reduce": 2 * result * (size - 1) // size,
        "reduce-scatter": result * (size - 1),
        **dict.fromkeys(opcodes.WITH_PAIRS, result * pl.col("moves").cast(pl.Int128)),
        **dict.fromkeys(["collective-broadcast", "collective-reduce"], result * (size > 1).cast(pl.Int128)),
    }
    sent = pl.coalesce(pl.when(pl.col("kind") == kind).then(formula) for kind, formula in formulas.items())
    return sent.cast(pl.Int64, strict=False)


def sent_by_program(models: HloModels) -> pl.Series:
    """Null before partitioning, and if that of any collective is not known."""
    each = pl.col("runs").cast(pl.Int128) * pl.col("sent_bytes")
    is_beyond = each.cast(pl.Int64, strict=False).has_nulls()
    sums = collectives(models).group_by("file_id").agg(sent=each.sum(), is_beyond=is_beyond)
    table = pl.DataFrame({"is_partitioned": models.is_partitioned}).with_columns(file_id=row_numbers())
    table = table.join(sums, "file_id", "left", maintain_order="left")
    is_known = pl.col("is_partitioned") & ~pl.col("is_beyond").fill_null(False)
    return table.select(pl.when(is_known).then(pl.col("sent").fill_null(0).cast(pl.Int64, strict=False))).to_series()


COLLECTIVES = Table(
    name="collectives",
    doc="XLA's collectives, each with its mesh axes, how often it runs, and what one device sends in a run.",
    columns={
        **dict.fromkeys(["node", "opcode", "op_name"], pl.String),
        **dict.fromkeys(["group_size", "result_bytes"], pl.Int64),
        "axes": pl.List(pl.String),
        **dict.fromkeys(["runs", "sent_bytes"], pl.Int64),
        "source": pl.String,
    },
    query=collectives,
)
