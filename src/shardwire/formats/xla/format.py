"""XLA, declared."""

from collections.abc import Callable
from typing import Any

import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.formats.declarations import Format
from shardwire.formats.xla.checks import check_assignments, check_shardings, check_splits
from shardwire.formats.xla.collectives import COLLECTIVES
from shardwire.formats.xla.dumps import HAS_OTHER_PHASES, choose_phases
from shardwire.formats.xla.encodings import MODULE, PROTO, SNAPSHOT, TEXT
from shardwire.formats.xla.reader import read_hlo
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.splits import SPLITS
from shardwire.frames import text_column
from shardwire.sources.file import ModelFile
from shardwire.text import counted


def _describe(row: dict[str, Any], file: ModelFile) -> list[str]:
    phase = "global phase (before partitioning)" if row["phase"] == "global" else "partitioned phase"
    words = [f"HLO module {row['module']}", phase]
    return [*words, "other dumps skipped"] if HAS_OTHER_PHASES in file.notes else words


def _summarize(table: Callable[[str], pl.DataFrame]) -> str:
    modules = table("files").filter(status="ok", kind="hlo")
    after = len(modules.filter(phase="partitioned"))
    return f"XLA: {counted(after, 'module')} read after partitioning, {len(modules) - after:,} before it"


def _labels(messages: Records, positions: Array) -> dict[str, pl.Series]:
    is_instruction = messages.selection.schema.name == "xla.HloInstructionProto"
    return {"node": text_column(messages, "name")} if is_instruction else {}


XLA = Format(
    kind="hlo",
    title="HLO module",
    phrase="an HLO module",
    encodings=[MODULE, PROTO, SNAPSHOT, TEXT],
    read=read_hlo,
    tables=[COLLECTIVES, SPLITS],
    rules=XlaRule,
    checks=[check_shardings, check_assignments, check_splits],
    has_tensors=True,
    choose=choose_phases,
    describe=_describe,
    summarize=_summarize,
    phase_in_name=r"\.[^./]*(before|after)_optimizations\.hlo\.pb$",
    advice="XLA needs --xla_dump_hlo_as_proto to dump one.",
    labels=_labels,
)
