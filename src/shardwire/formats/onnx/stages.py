"""The nodes and weights in each pipeline stage."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.formats.declarations import Table
from shardwire.formats.models import WEIGHT
from shardwire.formats.onnx.flow import node_values, staged_nodes
from shardwire.formats.onnx.reader import OnnxModels
from shardwire.formats.sections import Block, Excerpt, Listing
from shardwire.frames import as_series, row_numbers, total
from shardwire.sharding.sizes import in_bytes
from shardwire.text import byte_size

_STAGE = ["configuration_id", "pipeline_stage"]


def _stages(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    configurations = models.configurations.with_columns(configuration_id=row_numbers()).drop_nulls("configuration")
    nodes = pl.DataFrame({"file_id": graphs.node_file, "node": np.arange(len(graphs.node_file))})
    nodes = configurations.select("file_id", "configuration_id").join(nodes, on="file_id")
    nodes = nodes.join(staged_nodes(models), on=["configuration_id", "node"], how="left")

    weights = _weights_read(models, nodes).unique([*_STAGE, "value"])
    value = weights["value"].to_numpy()
    sizes = in_bytes(graphs.shapes(value).elements, graphs.bits[value])
    by_stage = weights.with_columns(bytes=as_series(sizes)).group_by(_STAGE)
    weight_bytes = by_stage.agg(total("bytes"), is_unknown=pl.col("bytes").has_nulls())

    table = nodes.group_by(_STAGE).agg(nodes=pl.len()).join(weight_bytes, on=_STAGE, how="left", nulls_equal=True)
    size = pl.col("bytes").fill_null(0).cast(pl.Int64, strict=False)
    table = table.with_columns(weight_bytes=pl.when(~pl.col("is_unknown").fill_null(False)).then(size))
    return table.join(configurations, on="configuration_id").sort(_STAGE, nulls_last=True)


def _weights_read(models: OnnxModels, nodes: pl.DataFrame) -> pl.DataFrame:
    """A call without a stage leaves a weight to those of the function's nodes that have one."""

    def of_weights(reads: pl.DataFrame) -> pl.DataFrame:
        is_weight = models.graphs.role[reads["value"].to_numpy()] == WEIGHT
        return nodes.join(reads.filter(is_weight).select("node", "value"), on="node")

    inputs = node_values(models, models.graphs.inputs)
    direct = of_weights(inputs)
    passed = inputs.rename({"value": "formal"}).join(models.calls.passed, on="formal")
    within_functions = of_weights(passed).drop_nulls("pipeline_stage")
    is_call = pl.col("node").is_in(pl.Series(models.calls.nodes).implode())
    is_open_call = is_call & pl.col("pipeline_stage").is_null()
    left_to_calls = direct.filter(is_open_call).join(within_functions, on=["configuration_id", "value"], how="anti")
    return pl.concat([direct.filter(~is_open_call), left_to_calls, within_functions])


def _report(excerpt: Excerpt) -> Iterator[Block]:
    stages, most = excerpt.rows("stages"), 2 * excerpt.top
    if not stages["pipeline_stage"].count():
        return
    rows = [
        ["no stage" if stage is None else f"stage {stage}", f"{nodes:,}", byte_size(size)]
        for stage, nodes, size in stages.select("pipeline_stage", "nodes", "weight_bytes").head(most).rows()
    ]
    if len(stages) > most:
        rows.append([f"… {len(stages) - most:,} more", "", ""])
    yield Listing(["Pipeline stages", "nodes", "weights"], rows, numbers=[1, 2])


STAGES = Table(
    name="stages",
    doc="The nodes and weights in each ONNX pipeline stage.",
    columns={"configuration": pl.String, **dict.fromkeys(["pipeline_stage", "nodes", "weight_bytes"], pl.Int64)},
    query=_stages,
    report=_report,
)
