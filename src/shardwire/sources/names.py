"""Names from files, as text that a table can hold."""

import os
import re
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from shardwire.columns import Payloads, Records, Strings
from shardwire.columns.arrays import Array

_LOOKS_ESCAPED = r"\\x[89a-f][0-9a-f]"


def _escaped(name: bytes) -> str:
    """Bad bytes become `\\xff`. A name that already looks so gets its backslashes doubled, to stay distinct."""
    text = name.decode(errors="backslashreplace")
    return name.replace(b"\\", b"\\\\").decode(errors="backslashreplace") if re.search(_LOOKS_ESCAPED, text) else text


def path_text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def as_binary(strings: Strings | Payloads) -> pl.Series:
    return pl.Series(pa.array(Payloads._trusted(strings.data, strings.offsets)))


def as_text(strings: Strings) -> pl.Series:
    binary = as_binary(strings)
    if strings._first_not_utf8() is None and not (strings.data == ord("\\")).any():
        return binary.cast(pl.String)
    distinct = binary.unique()
    return binary.replace_strict(distinct, [_escaped(name) for name in distinct], return_dtype=pl.String)


def labels(names: Sequence[str | None], codes: Array) -> pl.Series:
    return pl.Series(names, dtype=pl.String).gather(codes)


def text_column(records: Records, name: str) -> pl.Series:
    return as_text(records[name])


def node_names(nodes: Records, positions: Array) -> pl.Series:
    """An ONNX node without a name is called by its operator and its position in its graph."""
    names = text_column(nodes, "name")
    is_unnamed = names == ""
    if not is_unnamed.any():
        return names
    return (text_column(nodes, "op_type") + "#" + pl.Series(positions, dtype=pl.Int64).cast(pl.String)).zip_with(
        is_unnamed, names
    )
