"""Writes decoder.onnx: the embedding, feed-forward blocks and head of a language model, at GPT-2's sizes.

It has two configurations of four devices: `tp4` splits each matrix four ways, and `pp2_tp2` has two pipeline stages
of two devices. Each has a slip for the audit to find: one weight is split along the wrong axis, and the second stage
has only one block. The weights are references to a file that is not written.
"""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

VOCABULARY, WIDTH, HIDDEN, BATCH, SEQUENCE, BLOCKS = 50_257, 768, 3072, 8, 1024, 4
STAGES = {"tp4": [[0, 1, 2, 3]], "pp2_tp2": [[0, 1], [2, 3]]}  # the devices of each
COPIED = None  # in place of an axis to split
SLIPS = {("tp4", "block2.down.weight"): 1}  # split by columns, where its input calls for rows

nodes, weights, activations = [], [], []


def weight(name, *shape):
    tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="decoder.weights")
    weights.append(tensor)
    return name


def spec(tensor, axis, devices):
    result = onnx.ShardingSpecProto(tensor_name=tensor)
    if axis is COPIED:
        result.device.append(-1)
        result.index_to_device_group_map.add(key=-1, value=devices)
    else:
        result.device.extend(devices)
        result.sharded_dim.add(axis=axis).simple_sharding.add(num_shards=len(devices))
    return result


def apply(op, name, block, inputs, width=WIDTH, axis=COPIED):
    """`inputs` gives the axis along which each is split; `width` and `axis` describe the output."""
    output = f"{name}.out"
    node = helper.make_node(op, list(inputs), [output], name)
    for configuration, stages in STAGES.items():
        stage = len(stages) - 1 if block == BLOCKS - 1 else 0
        specs = [
            spec(tensor, SLIPS.get((configuration, tensor), along), stages[stage])
            for tensor, along in (inputs | {output: axis}).items()
        ]
        node.device_configurations.add(
            configuration_id=configuration, sharding_spec=specs, pipeline_stage=stage if len(stages) > 1 else None
        )
    nodes.append(node)
    activations.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, [BATCH, SEQUENCE, width]))
    return output


x = apply("Gather", "embed", 0, {weight("embed.weight", VOCABULARY, WIDTH): 0, "tokens": COPIED})
for block in range(BLOCKS):
    norm, up, gelu, down, add = (f"block{block}.{part}" for part in ("norm", "up", "gelu", "down", "add"))
    h = apply("LayerNormalization", norm, block, {x: COPIED, weight(f"{norm}.scale", WIDTH): COPIED})
    h = apply("MatMul", up, block, {h: COPIED, weight(f"{up}.weight", WIDTH, HIDDEN): 1}, HIDDEN, -1)
    h = apply("Gelu", gelu, block, {h: -1}, HIDDEN, -1)
    h = apply("MatMul", down, block, {h: -1, weight(f"{down}.weight", HIDDEN, WIDTH): 0})
    x = apply("Add", add, block, {x: COPIED, h: COPIED})
apply("MatMul", "head", BLOCKS - 1, {x: COPIED, weight("head.weight", WIDTH, VOCABULARY): 1}, VOCABULARY, -1)

tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, [BATCH, SEQUENCE])
graph = helper.make_graph(nodes, "decoder", [tokens], activations[-1:], weights, value_info=activations[:-1])
model = helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)])
for configuration in STAGES:
    model.configuration.add(name=configuration, num_devices=4)
onnx.shape_inference.infer_shapes(model, strict_mode=True)
Path(__file__).with_suffix(".onnx").write_bytes(model.SerializeToString())
