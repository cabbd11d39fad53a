"""Follows a model's weights, parameters and outputs into the functions that they are passed to, and out again."""

from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, positions_in_lists
from shardwire.formats.models import ACTIVATION, WEIGHT
from shardwire.formats.onnx.attribute_links import attribute_links
from shardwire.formats.onnx.graphs import Graphs
from shardwire.frames import as_binary

MAX_CALL_DEPTH = 100
_MAX_PAIRS = 1 << 24
_IDENTITY = ["file", "domain", "name", "overload"]


class Calls(NamedTuple):
    nodes: Array  # those that call a function of the model
    passed: pl.DataFrame  # a weight, parameter or output as `value`, and as `formal` on the other side of a call
    is_vast: Array  # by file: the calls go too deep, or multiply out to too many rows


def follow_calls(graphs: Graphs, functions: Ragged[Records]) -> Calls:
    is_vast = np.zeros(len(functions), bool)
    passed = pl.DataFrame(schema={"value": pl.Int64, "formal": pl.Int64})
    if not len(functions.values):
        return Calls(np.zeros(0, np.int64), passed, is_vast)
    callers = _identities(graphs.node_file, graphs.nodes, "op_type", row="node")
    callees = _identities(functions.parents, functions.values, "name", row="function")
    calls = callers.join(callees.unique(_IDENTITY, keep="first"), on=_IDENTITY, maintain_order="left")
    inputs = _paired(calls, graphs.inputs, graphs.formal_inputs)
    outputs = _paired(calls, graphs.outputs, graphs.formal_outputs)
    attributes = attribute_links(graphs, functions.values, calls)
    arguments = pl.concat([inputs, outputs, attributes]).unique(maintain_order=True)
    last_number = arguments["formal"].to_numpy().max(initial=graphs.value_count)
    uses = np.bincount(arguments["actual"].to_numpy(), minlength=last_number + 1)

    listed = np.flatnonzero(graphs.role != ACTIVATION)
    passed = _returned_weights(graphs, outputs)
    reached = pl.concat([pl.DataFrame({"value": listed, "formal": listed}), passed])
    pair_counts = np.zeros(len(functions))
    for _ in range(MAX_CALL_DEPTH + 1):
        file = graphs.value_file[reached["value"].to_numpy()]
        pair_counts += np.bincount(file, uses[reached["formal"].to_numpy()], len(functions))
        is_vast |= pair_counts > _MAX_PAIRS
        deeper = reached.filter(~is_vast[file]).join(
            arguments.rename({"formal": "inner"}), left_on="formal", right_on="actual", maintain_order="left_right"
        )
        deeper = deeper.select("value", formal="inner").filter(pl.col("value") != pl.col("formal"))
        reached = deeper.unique(maintain_order=True).join(passed, on=passed.columns, how="anti", maintain_order="left")
        if reached.is_empty():
            break
        passed = pl.concat([passed, reached])
    is_vast[graphs.value_file[reached["value"].to_numpy()]] = True
    return Calls(calls["node"].to_numpy(), passed.filter(pl.col("formal") < graphs.value_count), is_vast)


def _returned_weights(graphs: Graphs, outputs: pl.DataFrame) -> pl.DataFrame:
    """A function's own weight as `value`, and as `formal` each output of a call that gives it.

    What a caller passed in is not followed out, as it would come out of every other call too.
    """
    weights = np.flatnonzero(graphs.role == WEIGHT)
    known = reached = pl.DataFrame({"value": weights, "formal": weights})
    named = outputs.filter(graphs.names(outputs["actual"].to_numpy()).lengths > 0)  # An omitted output has no name.
    for _ in range(MAX_CALL_DEPTH):
        outer = reached.join(named, on="formal", maintain_order="left_right").select("value", formal="actual")
        outer = outer.unique("formal", keep="first", maintain_order=True)
        reached = outer.join(known, on="formal", how="anti", maintain_order="left")
        if reached.is_empty():
            break
        known = pl.concat([known, reached])
    return known.slice(len(weights))


def _identities(file: Array, items: Records, name: str, row: str) -> pl.DataFrame:
    columns = {"file": file, "domain": items["domain"], "name": items[name], "overload": items["overload"]}
    table = pl.DataFrame({title: column if title == "file" else as_binary(column) for title, column in columns.items()})
    domain = pl.when(pl.col("domain") != b"ai.onnx").then("domain").otherwise(pl.lit(b""))
    return table.with_columns(domain, pl.int_range(pl.len()).alias(row))


def _paired(calls: pl.DataFrame, actual: Ragged[Array], formal: Ragged[Array]) -> pl.DataFrame:
    """A call's inputs or outputs, each beside the function's own in the same position."""

    def positions(lists: Ragged[Array], owner: str, name: str) -> pl.DataFrame:
        return pl.DataFrame({owner: lists.parents, "position": positions_in_lists(lists.offsets), name: lists.values})

    pairs = calls.join(positions(actual, "node", "actual"), on="node", maintain_order="left_right")
    pairs = pairs.join(positions(formal, "function", "formal"), on=["function", "position"], maintain_order="left")
    return pairs.select("actual", "formal")
