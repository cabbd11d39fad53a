"""The public tables: those that every format has, and those that a format declares."""

import polars as pl

from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.memory import MEMORY
from shardwire.analysis.summary import SUMMARY
from shardwire.analysis.tensors import REPLICATED, SHARDS, TENSORS
from shardwire.analysis.totals import TOTALS
from shardwire.formats.declarations import Table
from shardwire.formats.models import Models, PlacedModels, overview_of
from shardwire.formats.registry import format_of_kind, format_tables

_OF_TENSORS = [TENSORS, SHARDS, MEMORY, REPLICATED, SUMMARY, TOTALS]


FILES = Table(
    name="files",
    doc="Every file met, with its kind and what became of it.",
    columns={
        **dict.fromkeys(["kind", "module", "phase"], pl.String),
        "num_devices": pl.Int64,
        **dict.fromkeys(["status", "detail"], pl.String),
    },
    query=overview_of,
)


def public_tables() -> dict[str, Table]:
    tables = FILES, SUMMARY, TENSORS, SHARDS, MEMORY, REPLICATED, FINDINGS, *format_tables().values()
    return {table.name: table for table in tables if table.is_public}


def bounded_tables() -> dict[str, Table]:
    """Those that stay small enough to be written out unasked."""
    return {name: table for name, table in public_tables().items() if table is not SHARDS}


def applies(table: Table, models: Models) -> bool:
    if table.name in (each.name for each in _OF_TENSORS):
        return isinstance(models, PlacedModels)
    return table in (FILES, FINDINGS) or table in format_of_kind(models.kind).tables
