"""The columns of the public tables. They do not depend on what was scanned."""

from typing import Any

import polars as pl

_LIST = pl.List(pl.Int64)
_HISTOGRAM = pl.List(pl.Struct({"op": pl.String, "count": pl.Int64}))
_TEXT = """
    file kind module phase status detail configuration node tensor role dtype placement name rule severity message
    opcode op_name producer consumer change old new
""".split()
_TYPES: dict[str, Any] = {
    **dict.fromkeys(_TEXT, pl.String),
    **dict.fromkeys("shape shard_shape start stop split_indices sizes".split(), _LIST),
    **dict.fromkeys(["op_histogram", "unclustered_op_histogram"], _HISTOGRAM),
    **dict.fromkeys(["imbalance", "stored", "copied"], pl.Float64),
}
_TENSORS = (
    "tensor_id configuration node tensor role index dtype shape shard_shape placement copies global_bytes shard_bytes"
)

SCHEMAS = {
    table: pl.Schema({column: _TYPES.get(column, pl.Int64) for column in columns.split()})
    for table, columns in {
        "files": "file kind module phase num_devices status detail",
        "tensors": f"file {_TENSORS}",
        "shards": "file tensor_id partition device start stop piece_bytes",
        "memory": "file configuration device weight_bytes unannotated_bytes unknown_tensors",
        "replicated": f"file {_TENSORS} redundant_bytes",
        "splits": "file node dimension axis split_indices sizes",
        "clusters": "file graph name size op_histogram",
        "clustering": "file graph clusters clustered_nodes unclustered_nodes unclustered_op_histogram",
        "findings": "file rule severity configuration node tensor message",
        "collectives": "file node opcode op_name group_size result_bytes",
        "reshards": "file configuration tensor producer consumer moved_bytes",
        "stages": "file configuration pipeline_stage nodes weight_bytes",
        "totals": "file configuration devices most imbalance overflows tensors unannotated_tensors unannotated_bytes "
        "unknown_tensors stored copied",
        "diff": "module configuration tensor role index change old new shard_bytes_delta file",
    }.items()
}
# The public tables that stay small enough to be written out unasked.
TABLES = [name for name in SCHEMAS if name not in ("shards", "totals", "diff")]


def conformed(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Exactly these columns. Those that the table lacks are null."""
    table = table.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in schema.items() if name not in table.columns
    )
    return table.select(pl.col(name).cast(kind) for name, kind in schema.items())
