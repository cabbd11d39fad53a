"""XLA's shardings and split configs, and everything that they reach."""

from enum import IntEnum

from shardwire.message import Message, field, repeated


class PrimitiveType(IntEnum):
    """The type of an array's elements, or the kind of a shape that is no array."""

    PRIMITIVE_TYPE_INVALID = 0
    PRED = 1
    S8 = 2
    S16 = 3
    S32 = 4
    S64 = 5
    U8 = 6
    U16 = 7
    U32 = 8
    U64 = 9
    F16 = 10
    F32 = 11
    F64 = 12
    TUPLE = 13
    OPAQUE_TYPE = 14
    C64 = 15
    BF16 = 16
    TOKEN = 17
    C128 = 18
    F8E5M2 = 19
    F8E4M3FN = 20
    S4 = 21
    U4 = 22
    F8E4M3B11FNUZ = 23
    F8E5M2FNUZ = 24
    F8E4M3FNUZ = 25
    S2 = 26
    U2 = 27
    F8E4M3 = 28
    F8E3M4 = 29
    S1 = 30
    U1 = 31
    F4E2M1FN = 32
    F8E8M0FNU = 33
    BUFFER = 34
    F6E3M2FN = 35
    F6E2M3FN = 36
    F8E5M3FNU = 37


class DimLevelType(IntEnum):
    """How a dimension of a sparse array is stored."""

    DIM_DENSE = 0
    DIM_COMPRESSED = 1
    DIM_SINGLETON = 2
    DIM_LOOSE_COMPRESSED = 3


class ShardingType(IntEnum):
    """The kind of an `OpSharding`, or of one of its subgroups."""

    REPLICATED = 0
    MAXIMAL = 1
    TUPLE = 2
    OTHER = 3
    MANUAL = 4
    UNKNOWN = 5
    UNREDUCED = 6


class ProfileType(IntEnum):
    """The kind of a tuning profile."""

    INVALID = 0
    WINDOW = 1
    FLAG = 2
    INTEGER = 3


class ProfileSource(IntEnum):
    """Where a tuning profile came from."""

    PROFILE_SOURCE_UNKNOWN_SOURCE = 0
    PROFILE_SOURCE_EMBEDDED = 1
    PROFILE_SOURCE_REMOTE = 2


class CompilationEvent(IntEnum):
    """The compilation in which a tuning profile was used."""

    COMPILATION_EVENT_UNKNOWN_EVENT = 0
    COMPILATION_EVENT_FIRST_COMPILATION = 1
    COMPILATION_EVENT_RECOMPILATION = 2


class ProfileGenerationStrategy(IntEnum):
    """The search that made a tuning profile."""

    PROFILE_GENERATION_STRATEGY_UNKNOWN = 0
    PROFILE_GENERATION_STRATEGY_GA = 1
    PROFILE_GENERATION_STRATEGY_FANTA = 2
    PROFILE_GENERATION_STRATEGY_CFO = 3
    PROFILE_GENERATION_STRATEGY_EXHAUSTIVE = 4
    PROFILE_GENERATION_STRATEGY_LCM_GNN = 5
    PROFILE_GENERATION_STRATEGY_LCM_MOE = 6


class ShardGroupType(IntEnum):
    """Whether a shard group demands the same sharding or suggests it."""

    AS = 0
    LIKE = 1


class ReductionOpProto(IntEnum):
    """How the parts of an unreduced array combine."""

    SUM = 0
    MAX = 1
    MIN = 2


class SplitConfigProto(Message, name="xla.SplitConfigProto", proto3=True):
    """Where one dimension of a buffer is cut, to lie in several memories."""

    dimension: int = field(1, "int64")
    split_indices: list[int] = repeated(2, "int64")


class TileProto(Message, name="xla.TileProto", proto3=True):
    """The sizes of one tile of a layout."""

    dimensions: list[int] = repeated(1, "int64")


class LayoutProto(Message, name="xla.LayoutProto", proto3=True):
    """How an array lies in memory."""

    minor_to_major: list[int] = repeated(1, "int64")
    tiles: list[TileProto] = repeated(6, TileProto)
    element_size_in_bits: int = field(7, "int64")
    memory_space: int = field(8, "int64")
    dim_level_types: list[int] = repeated(9, DimLevelType)
    physical_shape: "ShapeProto | None" = field(10, lambda: ShapeProto)
    index_primitive_type: int = field(11, PrimitiveType)
    pointer_primitive_type: int = field(12, PrimitiveType)
    dim_unique: list[bool] = repeated(13, "bool")
    dim_ordered: list[bool] = repeated(14, "bool")
    dynamic_shape_metadata_prefix_bytes: int = field(15, "int64")
    tail_padding_alignment_in_elements: int = field(16, "int64")
    split_configs: list[SplitConfigProto] = repeated(17, SplitConfigProto)


class ShapeProto(Message, name="xla.ShapeProto", proto3=True):
    """The element type, sizes and layout of an array; or a tuple of shapes."""

    element_type: int = field(2, PrimitiveType)
    dimensions: list[int] = repeated(3, "int64")
    tuple_shapes: "list[ShapeProto]" = repeated(4, lambda: ShapeProto)
    layout: LayoutProto | None = field(5, LayoutProto)
    is_dynamic_dimension: list[bool] = repeated(6, "bool")


