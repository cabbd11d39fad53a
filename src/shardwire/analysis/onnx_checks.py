"""The structural rules of ONNX's annotations that go beyond a single spec."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardwire.analysis.onnx_flow import ends, staged_nodes
from shardwire.columns.distinct import distinct_rows, is_repeat
from shardwire.placement.problems import Problems
from shardwire.placement.rules import MAX_DEVICES
from shardwire.sources.models import NO_CONFIGURATION
from shardwire.sources.names import as_text, text_column
from shardwire.sources.onnx_reader import OnnxModels

_FIRST_IR_VERSION = 11

Check = tuple[Problems, pl.DataFrame]


def _entry_places(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    columns = {"file_id": graphs.node_file[graphs.entry_node], "node": graphs.node_names.gather(graphs.entry_node)}
    return pl.DataFrame({**columns, "configuration": text_column(graphs.entries.values, "configuration_id")})


def spec_places(models: OnnxModels) -> pl.DataFrame:
    graphs = models.graphs
    places: pl.DataFrame = _entry_places(models)[graphs.spec_entry]
    return places.with_columns(tensor=text_column(graphs.specs.values, "tensor_name"))


def check_models(models: OnnxModels) -> Iterator[Check]:
    graphs, version = models.graphs, models.records["ir_version"]
    problems = Problems()
    is_annotated = models.records.present("configuration").copy()
    is_annotated[graphs.node_file[graphs.entry_node]] = True
    message = (
        f"the IR version is {{version}}, so tools may drop the annotations; set it to {_FIRST_IR_VERSION} or later"
    )
    problems.add("ir-version", is_annotated & (version < _FIRST_IR_VERSION), message, version=version)
    file, symbols = graphs.input_symbols()
    is_unbound = ~symbols.isin(models.symbols)
    message = "the size {text} is not bound, so some bytes are not known; give it with --dim or dims="
    problems.add("unbound-symbol", is_unbound, message, file, text=as_text(symbols))
    yield problems, pl.DataFrame({"file_id": np.arange(len(version))})


def check_configurations(models: OnnxModels) -> Iterator[Check]:
    lists = models.records.lists("configuration")
    declared, problems = lists.values, Problems()
    count, names = declared["num_devices"], declared.lists("device").lengths
    problems.add("configuration-name", declared["name"].lengths == 0, "a configuration has no name; give it one")
    is_again = is_repeat(lists.parents, distinct_rows(declared["name"])[1])
    problems.add("configuration-name", is_again, "two configurations have this name; rename one")
    problems.add("configuration-size", count < 1, "num_devices is {count} or missing; set it to 1 or more", count=count)
    message = f"num_devices is {{count}}, more than the limit of {MAX_DEVICES:,}; check it"
    problems.add("too-many-devices", count > MAX_DEVICES, message, count=count)
    message = "{names} devices are named, but num_devices is {count}; name all or none"
    problems.add("device-names", (names > 0) & (names != count), message, names=names, count=count)
    yield problems, pl.DataFrame({"file_id": lists.parents, "configuration": text_column(declared, "name")})


def check_nodes(models: OnnxModels) -> Iterator[Check]:
    graphs, problems = models.graphs, Problems()
    entries, places = graphs.entries.values, _entry_places(models)
    is_nameless = ~entries.present("configuration_id")
    problems.add(
        "unknown-configuration", is_nameless, "configuration_id is missing; name one of the model's configurations"
    )
    message = "the model declares no configuration {name}; add it, or name one that it has"
    problems.add(
        "unknown-configuration",
        (models.entry_conf == NO_CONFIGURATION) & ~is_nameless,
        message,
        name=places["configuration"],
    )
    is_again = is_repeat(graphs.entry_node, distinct_rows(entries["configuration_id"])[1])
    problems.add("configuration-repeated", is_again, "the node has two entries for this configuration; merge them")
    stage = entries["pipeline_stage"]
    problems.add("stage-negative", stage < 0, "pipeline_stage is {stage}; number the stages from 0", stage=stage)

    staged = staged_nodes(models)
    sources = staged.join(ends(models, graphs.outputs), on="node").select("conf", "key", before="pipeline_stage")
    edges = staged.join(ends(models, graphs.inputs), on="node").join(sources, on=["conf", "key"]).sort("entry", "place")
    after, before = edges["pipeline_stage"].to_numpy(), edges["before"].to_numpy()
    message = "stage {after} reads {text} from the later stage {before}; move one of the two nodes"
    tensor = as_text(graphs.names(edges["key"].to_numpy()))
    problems.add(
        "stage-backwards", before > after, message, edges["entry"].to_numpy(), after=after, before=before, text=tensor
    )
    yield problems, places


def check_specs(models: OnnxModels) -> Iterator[Check]:
    graphs, problems, places = models.graphs, Problems(), spec_places(models)
    is_nameless = graphs.specs.values["tensor_name"].lengths == 0
    problems.add("tensor-not-on-node", is_nameless, "tensor_name is missing; name an input or output of the node")
    message = "the node has no input or output of this name; if a tool renamed the tensor, update tensor_name"
    problems.add("tensor-not-on-node", ~models.is_on_node & ~is_nameless, message)
    is_again = is_repeat(graphs.spec_entry, graphs.spec_key)
    problems.add("spec-repeated", is_again, "the node has two specs for this tensor; keep one")
    yield problems, places
    yield models.spec_geometry.layouts.problems, places.with_columns(row=models.spec_geometry.layout)
    if len(models.passed_specs):
        yield from _check_passed_specs(models, places)


def _check_passed_specs(models: OnnxModels, places: pl.DataFrame) -> Iterator[Check]:
    """What is wrong with a function's spec only once it meets the shape of a caller's tensor."""
    geometry, spec = models.spec_geometry, models.passed_specs["spec"].to_numpy()
    found = geometry.layouts.problems.table()
    passed = places[spec].with_columns(
        tensor=as_text(models.graphs.names(models.passed_specs["key"].to_numpy())),
        row=models.passed_layout,
        own_row=geometry.layout[spec],
    )
    passed = passed.join(found, on="row", maintain_order="left_right").join(
        found, left_on=["own_row", "rule"], right_on=["row", "rule"], how="anti", maintain_order="left"
    )
    problems = Problems()
    for rule in passed["rule"].unique(maintain_order=True):
        problems.add(rule, (passed["rule"] == rule).to_numpy(), "{text}", text=passed["message"])
    yield problems, passed.select(places.columns)
