"""The ways in which an HLO module is saved."""

import re

from shardwire.columns import Records
from shardwire.formats.declarations import PROTO_SUFFIXES, Encoding, Group
from shardwire.formats.xla.assignment_containers import BufferAssignmentProto
from shardwire.formats.xla.containers import HloModuleProto, HloProto, HloSnapshot
from shardwire.formats.xla.profiles import programs_in_profile
from shardwire.formats.xla.text.modules import modules_from_text
from shardwire.formats.xla.text.stablehlo import signatures_from_text
from shardwire.message import Message
from shardwire.schema import Selection, schema_of
from shardwire.sources.signatures import COUNT, NAME, Expected, Signature

_OPCODE = Expected(text=re.compile(rb"[a-z][a-z0-9-]*"), settles=True)
_COMPUTATION = Expected(fields={1: NAME, 2: Expected(fields={1: NAME, 2: _OPCODE})}, settles=True)
_TEXT_OPENINGS = [
    r"""(['"]|(\x1b\[[0-9;]*m)*)HloModule(?! \w+ (?!ENTRY)\w)[\s\x1b]""",
    r"\[\w+\]\s+TensorsGraphInfo:",  # torch_xla puts a stack trace before each module.
    r"(?s:.*\n)[ \t]*HloModule \S+, .*entry_computation_layout=",  # after what else a script printed
]
_MODULE: Signature = {1: NAME, 2: NAME, 3: _COMPUTATION}

GROUP_FIELDS = [
    "channel_id",
    "use_global_device_ids",
    "is_host_transfer",
    "source_target_pairs",
    "frontend_attributes",
    "replica_groups",
    "collective_device_list",
    "iota_collective_device_list",
    "mesh_axes_replica_group_list",
]
_INSTRUCTION_FIELDS = [
    "name",
    "opcode",
    "shape",
    *(f"metadata.{name}" for name in ("op_name", "source_file", "source_line", "stack_frame_id")),
    "parameter_number",
    "id",
    "sharding",
    "called_computation_ids",
    "backend_config",
    "backend_config_payload",
    *GROUP_FIELDS,
]
_MODULE_FIELDS = [
    "name",
    "entry_computation_name",
    "entry_computation_id",
    "host_program_shape",
    "schedule",
    "input_output_alias",
    "buffer_donor",
    "stack_frame_index",
    "frontend_attributes",
    "payloads",
    "device_assignment",
    "spmd_output_sharding",
    "spmd_parameters_shardings",
    *(f"computations.{name}" for name in ("name", "id", "root_id")),
    *(f"computations.instructions.{name}" for name in _INSTRUCTION_FIELDS),
]
# The fields from each wrapper down to its module. Each has the number 1.
_WAYS_IN: dict[type[Message] | None, list[str]] = {
    HloModuleProto: [],
    HloProto: ["hlo_module"],
    HloSnapshot: ["hlo", "hlo_module"],
}


def _binary(message: type[Message], promises: list[str]) -> Encoding:
    signature = _MODULE
    for _ in _WAYS_IN[message]:
        signature = {1: Expected(fields=signature)}
    return Encoding(
        suffixes=[*PROTO_SUFFIXES, ".hlo", ".hlopb", ".snapshot"],
        promises=promises,
        signatures=[signature],
        message=message,
        fields=_fields_of(message),
    )


def _fields_of(message: type[Message]) -> list[str]:
    way = _WAYS_IN[message]
    assignment = [".".join([*way[:-1], "buffer_assignment"])] if way else []
    return [*(".".join([*way, name]) for name in _MODULE_FIELDS), *assignment]


def assignments_in(group: Group) -> Records:
    """By module: its buffer assignment, which is empty if the file has none."""
    way = _WAYS_IN[group.encoding.message]
    if not way:
        return Records(Selection.of(schema_of(BufferAssignmentProto)), len(group.files), {})
    wrapper: Records = group.rows["hlo"] if len(way) > 1 else group.rows
    assignments: Records = wrapper["buffer_assignment"]
    return assignments


def modules_in(group: Group) -> Records:
    records: Records = group.rows
    for name in _WAYS_IN[group.encoding.message]:
        records = records[name]
    return records


MODULE = _binary(HloModuleProto, ["hlo_module.pb"])
PROTO = _binary(HloProto, [".hlo.pb"])
SNAPSHOT = _binary(HloSnapshot, [])
PROFILE = Encoding(
    suffixes=PROTO_SUFFIXES,
    promises=[".xplane.pb"],
    signatures=[{1: Expected(fields={1: COUNT, 2: Expected(text=re.compile(rb"/(host|device):.*"), settles=True)})}],
    load=programs_in_profile,
    is_model_by_row=True,
    message=HloProto,
    fields=_fields_of(HloProto),
)
STABLEHLO_TEXT = Encoding(
    suffixes=[".mlir", ".mlirbc", ".stablehlo", ".txt"],
    opening=re.compile(r"""['"]?(#loc\d* = |module (@|attributes |\{))"""),
    load=signatures_from_text,
    is_model_by_row=True,
    message=HloModuleProto,
    fields=_MODULE_FIELDS,
)
TEXT = Encoding(
    suffixes=[".txt", ".riegeli"],
    names=re.compile(r"\.hlo\.\d+$"),  # torch_xla's
    promises=["before_optimizations.txt", "after_optimizations.txt"],
    opening=re.compile("|".join(_TEXT_OPENINGS)),
    load=modules_from_text,
    is_model_by_row=True,
    message=HloModuleProto,
    fields=_MODULE_FIELDS,
)
