"""The way of a weight from a call's attribute, or a function's default, to the `Constant` nodes that refer to it.

Each attribute of a function is a stop on that way. The stops are numbered after the values.
"""

import numpy as np
import polars as pl

from shardwire.columns import Records
from shardwire.formats.models import WEIGHT
from shardwire.formats.onnx.constants import are_constants, qualified
from shardwire.formats.onnx.graphs import Graphs
from shardwire.frames import as_binary

_STOP = ["function_scope", "name"]


def attribute_links(graphs: Graphs, functions: Records, calls: pl.DataFrame) -> pl.DataFrame:
    """Each step of the way, from `actual` to `formal`."""
    attributes = _attributes(graphs)
    references = attributes.filter(pl.col("reference") != b"")
    stops = references.select(function_scope="outermost_scope", name="reference").unique(maintain_order=True)
    stops = stops.with_columns(stop=graphs.value_count + pl.int_range(pl.len()))

    def into_stops(table: pl.DataFrame) -> pl.DataFrame:
        return table.join(stops, on=_STOP, maintain_order="left").rename({"stop": "formal"})

    def out_of_stops(table: pl.DataFrame) -> pl.DataFrame:
        sources = stops.select(outermost_scope="function_scope", reference="name", actual="stop")
        return table.join(sources, on=["outermost_scope", "reference"], maintain_order="left")

    callees = calls.select("node", function_scope=graphs.function_scope[calls["function"].to_numpy()])
    given = into_stops(attributes.join(callees, on="node", maintain_order="left"))
    given = given.with_columns(owner=as_binary(graphs.names(given["output"].to_numpy())))
    links = [
        _with_weights(graphs, given),
        _with_weights(graphs, into_stops(_defaults(graphs, functions))),
        out_of_stops(given),  # A function hands its own attribute on.
        out_of_stops(references.filter("is_constant")).rename({"output": "formal"}),
    ]
    return pl.concat(table.select("actual", "formal") for table in links)


def _attributes(graphs: Graphs) -> pl.DataFrame:
    """Those of the nodes that have an output, with the first as `output`."""
    attributes = graphs.attributes()
    attributes = attributes.filter(graphs.outputs.lengths[attributes["node"].to_numpy()] > 0)
    node = attributes["node"].to_numpy()
    return attributes.with_columns(
        scope=graphs.node_scope[node],
        outermost_scope=graphs.outermost_scope[graphs.node_scope[node]],
        output=graphs.outputs.values[graphs.outputs.offsets[node]],
        is_constant=are_constants(graphs.nodes)[node],
    )


def _defaults(graphs: Graphs, functions: Records) -> pl.DataFrame:
    defaults = functions.lists("attribute_proto")
    scope = graphs.function_scope[defaults.parents]
    owner, name = as_binary(functions["name"][defaults.parents]), as_binary(defaults.values["name"])
    return pl.DataFrame({"scope": scope, "function_scope": scope, "owner": owner, "name": name})


def _with_weights(graphs: Graphs, attributes: pl.DataFrame) -> pl.DataFrame:
    """The attributes that hold a weight, with that as `actual`."""
    value = np.flatnonzero(graphs.role == WEIGHT)
    name = as_binary(graphs.names(value))
    weights = pl.DataFrame({"actual": value, "scope": graphs.value_scope[value], "weight_name": name})
    named = attributes.with_columns(weight_name=qualified(attributes["owner"], attributes["name"]))
    return named.join(weights, on=["scope", "weight_name"], maintain_order="left")
