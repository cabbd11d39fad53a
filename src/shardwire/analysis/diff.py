"""What changed between two scans."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.analysis.scan_result import ScanResult, with_files
from shardwire.analysis.scanning import scan_paths
from shardwire.formats.declarations import Options
from shardwire.formats.models import ACTIVATION, ROLES, PlacedModels
from shardwire.formats.registry import FORMATS
from shardwire.frames import NUMBERS, as_array, as_series, conformed, labels, row_numbers
from shardwire.sharding.geometry import Identity
from shardwire.sharding.shardings import UNANNOTATED
from shardwire.sharding.wording import describe
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Paths
from shardwire.text import one_of, path_text, printable

_PAIR = ["pair", "occurrence"]
_TENSOR = [*_PAIR, "match", "namesake"]
_PLACEMENT = [*_TENSOR, "configuration"]
_ROWS = pl.Schema(
    [
        *((name, pl.String()) for name in ["configuration", "tensor", "role", "dtype", "match"]),
        *((name, pl.Int64()) for name in ["number", "value_id", "index", "bytes", "group", "row", *Identity._fields]),
        ("shape", NUMBERS),
    ]
)
DIFF_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["module", "configuration", "tensor", "role"], pl.String),
        "index": pl.Int64,
        **dict.fromkeys(["change", "old", "new"], pl.String),
        "shard_bytes_delta": pl.Int64,
        "file": pl.String,
    }
)


class NotComparableError(ValueError):
    """One side of a comparison holds no model, or one that could not be read."""


def diff(old: Inventory | Paths, new: Inventory | Paths, dims: Mapping[str, int] | None = None) -> pl.DataFrame:
    """A row for each weight, parameter or output whose shape, type or placement differs.

    Takes two inventories or two paths. It compares which partition holds what, not how that is
    encoded. A broken file is a `ValueError`: its tensors would pass for removed or added.
    """
    options = Options.of(dims)
    return differences(
        *(side.result if isinstance(side, Inventory) else scan_paths(side, options) for side in (old, new))
    )


def differences(old: ScanResult, new: ScanResult) -> pl.DataFrame:
    _check_comparable("old", old, new)
    _check_comparable("new", new, old)
    are_single = all(len(side.files) == 1 and side.files[0].is_named for side in (old, new))
    before, after = _Side(old, are_single), _Side(new, are_single)

    # A configuration that one side lacks leaves that side's tensors unannotated; it does not remove them.
    configurations = pl.concat(side.rows.select(*_PAIR, "configuration") for side in (before, after))
    is_only_one = pl.len().over(_PAIR) == 1
    configurations = configurations.unique(maintain_order=True).filter(
        pl.col("configuration").is_not_null() | is_only_one
    )
    table = before.under(configurations).join(
        after.under(configurations),
        on=_PLACEMENT,
        how="full",
        suffix="_new",
        nulls_equal=True,
        coalesce=True,
        maintain_order="left_right",
    )
    table = table.with_columns(change=_change(table)).drop_nulls("change")

    names = pl.concat([before.files, after.files]).drop("number").unique(_PAIR, keep="last")
    in_order = configurations.join(names, on=_PAIR, maintain_order="left")
    table = in_order.join(table, on=configurations.columns, nulls_equal=True, maintain_order="left_right")
    table = table.with_columns(
        *(pl.coalesce(f"{name}_new", name).alias(name) for name in ("tensor", "role", "index")),
        old=before.describe(table, ""),
        new=after.describe(table, "_new"),
        shard_bytes_delta=_shard_bytes("_new") - _shard_bytes(""),
    )
    return conformed(table, DIFF_SCHEMA)


def _change(table: pl.DataFrame) -> pl.Expr:
    old, new = (Identity(*(as_array(table[name + end]) for name in Identity._fields)) for end in ("", "_new"))
    changes = {
        "added": pl.col("role").is_null(),
        "removed": pl.col("role_new").is_null(),
        "reshaped": pl.col("shape").ne_missing(pl.col("shape_new")),
        "retyped": pl.col("dtype").ne_missing(pl.col("dtype_new")),
        "resharded": pl.lit(pl.Series(~old.matches(new))),
    }
    return pl.coalesce(pl.when(is_so).then(pl.lit(name)) for name, is_so in changes.items())


def _shard_bytes(end: str) -> pl.Expr:
    return pl.when(pl.col(f"role{end}").is_null()).then(0).otherwise(f"bytes{end}")


def _check_comparable(name: str, side: ScanResult, other: ScanResult) -> None:
    """A model that was skipped for want of its framework could hide a change, unless both sides have it alike."""
    for file in side.files:
        if file.status == "error":
            raise ValueError(printable(path_text(f"{file.path}: {file.detail}")))
    twins = {file.relative_path: file for file in other.unread}
    for file in side.unread:
        if file.relative_path not in twins or _digest(file) != _digest(twins[file.relative_path]):
            raise NotComparableError(printable(f"{path_text(file.path)} cannot be compared: {file.detail}"))
    if not side.placed:
        titles = [each.title for each in FORMATS if each.has_tensors]
        raise NotComparableError(f"the {name} side has no {one_of(titles)}")


def _digest(file: ModelFile) -> bytes:
    stream: Any = file.source.open()
    with stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _in_pairing_order(side: ScanResult) -> pl.DataFrame:
    """The models, and the `number` of the file that each was read from: a link shares it with its target."""
    modules: dict[int, str | None] = {}
    for models in side.placed:
        names = models.overview.get_column("module", default=[None] * len(models.files))
        modules.update(zip((file.number for file in models.files), names, strict=True))
    rows = []
    folders: dict[str, int] = {}
    for file in side.files:
        read = file.same_as or file
        if read.number in modules and file.suffix == read.suffix:
            module = modules[read.number]
            folder = folders.setdefault(os.path.dirname(file.path), len(folders))
            row = read.number, path_text(file.path), path_text(file.relative_path) if module is None else module
            rows.append(((folder, file.sequence, file.number), row))
    schema = {"number": pl.Int64, "file": pl.String, "module": pl.String}
    return pl.DataFrame([row for _, row in sorted(rows)], schema, orient="row")


class _Side:
    def __init__(self, side: ScanResult, is_single: bool) -> None:
        self._groups = side.placed
        files = _in_pairing_order(side).with_columns(pair=pl.lit("") if is_single else "module")
        self.files = files.with_columns(occurrence=row_numbers().over("pair"))
        rows = pl.concat(conformed(_compared(models, group), _ROWS) for group, models in enumerate(self._groups))
        rows = self.files.select("number", *_PAIR).join(rows, on="number", maintain_order="left_right")
        # Subgraphs may each have a weight of one name.
        self.rows = rows.with_columns(namesake=pl.col("value_id").rank("dense").over("number", "match"))

    def under(self, configurations: pl.DataFrame) -> pl.DataFrame:
        """A row for each tensor and configuration, with all its placements folded into one identity."""
        tensors = self.rows.unique(_TENSOR, keep="first", maintain_order=True)
        tensors = tensors.select(*_TENSOR, "tensor", "role", "index", "dtype", "shape")
        by_tensor = self.rows.drop_nulls("fingerprint").group_by(_PLACEMENT)
        placements = by_tensor.agg(
            pl.col("fingerprint").bitwise_xor(),
            pl.when(pl.len() == 1).then(pl.col("whole_kind", "shard_count").first()),
            pl.col("bytes").max(),
            places=pl.struct("group", "row"),
        )
        table = configurations.join(tensors, on=_PAIR, maintain_order="left_right")
        return table.join(placements, on=_PLACEMENT, how="left", nulls_equal=True, maintain_order="left")

    def describe(self, table: pl.DataFrame, end: str) -> pl.Series:
        """Such as `float32[8, 16]: axis 0 in 2 on 0, 1`."""
        sizes = pl.col(f"shape{end}").list.eval(pl.element().cast(pl.String).fill_null("?")).list.join(", ")
        dtype = pl.col(f"dtype{end}").fill_null("")
        text = dtype + "[" + sizes.fill_null("?") + "]: " + self._placement_texts(table[f"places{end}"])
        return table.select(pl.when(pl.col(f"role{end}").is_not_null()).then(text)).to_series()

    def _placement_texts(self, lists: pl.Series) -> pl.Series:
        places = lists.to_frame("place").with_row_index().explode("place", empty_as_null=True).unnest("place")
        texts = np.full(len(places), "unannotated", object)
        for group, models in enumerate(self._groups):
            is_here = (places["group"] == group).fill_null(False).to_numpy()
            geometry = models.geometry.take(places["row"].filter(is_here).to_numpy())
            texts[is_here] = describe(geometry, with_partitions=True)
        places = places.with_columns(text=pl.Series(texts.tolist(), dtype=pl.String))
        return places.group_by("index", maintain_order=True).agg(pl.col("text").str.join(" | "))["text"]


def _compared(models: PlacedModels, group: int) -> pl.DataFrame:
    role = models.tensors["role"].to_numpy()
    rows = np.flatnonzero(role != ACTIVATION)
    geometry = models.geometry.take(rows)
    table = with_files(models.tensors[rows], models).hstack(pl.DataFrame(geometry.identity()._asdict()))
    return table.with_columns(
        match=models.pairing_key(),
        role=labels(ROLES, role[rows]),
        shape=models.compared_shapes(rows).to_series(),
        bytes=as_series(geometry.shard_bytes),
        fingerprint=pl.when(pl.Series(geometry.kind != UNANNOTATED)).then("fingerprint"),
        group=group,
        row=rows,
    )
