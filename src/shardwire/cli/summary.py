"""The tables of models that lead a report on several."""

import os
from typing import Any

import polars as pl

from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.summary import SUMMARY, is_program, ranking
from shardwire.analysis.tables import FILES, public_tables
from shardwire.analysis.totals import TOTALS
from shardwire.cli.output import columns, line
from shardwire.formats.registry import FORMATS
from shardwire.text import byte_size, counted, end_of

HEAVINESS = pl.sum_horizontal(pl.col("most", "unannotated_bytes").cast(pl.Float64))  # of a row of the totals
_ROWS = 15


def imbalance_text(model: dict[str, Any]) -> str:
    """Empty if the devices hold the same, as far as it would show."""
    return f"{model['imbalance']:.2f}x" if (model["imbalance"] or 0) >= 1.005 else ""


def print_summary(result: ScanResult, shows_all: bool) -> None:
    files = result.table(FILES)
    read = files.filter(status="ok")
    present = {each: count for each in FORMATS if (count := len(read.filter(kind=each.kind)))}
    words = [counted(count, each.title) for each, count in present.items()]
    if broken := len(files.filter(status="error")):
        words.append(f"{broken:,} broken")
    line(", ".join(words), bold=True)
    summary = result.table(SUMMARY)
    if len(programs := summary.filter(is_program())):
        heading, rows = ranking(programs)
        numbers = [place for place, name in enumerate(heading) if name not in ("model", "module", "mesh")]
        optional = [heading.index(name) for name in ("peak", "module", "weights", "mesh") if name in heading]
        columns(rows, heading, numbers, optional, clip=end_of)
    _print_weights(result.table(TOTALS).filter(summary.select(~is_program()).to_series()), shows_all)
    for each in present:
        if each.summarize:
            line(f"  {each.summarize(lambda name: result.table(public_tables()[name]))}")
    line()


def _print_weights(models: pl.DataFrame, shows_all: bool) -> None:
    ranked = models.sort(HEAVINESS, descending=True, maintain_order=True).head(len(models) if shows_all else _ROWS)
    folder = os.path.dirname(os.path.commonprefix(models["file"].to_list()))  # noqa: RUF071 - some may be absolute
    if rows := [_row(model, folder) for model in ranked.iter_rows(named=True)]:
        heading = ["model", "devices", "most held", "imbalance", "replicated", "unannotated", "unknown"]
        columns(rows, heading, range(1, 7), optional=[3, 4], clip=end_of)
    if len(rows) < len(models):
        line(f"  … and {counted(len(models) - len(rows), 'lighter one')}")


def _row(model: dict[str, Any], folder: str) -> list[str]:
    name = model["file"][len(folder) :].lstrip(os.sep)
    return [
        f"{name} ({model['configuration']})" if model["configuration"] else name,
        f"{model['devices']:,}" if model["devices"] else "?",
        byte_size(model["most"]),
        imbalance_text(model),
        f"{model['copied'] / (model['stored'] or 1):.0%}",
        byte_size(model["unannotated_bytes"]),
        f"{model['unknown_tensors']:,}",
    ]
