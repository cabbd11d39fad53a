"""Models saved as text, which only their own frameworks can parse."""

import re
from typing import IO

from shardwire.sources.finding import ModelFile
from shardwire.sources.kinds import UnreadableError


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def onnx_from_text(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    try:
        import onnx
    except ImportError:
        raise ImportError("an ONNX model in text form needs `pip install onnx`; or save it as .onnx") from None
    try:
        form = "json" if "json" in file.suffix else "textproto"
        return [onnx.load_model_from_string(stream.read().decode("utf-8-sig"), form).SerializeToString()]
    except Exception as error:  # Each of its parsers has errors of its own.
        raise UnreadableError(f"onnx cannot parse it: {_first_line(error)}") from None


def hlo_from_text(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    try:
        from jaxlib import xla_client
    except ImportError:
        raise ImportError("HLO text needs `pip install jaxlib`; or dump with --xla_dump_hlo_as_proto") from None
    try:
        text = stream.read().decode("utf-8-sig")
        parser = xla_client.hlo if hasattr(xla_client, "hlo") else xla_client._xla
        module = parser.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    except Exception as error:
        raise UnreadableError(f"jaxlib cannot parse it: {_first_line(error)}") from None
    # The text leaves out the fields that mark a partitioned module. Scheduling comes after partitioning.
    heading = text.lstrip().partition("\n")[0]
    is_late = (
        "is_scheduled=true" in heading or "after_optimizations" in file.name or re.search(r"ENTRY \S+_spmd\b", text)
    )
    file.is_partitioned = bool(is_late and re.search(r"num_partitions=(?!1\b)", heading))
    return [module]
