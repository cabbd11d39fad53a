"""Collects what breaks the rules."""

import string
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.sharding.rules import Rule

_COLUMNS = {"row": pl.Int64, "rule": pl.String, "severity": pl.String, "is_fatal": pl.Boolean, "message": pl.String}


class _Breach(NamedTuple):
    rule: Rule
    rows: Array
    message: str
    values: dict[str, Any]


class Problems:
    """What is wrong with the rows of some table. Messages are written only when asked for."""

    def __init__(self) -> None:
        self._breaches: list[_Breach] = []

    def add(self, rule: Rule, where: Array, message: str, rows: Array | None = None, **values: Any) -> None:
        """`where` is a mask over items, and `rows` gives each item's row if they are not the rows themselves.

        The `values`, one for each item, fill the message's `{names}`. A row is named once for each call or, if
        there is a value called `text`, once for each of its texts.
        """
        if where.any():
            items = np.flatnonzero(where)
            chosen = {name: column[items] for name, column in values.items()}
            self._breaches.append(_Breach(rule, items if rows is None else rows[items], message, chosen))

    def is_fatal(self, count: int) -> Array:
        fatal = np.zeros(count, bool)
        for breach in self._breaches:
            fatal[breach.rows] |= breach.rule.is_fatal
        return fatal

    def table(self) -> pl.DataFrame:
        """`row`, `rule`, `severity`, `is_fatal` and `message`."""
        return pl.concat([pl.DataFrame(schema=_COLUMNS), *map(_table_of, self._breaches)])

    def at(self, places: pl.DataFrame, rows: Array | None = None) -> pl.DataFrame:
        """Findings: each problem beside the columns that say where its row lies.

        Several places may share a row, as tensors share a sharding. `rows` then gives each place's.
        """
        places = places.with_columns(row=np.arange(len(places)) if rows is None else rows)
        return places.join(self.table(), on="row", maintain_order="left_right")


def _table_of(breach: _Breach) -> pl.DataFrame:
    words = []
    for text, name, _, _ in string.Formatter().parse(breach.message):
        words.append(pl.lit(text))
        if name:
            words.append(pl.col(name).cast(pl.String))
    items = pl.DataFrame({"row": breach.rows.astype(np.int64), **breach.values})
    items = items.unique(["row", "text"] if "text" in breach.values else "row", keep="first", maintain_order=True)
    return items.select(
        "row",
        rule=pl.lit(breach.rule.label),
        severity=pl.lit(breach.rule.severity),
        is_fatal=pl.lit(breach.rule.is_fatal),
        message=pl.concat_str(words, ignore_nulls=True),
    )
