"""The ways in which an HLO module is saved."""

import re

from shardwire.columns import Records
from shardwire.formats.declarations import PROTO_SUFFIXES, Encoding, Group
from shardwire.formats.xla.containers import HloModuleProto, HloProto, HloSnapshot
from shardwire.formats.xla.text import module_from_text
from shardwire.message import Message
from shardwire.sources.signatures import NAME, Expected, Signature

_OPCODE = Expected(text=re.compile(rb"[a-z][a-z0-9-]*"), settles=True)
_COMPUTATION = Expected(fields={1: NAME, 2: Expected(fields={1: NAME, 2: _OPCODE})}, settles=True)
_MODULE: Signature = {1: NAME, 2: NAME, 3: _COMPUTATION}

_INSTRUCTION_FIELDS = [
    "name",
    "opcode",
    "shape",
    "metadata.op_name",
    "parameter_number",
    "id",
    "sharding",
    "replica_groups",
    "collective_device_list",
    "iota_collective_device_list",
    "mesh_axes_replica_group_list",
]
_MODULE_FIELDS = [
    "name",
    "entry_computation_name",
    "entry_computation_id",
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
        fields=[".".join([*_WAYS_IN[message], name]) for name in _MODULE_FIELDS],
    )


def modules_in(group: Group) -> Records:
    records: Records = group.rows
    for name in _WAYS_IN[group.encoding.message]:
        records = records[name]
    return records


MODULE = _binary(HloModuleProto, ["hlo_module.pb"])
PROTO = _binary(HloProto, [".hlo.pb"])
SNAPSHOT = _binary(HloSnapshot, [])
TEXT = Encoding(
    suffixes=[".txt"],
    promises=["before_optimizations.txt", "after_optimizations.txt"],
    opening=re.compile(r"HloModule\s"),
    load=module_from_text,
    message=HloModuleProto,
    fields=_MODULE_FIELDS,
)
