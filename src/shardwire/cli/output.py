"""Tables for terminals, JSON and CSV. Text from files stays text in each."""

import json
import re
import secrets
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Sequence
from typing import Any

import click
import polars as pl
from rich.cells import cell_len

from shardwire.text import UNPRINTABLE, clipped, counted, printable, start_of

_GAP = "  "
_NUMBER_MARK = secrets.token_hex(16)  # No text from a file can start with it.
_CELL_WIDTH = 100
_ROOMY, _NARROWEST = 34, 12  # for a column of text


def _screen_width() -> int:
    """In a pipe, lines stay whole for grep."""
    return shutil.get_terminal_size((sys.maxsize, 0)).columns


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Paths and names are not broken, so that they can be copied."""
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _by_phrases(text: str, width: int) -> list[str]:
    """Breaks only after a comma or an arrow. Printable text has no NUL, so that can stand for the other spaces."""
    return [part.replace("\0", " ") for part in _wrapped(re.sub("(?<![,>]) ", "\0", text), width)]


class Page:
    """Lines that are printed together, which for many is much quicker."""

    def __init__(self) -> None:
        self._width = _screen_width()
        self._lines: list[str] = []

    def line(self, text: str = "", **style: Any) -> None:
        indent = " " * (len(text) - len(text.lstrip(" ")) + 2)
        wrapped = "\n".join(_wrapped(printable(text), self._width, indent))
        self._lines.append(click.style(wrapped, **style) if style else wrapped)

    def labelled(self, label: str, text: str, **style: Any) -> None:
        """A styled label, and text that hangs beside it."""
        lines = _wrapped(printable(text), max(self._width - len(label), _NARROWEST))
        self._lines.append(click.style(label, **style) + f"\n{' ' * len(label)}".join(lines))

    def print(self) -> None:
        if self._lines:
            click.echo("\n".join(self._lines))


def line(text: str = "", **style: Any) -> None:
    page = Page()
    page.line(text, **style)
    page.print()


def fitted_path(path: str) -> str:
    """Its folders tell more than the end of a long name."""
    return clipped(printable(path), _screen_width())


def remark(text: str) -> None:
    print(printable(text), file=sys.stderr)  # click would write past a progress bar, and into its line.


def columns(
    rows: Sequence[Sequence[str]],
    heading: Sequence[str] = (),
    right: Collection[int] = (),
    optional: Sequence[int] = (),
    indent: int = 2,
    clip: Callable[[str, int], str] | None = clipped,
    wraps: bool = False,
) -> None:
    """Prints rows aligned. The columns numbered in `right` hold numbers.

    On a narrow screen the `optional` columns go, in that order. Then `clip` shortens text, except that the last
    column continues below itself if it `wraps`.
    """
    if not rows and not heading:
        return
    cells = [list(map(printable, row)) for row in ([heading, *rows] if heading else rows)]
    widths = dict(enumerate(max(map(cell_len, column)) for column in zip(*cells, strict=True)))
    if clip:
        widths = _fitted(widths, right, optional, _screen_width() - indent)
    lines = []
    for row in cells:
        texts: list[str] = []
        for place, width in widths.items():
            text = row[place]
            if wraps and place == len(row) - 1:
                text = f"\n{' ' * (indent + cell_len(_GAP.join([*texts, ''])))}".join(_by_phrases(text, width))
            elif clip:
                text = clip(text, width)
            padding = " " * (width - cell_len(text))
            texts.append(padding + text if place in right else text + padding)
        lines.append(" " * indent + _GAP.join(texts).rstrip())
    if heading:
        lines[0] = click.style(lines[0], dim=True)
    click.echo("\n".join(lines))


def _fitted(widths: dict[int, int], numbers: Collection[int], optional: Sequence[int], room: int) -> dict[int, int]:
    def capped(cap: int) -> dict[int, int]:
        return {place: width if place in numbers else min(width, cap) for place, width in widths.items()}

    def fits(cap: int) -> bool:
        return sum(capped(cap).values()) + len(_GAP) * (len(widths) - 1) <= room

    for place in optional:
        if not fits(_ROOMY):
            del widths[place]
    return capped(next(filter(fits, range(_CELL_WIDTH, _NARROWEST, -1)), _NARROWEST))


def print_table(table: pl.DataFrame, form: str, most_rows: int | None = None, more_rows: int = 0) -> None:
    """For people, `most_rows` also has the rows fit the screen, and `more_rows` follow the table's own."""
    if form == "json":
        click.echo(as_json(table))
    elif form == "csv":
        click.echo(as_csv(table).encode(), nl=False)
    else:
        shown = _as_plain_text(table if most_rows is None else table.head(most_rows))
        rows = [list(map(_cell_text, row)) for row in shown.iter_rows()]
        numbers = [place for place, kind in enumerate(shown.dtypes) if kind.is_numeric()]
        columns(rows, shown.columns, numbers, indent=0, clip=_clipped_cell if most_rows else None)
        if left_out := len(table) + more_rows - len(shown):
            line(f"… and {counted(left_out, 'more row')}: use --all, or --format csv")


