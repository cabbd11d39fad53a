"""The parts of an ONNX model that are read. The numbers in tensors are not among them."""

from shardwire.message import Message, field, repeated
from shardwire.protos.onnx import DeviceConfigurationProto, NodeDeviceConfigurationProto


class AttributeProto(Message, name="onnx.AttributeProto", container=True):
    name: str = field(1, "string")
    i: int = field(3, "int64")
    s: bytes = field(4, "bytes")
    t: "TensorProto | None" = field(5, lambda: TensorProto)
    g: "GraphProto | None" = field(6, lambda: GraphProto)
    floats: list[float] = repeated(7, "float")
    ints: list[int] = repeated(8, "int64")
    strings: list[bytes] = repeated(9, "bytes")
    tensors: "list[TensorProto]" = repeated(10, lambda: TensorProto)
    graphs: "list[GraphProto]" = repeated(11, lambda: GraphProto)
    ref_attr_name: str = field(21, "string")
    sparse_tensor: "SparseTensorProto | None" = field(22, lambda: SparseTensorProto)
    sparse_tensors: "list[SparseTensorProto]" = repeated(23, lambda: SparseTensorProto)


class NodeProto(Message, name="onnx.NodeProto", container=True):
    input: list[str] = repeated(1, "string")
    output: list[str] = repeated(2, "string")
    name: str = field(3, "string")
    op_type: str = field(4, "string")
    attribute: list[AttributeProto] = repeated(5, AttributeProto)
    domain: str = field(7, "string")
    overload: str = field(8, "string")
    device_configurations: list[NodeDeviceConfigurationProto] = repeated(10, NodeDeviceConfigurationProto)


class TensorProto(Message, name="onnx.TensorProto", container=True):
    dims: list[int] = repeated(1, "int64")
    data_type: int = field(2, "int32")
    string_data: list[bytes] = repeated(6, "bytes")
    name: str = field(8, "string")


class Dimension(Message, name="onnx.TensorShapeProto.Dimension", container=True):
    dim_value: int | None = field(1, "int64", oneof="value")
    dim_param: str | None = field(2, "string", oneof="value")


class TensorShapeProto(Message, name="onnx.TensorShapeProto", container=True):
    dim: list[Dimension] = repeated(1, Dimension)


class Tensor(Message, name="onnx.TypeProto.Tensor", container=True):
    elem_type: int = field(1, "int32")
    shape: TensorShapeProto | None = field(2, TensorShapeProto)


class Sequence(Message, name="onnx.TypeProto.Sequence", container=True):
    pass


class Map(Message, name="onnx.TypeProto.Map", container=True):
    pass


class Opaque(Message, name="onnx.TypeProto.Opaque", container=True):
    pass


class SparseTensor(Message, name="onnx.TypeProto.SparseTensor", container=True):
    elem_type: int = field(1, "int32")
    shape: TensorShapeProto | None = field(2, TensorShapeProto)


class Optional(Message, name="onnx.TypeProto.Optional", container=True):
    pass


class TypeProto(Message, name="onnx.TypeProto", container=True):
    tensor_type: Tensor | None = field(1, Tensor, oneof="value")
    sequence_type: Sequence | None = field(4, Sequence, oneof="value")
    map_type: Map | None = field(5, Map, oneof="value")
    opaque_type: Opaque | None = field(7, Opaque, oneof="value")
    sparse_tensor_type: SparseTensor | None = field(8, SparseTensor, oneof="value")
    optional_type: Optional | None = field(9, Optional, oneof="value")


class ValueInfoProto(Message, name="onnx.ValueInfoProto", container=True):
    name: str = field(1, "string")
    type: TypeProto | None = field(2, TypeProto)


class SparseTensorProto(Message, name="onnx.SparseTensorProto", container=True):
    values: TensorProto | None = field(1, TensorProto)
    dims: list[int] = repeated(3, "int64")


class GraphProto(Message, name="onnx.GraphProto", container=True):
    node: list[NodeProto] = repeated(1, NodeProto)
    name: str = field(2, "string")
    initializer: list[TensorProto] = repeated(5, TensorProto)
    input: list[ValueInfoProto] = repeated(11, ValueInfoProto)
    output: list[ValueInfoProto] = repeated(12, ValueInfoProto)
    value_info: list[ValueInfoProto] = repeated(13, ValueInfoProto)
    sparse_initializer: list[SparseTensorProto] = repeated(15, SparseTensorProto)


class TrainingInfoProto(Message, name="onnx.TrainingInfoProto", container=True):
    initialization: GraphProto | None = field(1, GraphProto)
    algorithm: GraphProto | None = field(2, GraphProto)


class FunctionProto(Message, name="onnx.FunctionProto", container=True):
    name: str = field(1, "string")
    input: list[str] = repeated(4, "string")
    output: list[str] = repeated(5, "string")
    node: list[NodeProto] = repeated(7, NodeProto)
    domain: str = field(10, "string")
    attribute_proto: list[AttributeProto] = repeated(11, AttributeProto)
    value_info: list[ValueInfoProto] = repeated(12, ValueInfoProto)
    overload: str = field(13, "string")


class ModelProto(Message, name="onnx.ModelProto", container=True):
    ir_version: int = field(1, "int64")
    graph: GraphProto | None = field(7, GraphProto)
    training_info: list[TrainingInfoProto] = repeated(20, TrainingInfoProto)
    functions: list[FunctionProto] = repeated(25, FunctionProto)
    configuration: list[DeviceConfigurationProto] = repeated(26, DeviceConfigurationProto)