class ProfileInfo(Message, name="xla.OpMetadata.ProfileInfo", proto3=True):
    """The tuning profile that an instruction was compiled with."""

    profile_type: list[int] = repeated(1, ProfileType)
    relative_speedup: float = field(2, "double")
    profile_source: int = field(3, ProfileSource)
    compilation_event: int = field(4, CompilationEvent)
    profile_generation_strategy: int = field(5, ProfileGenerationStrategy)


class Payload(Message, name="xla.Payload", proto3=True):
    """Bytes, or their place in the module's list of payloads."""

    value: bytes | None = field(1, "bytes", oneof="payload_source")
    id: int | None = field(2, "int64", oneof="payload_source")


class OpMetadata(Message, name="xla.OpMetadata", proto3=True):
    """Where an instruction came from."""

    op_type: str = field(1, "string")
    op_name: str = field(2, "string")
    source_file: str = field(3, "string")
    source_line: int = field(4, "int32")
    profile_type: list[int] = repeated(5, ProfileType)
    size_of_generated_code_in_bytes: int = field(8, "int64")
    size_of_memory_working_set_in_bytes: int = field(9, "int64")
    profile_info: ProfileInfo | None = field(10, ProfileInfo)
    deduplicated_name: str = field(12, "string")
    stack_frame_id: int = field(15, "int32")
    scheduling_name: str = field(16, "string")
    source_end_line: int = field(17, "int32")
    source_column: int = field(18, "int32")
    source_end_column: int = field(19, "int32")
    metadata_payload: Payload | None = field(20, Payload)
    scheduler_cost_us: float = field(21, "float")
    scheduler_cost_source: str = field(22, "string")


class MeshAxis(Message, name="xla.MeshProto.MeshAxis", proto3=True):
    """The name and size of one axis of a mesh."""

    name: str = field(1, "string")
    size: int = field(2, "int64")


class IotaTransform(Message, name="xla.MeshProto.IotaTransform", proto3=True):
    """An order of devices: count up, reshape, and transpose."""

    reshape_dims: list[int] = repeated(1, "int64")
    transpose_perm: list[int] = repeated(2, "int64")


class MeshProto(Message, name="xla.MeshProto", proto3=True):
    """Devices, arranged along named axes."""

    axes: list[MeshAxis] = repeated(1, MeshAxis)
    device_ids: list[int] = repeated(2, "int64")
    iota_transform: IotaTransform | None = field(3, IotaTransform)


class SubAxis(Message, name="xla.AxisRefProto.SubAxis", proto3=True):
    """A factor of a mesh axis, with the product of the factors before it."""

    pre_size: int = field(1, "int64")
    size: int = field(2, "int64")


class AxisRefProto(Message, name="xla.AxisRefProto", proto3=True):
    """An axis of a mesh, or a part of one."""

    mesh_axis_index: int = field(1, "int64")
    sub_axis_info: SubAxis | None = field(2, SubAxis)


class DimensionSharding(Message, name="xla.NamedShardingProto.DimensionSharding", proto3=True):
    """The mesh axes that one axis of an array is split over."""

    axes: list[AxisRefProto] = repeated(1, AxisRefProto)
    is_closed: bool = field(2, "bool")


class NamedShardingProto(Message, name="xla.NamedShardingProto", proto3=True):
    """A sharding in terms of a mesh."""

    mesh: MeshProto | None = field(2, MeshProto)
    dim_shardings: list[DimensionSharding] = repeated(3, DimensionSharding)
    replicated_axes: list[AxisRefProto] = repeated(4, AxisRefProto)
    unreduced_axes: list[AxisRefProto] = repeated(5, AxisRefProto)
    metadata: list[OpMetadata] = repeated(6, OpMetadata)
    manual_axes: list[AxisRefProto] = repeated(7, AxisRefProto)
    reduction_op: int = field(8, ReductionOpProto)


class OpSharding(Message, name="xla.OpSharding", proto3=True):
    """How an array is split, and which devices hold its tiles."""

    type: int = field(1, ShardingType)
    tile_shape: ShapeProto | None = field(2, ShapeProto)
    tile_assignment_dimensions: list[int] = repeated(3, "int64")
    tile_assignment_devices: list[int] = repeated(4, "int64")
    tuple_shardings: "list[OpSharding]" = repeated(5, lambda: OpSharding)
    replicate_on_last_tile_dim: bool = field(6, "bool")
    metadata: list[OpMetadata] = repeated(7, OpMetadata)
    last_tile_dims: list[int] = repeated(8, ShardingType)
    iota_reshape_dims: list[int] = repeated(9, "int64")
    iota_transpose_perm: list[int] = repeated(10, "int32")
    is_shard_group: bool = field(11, "bool")
    shard_group_id: int = field(12, "int64")
    shard_group_type: int = field(13, ShardGroupType)
    named_sharding: NamedShardingProto | None = field(14, NamedShardingProto)
