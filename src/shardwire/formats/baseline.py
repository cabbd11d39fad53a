"""A baseline: what `diff` compares of some models, as JSON for git.

Version 1 has a `version`, `is_single` and `models`. Each model has a `module`, a `label`, its `totals`, and a line for
each of its `tensors`. A key whose value would be null or false is left out.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from shardwire.formats.declarations import Encoding, Format, Group, Options
from shardwire.formats.models import Models
from shardwire.frames import NUMBERS
from shardwire.sharding.geometry import Identity
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.text import path_text

VERSION = 1
_MARK = "shardwire baseline"

TOTALS_SCHEMA = pl.Schema(
    {
        "model": pl.Int64(),
        **dict.fromkeys(["configuration", "mesh"], pl.String()),
        "is_program": pl.Boolean(),  # It should have the last two.
        **dict.fromkeys(["weight_bytes", "unknown_tensors", "total_bytes", "sent_bytes"], pl.Int64()),
    }
)
TENSORS_SCHEMA = pl.Schema(
    {
        "model": pl.Int64(),
        **dict.fromkeys(["tensor", "role", "configuration", "dtype"], pl.String()),
        "shape": NUMBERS,
        "placement": pl.String(),  # in words
        "shard_shape": NUMBERS,
        "bytes": pl.Int64(),
        "is_on_host": pl.Boolean(),
        "is_only_local": pl.Boolean(),
        "is_donated": pl.Boolean(),
        # For pairing: its own name, and its rank among those that share it; its rank among those of its role; and
        # for an output, that rank of the parameter whose buffer it reuses.
        "name": pl.String(),
        **dict.fromkeys(["namesake", "place", "reuses", "index", *Identity._fields], pl.Int64()),
    }
)


class Comparison(NamedTuple):
    """One side of a `diff`. A `model` is a row of `models`."""

    is_single: bool  # It is one file that was named, which pairs with any other.
    models: pl.DataFrame  # `module`, `label` and `file`, in the order in which those of one name pair
    totals: pl.DataFrame
    tensors: pl.DataFrame


@dataclass(kw_only=True)
class Baselines(Models):
    comparisons: list[Comparison]


def as_json(comparison: Comparison) -> str:
    # Some readers of JSON round numbers past 2^53.
    tensors = comparison.tensors.with_columns(pl.col("fingerprint").cast(pl.String))
    totals, tensors_of = (
        table.partition_by("model", as_dict=True, include_key=False) for table in (comparison.totals, tensors)
    )
    models = [
        f'  {{"module": {json.dumps(module)}, "label": {json.dumps(label)},\n'
        f'   "totals": [{_lines(totals.get((model,)))}],\n'
        f'   "tensors": [{_lines(tensors_of.get((model,)))}]}}'
        for model, (module, label) in enumerate(comparison.models.select("module", "label").rows())
    ]
    opening = json.dumps({"format": _MARK, "version": VERSION, "is_single": comparison.is_single})[:-1]
    return f'{opening},\n "models": [\n' + ",\n".join(models) + "\n ]}\n"


def _lines(table: pl.DataFrame | None) -> str:
    rows = [] if table is None else table.to_dicts()
    lines = [
        json.dumps({key: value for key, value in row.items() if value is not None and value is not False})
        for row in rows
    ]
    return ",".join(f"\n    {line}" for line in lines) + "\n   "


def _load(file: ModelFile, contents: Contents) -> list[Comparison]:
    if not file.is_named:  # It would count beside the files that it was made from.
        file.skip("a baseline, which is read only if it is named")
        return []
    try:
        stored = json.loads(contents.text())
        if stored["version"] > VERSION:
            message = f"the baseline has version {stored['version']}, and this shardwire reads up to {VERSION}"
            raise UnreadableError(f"{message}: upgrade shardwire")
        return [_comparison(stored, path_text(file.path))]
    except json.JSONDecodeError as error:
        raise UnreadableError(
            f"line {error.lineno}: the baseline is cut short or badly merged: make it again"
        ) from None
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, pl.exceptions.PolarsError):
        raise UnreadableError("the baseline is not as shardwire wrote it: make it again") from None


def _comparison(stored: dict[str, Any], path: str) -> Comparison:
    def table(key: str, schema: pl.Schema, required: str) -> pl.DataFrame:
        rows = [{**row, "model": number} for number, model in enumerate(stored["models"]) for row in model[key]]
        columns = {name: [row.get(name) for row in rows] for name in schema}
        as_stored = {name: pl.String() if name == "fingerprint" else kind for name, kind in schema.items()}
        read = pl.DataFrame(columns, as_stored).cast(schema).with_columns(pl.col(pl.Boolean).fill_null(False))
        if read[required].has_nulls():
            raise KeyError(required)
        return read

    names = {key: pl.Series([model[key] for model in stored["models"]], dtype=pl.String) for key in ("module", "label")}
    models = pl.DataFrame(names).with_columns(file=pl.lit(path))
    totals, tensors = table("totals", TOTALS_SCHEMA, "unknown_tensors"), table("tensors", TENSORS_SCHEMA, "role")
    return Comparison(bool(stored["is_single"]), models, totals, tensors)


def _read(group: Group, options: Options) -> Baselines:
    return Baselines(files=group.files, comparisons=[_with_modules(each, options) for each in group.rows])


def _with_modules(comparison: Comparison, options: Options) -> Comparison:
    """Without the programs that `options` leave out."""
    programs = set(comparison.totals.filter("is_program")["model"])
    modules = enumerate(comparison.models["module"])
    kept = [model for model, module in modules if model not in programs or options.wants(module or "")]
    renumbered = pl.col("model").replace(kept, range(len(kept)))
    totals, tensors = (table.filter(pl.col("model").is_in(kept)).with_columns(renumbered) for table in comparison[2:])
    return Comparison(comparison.is_single, comparison.models[kept], totals, tensors)


BASELINE = Format(
    kind="baseline",
    title="baseline",
    phrase="a baseline",
    encodings=[Encoding(suffixes=[".json"], opening=re.compile(rf'(?s).{{0,200}}?"format":\s*"{_MARK}"'), load=_load)],
    read=_read,
)
