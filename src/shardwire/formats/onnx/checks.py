"""The structural rules of ONNX's annotations that go beyond a single spec."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.formats.models import NO_CONFIGURATION
from shardwire.formats.onnx.flow import node_values, staged_nodes
from shardwire.formats.onnx.reader import OnnxModels
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.frames import as_text, text_column
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import MAX_DEVICES, CommonRule

_FIRST_IR_VERSION = 11


def _entry_places(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    columns = {"file_id": graphs.node_file[graphs.entry_node], "node": graphs.node_names.gather(graphs.entry_node)}
    return pl.DataFrame({**columns, "configuration": text_column(graphs.entries.values, "configuration_id")})


def _spec_places(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    places: pl.DataFrame = _entry_places(models)[graphs.spec_entry]
    return places.with_columns(tensor=text_column(graphs.specs.values, "tensor_name"))


def check_models(models: OnnxModels) -> Iterator[pl.DataFrame]:
    graphs, version = models.graphs, models.records["ir_version"]
    problems = Problems()
    is_annotated = models.records.present("configuration").copy()
    is_annotated[graphs.node_file[graphs.entry_node]] = True
    message = (
        f"the IR version is {{version}}, so tools may drop the annotations; set it to {_FIRST_IR_VERSION} or later"
    )
    problems.add(OnnxRule.IR_VERSION, is_annotated & (version < _FIRST_IR_VERSION), message, version=version)
    file, symbols = graphs.input_symbols()
    is_unbound = ~symbols.isin(models.symbols)
    message = "the size {text} is not bound, so some bytes are not known; give it with --dim or dims="
    problems.add(OnnxRule.UNBOUND_SYMBOL, is_unbound, message, file, text=as_text(symbols))
    yield problems.at(pl.DataFrame({"file_id": np.arange(len(version))}))


def check_configurations(models: OnnxModels) -> Iterator[pl.DataFrame]:
    lists = models.records.lists("configuration")
    declared, problems = lists.values, Problems()
    count, names = declared["num_devices"], declared.lists("device").lengths
    problems.add(OnnxRule.CONFIGURATION_NAME, declared["name"].lengths == 0, "a configuration has no name; give it one")
    is_again = is_repeat(lists.parents, distinct_rows(declared["name"])[1])
    problems.add(OnnxRule.CONFIGURATION_NAME, is_again, "two configurations have this name; rename one")
    problems.add(
        OnnxRule.CONFIGURATION_SIZE, count < 1, "num_devices is {count} or missing; set it to 1 or more", count=count
    )
    message = f"num_devices is {{count}}, more than the limit of {MAX_DEVICES:,}; check it"
    problems.add(CommonRule.TOO_MANY_DEVICES, count > MAX_DEVICES, message, count=count)
    message = "{names} devices are named, but num_devices is {count}; name all or none"
    problems.add(OnnxRule.DEVICE_NAMES, (names > 0) & (names != count), message, names=names, count=count)
    yield problems.at(pl.DataFrame({"file_id": lists.parents, "configuration": text_column(declared, "name")}))


def check_nodes(models: OnnxModels) -> Iterator[pl.DataFrame]:
    graphs, problems = models.graphs, Problems()
    entries, places = graphs.entries.values, _entry_places(models)
    is_nameless = ~entries.present("configuration_id")
    problems.add(
        OnnxRule.UNKNOWN_CONFIGURATION,
        is_nameless,
        "configuration_id is missing; name one of the model's configurations",
    )
    message = "the model declares no configuration {name}; add it, or name one that it has"
    problems.add(
        OnnxRule.UNKNOWN_CONFIGURATION,
        (models.entry_configuration == NO_CONFIGURATION) & ~is_nameless,
        message,
        name=places["configuration"],
    )
    is_again = is_repeat(graphs.entry_node, distinct_rows(entries["configuration_id"])[1])
    problems.add(
        OnnxRule.CONFIGURATION_REPEATED, is_again, "the node has two entries for this configuration; merge them"
    )
    stage = entries["pipeline_stage"]
    problems.add(OnnxRule.STAGE_NEGATIVE, stage < 0, "pipeline_stage is {stage}; number the stages from 0", stage=stage)

    _check_stage_order(models, problems)
    yield problems.at(places)


def _check_stage_order(models: OnnxModels, problems: Problems) -> None:
    graphs, staged = models.graphs, staged_nodes(models)
    writes = staged.join(node_values(models, graphs.outputs), on="node")
    reads = staged.join(node_values(models, graphs.inputs), on="node")
    edge = ["configuration_id", "value"]
    edges = reads.join(writes.select(*edge, before="pipeline_stage"), on=edge).sort("entry", "position")
    after, before, entry = (edges[name].to_numpy() for name in ("pipeline_stage", "before", "entry"))
    tensor = as_text(graphs.names(edges["value"].to_numpy()))
    message = "stage {after} reads {text} from the later stage {before}; move one of the two nodes"
    problems.add(OnnxRule.STAGE_BACKWARDS, before > after, message, entry, after=after, before=before, text=tensor)


def check_specs(models: OnnxModels) -> Iterator[pl.DataFrame]:
    graphs, problems, places = models.graphs, Problems(), _spec_places(models)
    is_nameless = graphs.specs.values["tensor_name"].lengths == 0
    problems.add(
        OnnxRule.TENSOR_NOT_ON_NODE, is_nameless, "tensor_name is missing; name an input or output of the node"
    )
    message = "the node has no input or output of this name; if a tool renamed the tensor, update tensor_name"
    problems.add(OnnxRule.TENSOR_NOT_ON_NODE, ~models.is_on_node & ~is_nameless, message)
    is_again = is_repeat(graphs.spec_entry, graphs.spec_value)
    problems.add(OnnxRule.SPEC_REPEATED, is_again, "the node has two specs for this tensor; keep one")
    yield problems.at(places)
    geometry = models.applied_geometry
    yield geometry.shardings.problems.at(places, geometry.sharding[: len(places)])
    if len(geometry) > len(places):
        yield _passed_spec_findings(models, places)


def _passed_spec_findings(models: OnnxModels, places: pl.DataFrame) -> pl.DataFrame:
    """What is wrong with a function's spec only once it meets the shape of a caller's tensor."""
    geometry, passed = models.applied_geometry, slice(len(places), None)
    spec, value = models.applied.spec[passed], models.applied.value[passed]
    places = places[spec].with_columns(tensor=as_text(models.graphs.names(value)), own_row=geometry.sharding[spec])
    problems = geometry.shardings.problems
    return problems.at(places, geometry.sharding[passed]).join(
        problems.table(), left_on=["own_row", "rule"], right_on=["row", "rule"], how="anti", maintain_order="left"
    )
