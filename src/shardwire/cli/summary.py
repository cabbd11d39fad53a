"""The table of models that leads a report on several."""

import os
import re
from typing import Any

import polars as pl

from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.tables import FILES, public_tables
from shardwire.analysis.totals import TOTALS
from shardwire.cli.output import columns, line
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.text import byte_size, counted, end_of

HEAVINESS = pl.sum_horizontal(pl.col("most", "unannotated_bytes").cast(pl.Float64))  # of a row of the totals
_ROWS = 15


def print_summary(result: ScanResult, shows_all: bool) -> None:
    files = result.table(FILES)
    read = files.filter(status="ok")
    present = {each: count for each in FORMATS if (count := len(read.filter(kind=each.kind)))}
    words = [counted(count, each.title) for each, count in present.items()]
    for status, word in (("error", "broken"), ("skipped", "skipped")):
        if count := len(files.filter(status=status)):
            words.append(f"{count:,} {word}")
    line(f"Summary of {counted(len(files), 'file')}", bold=True)
    line(f"  {', '.join(words)}")

    models = result.table(TOTALS).join(read.select("file", "kind", "phase"), on="file", maintain_order="left")
    ranked = models.sort(HEAVINESS, descending=True, maintain_order=True).head(len(models) if shows_all else _ROWS)
    folder = os.path.dirname(os.path.commonprefix(read["file"].to_list()))  # noqa: RUF071 - some may be absolute
    if rows := [_row(model, folder) for model in ranked.iter_rows(named=True)]:
        heading = ["model", "phase", "devices", "most held", "imbalance", "replicated", "unannotated", "unknown"]
        columns(rows, heading, range(2, 8), optional=[4, 1, 5], clip=end_of)
    if len(rows) < len(models):
        line(f"  … and {counted(len(models) - len(rows), 'lighter one')}")
    for each in present:
        if each.summarize:
            line(f"  {each.summarize(lambda name: result.table(public_tables()[name]))}")
    line()


def _row(model: dict[str, Any], folder: str) -> list[str]:
    name = model["file"][len(folder) :].lstrip(os.sep)
    if phase_in_name := format_of_kind(model["kind"]).phase_in_name:
        name = re.sub(phase_in_name, "", name)
    return [
        f"{name} ({model['configuration']})" if model["configuration"] else name,
        model["phase"] if phase_in_name else "",
        f"{model['devices']:,}" if model["devices"] else "?",
        byte_size(model["most"]),
        f"{model['imbalance']:.2f}x" if model["imbalance"] else "",
        f"{model['copied'] / (model['stored'] or 1):.0%}",
        byte_size(model["unannotated_bytes"]),
        f"{model['unknown_tensors']:,}",
    ]
