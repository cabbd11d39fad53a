"""What a program sends, summed by the line that asks for it."""

import polars as pl

from shardwire.formats.declarations import Table
from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.traffic.collectives import collectives


def _routes(models: HloModels) -> pl.DataFrame:
    sent = pl.col("runs").cast(pl.Float64) * pl.col("sent_bytes")
    over = pl.coalesce(
        pl.col("axes").list.join("+").replace("", None), pl.format("{}-device groups", "group_size"), pl.lit("pairs")
    )
    table = collectives(models).filter(pl.Series(models.is_partitioned).gather(collectives(models)["file_id"]))
    table = table.with_columns(over=over, is_open=sent.is_null()).filter(pl.col("sent_bytes").ne_missing(0))
    routes = table.group_by("file_id", "kind", "over", "source", "is_open", maintain_order=True).agg(
        pl.col("runs").sum(), bytes=pl.coalesce(sent, "sent_bytes").sum()
    )
    return routes.sort("file_id", "bytes", descending=[False, True], maintain_order=True)


ROUTES = Table(
    name="routes",
    doc="The bytes that a device sends in a call. If `is_open`, the data decides, and they are those of one run.",
    columns={
        **dict.fromkeys(["kind", "over", "source"], pl.String),
        "is_open": pl.Boolean,
        "runs": pl.Int64,
        "bytes": pl.Float64,
    },
    query=_routes,
    is_public=False,
)
