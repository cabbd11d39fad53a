"""The parts of an HLO module that are read, and the wrappers that XLA writes around it."""

from shardwire.message import Message, field, repeated
from shardwire.protos.xla import AxisRefProto, MeshProto, OpMetadata, OpSharding, ShapeProto


class LiteralProto(Message, name="xla.LiteralProto", proto3=True, container=True):
    shape: ShapeProto | None = field(1, ShapeProto)
    tuple_literals: "list[LiteralProto]" = repeated(10, lambda: LiteralProto)


class ReplicaGroup(Message, name="xla.ReplicaGroup", proto3=True, container=True):
    replica_ids: list[int] = repeated(1, "int64")


class CollectiveDeviceListProto(Message, name="xla.CollectiveDeviceListProto", proto3=True, container=True):
    replica_groups: list[ReplicaGroup] = repeated(1, ReplicaGroup)


class IotaReplicaGroupListProto(Message, name="xla.IotaReplicaGroupListProto", proto3=True, container=True):
    num_replica_groups: int = field(1, "int64")
    num_devices_per_group: int = field(2, "int64")


class MeshAxesReplicaGroupListProto(Message, name="xla.MeshAxesReplicaGroupListProto", proto3=True, container=True):
    mesh: MeshProto | None = field(1, MeshProto)
    axes: list[AxisRefProto] = repeated(2, AxisRefProto)


class HloInstructionProto(Message, name="xla.HloInstructionProto", proto3=True, container=True):
    name: str = field(1, "string")
    opcode: str = field(2, "string")
    shape: ShapeProto | None = field(3, ShapeProto)
    metadata: OpMetadata | None = field(7, OpMetadata)
    literal: LiteralProto | None = field(8, LiteralProto)
    parameter_number: int = field(9, "int64")
    custom_call_target: str = field(28, "string")
    outfeed_shape: ShapeProto | None = field(29, ShapeProto)
    id: int = field(35, "int64")
    operand_ids: list[int] = repeated(36, "int64")
    called_computation_ids: list[int] = repeated(38, "int64")
    sharding: OpSharding | None = field(40, OpSharding)
    replica_groups: list[ReplicaGroup] = repeated(49, ReplicaGroup)
    operand_shapes_with_layout: list[ShapeProto] = repeated(57, ShapeProto)
    collective_device_list: CollectiveDeviceListProto | None = field(
        87, CollectiveDeviceListProto, oneof="replica_group_list"
    )
    iota_collective_device_list: IotaReplicaGroupListProto | None = field(
        92, IotaReplicaGroupListProto, oneof="replica_group_list"
    )
    mesh_axes_replica_group_list: MeshAxesReplicaGroupListProto | None = field(
        93, MeshAxesReplicaGroupListProto, oneof="replica_group_list"
    )


class ProgramShapeProto(Message, name="xla.ProgramShapeProto", proto3=True, container=True):
    parameters: list[ShapeProto] = repeated(1, ShapeProto)
    result: ShapeProto | None = field(2, ShapeProto)


class HloComputationProto(Message, name="xla.HloComputationProto", proto3=True, container=True):
    name: str = field(1, "string")
    instructions: list[HloInstructionProto] = repeated(2, HloInstructionProto)
    program_shape: ProgramShapeProto | None = field(4, ProgramShapeProto)
    id: int = field(5, "int64")
    root_id: int = field(6, "int64")


class ComputationDevice(Message, name="xla.DeviceAssignmentProto.ComputationDevice", proto3=True, container=True):
    replica_device_ids: list[int] = repeated(1, "int64")


class DeviceAssignmentProto(Message, name="xla.DeviceAssignmentProto", proto3=True, container=True):
    replica_count: int = field(1, "int32")
    computation_count: int = field(2, "int32")
    computation_devices: list[ComputationDevice] = repeated(3, ComputationDevice)


class Entry(Message, name="xla.OriginalValueRecoveryTableProto.Entry", proto3=True, container=True):
    recovery_module: "HloModuleProto | None" = field(3, lambda: HloModuleProto)


class OriginalValueRecoveryTableProto(Message, name="xla.OriginalValueRecoveryTableProto", proto3=True, container=True):
    entries: list[Entry] = repeated(1, Entry)


class HloModuleProto(Message, name="xla.HloModuleProto", proto3=True, container=True):
    name: str = field(1, "string")
    entry_computation_name: str = field(2, "string")
    computations: list[HloComputationProto] = repeated(3, HloComputationProto)
    host_program_shape: ProgramShapeProto | None = field(4, ProgramShapeProto)
    entry_computation_id: int = field(6, "int64")
    spmd_output_sharding: OpSharding | None = field(12, OpSharding)
    spmd_parameters_shardings: list[OpSharding] = repeated(14, OpSharding)
    device_assignment: DeviceAssignmentProto | None = field(15, DeviceAssignmentProto)
    original_value_recovery_table: OriginalValueRecoveryTableProto | None = field(20, OriginalValueRecoveryTableProto)


class HloProto(Message, name="xla.HloProto", proto3=True, container=True):
    hlo_module: HloModuleProto | None = field(1, HloModuleProto)


class HloSnapshot(Message, name="xla.HloSnapshot", proto3=True, container=True):
    hlo: HloProto | None = field(1, HloProto)
    arguments: list[LiteralProto] = repeated(2, LiteralProto)
    result: LiteralProto | None = field(3, LiteralProto)
