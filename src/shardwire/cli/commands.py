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
from shardwire.sources.source import InMemory
from shardwire.text import counted, printable

_FINDINGS_OF_A_RULE = 10  # in one file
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
    for of_file in findings.partition_by("file", maintain_order=True):
        output.line(of_file["file"][0] or "all files", bold=True)
        by_severity = of_file.sort(pl.col("severity").cast(pl.Enum(list(_COLOURS))), maintain_order=True)
        for of_rule in by_severity.partition_by("rule", maintain_order=True):
            most = len(of_rule) if shows_all else 3 if of_rule["severity"][0] == "note" else _FINDINGS_OF_A_RULE
            for row in of_rule.head(most).iter_rows(named=True):
                parts = (
                    ["configuration", "tensor"] if row["node"] == row["tensor"] else ["configuration", "node", "tensor"]
                )
                where = ", ".join(f"{part} {row[part]}" for part in parts if row[part])
                text = ": ".join(filter(None, [row["rule"], where, row["message"]]))
                output.labelled(f"  {row['severity']:9}", text, fg=_COLOURS[row["severity"]])
            if len(of_rule) > most:
                output.line(f"           … and {len(of_rule) - most:,} more of {of_rule['rule'][0]}: use --all")
        output.line()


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
