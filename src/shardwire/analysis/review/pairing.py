"""Finds each tensor of the old side on the new."""

import polars as pl

from shardwire.frames import row_numbers

_TENSOR = ["pair", "name", "namesake", "nameless"]


def with_keys(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Adds a `key` that a tensor's rows share on both sides. `pair` tells which models are compared."""
    nameless = pl.when(pl.col("name").is_null()).then(pl.format("{} {}", "role", "place"))
    old, new = (side.with_columns(nameless=nameless) for side in (old, new))
    columns = *_TENSOR, "role", "place", "reuses"
    before, after = (side.unique(_TENSOR, keep="first", maintain_order=True).select(columns) for side in (old, new))
    before = before.with_columns(key=row_numbers())
    after = after.with_columns(key=pl.lit(None, pl.Int64), own_key=row_numbers() + len(before))

    has_name, role = pl.col("name").is_not_null(), pl.col("role")
    after = _matched(before, after, ["name", "namesake"], has_name, has_name)
    is_parameter = role == "parameter"
    after = _matched(before, after, ["place"], is_parameter & ~has_name, is_parameter)
    after = _matched(before, after, ["place"], is_parameter, is_parameter & ~has_name)

    before, after = _with_reused_keys(before), _with_reused_keys(after)
    reuses = pl.col("reused_key").is_not_null()
    after = _matched(before, after, ["reused_key"], reuses, reuses)
    # The rest pair in order, but for the outputs of parameters that came or went.
    paired_keys = after["key"].drop_nulls().implode()
    is_free = ~has_name & ~is_parameter & (pl.col("reuses").is_null() | pl.col("reused_key").is_in(paired_keys))
    after = _matched(before, after, ["role"], is_free, is_free)

    after = after.with_columns(key=pl.coalesce("key", "own_key"))
    return _keyed(old, before), _keyed(new, after)


def _matched(
    before: pl.DataFrame, after: pl.DataFrame, on: list[str], is_old: pl.Expr, is_new: pl.Expr
) -> pl.DataFrame:
    """Gives keys to more of `after`. Among those that are alike and still unpaired, the first pairs with the first."""
    alike = ["pair", *on]
    olds = before.filter(is_old, ~pl.col("key").is_in(after["key"].drop_nulls().implode()))
    news = after.filter(is_new, pl.col("key").is_null())
    olds, news = (side.with_columns(turn=row_numbers().over(alike)) for side in (olds, news))
    found = news.drop("key").join(olds.select(*alike, "turn", "key"), [*alike, "turn"]).select("own_key", "key")
    return after.update(found, on="own_key")


def _with_reused_keys(side: pl.DataFrame) -> pl.DataFrame:
    parameters = side.filter(role="parameter").select("pair", reuses="place", reused_key="key")
    return side.join(parameters.unique(["pair", "reuses"]), ["pair", "reuses"], "left", maintain_order="left")


def _keyed(rows: pl.DataFrame, tensors: pl.DataFrame) -> pl.DataFrame:
    return rows.join(tensors.select(*_TENSOR, "key"), _TENSOR, nulls_equal=True, maintain_order="left")
