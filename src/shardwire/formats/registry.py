"""The list of formats."""

from shardwire.formats.baseline import BASELINE
from shardwire.formats.declarations import Format, Table
from shardwire.formats.onnx.format import ONNX
from shardwire.formats.tensorflow.format import TENSORFLOW
from shardwire.formats.xla.format import STABLEHLO, XLA

FORMATS: list[Format] = [ONNX, XLA, STABLEHLO, TENSORFLOW, BASELINE]


def format_of_kind(kind: str | None) -> Format:
    return next(each for each in FORMATS if each.kind == kind)


def format_tables() -> dict[str, Table]:
    return {table.name: table for each in FORMATS for table in each.tables}
