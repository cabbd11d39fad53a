"""ONNX's multi-device annotations. Like the `onnx` package's classes, these are proto2."""

from shardwire.message import Message, field, repeated


class IntIntListEntryProto(Message, name="onnx.IntIntListEntryProto"):
    """A group of devices, under the number that stands for it in a spec."""

    key: int = field(1, "int64")
    value: list[int] = repeated(2, "int64")


class SimpleShardedDimProto(Message, name="onnx.SimpleShardedDimProto"):
    """The length of an axis, or of one factor of it, and how many shards it is cut into."""

    dim_value: int | None = field(1, "int64", oneof="dim")
    dim_param: str | None = field(2, "string", oneof="dim")
    num_shards: int = field(3, "int64")


class ShardedDimProto(Message, name="onnx.ShardedDimProto"):
    """How one axis of a tensor is split."""

    axis: int = field(1, "int64")
    simple_sharding: list[SimpleShardedDimProto] = repeated(2, SimpleShardedDimProto)


class ShardingSpecProto(Message, name="onnx.ShardingSpecProto"):
    """How a tensor is split, and which devices hold its shards."""

    tensor_name: str = field(1, "string")
    device: list[int] = repeated(2, "int64")
    index_to_device_group_map: list[IntIntListEntryProto] = repeated(3, IntIntListEntryProto)
    sharded_dim: list[ShardedDimProto] = repeated(4, ShardedDimProto)


class NodeDeviceConfigurationProto(Message, name="onnx.NodeDeviceConfigurationProto"):
    """A node's specs and pipeline stage under one configuration."""

    configuration_id: str = field(1, "string")
    sharding_spec: list[ShardingSpecProto] = repeated(2, ShardingSpecProto)
    pipeline_stage: int = field(3, "int32")


class DeviceConfigurationProto(Message, name="onnx.DeviceConfigurationProto"):
    """A named set of devices that a model can run on."""

    name: str = field(1, "string")
    num_devices: int = field(2, "int32")
    device: list[str] = repeated(3, "string")
