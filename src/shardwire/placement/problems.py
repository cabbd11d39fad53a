"""Collects what breaks the rules."""

import string
from typing import Any

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.placement.rules import FATAL, SEVERITIES


class Problems:
    """What is wrong with the rows of some table. Messages are written only when asked for."""

    def __init__(self) -> None:
        self._found: list[tuple[str, Array, str, dict[str, Any]]] = []

    def add(self, rule: str, where: Array, message: str, rows: Array | None = None, **values: Any) -> None:
        """`where` is a mask over items, and `rows` gives each item's row if they are not the rows themselves.

        The `values`, one for each item, fill the message's `{names}`.
        """
        assert rule in SEVERITIES
        if where.any():
            items = np.flatnonzero(where)
            chosen = {name: column[items] for name, column in values.items()}
            self._found.append((rule, items if rows is None else rows[items], message, chosen))

    def is_fatal(self, count: int) -> Array:
        fatal = np.zeros(count, bool)
        for rule, rows, _, _ in self._found:
            fatal[rows] |= rule in FATAL
        return fatal

    def table(self) -> pl.DataFrame:
        """`row`, `rule` and `message`, once for each row and kind of problem."""
        tables = [pl.DataFrame(schema={"row": pl.Int64, "rule": pl.String, "message": pl.String})]
        for rule, rows, message, values in self._found:
            parts = [
                part
                for text, name, _, _ in string.Formatter().parse(message)
                for part in ([pl.lit(text), pl.col(name).cast(pl.String)] if name else [pl.lit(text)])
            ]
            items = pl.DataFrame({"row": rows.astype(np.int64), **values})
            items = items.unique(["row", "text"] if "text" in values else "row", keep="first", maintain_order=True)
            tables.append(items.select("row", rule=pl.lit(rule), message=pl.concat_str(parts, ignore_nulls=True)))
        return pl.concat(tables)
