"""The report for people: a summary, then about a screen for each model."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import polars as pl

from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.summary import SUMMARY, is_program
from shardwire.analysis.tables import FILES, public_tables
from shardwire.analysis.tensors import STORED_ROLES
from shardwire.analysis.totals import TOTALS
from shardwire.cli.output import columns, fitted_path, line
from shardwire.cli.summary import HEAVINESS, imbalance_text, print_summary
from shardwire.formats.declarations import Format
from shardwire.formats.registry import format_of_kind, format_tables
from shardwire.formats.sections import Block, Excerpt, Line, Listing, largest
from shardwire.sharding.wording import number_ranges, slice_text
from shardwire.sources.file import ModelFile
from shardwire.text import byte_size, counted

_SUMMARY_FROM, _MOST_IN_FULL, _HEAVIEST = 3, 10, 3  # models
_TOP, _TOP_OF_SEVERAL, _DEVICE_ROWS = 5, 3, 4  # rows; configurations share their model's screen


def print_report(result: ScanResult, top: int | None, shows_all: bool) -> None:
    files, totals = result.table(FILES), result.table(TOTALS)
    read = files.filter(status="ok")
    if len(read) >= _SUMMARY_FROM:
        print_summary(result, shows_all)
    shown = read if shows_all else _worth_a_screen(result, read)
    tables = {**public_tables(), **format_tables(), TOTALS.name: TOTALS}

    @cache
    def by_file(table: str) -> dict[Any, pl.DataFrame]:
        is_shown = pl.col("file").is_in(shown["file"].implode())
        rows = pl.concat(part.filter(is_shown) for part in result.in_steps(tables[table]))
        return rows.partition_by("file", as_dict=True)

    def rows_of(path: str, table: str) -> pl.DataFrame:
        return by_file(table).get((path,), pl.DataFrame(schema=tables[table].schema))

    def placement(tensor_id: int) -> str:
        return result.placement_of(tensor_id).description

    for row in shown.iter_rows(named=True):
        source, rows = format_of_kind(row["kind"]), partial(rows_of, row["file"])
        line(fitted_path(row["file"]), bold=True, fg="cyan")
        if source.report:
            excerpt = Excerpt(rows, top or _TOP_OF_SEVERAL, placement)
            _print_blocks(source.report(excerpt))
            _print_sections(source, excerpt, by_configuration=False)
        else:
            line("  " + ", ".join(filter(None, [source.title, row["detail"]])))
            _print_model(source, Excerpt(rows, top or _TOP, placement), top)
        line()
    if len(shown) < len(read):
        heaviest = "That is the heaviest" if len(shown) == 1 else f"Those are the {len(shown)} heaviest"
        line(f"{heaviest} of {len(read):,} models. For others, name a file or use --all.")
    if totals["file"].is_in(shown.filter(~is_program())["file"].implode()).any():
        line("Bytes count weights and parameters. Outputs, temporaries and padding are extra.", dim=True)
    print_unread(result)
    for path, detail in files.filter(status="error").select("file", "detail").rows():
        line(f"Cannot read {path}: {detail}", fg="red")


def _worth_a_screen(result: ScanResult, read: pl.DataFrame) -> pl.DataFrame:
    """The summary has a line for every program, so of many only the heaviest needs more."""
    totals = result.table(TOTALS).with_columns(total_bytes=result.table(SUMMARY)["total_bytes"])
    heaviness = totals.group_by("file").agg(heaviness=pl.coalesce("total_bytes", HEAVINESS).max())
    ranked = read.join(heaviness, "file", "left", maintain_order="left")
    programs, others = ranked.filter(is_program()), ranked.filter(~is_program())
    if len(programs) >= _SUMMARY_FROM:
        programs = largest(programs, "heaviness", 1)
    if len(others) > _MOST_IN_FULL:
        others = largest(others, "heaviness", _HEAVIEST)
    return pl.concat([programs, others])


def unread_remarks(result: ScanResult) -> Iterator[str]:
    by_cause: dict[str | None, list[ModelFile]] = {}
    for file in result.unread:
        by_cause.setdefault(file.detail, []).append(file)
    for cause, files in by_cause.items():
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        yield f"Skipped {files[0].path}{others}: {cause}"


def print_unread(result: ScanResult) -> None:
    for text in unread_remarks(result):
        line(text, fg="yellow")


def _print_model(source: Format, model: Excerpt, top: int | None) -> None:
    totals = model.rows("totals")
    for row in totals.iter_rows(named=True):
        of_configuration = partial(_of_configuration, model, row["configuration"])
        excerpt = model._replace(rows=of_configuration, top=top or (_TOP if len(totals) == 1 else _TOP_OF_SEVERAL))
        _print_configuration(row, excerpt)
        _print_sections(source, excerpt, by_configuration=True)
    _print_sections(source, model, by_configuration=False)


def _of_configuration(model: Excerpt, configuration: str | None, table: str) -> pl.DataFrame:
    return model.rows(table).filter(pl.col("configuration").eq_missing(configuration))


def _print_sections(source: Format, excerpt: Excerpt, by_configuration: bool) -> None:
    for table in source.tables:
        if table.report and ("configuration" in table.columns) == by_configuration:
            _print_blocks(table.report(excerpt))


def _print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Line):
            line(block.text, bold=block.is_bold or None, dim=block.is_dim or None)
        elif block.rows:
            indented = [[f"  {name}", *rest] for name, *rest in block.rows] if block.heading else block.rows
            columns(indented, block.heading, block.numbers, block.optional, clip=block.clip, wraps=True)


def _print_configuration(model: dict[str, Any], excerpt: Excerpt) -> None:
    line()
    name = f"Configuration {model['configuration']}: bytes" if model["configuration"] is not None else "Bytes"
    devices = counted(model["devices"], "device") if model["devices"] else "number of devices unknown"
    imbalance = f", the fullest holds {text} the mean" if (text := imbalance_text(model)) else ""
    line(f"  {name} per device, {devices}{imbalance}", bold=True)
    _print_devices(excerpt.rows("memory"), model["most"])
    tensors = excerpt.rows("tensors")
    _print_left_out(model, len(tensors.filter(placement="invalid")))
    stored = tensors.filter(pl.col("role").is_in(STORED_ROLES))
    heaviest = largest(stored if len(stored) else tensors, "global_bytes", excerpt.top)
    copied = largest(excerpt.rows("replicated"), "redundant_bytes", excerpt.top)
    _print_blocks(
        [
            _tensor_listing(excerpt, "Largest tensors", heaviest, "shard_bytes", "a device"),
            _tensor_listing(excerpt, "Largest replicated", copied, "redundant_bytes", "redundant"),
        ]
    )


def _print_devices(memory: pl.DataFrame, most: int | None) -> None:
    sizes = memory["weight_bytes"].unique()
    as_shown = pl.col("weight_bytes").replace_strict(sizes, list(map(byte_size, sizes)), return_dtype=pl.String)
    levels = memory.group_by(as_shown.alias("level")).agg(pl.col("weight_bytes").max(), "device").drop("level")
    levels = levels.sort("weight_bytes", descending=True)
    is_cut = len(levels) > _DEVICE_ROWS
    rows = [
        [
            "each device" if len(levels) == 1 else f"device{'s' * (len(devices) > 1)} {number_ranges(devices, 4)}",
            byte_size(size),
            "█" * round(20 * (size or 0) / (most or 1)) * (len(levels) > 1),
        ]
        for size, devices in (levels[[*range(_DEVICE_ROWS - 2), -1]] if is_cut else levels).rows()
    ]
    if is_cut:
        rows.insert(-1, ["…", "", ""])
    columns(rows, right=[1], indent=4)


def _print_left_out(model: dict[str, Any], invalid: int) -> None:
    bare, unknown = model["unannotated_tensors"], model["unknown_tensors"]
    line(f"    weights and parameters: {model['tensors']:,}, with {bare:,} unannotated and {unknown:,} unknown")
    if model["unannotated_bytes"] != 0:
        line(f"    unannotated: at most {byte_size(model['unannotated_bytes'])} more on each device")
    if unknown:
        line("    unknown: not counted; `shardwire check` says why, and --dim binds sizes")
    if invalid:
        line(f"    {counted(invalid, 'invalid annotation')}: run `shardwire check`", fg="red")


def _tensor_listing(excerpt: Excerpt, title: str, table: pl.DataFrame, extra: str, extra_name: str) -> Listing:
    rows = [
        [
            row["tensor"],
            (row["dtype"] or "") + slice_text(None, row["shape"]),
            byte_size(row["global_bytes"]),
            "" if row[extra] is None else byte_size(row[extra]),
            excerpt.placement(row["tensor_id"]),
        ]
        for row in table.iter_rows(named=True)
    ]
    return Listing([title, "shape", "size", extra_name, "placement"], rows, numbers=[2, 3], optional=[1])
