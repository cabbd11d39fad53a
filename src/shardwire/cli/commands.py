"""The subcommands that read model files or shardings. Each returns its exit status."""

import os
import sys
from pathlib import Path
from typing import Any

import click
import polars as pl

from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.gates import Limits, failed_gates
from shardwire.analysis.placement import place
from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.scanning import scan_paths
from shardwire.analysis.tables import FILES, bounded_tables, public_tables
from shardwire.cli import output
from shardwire.cli.progress import progress
from shardwire.cli.report import print_report, print_unread, unread_remarks
from shardwire.cli.status import FAILED, WRONG_CALL
from shardwire.files import replacing, shown_path
from shardwire.formats.declarations import Options
from shardwire.formats.registry import FORMATS
from shardwire.frames import row_numbers
from shardwire.sources.source import InMemory
from shardwire.text import counted, printable

_FINDINGS_OF_A_RULE = 10  # in one file
_NOTES_OF_A_RULE = 3
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def read_paths(paths: tuple[str, ...], options: Options) -> ScanResult:
    with progress("Reading") as track:
        return scan_paths(_with_standard_input(paths), options, lambda files: track(files, len(files)))


def _with_standard_input(paths: tuple[str, ...]) -> list[object]:
    """An argument with a line break is still a path, so it goes on as bytes."""
    named = [os.fsencode(path) if "\n" in path else path for path in paths]
    return [InMemory(sys.stdin.buffer.read()) if path == "-" else path for path in named]


def status_of(files: pl.DataFrame, names_broken: bool) -> int:
    """With nothing to read, it also says why."""
    broken = files.filter(pl.col("status") == "error")
    for path, detail in broken.select("file", "detail").rows() if names_broken else ():
        output.remark(f"{path}: {detail}")
    if len(broken) or (files["status"] == "ok").any():
        return FAILED if len(broken) else 0
    for path, detail in (
        files.sort(pl.col("kind").is_null(), maintain_order=True).select("file", "detail").head(5).rows()
    ):
        output.remark(f"{path}: {detail}")
    advice = [each.advice for each in FORMATS if each.advice]
    output.remark(" ".join([f"Error: no model to read among {counted(len(files), 'file')}.", *advice]))
    return WRONG_CALL


def run_report(
    paths: tuple[str, ...],
    options: Options,
    top: int | None,
    shows_all: bool,
    table: str | None,
    form: str,
) -> int:
    tables = public_tables()
    if table is not None and table not in tables:
        raise click.BadParameter(f"{printable(table)} is not one of {', '.join(tables)}", param_hint="--table")
    result = read_paths(paths, options)
    is_for_people = form == "table" and table is None
    status = status_of(result.table(FILES), not is_for_people)
    if is_for_people:
        if status != WRONG_CALL:
            print_report(result, top, shows_all)
        return status
    remark_on_unread(result)
    if table is not None or form == "csv":
        output.print_table(result.table(tables[table or "tensors"]), form)
    else:
        click.echo(output.as_json_object({name: result.table(each) for name, each in bounded_tables().items()}))
    return status


def remark_on_unread(result: ScanResult) -> None:
    for text in unread_remarks(result):
        output.remark(text)


def run_check(
    paths: tuple[str, ...],
    options: Options,
    shows_all: bool,
    form: str,
    **limits: Any,
) -> int:
    if limits["allow_copies"] != 1 and limits["max_replicated_percent"] is None:
        raise click.UsageError("--allow-copies needs --max-replicated-percent")
    result = read_paths(paths, options)
    if (status := status_of(result.table(FILES), False)) == WRONG_CALL:
        return status
    findings = pl.concat([result.table(FINDINGS), failed_gates(result, Limits(**limits))])
    if form == "table":
        _print_findings(findings, shows_all)
        print_unread(result)
        counts = ", ".join(counted(int((findings["severity"] == severity).sum()), severity) for severity in _COLOURS)
        output.line(
            f"{counts} in {counted(int((result.table(FILES)['status'] != 'skipped').sum()), 'file')}", bold=True
        )
    else:
        remark_on_unread(result)
        output.print_table(findings, form)
    return FAILED if (findings["severity"] == "error").any() else 0


def _print_findings(findings: pl.DataFrame, shows_all: bool) -> None:
    """By file; and within it by severity and rule, each in order of first appearance."""
    place, severity = pl.col("place"), pl.col("severity").cast(pl.Enum(list(_COLOURS)))
    rows = findings.with_row_index("place").with_columns(file_place=place.min().over("file"))
    rows = rows.sort("file_place", severity, "place").with_columns(place=row_numbers())
    rows = rows.sort(place.min().over("file", "rule"), "place")

    rank, count = row_numbers().over("file", "rule"), pl.len().over("file", "rule")
    most = count if shows_all else pl.when(severity == "note").then(_NOTES_OF_A_RULE).otherwise(_FINDINGS_OF_A_RULE)
    node = pl.when(pl.col("node").ne_missing(pl.col("tensor"))).then("node")
    parts = {"configuration": pl.col("configuration"), "node": node, "tensor": pl.col("tensor")}
    where = _joined([pl.when(part != "").then(f"{name} " + part) for name, part in parts.items()], ", ")
    rows = rows.with_columns(
        text=_joined([pl.col("rule"), where, pl.col("message")], ": "),
        left_out=pl.when(rank == most - 1).then(count - most).otherwise(0),
    ).filter(rank < most)
    rows = rows.with_columns(
        is_first=pl.col("file_place").is_first_distinct(), is_last=pl.col("file_place").is_last_distinct()
    )

    page = output.Page()
    for file, kind, rule, text, left_out, is_first, is_last in rows.select(
        "file", "severity", "rule", "text", "left_out", "is_first", "is_last"
    ).iter_rows():
        if is_first:
            page.line(file or "all files", bold=True)
        page.labelled(f"  {kind:9}", text, fg=_COLOURS[kind])
        if left_out:
            page.line(f"           … and {left_out:,} more of {rule}: use --all")
        if is_last:
            page.line()
    page.print()


def _joined(parts: list[pl.Expr], separator: str) -> pl.Expr:
    return pl.concat_str([pl.when(part != "").then(part) for part in parts], separator=separator, ignore_nulls=True)


def run_show(
    sharding: str, shape: list[int], devices: int | None, mesh: dict[str, int] | None, plot: str | None, form: str
) -> int:
    try:
        placement = place(sharding, shape, devices, mesh)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    if plot is not None:
        figure = placement.plot()
        with replacing(plot) as file:
            figure.savefig(file, format=Path(plot).suffix[1:].lower())
    if form != "table":
        output.print_table(placement.shards(), form)
        return 0
    output.line(placement.title, bold=True)
    if rows := placement.slices():
        output.columns(rows, ["slice", "partitions"], clip=None)
        if rows[0][1] == "all":
            output.line("Give --devices to have the partitions listed.", dim=True)
    return 0


def run_export(paths: tuple[str, ...], to: str, options: Options, scheduler: str | None, form: str) -> int:
    from shardwire.analysis.export.writing import write_datasets

    with progress("Writing") as track:
        files = write_datasets(_with_standard_input(paths), to, options, scheduler, track)
    if form == "table":
        read = counted(int((files["status"] == "ok").sum()), "model file")
        output.line(f"Wrote {len(bounded_tables())} tables of {read} to {shown_path(to)}")
    else:
        output.print_table(files, form)
    return status_of(files, True)
