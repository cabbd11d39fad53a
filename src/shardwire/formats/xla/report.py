"""A program's screen of the report: whether it fits, what it sends, and what it holds."""

import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from shardwire.formats.sections import Block, Excerpt, Line, Listing, largest
from shardwire.sharding.wording import slice_text
from shardwire.text import byte_size, byte_unit, counted, needed_for

_NO_ASSIGNMENT = "Needs: not known without the buffer assignment. Scan the folder of --xla_dump_to, or JAX's Compiled."
_NEARLY_ALL = 0.99
_NOT_COMPILED = "Before compilation, so what it needs and sends is not known."


def report_program(excerpt: Excerpt) -> Iterator[Block]:
    program, file = (excerpt.rows(name).row(0, named=True) for name in ("summary", "files"))
    devices = counted(program["num_devices"], "device") if program["num_devices"] else "number of devices unknown"
    yield Line("   ".join(filter(None, [program["module"], devices, program["mesh"]])), is_bold=True)
    if file["detail"]:
        yield Line(f"Note: {file['detail']}")
    if file["phase"] == "global":
        yield Line(_NOT_COMPILED)
    else:
        yield from _memory(program, excerpt)
        yield from _traffic(excerpt)
    yield from _weights(program, excerpt)
    findings = excerpt.rows("findings").filter(pl.col("severity") != "note")
    if len(findings):
        counts = findings.group_by("rule", maintain_order=True).len().rows()
        yield Line(f"Found {', '.join(f'{count:,} {rule}' for rule, count in counts)}: run `shardwire check`")


def _parts(total: float, sizes: list[float]) -> list[str]:
    """In the total's unit, which need not be said again."""
    unit = byte_unit(total)
    decimals = 0 if unit == 0 else 2 if total < 2 * 1024**unit else 1
    return [f"{size / 1024**unit:.{decimals}f}" for size in sizes]


def _memory(program: dict[str, Any], excerpt: Excerpt) -> Iterator[Block]:
    if (total := program["total_bytes"]) is None:
        yield Line(_NO_ASSIGNMENT)
        return
    sizes = needed_for(program)
    parts = dict(zip(sizes, _parts(total, list(sizes.values())), strict=True))
    (donated,) = _parts(total, [program["alias_bytes"]])
    share = "none" if not program["alias_bytes"] else "all" if donated == parts["arguments"] else donated
    words = [
        f"{size} {name}" + f" ({share} donated)" * (name == "arguments") for name, size in parts.items() if float(size)
    ]
    yield Line(f"Needs {byte_size(total)} a device: {' + '.join(words)}".rstrip(": "))
    rows = [
        [
            byte_size(row["bytes"]),
            _array(row["dtype"], row["shape"]),
            row["tensor"] or _place(row["source"]) or row["node"] or "",
        ]
        for row in _each_once(excerpt.rows("buffers")).head(excerpt.top).iter_rows(named=True)
    ]
    yield Listing([], rows, numbers=[0])
    if program["host_bytes"]:
        yield Line(f"Keeps {byte_size(program['host_bytes'])} in host memory for each device")


def _each_once(buffers: pl.DataFrame) -> pl.DataFrame:
    """XLA's printed list has a donated parameter, and also the output that takes its place."""
    return buffers.filter(pl.col("tensor").is_null() | pl.col("tensor").is_first_distinct())


def _traffic(excerpt: Excerpt) -> Iterator[Block]:
    routes = excerpt.rows("routes")
    if routes.is_empty():
        yield Line("Sends nothing")
        return
    by_axes = routes.group_by("over", maintain_order=True).agg(pl.col("bytes").sum())
    by_axes, total = by_axes.sort("bytes", descending=True, maintain_order=True), float(routes["bytes"].sum())
    sizes = _parts(total, by_axes["bytes"].to_list())
    words = ", ".join(f"{over} {size}" for over, size in zip(by_axes["over"], sizes, strict=True) if float(size))
    if routes["is_open"].any():
        yield Line(f"Sends {byte_size(int(total))} if each loop or branch that the data decides runs once: {words}")
    else:
        yield Line(f"Sends {byte_size(int(total))} a step: {words}")
    rows = [
        [
            byte_size(int(row["bytes"])),
            f"{row['kind']} over {row['over']}, {'each run' if row['is_open'] else counted(row['runs'], 'run')}",
            _place(row["source"]),
        ]
        for row in routes.head(excerpt.top).iter_rows(named=True)
    ]
    yield Listing([], rows, numbers=[0])


def _weights(program: dict[str, Any], excerpt: Excerpt) -> Iterator[Block]:
    totals, tensors = excerpt.rows("totals").row(0, named=True), excerpt.rows("tensors")
    stored = tensors.filter(pl.col("role").is_in(["weight", "parameter"]))
    remarks = [
        totals["unannotated_bytes"] and f"at most {byte_size(totals['unannotated_bytes'])} more that is unannotated",
        totals["unknown_tensors"] and f"{counted(totals['unknown_tensors'], 'tensor')} of unknown size",
    ]
    yield Line(
        ", and ".join(filter(None, [f"Holds {byte_size(program['weight_bytes'])} of parameters a device", *remarks]))
    )

    # Copies that nearly all the bytes have say nothing about any one tensor. The batch is often the only exception.
    size = pl.col("shard_bytes").cast(pl.Float64)
    by_axis = stored.select("copied_over", share=size / size.sum()).explode("copied_over", empty_as_null=False)
    usual = set(by_axis.group_by("copied_over").sum().filter(pl.col("share") > _NEARLY_ALL)["copied_over"])
    shown = largest(stored.with_columns(size=pl.coalesce("shard_bytes", "global_bytes")), "size", excerpt.top)
    rows = [
        [
            byte_size(row["size"]),
            row["tensor"],
            _array(row["dtype"], row["shard_shape"] if row["shape"] is None else row["shape"]),
            _placement(row, usual, excerpt),
        ]
        for row in shown.iter_rows(named=True)
    ]
    yield Listing([], rows, numbers=[0], optional=[2])


def _placement(row: dict[str, Any], usual: set[str], excerpt: Excerpt) -> str:
    if row["spec"]:
        extra = [axis for axis in row["copied_over"] if axis not in usual]
        words = row["spec"] + (f", copied over {', '.join(extra)}" if extra else "")
    elif row["placement"] == "unannotated" and row["shard_shape"] is not None:
        words = "on each device"
    else:
        words = excerpt.placement(row["tensor_id"])
    return f"{words}, on the host" if row["memory_kind"] == "host" else str(words)


def _array(dtype: str | None, shape: list[int | None] | None) -> str:
    return dtype + slice_text(None, shape).replace(" ", "") if dtype else "tuple"


def _place(source: str | None) -> str:
    return os.path.basename(source or "")
