"""ONNX, declared."""

import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.formats.declarations import Format
from shardwire.formats.onnx.checks import check_configurations, check_models, check_nodes, check_specs
from shardwire.formats.onnx.encodings import BINARY, TEXT
from shardwire.formats.onnx.graphs import node_names
from shardwire.formats.onnx.operators import check_operators
from shardwire.formats.onnx.reader import read_onnx
from shardwire.formats.onnx.reshards import RESHARDS
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.formats.onnx.stages import STAGES
from shardwire.frames import text_column


def _labels(messages: Records, positions: Array) -> dict[str, pl.Series]:
    match messages.selection.schema.name:
        case "onnx.NodeProto":
            return {"node": node_names(messages, positions)}
        case "onnx.NodeDeviceConfigurationProto":
            return {"configuration": text_column(messages, "configuration_id")}
        case "onnx.DeviceConfigurationProto":
            return {"configuration": text_column(messages, "name")}
    return {}


ONNX = Format(
    kind="onnx",
    title="ONNX model",
    phrase="an ONNX model",
    encodings=[BINARY, TEXT],
    read=read_onnx,
    tables=[RESHARDS, STAGES],
    rules=OnnxRule,
    checks=[check_models, check_configurations, check_nodes, check_specs, check_operators],
    has_tensors=True,
    labels=_labels,
)
