"""The rules that findings name, and a collector for what breaks them."""

import string
from typing import Any

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array

MAX_DEVICES = 1 << 22

# Breaking one of these leaves no way to tell which device holds what.
FATAL = frozenset(
    """
    too-many-devices device-count-mismatch device-out-of-range axis-out-of-range axis-repeated shard-count
    group-key-repeated group-empty fused-size-mismatch unknown-configuration tensor-not-on-node
    malformed-sharding rank-mismatch tile-device-repeated devices-left-out tuple-mismatch bad-iota bad-mesh
    """.split()
)

SEVERITIES = {
    rule: severity
    for severity, rules in {
        "error": [
            *sorted(FATAL),
            *"""
            broken-file ir-version configuration-name configuration-size device-names configuration-repeated
            spec-repeated group-unused group-member-repeated dim-value-mismatch device-assignment
            split-dimension split-indices split-repeated cluster-total cluster-size unclustered-total
            cluster-name-repeated op-count op-repeated
            """.split(),
        ],
        "warning": """
            axes-not-ascending key-hides-device device-in-two-cells no-simple-sharding dim-value-divides
            stage-negative stage-backwards elementwise-mismatch matmul-mismatch device-counts-differ
            sub-axes-not-merged tuple-metadata empty-shard
            """.split(),
        "note": """
            axis-missing devices-missing fused-size-unknown unbound-symbol replicated-operand uneven-split
            """.split(),
    }.items()
    for rule in rules
}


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
