"""Says where in a model a message sits. A scope is a path such as `graph/loop#3/body`."""

from typing import Any

import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.formats.onnx.graphs import node_names
from shardwire.frames import text_column


def labels_of(field: str, messages: Records, positions: Array) -> dict[str, Any]:
    scope, position = pl.col("scope"), pl.lit(pl.Series(positions))
    match messages.selection.schema.short_name, field:
        case "GraphProto", "graph":
            return {"scope": pl.lit("graph")}
        case "GraphProto", "graphs":
            return {"scope": pl.format("{}[{}]", scope, position)}
        case "GraphProto", "initialization" | "algorithm":
            return {"scope": scope + f"/{field}"}
        case "TrainingInfoProto", _:
            return {"scope": pl.format("training_info[{}]", position)}
        case "FunctionProto", _:
            return {"scope": _function_names(messages)}
        case "NodeProto", _:  # Names may repeat, so a step of a path has the node's position too.
            names, operators = text_column(messages, "name"), text_column(messages, "op_type")
            step = pl.format("{}#{}", pl.lit(operators.zip_with(names == "", names)), position)
            return {"node": node_names(messages, positions), "step": step}
        case "AttributeProto", _:
            steps = [scope, pl.col("step")] if field == "attribute" else [scope]
            return {"scope": pl.concat_str(*steps, pl.lit(text_column(messages, "name")), separator="/")}
        case "NodeDeviceConfigurationProto", _:
            return {"configuration": text_column(messages, "configuration_id")}
        case "DeviceConfigurationProto", _:
            return {"configuration": text_column(messages, "name")}
    return {}


def _function_names(functions: Records) -> pl.Series:
    domain, name, overload = (text_column(functions, part) for part in ("domain", "name", "overload"))
    return "functions/" + domain + "::" + name + (":" + overload).zip_with(overload != "", overload)
