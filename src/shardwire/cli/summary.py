"""The table of models that leads a report on several."""

import os
import re
from typing import Any

import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.cli.output import columns, line
from shardwire.text import byte_size, counted, end_of

KINDS = {"onnx": "ONNX model", "hlo": "HLO module", "clusters": "TensorFlow clustering"}
WEIGHT = pl.sum_horizontal(pl.col("most", "unannotated_bytes").cast(pl.Float64))  # of a row of the totals
_ROWS = 15
_PHASE_IN_NAME = r"\.[^./]*(before|after)_optimizations\.hlo\.pb$"


def print_summary(inventory: Inventory, shows_all: bool) -> None:
    files, totals, clustering = inventory.files(), inventory._table("totals"), inventory.clustering()
    read = files.filter(status="ok")
    words = [counted(count, name) for kind, name in KINDS.items() if (count := len(read.filter(kind=kind)))]
    for status, word in (("error", "broken"), ("skipped", "skipped")):
        if count := len(files.filter(status=status)):
            words.append(f"{count:,} {word}")
    line(f"Summary of {counted(len(files), 'file')}", bold=True)
    line(f"  {', '.join(words)}")

    models = totals.join(read.select("file", phase=pl.when(kind="hlo").then("phase")), on="file", maintain_order="left")
    ranked = models.sort(WEIGHT, descending=True, maintain_order=True).head(len(models) if shows_all else _ROWS)
    folder = os.path.dirname(os.path.commonprefix(read["file"].to_list()))  # noqa: RUF071 - some may be absolute
    if rows := [_row(model, folder) for model in ranked.iter_rows(named=True)]:
        heading = ["model", "phase", "devices", "most held", "imbalance", "replicated", "unannotated", "unknown"]
        columns(rows, heading, range(2, 8), optional=[4, 1, 5], clip=end_of)
    if len(rows) < len(models):
        line(f"  … and {counted(len(models) - len(rows), 'lighter one')}")
    if len(modules := read.filter(kind="hlo")):
        after = len(modules.filter(phase="partitioned"))
        line(f"  XLA: {counted(after, 'module')} read after partitioning, {len(modules) - after:,} before it")
    if len(clustering):
        clusters = int(clustering["clusters"].sum())
        line(f"  TensorFlow: {counted(clusters, 'cluster')} in {counted(len(clustering), 'graph')}")
    line()


def _row(model: dict[str, Any], folder: str) -> list[str]:
    name = re.sub(_PHASE_IN_NAME, "", model["file"][len(folder) :].lstrip(os.sep))
    return [
        name + f" ({model['configuration']})" * bool(model["configuration"]),
        model["phase"] or "",
        f"{model['devices']:,}" if model["devices"] else "?",
        byte_size(model["most"]),
        f"{model['imbalance']:.2f}x" if model["imbalance"] else "",
        f"{model['copied'] / (model['stored'] or 1):.0%}",
        byte_size(model["unannotated_bytes"]),
        f"{model['unknown_tensors']:,}",
    ]
