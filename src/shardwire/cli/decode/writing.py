"""Writes one table that arrives in parts."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl

from shardwire.cli import output
from shardwire.files import write_all

FORM_OF_SUFFIX = {".json": "json", ".ndjson": "ndjson", ".jsonl": "ndjson", ".csv": "csv", ".parquet": "parquet"}
_SHOWN_ROWS = 40
_BYTES_TO_FORMAT = 1 << 21  # at a time: text takes many times the memory of columns


def print_parts(parts: Iterator[pl.DataFrame], shows_all: bool) -> None:
    """Each part has the widths, and the columns, that suit it."""
    first = next(parts)
    if not shows_all:
        output.print_table(first, "table", _SHOWN_ROWS, more_rows=sum(map(len, parts)))
        return
    for part in chain([first], filter(len, parts)):
        output.print_table(part, "table")


def write_parts(parts: Iterable[pl.DataFrame], form: str, file: Any) -> None:
    """There is at least one part. For CSV and Parquet, all have the same columns."""
    if form == "parquet":
        _write_parquet(iter(parts), file)
        return
    for text in _TEXTS[form](piece for part in parts for piece in _pieces(part)):
        write_all(file, memoryview(text.encode()))


def _pieces(part: pl.DataFrame) -> Iterator[pl.DataFrame]:
    rows = max(1, int(len(part) * _BYTES_TO_FORMAT / max(part.estimated_size(), 16 * part.width * len(part), 1)))
    return part.iter_slices(rows) if len(part) else iter([part])


def _json(pieces: Iterable[pl.DataFrame]) -> Iterator[str]:
    yield "["
    for number, piece in enumerate(filter(len, pieces)):
        yield ("," if number else "") + output.as_json(piece)[1:-1]
    yield "]\n"


def _csv(pieces: Iterable[pl.DataFrame]) -> Iterator[str]:
    return (output.as_csv(piece, has_heading=not number) for number, piece in enumerate(pieces))


_TEXTS: dict[str, Callable[[Iterable[pl.DataFrame]], Iterable[str]]] = {
    "json": _json,
    "ndjson": lambda pieces: map(output.as_ndjson, pieces),
    "csv": _csv,
}


def _write_parquet(parts: Iterator[pl.DataFrame], file: Any) -> None:
    import pyarrow.parquet as pq

    first = next(parts).to_arrow()
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for part in filter(len, parts):
            writer.write_table(part.to_arrow())
