"""What a table adds to the report. The command lays it out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from shardwire.text import byte_size, clipped


class Excerpt(NamedTuple):
    """What a section is made from."""

    rows: Callable[[str], pl.DataFrame]  # of the table with that name, for one model or configuration
    top: int  # how long a list may be
    placement: Callable[[int], str]  # in words, by `tensor_id`


class Line(NamedTuple):
    text: str = ""
    is_bold: bool = False
    is_dim: bool = False


class Listing(NamedTuple):
    """Aligned rows under a heading. It is left out if it has none."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Sequence[int] = ()  # the columns that align to the right
    optional: Sequence[int] = ()  # the columns that go first on a narrow screen
    clip: Callable[[str, int], str] = clipped


Block = Line | Listing


def largest(table: pl.DataFrame, column: str, count: int) -> pl.DataFrame:
    return table.sort(column, descending=True, nulls_last=True, maintain_order=True).head(count)


def total_size(sizes: Sequence[int | None]) -> str:
    """With a `+` if some are not known."""
    known = [size for size in sizes if size is not None]
    if not known:
        return byte_size(None)
    return byte_size(sum(known)) if len(known) == len(sizes) else f"{byte_size(sum(known))}+"
