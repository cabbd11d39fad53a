"""The buffer assignment and the live ranges that a text dump has beside its module."""

from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.columns.inner import take
from shardwire.formats.loading import failing
from shardwire.formats.models import PARAMETER
from shardwire.formats.xla.dumps import ALLOCATIONS, LIVE_RANGES, mark_used
from shardwire.formats.xla.leaves import Leaves
from shardwire.formats.xla.modules import Modules
from shardwire.formats.xla.shapes import dims_of
from shardwire.frames import NUMBERS, as_text
from shardwire.sources.contents import opened
from shardwire.sources.file import ModelFile

_ALLOCATION = r"^allocation [0-9]+: (?:0x\w+, )?size ([0-9]{1,18})"
_VALUE = r"^\s+value: <[0-9]+ (?<node>[^\s{]+)(?:\{(?<index>[0-9,]*)\})?"
_PEAK = r"^\s+(?<node>[^\s{]+)\{(?<index>[0-9,]*)\}: (?<bytes>[0-9]{1,18}) bytes"
_PEAK_TITLE = "Live ranges at "
_TOTAL = "Total bytes used:"


class PrintedAssignments(NamedTuple):
    allocations: pl.DataFrame  # as `memory.allocations` reads them from a proto
    peak: pl.DataFrame  # `file_id`, `node`, `shape_index`, `bytes`, and `allocation`, a row of the former


class _Texts(NamedTuple):
    allocations: str
    peak: str  # the list of what is alive then
    has_total: bool


def read_printed(
    files: list[ModelFile], is_needed: Array, modules: Modules, leaves: Leaves
) -> PrintedAssignments | None:
    found = {module: _texts_of(files[module]) for module in np.flatnonzero(is_needed).tolist()}
    texts = {module: each for module, each in found.items() if each is not None}
    if not texts:
        return None
    lines = _lines({module: each.allocations for module, each in texts.items()})
    lines = lines.with_columns(allocation=pl.col("line").str.contains(_ALLOCATION).cast(pl.Int64).cum_sum() - 1)
    allocations = _allocations(lines.filter(pl.col("line").str.contains(_ALLOCATION)))
    values = lines.select("file_id", "allocation", pl.col("line").str.extract_groups(_VALUE)).unnest("line")
    values = values.drop_nulls("node").with_columns(pl.col("index").fill_null("")).unique(["file_id", "node", "index"])
    peak = _lines({module: each.peak for module, each in texts.items()})
    peak = peak.select("file_id", pl.col("line").str.extract_groups(_PEAK)).unnest("line").drop_nulls("node")

    # Newer versions end with no total, so only what is missing shows a cut.
    unplaced = pl.concat([_making_values(modules), peak.select("file_id", "node")]).join(
        values, ["file_id", "node"], "anti"
    )
    wrong = {module for module in unplaced["file_id"].unique() if module in texts and not texts[module].has_total}
    wrong |= _with_other_parameters(allocations, leaves) & texts.keys()
    for module in wrong:
        line = texts[module].allocations.rstrip().count("\n") + 1
        cause = f"it lacks values of {files[module].own_name}, so it is cut short or from another run"
        files[module].companions[ALLOCATIONS].fail(f"line {line}: {cause}")
    if wrong:
        return read_printed(files, is_needed & ~np.isin(np.arange(len(files)), list(wrong)), modules, leaves)

    for module in texts:
        for role in {ALLOCATIONS, LIVE_RANGES} & files[module].companions.keys():
            if files[module].companions[role].status != "error":
                mark_used(files[module], role)
    peak = peak.join(values, ["file_id", "node", "index"], maintain_order="left")
    peak = peak.with_columns(pl.col("bytes").cast(pl.Int64), shape_index=_numbers(pl.col("index")))
    return PrintedAssignments(allocations, peak)


def _texts_of(file: ModelFile) -> _Texts | None:
    """Some versions print the live ranges in the same file as the allocations."""
    if (assignment := _text(file.companions.get(ALLOCATIONS))) is None:
        return None
    allocations, total, rest = assignment.partition(_TOTAL)
    live_ranges = rest if _PEAK_TITLE in rest else _text(file.companions.get(LIVE_RANGES)) or ""
    return _Texts(allocations, live_ranges.partition(_PEAK_TITLE)[2], bool(total))


def _making_values(modules: Modules) -> pl.DataFrame:
    """The instructions of the entry computations that surely have a buffer."""
    rows = modules.entry_instructions.values
    rows = rows[take(modules.instructions["opcode"], rows).isin(["fusion", "dot", "convolution", "copy", "parameter"])]
    return pl.DataFrame({"file_id": modules.module_of(rows), "node": as_text(take(modules.instructions["name"], rows))})


def _text(file: ModelFile | None) -> str | None:
    if file is not None:
        with failing(file), opened(file) as contents:
            return contents.text() if contents else None
    return None


def _lines(texts: dict[int, str]) -> pl.DataFrame:
    table = pl.DataFrame({"file_id": list(texts), "line": list(texts.values())})
    return table.with_columns(pl.col("line").str.split("\n")).explode("line", empty_as_null=False)


def _numbers(text: pl.Expr) -> pl.Expr:
    return text.fill_null("").str.extract_all(r"[0-9]{1,18}").cast(NUMBERS)


def _allocations(lines: pl.DataFrame) -> pl.DataFrame:
    line = pl.col("line")
    number = line.str.extract(r", parameter ([0-9]{1,18})").cast(pl.Int64)
    return lines.select(
        "file_id",
        size=line.str.extract(_ALLOCATION).cast(pl.Int64),
        color=line.str.extract(r", color ([0-9]{1,18})").cast(pl.Int64).fill_null(0),
        is_thread_local=line.str.contains(", thread-local"),
        is_entry_computation_parameter=number.is_not_null(),
        is_constant=line.str.contains(", constant"),
        maybe_live_out=line.str.contains(", maybe-live-out"),
        parameter_number=number.fill_null(0),
        parameter_shape_index=_numbers(line.str.extract(r"at ShapeIndex \{([0-9,]*)\}")),
        array=line.str.extract(r", parameter [0-9]+, shape \|\w+\[([^\]]*)\]"),
    )


def _with_other_parameters(allocations: pl.DataFrame, leaves: Leaves) -> set[int]:
    """The modules whose parameters have other sizes than the assignment's."""
    printed = allocations.drop_nulls("array").select("file_id", dims=_numbers(pl.col("array")))
    own = pl.DataFrame({"file_id": leaves.module, "dims": dims_of(leaves.arrays).to_series()})
    own = own.filter(leaves.role == PARAMETER)
    balance = pl.concat([printed.with_columns(count=1), own.with_columns(count=-1)]).group_by("file_id", "dims").sum()
    return set(balance.filter(pl.col("count") != 0)["file_id"])
