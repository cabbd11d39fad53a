"""XLA, declared."""

from typing import Any

import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.formats.declarations import Format
from shardwire.formats.xla.checks import check_assignments, check_shardings, check_splits
from shardwire.formats.xla.dumps import choose_files
from shardwire.formats.xla.encodings import MODULE, PROFILE, PROTO, SNAPSHOT, STABLEHLO_TEXT, TEXT
from shardwire.formats.xla.live import adopt
from shardwire.formats.xla.memory.allocations import allocated_by_program
from shardwire.formats.xla.memory.buffers import BUFFERS, TIMELINE, peak_by_program
from shardwire.formats.xla.reader import HloModels, read_hlo
from shardwire.formats.xla.report import report_program
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.splits import SPLITS
from shardwire.formats.xla.traffic.collectives import COLLECTIVES, sent_by_program
from shardwire.formats.xla.traffic.routes import ROUTES
from shardwire.formats.xla.unusable import explain
from shardwire.formats.xla.waste import check_copies, check_donations, check_padding
from shardwire.frames import text_column


def _totals(models: HloModels) -> pl.DataFrame:
    return allocated_by_program(models).with_columns(
        peak_bytes=peak_by_program(models), sent_bytes=sent_by_program(models)
    )


def _labels(field: str, messages: Records, positions: Array) -> dict[str, Any]:
    scope = pl.col("scope")
    match messages.selection.schema.name:
        case "xla.HloInstructionProto":
            return {"node": text_column(messages, "name")}
        case "xla.HloComputationProto":
            return {
                "scope": pl.concat_str(scope, pl.lit(text_column(messages, "name")), separator="/", ignore_nulls=True)
            }
        case "xla.OriginalValueRecoveryTableProto.Entry":  # It holds a module of its own.
            step = pl.format("recovery[{}]", pl.lit(pl.Series(positions)))
            return {"scope": pl.concat_str(scope, step, separator="/", ignore_nulls=True)}
    return {}


XLA = Format(
    kind="hlo",
    title="HLO module",
    phrase="an HLO module",
    encodings=[MODULE, PROTO, SNAPSHOT, PROFILE, TEXT],
    read=read_hlo,
    tables=[BUFFERS, COLLECTIVES, SPLITS, ROUTES, TIMELINE],
    rules=XlaRule,
    checks=[check_shardings, check_assignments, check_splits, check_donations, check_copies, check_padding],
    has_tensors=True,
    choose=choose_files,
    adopt=adopt,
    explain=explain,
    totals=_totals,
    report=report_program,
    phase_in_name=r"\.(sm_\d+\.)?[^./]*(after_optimizations\w*|after_codegen\w*)\.(hlo\.pb|txt)(\.\w+)?$",
    advice="XLA dumps one with --xla_dump_to.",
    labels=_labels,
)
STABLEHLO = Format(
    kind="stablehlo",
    title="StableHLO module",
    phrase="StableHLO",
    encodings=[STABLEHLO_TEXT],
    read=read_hlo,
    checks=XLA.checks,
    has_tensors=True,
    totals=_totals,
    report=report_program,
)
