"""The limit on how much a change may grow a model."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from shardwire.analysis.review.diff import PROGRAM_TOTALS
from shardwire.text import byte_size


def excess_growth(totals: pl.DataFrame, percent: float) -> Iterator[str]:
    """Each reason to fail, in words. `totals` is that of `Differences`."""
    for model in totals.iter_rows(named=True):
        name = ", configuration ".join(filter(None, [model["module"], model["configuration"]]))
        yield from (f"{name}: {reason}" for reason in _reasons(model, percent))


def _reasons(model: dict[str, Any], percent: float) -> Iterator[str]:
    if not (model["is_there"] and model["is_there_new"]):
        yield "it was removed" if model["is_there"] else "it was added"
        return
    if model["unknown_tensors_new"] > model["unknown_tensors"]:
        yield "weight_bytes is no longer known"
    for name in ("weight_bytes", *PROGRAM_TOTALS):
        old, new = model[name], model[f"{name}_new"]
        if old is not None and new is None:
            yield f"{name} is no longer known"
        elif old is not None and 100 * (new - old) > percent * old:
            share = f" by {100 * (new - old) / old:.3g}%" if old else ""
            yield f"{name} grew{share}, from {byte_size(old)} to {byte_size(new)}"
