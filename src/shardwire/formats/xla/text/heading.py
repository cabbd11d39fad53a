"""The first line of a module's text, and the tables of source lines that follow it."""

import re
from typing import NamedTuple

import numpy as np

from shardwire.batch.core import Batch, records_of
from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Strings
from shardwire.columns.arrays import Array
from shardwire.columns.inner import as_ragged
from shardwire.formats.xla import containers
from shardwire.formats.xla.containers import HloModuleProto
from shardwire.formats.xla.text.shapes import ShapeParser, numbers_in
from shardwire.formats.xla.text.spans import Rows, Text
from shardwire.sharding.rules import MAX_DEVICES
from shardwire.sources.file import UnreadableError

MESHES = "xla.sdy.meshes"  # among a module's frontend attributes

_COUNTS = ["num_partitions", "replica_count"]
_KEYS = ["is_scheduled", "entry_computation_layout", "input_output_alias", "buffer_donor", "frontend_attributes"]
_ALIAS = re.compile(r"\{([0-9, ]*)\}:\s*\(([0-9]+),\s*\{([0-9, ]*)\}")
_DONOR = re.compile(r"\(([0-9]+),\s*\{([0-9, ]*)\}")
_TABLE = re.compile(rb"\s*(FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*\n((?:\s*[0-9]+ [\"{].*\n)*+)")
_ENTRY = re.compile(rb'[0-9]+ (".*"|\{.*\})')


class Heading(NamedTuple):
    module: HloModuleProto  # without computations
    source_tables: bytes  # more of that message, serialized
    partitions: int | None
    replicas: int | None
    end: int


def read_heading(text: Text, start: int, shapes: ShapeParser) -> Heading:
    row, end = Rows.of_heading(text, start, _COUNTS + _KEYS)
    values = {key: text.strings(row[key])[0].decode(errors="replace") for key in ["name", *_KEYS]}
    counts = [int(text.numbers(row[key])[0]) if row.has(key)[0] else None for key in _COUNTS]
    if -1 in counts:
        raise text.error(start, "the number of partitions or replicas is not a number below 10^18")
    try:
        module = _module_of(values, shapes)
    except (ValueError, OverflowError) as error:
        raise text.error(start, str(error)) from None
    tables = {}
    while table := _TABLE.match(text.data, end):
        tables[table[1]] = np.array([entry.span(1) for entry in _ENTRY.finditer(text.data, *table.span(2))], np.int32)
        end = table.end()
    return Heading(module, _source_tables(text, tables) if tables else b"", counts[0], counts[1], end)


def _module_of(values: dict[str, str], shapes: ShapeParser) -> HloModuleProto:
    aliases = [
        containers.Alias(
            output_shape_index=numbers_in(output), parameter_number=int(number), parameter_shape_index=numbers_in(index)
        )
        for output, number, index in _ALIAS.findall(values["input_output_alias"])
    ]
    donors = [
        containers.Donor(parameter_number=int(number), parameter_shape_index=numbers_in(index))
        for number, index in _DONOR.findall(values["buffer_donor"])
    ]
    meshes = containers.Attribute(key=MESHES, value=values["frontend_attributes"].partition(MESHES)[2])
    module = HloModuleProto(
        name=values["name"].strip().removeprefix("%"),
        input_output_alias=containers.HloInputOutputAliasProto(entries=aliases),
        buffer_donor=containers.HloBufferDonorProto(entries=donors),
        frontend_attributes=containers.FrontendAttributes(map=[meshes]),
    )
    if values["is_scheduled"].strip() == "true":
        module.schedule = containers.HloScheduleProto()
    if layout := values["entry_computation_layout"].strip():
        parameters, _, result = layout[1:-1].partition("->")
        module.host_program_shape = containers.ProgramShapeProto(
            parameters=shapes.parse(parameters).tuple_shapes, result=shapes.parse(result)
        )
    return module


def _source_tables(text: Text, tables: dict[bytes, Array]) -> bytes:
    """XLA numbers the entries of each table 1, 2, 3 and so on."""

    def entries(title: bytes) -> Array:
        return tables.get(title, np.zeros(0, np.int32)).reshape(-1, 2)

    def messages(title: bytes, kind: type, keys: list[str]) -> Ragged[Batch]:
        rows = Rows.of_fields(text, entries(title), keys)
        batch = Batch.from_columns(kind, {key: as_int32(text.numbers(rows[key])) for key in keys})
        return Ragged(batch, [0, len(batch)])

    names = [name.decode(errors="replace") for name in text.strings(entries(b"FileNames"))]
    columns = {
        "file_names": Ragged(Strings.from_list(names), [0, len(names)]),
        "file_locations": messages(b"FileLocations", containers.FileLocation, ["file_name_id", "line"]),
        "stack_frames": messages(b"StackFrames", containers.StackFrame, ["file_location_id"]),
    }
    return _module_with(stack_frame_index=Batch.from_columns(containers.StackFrameIndexProto, columns))


def as_int32(numbers: Array) -> Array:
    """0, which is none, for what is no number or does not fit."""
    return np.where((numbers >= 0) & (numbers < 1 << 31), numbers, 0).astype(np.int32)


def default_assignment(partitions: int, replicas: int) -> bytes:
    """A part of a serialized module. Text tells how many devices there are, but not which."""
    if partitions * replicas > MAX_DEVICES:
        raise UnreadableError(f"the module declares more than {MAX_DEVICES:,} devices, which is the limit")
    ids = as_ragged(np.arange(partitions * replicas), np.arange(partitions + 1) * replicas)
    rows = Batch.from_columns(containers.ComputationDevice, {"replica_device_ids": ids})
    columns = {
        "computation_devices": Ragged(rows, [0, partitions]),
        "replica_count": [replicas],
        "computation_count": [partitions],
    }
    return _module_with(device_assignment=Batch.from_columns(containers.DeviceAssignmentProto, columns))


def _module_with(**columns: Batch) -> bytes:
    return bytes(encode_records(records_of(Batch.from_columns(HloModuleProto, columns)))[0])
