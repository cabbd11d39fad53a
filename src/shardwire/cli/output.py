"""Tables for terminals, JSON and CSV. Text from files stays text in each."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import click
import polars as pl
from numba.core import event
from rich.cells import cell_len

from shardwire.text import UNPRINTABLE, clipped, printable

Item = TypeVar("Item")
_CELL_WIDTH = 60


def line(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def columns(
    rows: Sequence[Sequence[str]], heading: Sequence[str] = (), right: Iterable[int] = (), indent: int = 2
) -> None:
    """Prints rows aligned. The columns numbered in `right` hold numbers."""
    cells = [list(map(printable, row)) for row in ([heading, *rows] if heading else rows)]
    widths, right = [max(map(cell_len, column)) for column in zip(*cells, strict=True)], set(right)
    for number, row in enumerate(cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            gap + cell if place in right else cell + gap
            for place, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        ]
        click.secho(" " * indent + "  ".join(padded).rstrip(), dim=True if heading and number == 0 else None)


def print_table(table: pl.DataFrame, form: str, most_rows: int | None = None) -> None:
    if form == "json":
        click.echo(as_json(table))
    elif form == "csv":
        click.echo(as_csv(table).encode(), nl=False)
    else:
        shown = _flat(table if most_rows is None else table.head(most_rows))
        width = _CELL_WIDTH if most_rows else sys.maxsize
        rows = [["" if cell is None else clipped(str(cell), width) for cell in row] for row in shown.iter_rows()]
        columns(rows, shown.columns, [place for place, kind in enumerate(shown.dtypes) if kind.is_numeric()], 0)
        if len(shown) < len(table):
            line(f"… and {len(table) - len(shown):,} more rows: use --all, or --format csv")


def as_json(table: pl.DataFrame) -> str:
    return table.select(_with_text(pl.col(name), kind).alias(name) for name, kind in table.schema.items()).write_json()


def as_json_object(tables: dict[str, pl.DataFrame]) -> str:
    return "{" + ",\n".join(f"{json.dumps(name)}: {as_json(table)}" for name, table in tables.items()) + "}"


def as_csv(table: pl.DataFrame) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets an apostrophe."""
    table = _flat(table)
    for name in (name for name, kind in table.schema.items() if kind == pl.String):
        odd = table[name].filter(table[name].str.contains(UNPRINTABLE)).unique()
        text = pl.col(name).replace(odd, pl.Series(list(map(printable, odd)), dtype=pl.String))
        table = table.with_columns(text.str.replace(r"^(\s*[=+\-@])", "'$1"))
    return table.write_csv()


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    """Lists and structs become JSON text."""

    def flat(name: str, kind: pl.DataType) -> pl.Expr:
        column = _with_text(pl.col(name), kind)
        as_text = pl.struct(v=column).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
        return (pl.when(column.is_not_null()).then(as_text) if kind.is_nested() else column).alias(name)

    return table.select(flat(name, kind) for name, kind in table.schema.items())


def _with_text(column: pl.Expr, kind: Any) -> pl.Expr:
    """Bytes become base64, at any depth."""
    if "Binary" not in str(kind):
        return column
    if isinstance(kind, pl.List):
        return column.list.eval(_with_text(pl.element(), kind.inner))
    if isinstance(kind, pl.Struct):
        members = (
            _with_text(column.struct.field(member.name), member.dtype).alias(member.name) for member in kind.fields
        )
        return pl.when(column.is_not_null()).then(pl.struct(*members))
    return column.bin.encode("base64")


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Shows a bar on a terminal, if there are enough items to wait for."""
    if not sys.stderr.isatty() or total < 2:
        yield from items
        return
    from rich.console import Console
    from rich.progress import track

    yield from track(items, what, total, console=Console(stderr=True), transient=True)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    _has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self._has_spoken:
            self._has_spoken = True
            remark("Compiling the kernels. This takes some seconds, once after each install.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