def _cell_text(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{name}={_cell_text(member)}" for name, member in value.items() if member not in (None, []))
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join('?' if item is None else _cell_text(item) for item in value)}]"
    return "" if value is None else str(value)


def _clipped_cell(text: str, width: int) -> str:
    """A list or a message reads from its start."""
    return (start_of if text.startswith(("[", "{")) else clipped)(text, width)


def as_json(table: pl.DataFrame) -> str:
    """What a terminal would obey is escaped, which leaves the value as it is."""
    return _finished_json(_converted(table, _for_json).write_json())


def as_ndjson(table: pl.DataFrame) -> str:
    return _finished_json(_converted(table, _for_json).write_ndjson())


def _finished_json(text: str) -> str:
    """JSON itself escapes the control characters of ASCII, so a line break here stands between rows."""
    if _NUMBER_MARK in text:
        text = _json_numbers(pl.Series([text]))[0]
    if text.isascii() and "\x7f" not in text:
        return text
    return re.sub(f"(?!\n){UNPRINTABLE}", lambda match: f"\\u{ord(match[0]):04x}", text)


def as_json_object(tables: dict[str, pl.DataFrame]) -> str:
    return "{" + ",\n".join(f"{json.dumps(name)}: {as_json(table)}" for name, table in tables.items()) + "}"


def as_csv(table: pl.DataFrame, has_heading: bool = True) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets an apostrophe."""
    table = _flat(_as_plain_text(table))
    for name in (name for name, kind in table.schema.items() if kind == pl.String):
        odd = table[name].filter(table[name].str.contains(UNPRINTABLE)).unique()
        text = pl.col(name).replace(odd, pl.Series(list(map(printable, odd)), dtype=pl.String))
        table = table.with_columns(text.str.replace(r"^(\s*[=+\-@])", "'$1"))
    return table.write_csv(include_header=has_heading)


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    """Lists and structs become JSON text."""
    nested = _converted(table.select(name for name, kind in table.schema.items() if kind.is_nested()), _for_json)
    for name in nested.columns:
        as_text = pl.struct(v=name).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
        texts = nested.select(pl.when(pl.col(name).is_not_null()).then(as_text)).to_series()
        table = table.with_columns(_json_numbers(texts).alias(name))
    return table


def _as_plain_text(table: pl.DataFrame) -> pl.DataFrame:
    return _converted(table, _spelled_out)


def _spelled_out(column: pl.Expr, kind: Any) -> pl.Expr:
    if kind == pl.Duration:  # CSV has no form for it.
        return column.dt.to_string("iso")
    return column.bin.encode("base64") if kind == pl.Binary else column


def _for_json(column: pl.Expr, kind: Any) -> pl.Expr:
    """polars would write NaN and the infinities as null, which means "not set". They become text, as in ProtoJSON.

    A column has one type, so the other floats become marked text too, which `_json_numbers` turns back.
    """
    if not kind.is_float():
        return _spelled_out(column, kind)
    text = column.cast(pl.String)
    return pl.when(column.is_finite()).then(_NUMBER_MARK + text).otherwise(text.str.replace("inf", "Infinity"))


def _json_numbers(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(f'"{_NUMBER_MARK}([^"]*)"', "$1")


def _converted(table: pl.DataFrame, convert: Callable[[pl.Expr, Any], pl.Expr]) -> pl.DataFrame:
    """Converts bytes, floats and durations at any depth."""

    def converted(column: pl.Expr, kind: Any) -> pl.Expr:
        if not re.search("Binary|Float|Duration|Map", str(kind)):
            return column
        if isinstance(kind, pl.List):
            return column.list.eval(converted(pl.element(), kind.inner))
        if type(kind).__name__ == "Map":  # Before polars 2, a map is a list. JSON's keys are text.
            key, value = pl.element().struct.field("key"), pl.element().struct.field("value")
            entry = pl.struct(key=key.cast(pl.String), value=converted(value, kind.value))
            return column.map.entries().list.eval(entry).list.to_map()
        if isinstance(kind, pl.Struct):
            members = (converted(column.struct.field(each.name), each.dtype).alias(each.name) for each in kind.fields)
            return pl.when(column.is_not_null()).then(pl.struct(*members))
        return convert(column, kind)

    return table.select(converted(pl.col(name), kind).alias(name) for name, kind in table.schema.items())
