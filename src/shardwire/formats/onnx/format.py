"""ONNX, declared."""

from shardwire.formats.declarations import Format
from shardwire.formats.onnx.checks import check_configurations, check_models, check_nodes, check_specs
from shardwire.formats.onnx.encodings import BINARY, TEXT
from shardwire.formats.onnx.labels import labels_of
from shardwire.formats.onnx.operators import check_operators
from shardwire.formats.onnx.reader import read_onnx
from shardwire.formats.onnx.reshards import RESHARDS
from shardwire.formats.onnx.rules import OnnxRule
from shardwire.formats.onnx.stages import STAGES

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
    labels=labels_of,
)
