"""The subcommands that read model files or shardings. Each returns its exit status."""

from pathlib import Path

import click
import polars as pl

from shardwire.analysis.diff import NotComparableError, diff
from shardwire.analysis.gates import failed_gates
from shardwire.analysis.inventory import Inventory
from shardwire.analysis.schemas import TABLES
from shardwire.cli import output
from shardwire.cli.main import FAILED, WRONG_CALL
from shardwire.cli.progress import progress
from shardwire.cli.report import print_report, print_unread, unread_remarks
from shardwire.files import replacing
from shardwire.placement.place import place
from shardwire.sources.phases import survey
from shardwire.text import byte_size, counted, printable

_FINDINGS_OF_A_RULE = 10  # in one file
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def _read(paths: tuple[str, ...], dims: dict[str, int], phases: str = "last") -> Inventory:
    with progress("Reading") as track:
        return Inventory.read(survey(paths, phases), dims, lambda files: track(files, len(files)))


def _status(files: pl.DataFrame, names_broken: bool) -> int:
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
    output.remark(
        f"Error: no model to read among {counted(len(files), 'file')}. XLA needs --xla_dump_hlo_as_proto to dump one."
    )
    return WRONG_CALL


def run_report(
    paths: tuple[str, ...],
    dims: dict[str, int],
    phases: str,
    top: int | None,
    shows_all: bool,
    table: str | None,
    form: str,
) -> int:
    inventory = _read(paths, dims, phases)
    is_for_people = form == "table" and table is None
    status = _status(inventory.files(), not is_for_people)
    if is_for_people:
        if status != WRONG_CALL:
            print_report(inventory, top, shows_all)
        return status
    _remark_on_unread(inventory)
    if table is not None or form == "csv":
        output.print_table(getattr(inventory, table or "tensors")(), form)
    else:
        click.echo(output.as_json_object({name: getattr(inventory, name)() for name in TABLES}))
    return status


def _remark_on_unread(inventory: Inventory) -> None:
    for text in unread_remarks(inventory):
        output.remark(text)


def run_check(
    paths: tuple[str, ...],
    dims: dict[str, int],
    phases: str,
    max_replicated_percent: float | None,
    max_device_bytes: int | None,
    shows_all: bool,
    form: str,
) -> int:
    inventory = _read(paths, dims, phases)
    if (status := _status(inventory.files(), False)) == WRONG_CALL:
        return status
    findings = pl.concat([inventory.findings(), failed_gates(inventory, max_replicated_percent, max_device_bytes)])
    if form == "table":
        _print_findings(findings, shows_all)
        print_unread(inventory)
        counts = ", ".join(counted(int((findings["severity"] == severity).sum()), severity) for severity in _COLOURS)
        output.line(f"{counts} in {counted(int((inventory.files()['status'] != 'skipped').sum()), 'file')}", bold=True)
    else:
        _remark_on_unread(inventory)
        output.print_table(findings, form)
    return FAILED if (findings["severity"] == "error").any() else 0


def _print_findings(findings: pl.DataFrame, shows_all: bool) -> None:
    for of_file in findings.partition_by("file", maintain_order=True):
        output.line(of_file["file"][0] or "all files", bold=True)
        by_severity = of_file.sort(pl.col("severity").cast(pl.Enum(list(_COLOURS))), maintain_order=True)
        for of_rule in by_severity.partition_by("rule", maintain_order=True):
            most = len(of_rule) if shows_all else 3 if of_rule["severity"][0] == "note" else _FINDINGS_OF_A_RULE
            for row in of_rule.head(most).iter_rows(named=True):
                parts = ["configuration", *["node"] * (row["node"] != row["tensor"]), "tensor"]
                where = ", ".join(f"{part} {row[part]}" for part in parts if row[part])
                text = ": ".join(filter(None, [row["rule"], where, row["message"]]))
                output.labelled(f"  {row['severity']:9}", text, fg=_COLOURS[row["severity"]])
            if len(of_rule) > most:
                output.line(f"           … and {len(of_rule) - most:,} more of {of_rule['rule'][0]}: use --all")
        output.line()


def run_diff(old: str, new: str, dims: dict[str, int], form: str) -> int:
    sides = [_read((path,), dims) for path in (old, new)]
    if status := max(_status(side.files(), True) for side in sides):
        return status
    try:
        changes = diff(sides[0], sides[1])
    except NotComparableError as error:
        raise click.UsageError(printable(str(error))) from None
    for inventory in sides:
        _remark_on_unread(inventory)
    if form != "table":
        output.print_table(changes, form)
        return FAILED if len(changes) else 0
    for (file, configuration), part in changes.group_by("file", "configuration", maintain_order=True):
        output.line(", configuration ".join(filter(None, [file, configuration])), bold=True)
        for row in part.iter_rows(named=True):
            delta = row["shard_bytes_delta"]
            gain = f" ({'+' * (delta > 0)}{byte_size(delta)} a device)" if delta else ""
            output.line(f"  {row['change']} {row['role']} {row['tensor']}{gain}")
            for sign, side, colour in (("-", "old", "red"), ("+", "new", "green")):
                if row[side] is not None:
                    output.line(f"    {sign} {row[side]}", fg=colour)
    output.line(counted(len(changes), "difference") if len(changes) else "No differences", bold=True)
    return FAILED if len(changes) else 0


def run_show(sharding: str, shape: list[int], devices: int | None, plot: str | None, form: str) -> int:
    try:
        placement = place(sharding, shape, devices)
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


def run_export(
    paths: tuple[str, ...], to: str, dims: dict[str, int], phases: str, scheduler: str | None, form: str
) -> int:
    from shardwire.datasets.export import write_datasets

    with progress("Writing") as track:
        files = write_datasets(paths, to, dims, phases, scheduler, track)
    if form == "table":
        output.line(
            f"Wrote {len(TABLES)} tables of {counted(int((files['status'] == 'ok').sum()), 'model file')} to {to}"
        )
    else:
        output.print_table(files, form)
    return _status(files, True)
