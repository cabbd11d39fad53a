"""Small model files, written with Google's protobuf."""

import onnx
from onnx import TensorProto, helper

from shardwire.formats.xla.containers import HloModuleProto
from shardwire.protos.xla import OpSharding, PrimitiveType, ShapeProto
from tests.support.upb import google


def spec(name, devices=(), cuts=(), groups=None):
    """`cuts` pairs each axis with a number of shards, or with a list of (size, shards) for a fused one."""
    result = onnx.ShardingSpecProto(tensor_name=name, device=devices)
    for key, members in groups.items() if isinstance(groups, dict) else groups or ():
        result.index_to_device_group_map.add(key=key, value=members)
    for axis, parts in cuts:
        dim = result.sharded_dim.add(axis=axis)
        for size, shards in [(None, parts)] if isinstance(parts, int) else parts:
            dim.simple_sharding.add(num_shards=shards, **{"dim_param" if isinstance(size, str) else "dim_value": size})
    return result


def node(op, inputs, outputs, *specs, name="", configuration="c", stage=None, **attributes):
    result = helper.make_node(op, inputs.split(), outputs.split(), name, **attributes)
    if specs or stage is not None:
        result.device_configurations.add(configuration_id=configuration, sharding_spec=specs, pipeline_stage=stage)
    return result


def graph(nodes, weights=None, inputs=None, outputs=None, values=None, dtype=TensorProto.FLOAT):
    def infos(shapes):
        return [helper.make_tensor_value_info(name, dtype, shape) for name, shape in (shapes or {}).items()]

    tensors = [TensorProto(name=name, dims=shape, data_type=dtype) for name, shape in (weights or {}).items()]
    return helper.make_graph(nodes, "g", infos(inputs), infos(outputs), tensors, value_info=infos(values))


def model(nodes, weights=None, devices=4, **rest):
    result = helper.make_model(graph(nodes, weights, **rest))
    result.configuration.add(name="c", num_devices=devices)
    return result


def one_weight(shape, *args, devices=4, dtype=TensorProto.FLOAT, **options):
    return model([node("Identity", "w", "y", spec("w", *args, **options))], {"w": shape}, devices, dtype=dtype)


def array(*dims, kind="F32", **layout):
    return google(ShapeProto)(element_type=PrimitiveType[kind], dimensions=dims, layout=layout or None)


def tuple_of(*shapes):
    return google(ShapeProto)(element_type=PrimitiveType.TUPLE, tuple_shapes=shapes)


def tiled(tiles, devices=None, iota=None, order=None, **rest):
    if devices is None:
        iota = iota or tiles
        rest |= {"iota_reshape_dims": iota, "iota_transpose_perm": order or range(len(iota))}
    return google(OpSharding)(type=3, tile_assignment_dimensions=tiles, tile_assignment_devices=devices, **rest)


def sharding(**fields):
    return google(OpSharding)(**fields)


def module(*parameters, others=(), assignment=None, name="jit_f", **fields):
    """Each parameter is a shape and a sharding. The result is an unannotated scalar."""
    result = google(HloModuleProto)(name=name, entry_computation_name="main", entry_computation_id=7, **fields)
    entry = result.computations.add(name="main", id=7, root_id=21474836481)
    for number, (shape, annotation) in enumerate(parameters):
        entry.instructions.add(
            name=f"p{number}", opcode="parameter", shape=shape, sharding=annotation, parameter_number=number, id=number
        )
    for number, instruction in enumerate(others):
        entry.instructions.add(**{"name": f"i{number}", "id": 1000 + number, **instruction})
    entry.instructions.add(name="root", opcode="constant", shape=array(), id=entry.root_id)
    if assignment is not None:
        replicas = [devices if isinstance(devices, list) else [devices] for devices in assignment]
        result.device_assignment.replica_count, result.device_assignment.computation_count = (
            len(replicas[0]),
            len(replicas),
        )
        for devices in replicas:
            result.device_assignment.computation_devices.add(replica_device_ids=devices)
    return result


def save(path, message):
    """Into a folder, under a name that fits the message; or under the name given."""
    if path.is_dir():
        path = path / ("m.onnx" if isinstance(message, onnx.ModelProto) else "m.pb")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(message.SerializeToString())
    return path


def halved(rows=8, devices=2, weight="w"):
    """One float32[rows, 64] weight in halves, so `rows * 128` bytes on each of two devices."""
    halves = spec(weight, [0, 1], [(0, 2)])
    result = model([node("Identity", "w", "y", halves, name="n")], {weight: [rows, 64]}, devices)
    result.graph.node[0].input[0] = weight
    return result
