"""What changed between two scans."""

import filecmp
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from shardwire.analysis.inventory import Inventory, with_files
from shardwire.analysis.schemas import SCHEMAS, conformed
from shardwire.placement.geometry import is_same_placement
from shardwire.placement.layouts import UNANNOTATED
from shardwire.placement.sizes import as_series
from shardwire.placement.wording import describe
from shardwire.sources.finding import Paths
from shardwire.sources.models import PlacedModels
from shardwire.sources.names import path_text
from shardwire.sources.onnx_reader import OnnxModels
from shardwire.sources.phases import dump_number, survey
from shardwire.text import printable

_PAIR = ["pair", "occurrence"]
_TENSOR = [*_PAIR, "match", "namesake"]
_IDENTITY = ["print", "whole", "count"]
_ROWS = pl.Schema(
    [
        *((name, pl.String()) for name in ["configuration", "tensor", "role", "dtype", "match"]),
        *((name, pl.Int64()) for name in ["number", "key", "index", "bytes", "group", "row", *_IDENTITY]),
        ("shape", pl.List(pl.Int64)),
    ]
)


def diff(old: Inventory | Paths, new: Inventory | Paths, dims: Mapping[str, int] | None = None) -> pl.DataFrame:
    """A row for each weight, parameter or output whose shape, type or placement differs.

    Takes two inventories or two paths. It compares which partition holds what, not how that is
    encoded. A broken file is a `ValueError`: its tensors would pass for removed or added.
    """
    inventories = [
        side if isinstance(side, Inventory) else Inventory.read(survey(side, "last"), dims) for side in (old, new)
    ]
    for name, inventory, other in zip(("old", "new"), inventories, inventories[::-1], strict=True):
        for path, detail in inventory.files().filter(pl.col("status") == "error").select("file", "detail").rows():
            raise ValueError(printable(f"{path}: {detail}"))
        _check_comparable(name, inventory, other)
    are_single = all(len(inventory._files) == 1 and inventory._files[0].is_named for inventory in inventories)
    before, after = sides = [_Side(inventory, are_single) for inventory in inventories]

    # A configuration that one side lacks leaves that side's tensors unannotated; it does not remove them.
    configurations = pl.concat(side.rows.select(*_PAIR, "configuration") for side in sides).unique(maintain_order=True)
    configurations = configurations.filter(pl.col("configuration").is_not_null() | (pl.len().over(_PAIR) == 1))
    table = before.under(configurations).join(
        after.under(configurations),
        on=[*_TENSOR, "configuration"],
        how="full",
        suffix="_new",
        nulls_equal=True,
        coalesce=True,
        maintain_order="left_right",
    )
    identities = (table.select(name + end for name in _IDENTITY).fill_null(-1).to_numpy() for end in ("", "_new"))
    changes = {
        "added": pl.col("role").is_null(),
        "removed": pl.col("role_new").is_null(),
        "reshaped": pl.col("shape").ne_missing(pl.col("shape_new")),
        "retyped": pl.col("dtype").ne_missing(pl.col("dtype_new")),
        "resharded": pl.lit(pl.Series(~is_same_placement(*identities))),
    }
    table = table.with_columns(change=pl.coalesce(pl.when(is_so).then(pl.lit(name)) for name, is_so in changes.items()))
    names = pl.concat([before.files, after.files]).drop("number").unique(_PAIR, keep="last")
    table = configurations.join(names, on=_PAIR, maintain_order="left").join(
        table.drop_nulls("change"), on=configurations.columns, nulls_equal=True, maintain_order="left_right"
    )
    size, size_new = (pl.when(pl.col(f"role{end}").is_null()).then(0).otherwise(f"bytes{end}") for end in ("", "_new"))
    table = table.with_columns(
        *(pl.coalesce(f"{name}_new", name).alias(name) for name in ("tensor", "role", "index")),
        old=before.describe(table, ""),
        new=after.describe(table, "_new"),
        shard_bytes_delta=size_new - size,
    )
    return conformed(table, SCHEMAS["diff"])


class NotComparableError(ValueError):
    """One side of a comparison holds no model, or one that could not be read."""


def _check_comparable(name: str, inventory: Inventory, other: Inventory) -> None:
    """A model that was skipped for want of its framework could hide a change, unless both sides have it alike."""
    twins = {file.relative_path: file.location for file in other._unread()}
    for file in inventory._unread():
        if file.relative_path not in twins or not filecmp.cmp(file.location, twins[file.relative_path], shallow=False):
            raise NotComparableError(printable(f"{path_text(file.path)} cannot be compared: {file.detail}"))
    if not any(inventory._placed()):
        raise NotComparableError(f"the {name} side has no ONNX model or HLO module")


