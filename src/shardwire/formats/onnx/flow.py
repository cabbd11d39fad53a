"""The values that go into and out of nodes, and the specs and stages that the nodes have."""

import polars as pl

from shardwire.columns import Ragged
from shardwire.columns.arrays import Array, positions_in_lists
from shardwire.formats.models import NO_CONFIGURATION, once
from shardwire.formats.onnx.reader import OnnxModels
from shardwire.frames import row_numbers


def node_values(models: OnnxModels, lists: Ragged[Array]) -> pl.DataFrame:
    """`node`, `value` and `position` of the nodes' inputs or outputs. An omitted one has an empty name."""
    table = pl.DataFrame({"node": lists.parents, "value": lists.values, "position": positions_in_lists(lists.offsets)})
    return table.filter(models.graphs.names(lists.values).lengths > 0)


@once
def usable_specs(models: OnnxModels) -> pl.DataFrame:
    """`configuration_id`, `node`, `value` and `spec`: the first valid spec that each node has for a tensor."""
    graphs = models.graphs
    columns = {"configuration_id": models.spec_configuration, "node": graphs.spec_node, "value": graphs.spec_value}
    specs = pl.DataFrame(columns).with_columns(spec=row_numbers()).filter(models.is_usable)
    return specs.unique(list(columns), keep="first", maintain_order=True)


def specs_of(models: OnnxModels, lists: Ragged[Array]) -> pl.DataFrame:
    """Those of the usable specs that are for an input, or for an output, of their node."""
    wanted = node_values(models, lists)
    return usable_specs(models).join(wanted, on=["node", "value"], how="semi", maintain_order="left")


@once
def staged_nodes(models: OnnxModels) -> pl.DataFrame:
    """`configuration_id`, `node`, `pipeline_stage` and `entry`, for the nodes that have a stage."""
    entries = models.graphs.entries.values
    columns = {"configuration_id": models.entry_configuration, "node": models.graphs.entry_node}
    table = pl.DataFrame(columns).with_columns(pipeline_stage=entries["pipeline_stage"], entry=row_numbers())
    has_stage = entries.present("pipeline_stage") & (models.entry_configuration != NO_CONFIGURATION)
    return table.filter(has_stage).unique(list(columns), keep="first", maintain_order=True)
