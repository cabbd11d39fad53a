"""What changed between two scans."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.analysis.review.pairing import with_keys
from shardwire.analysis.review.sides import NotComparableError, comparison_of, scanned
from shardwire.analysis.scan_result import ScanResult
from shardwire.formats.baseline import Comparison
from shardwire.formats.declarations import Options
from shardwire.frames import as_array, conformed, row_numbers
from shardwire.sharding.geometry import Identity
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Paths
from shardwire.text import byte_size, counted, path_text, printable

PROGRAM_TOTALS = ["total_bytes", "sent_bytes"]
_PLACEMENT = ["pair", "key", "configuration"]
DIFF_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["module", "configuration", "tensor", "role"], pl.String),
        "index": pl.Int64,
        **dict.fromkeys(["change", "old", "new"], pl.String),
        "shard_bytes_delta": pl.Int64,
        "file": pl.String,
    }
)


class Differences(NamedTuple):
    rows: pl.DataFrame
    # By pair of models and configuration: `module`, `file`, and each side's totals, with `_new` after the new ones.
    totals: pl.DataFrame
    uncompared: list[str]  # in words


def diff(
    old: Inventory | Paths,
    new: Inventory | Paths,
    dims: Mapping[str, int] | None = None,
    modules: str | None = None,
    mesh: Mapping[str, int] | None = None,
) -> pl.DataFrame:
    """A row for each weight, parameter or output that differs, and for each total of a program that does.

    Takes two inventories, baselines, or anything that `scan` takes. It compares which partition holds what, not how
    that is encoded. A broken file is a `ValueError`: its tensors would pass for removed or added.
    """
    options = Options.of(dims, modules=modules, mesh=mesh)
    return differences(scanned(old, options), scanned(new, options)).rows


def differences(old: ScanResult, new: ScanResult) -> Differences:
    before, after = comparison_of(old, "the old side has"), comparison_of(new, "the new side has")
    _check_unread(old, new)
    _check_unread(new, old)
    pairs = _pairs(before, after)
    sides = (before, "model"), (after, "model_new")
    old_totals, new_totals = (
        _in_pairs(side.totals, pairs, column).with_columns(is_there=True) for side, column in sides
    )
    totals = _side_by_side(old_totals, new_totals, ["pair", "configuration"])
    old_rows, new_rows = with_keys(*(_in_pairs(side.tensors, pairs, column) for side, column in sides))

    # A configuration that one side lacks leaves that side's tensors unannotated; it does not remove them.
    configurations = pl.concat(rows.select("pair", "configuration") for rows in (old_rows, new_rows))
    is_only_one = pl.len().over("pair") == 1
    configurations = configurations.unique(maintain_order=True).filter(
        pl.col("configuration").is_not_null() | is_only_one
    )
    tensors = _side_by_side(_under(old_rows, configurations), _under(new_rows, configurations), _PLACEMENT)
    tensors = configurations.join(tensors, configurations.columns, nulls_equal=True, maintain_order="left_right")

    names = pairs.select("pair", "module", "file")
    rows = pl.concat([_changed_totals(totals), _changed_tensors(tensors, totals)], how="diagonal_relaxed")
    rows = conformed(names.join(rows, "pair", maintain_order="left_right"), DIFF_SCHEMA)
    return Differences(rows, names.join(totals, "pair", maintain_order="left_right"), _uncompared(totals, tensors))


def _check_unread(side: ScanResult, other: ScanResult) -> None:
    """A model that was skipped for want of its framework could hide a change, unless both sides have it alike."""
    twins = {file.relative_path: file for file in other.unread}
    for file in side.unread:
        if file.relative_path not in twins or _digest(file) != _digest(twins[file.relative_path]):
            raise NotComparableError(printable(f"{path_text(file.path)} cannot be compared: {file.detail}"))


def _digest(file: ModelFile) -> bytes:
    stream: Any = file.source.open()
    with stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _side_by_side(old: pl.DataFrame, new: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return old.join(new, on, "full", suffix="_new", nulls_equal=True, coalesce=True, maintain_order="left_right")


def _pairs(before: Comparison, after: Comparison) -> pl.DataFrame:
    """`pair`, `module`, `file`, and the `model` on each side."""
    key = pl.lit("") if before.is_single and after.is_single else pl.col("module")
    if set(before.models["label"].drop_nulls()) & set(after.models["label"]):
        key = pl.concat_str("label", key, separator="/", ignore_nulls=True)
    old, new = (
        side.models.with_columns(model=row_numbers(), key=key).with_columns(occurrence=row_numbers().over("key"))
        for side in (before, after)
    )
    pairs = _side_by_side(old, new, ["key", "occurrence"])
    return pairs.with_columns(*map(_newest, ("module", "file")), pair=row_numbers())


def _newest(name: str) -> pl.Expr:
    return pl.coalesce(f"{name}_new", name).alias(name)


def _in_pairs(table: pl.DataFrame, pairs: pl.DataFrame, column: str) -> pl.DataFrame:
    return table.join(pairs.select("pair", model=column), "model", maintain_order="left").drop("model")


def _under(rows: pl.DataFrame, configurations: pl.DataFrame) -> pl.DataFrame:
    """A row for each tensor and configuration, with all its placements folded into one identity."""
    tensors = rows.unique(["pair", "key"], keep="first", maintain_order=True)
    tensors = tensors.select(
        "pair", "key", "tensor", "role", "index", "dtype", "shape", "is_on_host", "is_only_local", "is_donated"
    )
    known = rows.filter(pl.col("fingerprint").is_not_null() | pl.col("is_only_local"))
    placements = known.group_by(_PLACEMENT).agg(
        pl.when(pl.col("fingerprint").count() > 0).then(pl.col("fingerprint").bitwise_xor()),
        pl.when(pl.len() == 1).then(pl.col("whole_kind", "shard_count").first()),
        pl.col("shard_shape").first(),
        pl.col("bytes").max(),
        pl.col("placement").str.join(" | "),
    )
    table = configurations.join(tensors, "pair", maintain_order="left_right")
    return table.join(placements, _PLACEMENT, "left", nulls_equal=True, maintain_order="left")


def _is_only_local() -> pl.Expr:
    return pl.any_horizontal("is_only_local", "is_only_local_new").fill_null(False)


def _differs(name: str) -> pl.Expr:
    """False where a side does not know."""
    return (pl.col(name) != pl.col(f"{name}_new")).fill_null(False)


def _changed_tensors(table: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    old, new = (Identity(*(as_array(table[name + end]) for name in Identity._fields)) for end in ("", "_new"))
    is_local = _is_only_local()
    without_totals = totals.filter((pl.col("total_bytes") + pl.col("total_bytes_new")).is_null())["pair"].implode()
    changes = {
        "added": pl.col("role").is_null(),
        "removed": pl.col("role_new").is_null(),
        "reshaped": pl.when(is_local)
        .then(_differs("shape"))
        .otherwise(pl.col("shape").ne_missing(pl.col("shape_new"))),
        "retyped": pl.col("dtype").ne_missing(pl.col("dtype_new")),
        "resharded": pl.when(is_local).then(_differs("shard_shape")).otherwise(pl.Series(~old.matches(new))),
        "moved": _differs("is_on_host"),
        # Where the totals are known, they tell what that costs.
        "undonated": pl.col("is_donated") & ~pl.col("is_donated_new") & pl.col("pair").is_in(without_totals),
    }
    change = pl.coalesce(pl.when(is_so).then(pl.lit(name)) for name, is_so in changes.items())
    table = table.with_columns(change=change).drop_nulls("change")
    meshes = totals.select("pair", "configuration", "mesh", "mesh_new")
    table = table.join(meshes, ["pair", "configuration"], "left", nulls_equal=True, maintain_order="left")
    return table.select(
        "pair",
        "configuration",
        "change",
        *map(_newest, ("tensor", "role", "index")),
        old=_in_words(""),
        new=_in_words("_new"),
        shard_bytes_delta=_device_bytes("_new") - _device_bytes(""),
    )


def _in_words(end: str) -> pl.Expr:
    """Such as `float32[8, 16]: P('data', None)`."""

    def shape(name: str) -> pl.Expr:
        sizes = pl.col(name + end).list.eval(pl.element().cast(pl.String).fill_null("?")).list.join(", ")
        return "[" + sizes.fill_null("?") + "]"

    placement = (
        pl.when(f"is_only_local{end}").then(shape("shard_shape") + " on each device").otherwise(f"placement{end}")
    )
    needs_mesh = _differs("mesh") & (pl.col("placement") == pl.col("placement_new"))
    words = [
        pl.col(f"dtype{end}"),
        shape("shape"),
        ": " + placement.fill_null("unannotated"),
        pl.when(needs_mesh).then(" on " + pl.col(f"mesh{end}")),
        pl.when(f"is_on_host{end}").then(pl.lit(" in host memory")),
    ]
    return pl.when(pl.col(f"role{end}").is_not_null()).then(pl.concat_str(words, ignore_nulls=True))


def _device_bytes(end: str) -> pl.Expr:
    return pl.when(pl.col(f"role{end}").is_null() | pl.col(f"is_on_host{end}")).then(0).otherwise(f"bytes{end}")


def _changed_totals(totals: pl.DataFrame) -> pl.DataFrame:
    rows = [
        (pair, "program", name, "grew" if new > old else "shrank", byte_size(old), byte_size(new), new - old)
        for name in PROGRAM_TOTALS
        for pair, old, new in totals.filter(_differs(name)).select("pair", name, f"{name}_new").rows()
    ]
    texts = dict.fromkeys(["role", "tensor", "change", "old", "new"], pl.String)
    return pl.DataFrame(rows, {"pair": pl.Int64, **texts, "shard_bytes_delta": pl.Int64}, orient="row")


def _uncompared(totals: pl.DataFrame, tensors: pl.DataFrame) -> list[str]:
    words = []
    programs = totals.filter("is_program", "is_program_new")
    for name, what in zip(PROGRAM_TOTALS, ("the memory needed", "the bytes sent"), strict=True):
        if count := len(programs.filter(pl.col(name).is_null() | pl.col(f"{name}_new").is_null())):
            words.append(what if len(totals) == 1 else f"{what} of {counted(count, 'program')}")
    if count := len(tensors.drop_nulls(["role", "role_new"]).filter(_is_only_local())):
        words.append(f"the placements of {counted(count, 'tensor')}, beyond their shapes on one device")
    return words