def _in_pairing_order(inventory: Inventory) -> pl.DataFrame:
    """The models, and the `number` of the file that each was read from: a link shares it with its target."""
    modules = {
        file.number: module
        for models in inventory._placed()
        for file, module in zip(models.files, models.summary["module"], strict=True)
    }
    rows = []
    folders: dict[str, int] = {}
    for file in inventory._files:
        source = file.same_as or file
        if source.number in modules and (source is file or file.suffix == source.suffix):
            module = path_text(file.relative_path) if source.kind == "onnx" else modules[source.number]
            folder = folders.setdefault(os.path.dirname(file.path), len(folders))
            rows.append((folder, dump_number(file), file.number, source.number, path_text(file.path), module))
    schema = {"number": pl.Int64, "file": pl.String, "module": pl.String}
    return pl.DataFrame([row[3:] for row in sorted(rows)], schema, orient="row")


class _Side:
    def __init__(self, inventory: Inventory, is_single: bool) -> None:
        self._groups = list(inventory._placed())
        rows = pl.concat(conformed(_compared(models, group), _ROWS) for group, models in enumerate(self._groups))
        files = _in_pairing_order(inventory).with_columns(pair=pl.lit("") if is_single else "module")
        self.files = files.with_columns(occurrence=pl.int_range(pl.len()).over("pair"))
        rows = self.files.select("number", *_PAIR).join(rows, on="number", maintain_order="left_right")
        # Subgraphs may each have a weight of one name.
        self.rows = rows.with_columns(namesake=pl.col("key").rank("dense").over("number", "match"))

    def under(self, configurations: pl.DataFrame) -> pl.DataFrame:
        """A row for each tensor and configuration, with all its placements folded into one identity."""
        tensors = self.rows.unique(_TENSOR, keep="first", maintain_order=True)
        tensors = tensors.select(*_TENSOR, "tensor", "role", "index", "dtype", "shape")
        placements = (
            self.rows.drop_nulls("print")
            .group_by(*_TENSOR, "configuration")
            .agg(
                pl.col("print").bitwise_xor(),
                pl.when(pl.len() == 1).then(pl.col("whole", "count").first()),
                pl.col("bytes").max(),
                places=pl.struct("group", "row"),
            )
        )
        table = configurations.join(tensors, on=_PAIR, maintain_order="left_right")
        return table.join(
            placements, on=[*_TENSOR, "configuration"], how="left", nulls_equal=True, maintain_order="left"
        )

    def describe(self, table: pl.DataFrame, end: str) -> pl.Series:
        """Such as `float32[8, 16]: axis 0 in 2 on 0, 1`."""
        places = (
            table.select(pl.col(f"places{end}").alias("place"))
            .with_row_index()
            .explode("place", empty_as_null=True)
            .unnest("place")
        )
        texts = np.full(len(places), "unannotated", object)
        for group, models in enumerate(self._groups):
            chosen = (places["group"] == group).fill_null(False).to_numpy()
            texts[chosen] = describe(
                models.geometry.take(places["row"].filter(chosen).to_numpy()), with_partitions=True
            )
        joined = places.with_columns(text=pl.Series(texts.tolist(), dtype=pl.String)).group_by(
            "index", maintain_order=True
        )
        sizes = pl.col(f"shape{end}").list.eval(pl.element().cast(pl.String).fill_null("?")).list.join(", ")
        text = (
            pl.col(f"dtype{end}").fill_null("")
            + "["
            + sizes.fill_null("?")
            + "]: "
            + joined.agg(pl.col("text").str.join(" | "))["text"]
        )
        return table.select(pl.when(pl.col(f"role{end}").is_not_null()).then(text)).to_series()


def _compared(models: PlacedModels, group: int) -> pl.DataFrame:
    rows = np.flatnonzero((models.tensors["role"] != "activation").to_numpy())
    table, geometry = with_files(models.tensors[rows], models), models.geometry.take(rows)
    match: Any = pl.format("{} {} {}", "role", "index", "leaf")
    shapes = geometry.shapes
    if isinstance(models, OnnxModels):  # Sizes that only a spec gives would seem to change when it is dropped.
        match, shapes = pl.col("tensor"), models.graphs.shapes(table["key"].to_numpy())
    identity = pl.DataFrame(geometry.identity(), _IDENTITY, orient="row")
    return table.hstack(identity).with_columns(
        match=match,
        shape=shapes.to_series(),
        bytes=as_series(geometry.shard_bytes),
        print=pl.when(pl.Series(geometry.kind != UNANNOTATED)).then("print"),
        group=group,
        row=rows,
    )
