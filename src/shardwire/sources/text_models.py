"""Models saved as text, which only their own frameworks can parse."""

import importlib.util
import re
from typing import IO

import numpy as np

from shardwire.batch.core import Batch
from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged
from shardwire.files import text_of
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.placement.rules import MAX_DEVICES
from shardwire.protos._hlo import ComputationDevice, DeviceAssignmentProto, HloModuleProto
from shardwire.sources.finding import ModelFile
from shardwire.sources.hlo_parser import parse_hlo
from shardwire.sources.kinds import UnreadableError, promised_format, without_preamble

_HAS_GRAPH = re.compile(r'\bgraph"?\s*:?\s*[{<]')


def _whole_text(stream: IO[bytes]) -> str:
    stream.seek(MAX_MESSAGE_SIZE)  # This takes no memory, even in a gzip file.
    if stream.read(1):
        raise UnreadableError("the text is larger than the limit of 2 GiB: save the model as a binary proto")
    with text_of(stream) as text:
        return re.sub(r"(?m)^```\w*[ \t]*$", "", text.read().replace("\u00a0", " "))  # as copied from a web page


def onnx_from_text(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    try:
        import onnx
        import onnx.parser
    except ImportError:
        raise ImportError("an ONNX model in text form needs `pip install onnx`; or save it as .onnx") from None
    text = _whole_text(stream)
    opening = without_preamble(text)[:1]
    is_onnx_syntax = opening == "<" or promised_format(file) is not None
    if not (is_onnx_syntax or file.is_named or _HAS_GRAPH.search(text)):
        return []  # Settings that only mention an IR version.
    try:
        if is_onnx_syntax:
            return [onnx.parser.parse_model(text).SerializeToString()]
        form = "json" if opening == "{" else "textproto"
        return [onnx.load_model_from_string(text, form).SerializeToString()]
    except Exception as error:  # Each of its parsers has errors of its own.
        raise UnreadableError(f"onnx cannot parse it: {' '.join(str(error).split())[:200]}") from None


def hlo_from_text(file: ModelFile, stream: IO[bytes]) -> list[bytes]:
    if importlib.util.find_spec("jaxlib") is None:
        raise ImportError("HLO text needs `pip install jaxlib`; or dump with --xla_dump_hlo_as_proto")
    text = _whole_text(stream)
    module = parse_hlo(text)
    heading = without_preamble(text).partition("\n")[0]
    partitions, replicas = (_count_in(heading, name) for name in ("num_partitions", "replica_count"))
    # The text leaves out the fields that mark a partitioned module. Scheduling comes after partitioning.
    is_late = (
        "is_scheduled=true" in heading or "after_optimizations" in file.name or re.search(r"ENTRY \S+_spmd\b", text)
    )
    file.is_partitioned = bool(is_late and partitions > 1)
    if file.is_partitioned and "sharding=" not in text:
        file.detail = "the text of a compiled module has no shardings: save the lowered module, or the proto"
    return [module + _default_assignment(partitions, replicas)]


def _count_in(heading: str, name: str) -> int:
    match = re.search(rf"\b{name}\s*=\s*([0-9]{{1,19}})", heading)
    return max(int(match[1]), 1) if match else 1


def _default_assignment(partitions: int, replicas: int) -> bytes:
    """The parser's proto lacks the heading's counts. A module without any may still be meant for many devices."""
    if partitions * replicas > MAX_DEVICES:
        raise UnreadableError(f"the module declares more than {MAX_DEVICES:,} devices, which is the limit")
    if partitions == 1:
        return b""
    ids = Ragged._trusted(np.arange(partitions * replicas), np.arange(partitions + 1) * replicas)
    rows = Batch.from_columns(ComputationDevice, {"replica_device_ids": ids})
    columns = {"computation_devices": Ragged(rows, [0, partitions])}
    assignment = Batch.from_columns(
        DeviceAssignmentProto, {**columns, "replica_count": [replicas], "computation_count": [partitions]}
    )
    return bytes(encode_records(Batch.from_columns(HloModuleProto, {"device_assignment": assignment})._records)[0])
