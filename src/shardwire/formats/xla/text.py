"""HLO text, which jaxlib parses."""

import importlib.util
import re

import numpy as np

from shardwire.batch.core import Batch, records_of
from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged
from shardwire.columns.inner import as_ragged
from shardwire.formats.xla.containers import ComputationDevice, DeviceAssignmentProto, HloModuleProto
from shardwire.formats.xla.parser import parse_hlo
from shardwire.sharding.rules import MAX_DEVICES
from shardwire.sources.contents import Contents, without_preamble
from shardwire.sources.file import ModelFile, UnreadableError

IS_PARTITIONED = "is partitioned"  # among a file's notes: the message does not tell


def module_from_text(file: ModelFile, contents: Contents) -> list[bytes]:
    if importlib.util.find_spec("jaxlib") is None:
        raise ImportError("HLO text needs `pip install jaxlib`; or dump with --xla_dump_hlo_as_proto")
    text = contents.text()
    module = parse_hlo(text)
    heading = without_preamble(text).partition("\n")[0]
    partitions, replicas = (_count_in(heading, name) for name in ("num_partitions", "replica_count"))
    # The text leaves out the fields that mark a partitioned module. Scheduling comes after partitioning.
    is_late = (
        "is_scheduled=true" in heading or "after_optimizations" in file.name or re.search(r"ENTRY \S+_spmd\b", text)
    )
    if is_late and partitions > 1:
        file.notes[IS_PARTITIONED] = True
    if IS_PARTITIONED in file.notes and "sharding=" not in text:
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
    ids = as_ragged(np.arange(partitions * replicas), np.arange(partitions + 1) * replicas)
    rows = Batch.from_columns(ComputationDevice, {"replica_device_ids": ids})
    columns = {"computation_devices": Ragged(rows, [0, partitions])}
    assignment = Batch.from_columns(
        DeviceAssignmentProto, {**columns, "replica_count": [replicas], "computation_count": [partitions]}
    )
    return bytes(encode_records(records_of(Batch.from_columns(HloModuleProto, {"device_assignment": assignment})))[0])
