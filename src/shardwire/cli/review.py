"""`diff` and `baseline`."""

import re
from typing import Any

import click
import polars as pl

from shardwire.analysis.review.diff import Differences, differences
from shardwire.analysis.review.growth import excess_growth
from shardwire.analysis.review.sides import NotComparableError, write_baseline
from shardwire.analysis.tables import FILES
from shardwire.cli import output
from shardwire.cli.commands import read_paths, remark_on_unread, status_of
from shardwire.cli.status import FAILED
from shardwire.files import shown_path
from shardwire.formats.declarations import Options
from shardwire.text import byte_size, counted, printable

_Row = dict[str, Any]
_PATH_PART = re.compile(r"[^][.'\"/]+")
_ROOT_PARTS = 2  # of a weight's path, in place of which its optimizer states have others


def run_baseline(paths: tuple[str, ...], options: Options, to: str) -> int:
    result = read_paths(paths, options)
    if status := status_of(result.table(FILES), True):
        return status
    try:
        write_baseline(result, to)
    except NotComparableError as error:
        raise click.UsageError(printable(str(error))) from None
    output.line(
        f"Wrote the baseline of {counted(len(result.table(FILES).filter(status='ok')), 'model')} to {shown_path(to)}"
    )
    return 0


def run_diff(old: str, new: str, options: Options, max_growth: float | None, form: str) -> int:
    sides = [read_paths((path,), options) for path in (old, new)]
    if status := max(status_of(side.table(FILES), True) for side in sides):
        return status
    try:
        found = differences(*sides)
    except NotComparableError as error:
        raise click.UsageError(printable(str(error))) from None
    for result in sides:
        remark_on_unread(result)
    excesses = (
        [] if max_growth is None else [f"Over the limit: {each}" for each in excess_growth(found.totals, max_growth)]
    )
    uncompared = f"Not compared, as a side does not tell: {'; '.join(found.uncompared)}." if found.uncompared else ""
    if form == "table":
        _print_changes(found, excesses, uncompared)
    else:
        output.print_table(found.rows, form)
        for text in filter(None, [*excesses, uncompared]):
            output.remark(text)
    return FAILED if (len(found.rows) if max_growth is None else excesses) else 0


def _print_changes(found: Differences, excesses: list[str], uncompared: str) -> None:
    count = 0
    for (file, configuration, _), part in found.rows.group_by("file", "configuration", "module", maintain_order=True):
        output.line(", configuration ".join(filter(None, [file, configuration])), bold=True)
        for row in part.filter(role="program").iter_rows(named=True):
            verb = "needs" if row["tensor"] == "total_bytes" else "sends"
            output.line(f"  {row['change']} {row['tensor']}: {verb} {row['new']}, from {row['old']}{_gain([row])}")
            count += 1
        for rows in _by_weight(part.filter(pl.col("role") != "program").to_dicts()):
            _print_change(rows)
            count += 1
    for text in excesses:
        output.line(text, fg="red")
    verdict = counted(count, "difference") if count else "No differences"
    output.line(f"{verdict}. {uncompared}" if uncompared else verdict, bold=True)


def _gain(rows: list[_Row]) -> str:
    """An output that reuses its parameter's buffer adds nothing."""
    counted_rows = [row for row in rows if row["role"] != "output"] or rows
    delta = sum(row["shard_bytes_delta"] or 0 for row in counted_rows)
    return f" ({'+' * (delta > 0)}{byte_size(delta)} a device)" if delta else ""


def _print_change(rows: list[_Row]) -> None:
    first, *others = rows
    output.line(f"  {first['change']} {first['role']} {first['tensor']}{_gain(rows)}")
    if others:
        outputs = sum(row["role"] == "output" for row in others)
        counts = {"state": len(others) - outputs, "output": outputs}
        output.line(
            f"    with its {' and '.join(counted(count, noun) for noun, count in counts.items() if count)}", dim=True
        )
    for sign, side, colour in (("-", "old", "red"), ("+", "new", "green")):
        if first[side] is not None:
            output.line(f"    {sign} {first[side]}", fg=colour)


def _by_weight(rows: list[_Row]) -> list[list[_Row]]:
    """Joins a weight with its optimizer states and their outputs: they change alike, and their paths end alike."""
    groups: list[list[_Row]] = []
    by_ending: dict[tuple[object, ...], list[_Row]] = {}
    by_name: dict[tuple[object, ...], list[_Row]] = {}
    for row in sorted(rows, key=lambda row: (row["role"] == "output", len(_PATH_PART.findall(row["tensor"])))):
        change = row["change"], *(side and side.partition("[")[2] for side in (row["old"], row["new"]))
        path = _PATH_PART.findall(row["tensor"])
        if row["role"] == "output":
            group = by_name.get((row["change"], row["tensor"].removeprefix("new ")))
        else:
            found = (by_ending.get((*change, *path[start:])) for start in range(1, len(path)))
            group = next((each for each in found if each and _is_state_of(each[0], row, path)), None)
        if group is None:
            groups.append(group := [])
            for start in range(min(_ROOT_PARTS + 1, len(path))):
                by_ending.setdefault((*change, *path[start:]), group)
        group.append(row)
        by_name[row["change"], row["tensor"]] = group
    return groups


def _is_state_of(weight: _Row, row: _Row, path: list[str]) -> bool:
    """Another layer's weight has a path of the same root and length."""
    weight_path = _PATH_PART.findall(weight["tensor"])
    return weight["role"] == row["role"] == "parameter" and (len(path) != len(weight_path) or path[0] != weight_path[0])
