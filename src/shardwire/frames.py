"""Between columns and polars' tables. What is unknown is -1 in the one, and null in the other."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from shardwire.columns import Payloads, Records, Strings
from shardwire.columns.arrays import Array
from shardwire.columns.inner import arrow_strings, as_payloads, first_not_utf8
from shardwire.columns.to_arrow import arrow_numbers

UNKNOWN = -1
NUMBERS = pl.List(pl.Int64)
_LOOKS_ESCAPED = r"\\x[89a-f][0-9a-f]"


def as_series(values: Array) -> pl.Series:
    return pl.Series(arrow_numbers(values.astype(np.int64, copy=False), values >= 0))


def as_array(series: pl.Series) -> Array:
    return series.fill_null(UNKNOWN).to_numpy()


def as_binary(strings: Strings | Payloads) -> pl.Series:
    return pl.Series(arrow_strings(as_payloads(strings.data, strings.offsets)))


def as_text(strings: Strings) -> pl.Series:
    """Names from a file, which need not be UTF-8."""
    binary = as_binary(strings)
    if first_not_utf8(strings) is None and not (strings.data == ord("\\")).any():
        return binary.cast(pl.String)
    distinct = binary.unique()
    return binary.replace_strict(distinct, [_escaped(name) for name in distinct], return_dtype=pl.String)


def _escaped(name: bytes) -> str:
    """Bad bytes become `\\xff`. A name that already looks so gets its backslashes doubled, to stay distinct."""
    text = name.decode(errors="backslashreplace")
    if not re.search(_LOOKS_ESCAPED, text):
        return text
    return name.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def text_column(records: Records, name: str) -> pl.Series:
    return as_text(records[name])


def labels(names: Sequence[str | None], codes: Array) -> pl.Series:
    return pl.Series(names, dtype=pl.String).gather(codes)


def total(column: str) -> pl.Expr:
    """In 128 bits, so that a sum past int64 can become null instead of wrapping around."""
    return pl.col(column).cast(pl.Int128).sum()


def row_numbers() -> pl.Expr:
    return pl.int_range(pl.len())


def conformed(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Exactly these columns. Those that the table lacks are null."""
    missing = [pl.lit(None, kind).alias(name) for name, kind in schema.items() if name not in table.columns]
    return table.with_columns(missing).select(pl.col(name).cast(kind) for name, kind in schema.items())
