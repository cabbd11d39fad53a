"""The parts of an HLO module that are read, and the wrappers that XLA writes around it."""

from shardwire.formats.xla.assignment_containers import BufferAssignmentProto
from shardwire.message import Message, field, repeated
from shardwire.protos.xla import AxisRefProto, MeshProto, OpMetadata, OpSharding, Payload, ShapeProto


class LiteralProto(Message, name="xla.LiteralProto", proto3=True, container=True):
    shape: ShapeProto | None = field(1, ShapeProto)
    tuple_literals: "list[LiteralProto]" = repeated(10, lambda: LiteralProto)


class ReplicaGroup(Message, name="xla.ReplicaGroup", proto3=True, container=True):
    replica_ids: list[int] = repeated(1, "int64")


class IotaReplicaGroupListProto(Message, name="xla.IotaReplicaGroupListProto", proto3=True, container=True):
    num_replica_groups: int = field(1, "int64")
    num_devices_per_group: int = field(2, "int64")
    iota_reshape_dims: list[int] = repeated(3, "int64")
    iota_transpose_perm: list[int] = repeated(4, "int32")


class CollectiveDeviceListProto(Message, name="xla.CollectiveDeviceListProto", proto3=True, container=True):
    replica_groups: list[ReplicaGroup] = repeated(1, ReplicaGroup)
    iota_replica_group_list: IotaReplicaGroupListProto | None = field(2, IotaReplicaGroupListProto)  # up to JAX 0.9


class SourceTarget(Message, name="xla.SourceTarget", proto3=True, container=True):
    source: int = field(1, "int64")
    target: int = field(2, "int64")


class Attribute(Message, name="xla.FrontendAttributes.MapEntry", proto3=True, container=True):
    key: str = field(1, "string")
    value: str = field(2, "string")


class FrontendAttributes(Message, name="xla.FrontendAttributes", proto3=True, container=True):
    map: list[Attribute] = repeated(1, Attribute)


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
    channel_id: int = field(26, "int64")
    custom_call_target: str = field(28, "string")
    outfeed_shape: ShapeProto | None = field(29, ShapeProto)
    id: int = field(35, "int64")
    operand_ids: list[int] = repeated(36, "int64")
    called_computation_ids: list[int] = repeated(38, "int64")
    sharding: OpSharding | None = field(40, OpSharding)
    backend_config: bytes = field(43, "bytes")
    is_host_transfer: bool = field(47, "bool")
    replica_groups: list[ReplicaGroup] = repeated(49, ReplicaGroup)
    source_target_pairs: list[SourceTarget] = repeated(52, SourceTarget)
    operand_shapes_with_layout: list[ShapeProto] = repeated(57, ShapeProto)
    frontend_attributes: FrontendAttributes | None = field(68, FrontendAttributes)
    use_global_device_ids: bool = field(71, "bool")
    collective_device_list: CollectiveDeviceListProto | None = field(
        87, CollectiveDeviceListProto, oneof="replica_group_list"
    )
    iota_collective_device_list: IotaReplicaGroupListProto | None = field(
        92, IotaReplicaGroupListProto, oneof="replica_group_list"
    )
    mesh_axes_replica_group_list: MeshAxesReplicaGroupListProto | None = field(
        93, MeshAxesReplicaGroupListProto, oneof="replica_group_list"
    )
    backend_config_payload: Payload | None = field(99, Payload)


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


class HloScheduleProto(Message, name="xla.HloScheduleProto", proto3=True, container=True):
    """That there is one tells that the module is compiled."""


class Alias(Message, name="xla.HloInputOutputAliasProto.AliasEntryProto", proto3=True, container=True):
    output_shape_index: list[int] = repeated(1, "int64")
    parameter_number: int = field(2, "int64")
    parameter_shape_index: list[int] = repeated(3, "int64")


class HloInputOutputAliasProto(Message, name="xla.HloInputOutputAliasProto", proto3=True, container=True):
    entries: list[Alias] = repeated(1, Alias)


class Donor(Message, name="xla.HloBufferDonorProto.BufferDonorEntryProto", proto3=True, container=True):
    parameter_number: int = field(1, "int64")
    parameter_shape_index: list[int] = repeated(2, "int64")


class HloBufferDonorProto(Message, name="xla.HloBufferDonorProto", proto3=True, container=True):
    entries: list[Donor] = repeated(1, Donor)


class FileLocation(Message, name="xla.StackFrameIndexProto.FileLocation", proto3=True, container=True):
    file_name_id: int = field(1, "int32")
    line: int = field(3, "int32")


class StackFrame(Message, name="xla.StackFrameIndexProto.StackFrame", proto3=True, container=True):
    file_location_id: int = field(1, "int32")


class StackFrameIndexProto(Message, name="xla.StackFrameIndexProto", proto3=True, container=True):
    file_names: list[str] = repeated(1, "string")
    file_locations: list[FileLocation] = repeated(3, FileLocation)
    stack_frames: list[StackFrame] = repeated(4, StackFrame)


class HloModuleProto(Message, name="xla.HloModuleProto", proto3=True, container=True):
    name: str = field(1, "string")
    entry_computation_name: str = field(2, "string")
    computations: list[HloComputationProto] = repeated(3, HloComputationProto)
    host_program_shape: ProgramShapeProto | None = field(4, ProgramShapeProto)
    entry_computation_id: int = field(6, "int64")
    schedule: HloScheduleProto | None = field(7, HloScheduleProto)
    input_output_alias: HloInputOutputAliasProto | None = field(8, HloInputOutputAliasProto)
    spmd_output_sharding: OpSharding | None = field(12, OpSharding)
    spmd_parameters_shardings: list[OpSharding] = repeated(14, OpSharding)
    device_assignment: DeviceAssignmentProto | None = field(15, DeviceAssignmentProto)
    stack_frame_index: StackFrameIndexProto | None = field(17, StackFrameIndexProto)
    buffer_donor: HloBufferDonorProto | None = field(18, HloBufferDonorProto)
    frontend_attributes: FrontendAttributes | None = field(19, FrontendAttributes)
    original_value_recovery_table: OriginalValueRecoveryTableProto | None = field(20, OriginalValueRecoveryTableProto)
    payloads: list[bytes] = repeated(22, "bytes")


class HloProto(Message, name="xla.HloProto", proto3=True, container=True):
    hlo_module: HloModuleProto | None = field(1, HloModuleProto)
    buffer_assignment: BufferAssignmentProto | None = field(3, BufferAssignmentProto)


class HloSnapshot(Message, name="xla.HloSnapshot", proto3=True, container=True):
    hlo: HloProto | None = field(1, HloProto)
    arguments: list[LiteralProto] = repeated(2, LiteralProto)
    result: LiteralProto | None = field(3, LiteralProto)
