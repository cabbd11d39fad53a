"""Weights in `Constant` nodes, and weights that are passed to functions."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import shardwire as sw
from tests.support.files import scan_and_hear, write
from tests.support.models import graph, model, node, spec
from tests.support.processes import KIB, cli

pytestmark = pytest.mark.usefixtures("in_empty_folder")


FLOAT = onnx.TensorProto.FLOAT


def layer(nodes, initializers=(), functions=()):
    x, y = (helper.make_tensor_value_info(name, FLOAT, [1, 128]) for name in "xy")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    graph = helper.make_graph(nodes, "g", [x], [y], initializers)
    result = helper.make_model(graph, functions=functions, opset_imports=opsets, ir_version=11)
    result.configuration.add(name="c", num_devices=2)
    onnx.checker.check_model(result, full_check=True)
    return result


def matmul(x, w, y, annotated=True):
    node = helper.make_node("MatMul", [x, w], [y])
    if annotated:
        node.device_configurations.add(
            configuration_id="c", pipeline_stage=0, sharding_spec=[spec(w, [0, 1], [(1, 2)])]
        )
    return node


WEIGHT = numpy_helper.from_array(np.ones((128, 128), np.float32), "w")


@pytest.mark.parametrize("annotated", [False, True])
def test_a_constant_node_holds_a_weight(annotated):
    """Anyone whose exporter, as Paddle's does, writes weights as Constant nodes."""
    write("m.onnx", layer([helper.make_node("Constant", [], ["w"], value=WEIGHT), matmul("x", "w", "y", annotated)]))
    inventory, _ = scan_and_hear("m.onnx")
    found = inventory.tensors().filter(tensor="w").select("role", "shape", "global_bytes").rows()
    assert found == [("weight", [128, 128], 64 * KIB)]
    if annotated:
        assert inventory.memory()["weight_bytes"].to_list() == [32 * KIB] * 2
        assert inventory.stages().filter(pipeline_stage=0)["weight_bytes"].to_list() == [64 * KIB]
    assert cli("check", "m.onnx", "--max-device-bytes", "16KiB").returncode == 1


def test_a_spec_inside_a_function_places_the_callers_weight():
    """Anyone whose exporter writes each module as a function, and passes the weights in."""
    linear = helper.make_function(
        "local", "Linear", ["a", "b"], ["c"], [matmul("a", "b", "c")], [helper.make_opsetid("", 21)]
    )
    call = helper.make_node("Linear", ["x", "w"], ["y"], domain="local")
    inventory, _ = scan_and_hear(write("m.onnx", layer([call], [WEIGHT], [linear])))
    assert inventory.tensors().filter(tensor="w").select("placement", "shard_shape").rows() == [("split", [128, 64])]
    assert inventory.memory().select("weight_bytes", "unannotated_bytes").rows() == [(32 * KIB, 512)] * 2
    assert inventory.stages().filter(pipeline_stage=0)["weight_bytes"].to_list() == [64 * KIB]


def weights(inventory, *columns):
    return inventory.tensors().filter(role="weight").select("tensor", *columns).rows()


def test_every_form_of_constant_is_a_weight():
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.ones(1, np.float16)), numpy_helper.from_array(np.zeros(1, np.int64)), [3, 5]
    )
    branch = graph([node("Constant", "", "inner", value=WEIGHT)])
    nodes = [
        node("Constant", "", "a", value_float=1.0),
        node("Constant", "", "b", value_floats=[1.0, 2.0, 3.0]),
        node("Constant", "", "c", value_int=1),
        node("Constant", "", "d", value_ints=[1, 2]),
        node("Constant", "", "e", sparse_value=sparse),
        node("ConstantOfShape", "d", "f", value=numpy_helper.from_array(np.ones(1, np.float32))),
        node("Table", "d", "g", domain="custom", table=WEIGHT),
        node("If", "c", "h", then_branch=branch),
    ]
    found = dict(weights(sw.scan(write("m.onnx", model(nodes))), "global_bytes"))
    assert found == {"a": 4, "b": 12, "c": 8, "d": 16, "e": 30, "g:table": 64 * KIB, "inner": 64 * KIB}


def function(name, *nodes, **options):
    return helper.make_function("local", name, ["a", "b"], ["c"], nodes, [helper.make_opsetid("", 21)], **options)


def calling(functions, *calls, shapes=None):
    result = model([node(*call, domain="local") for call in calls], shapes or {"u": [4, 8], "v": [4, 16]}, devices=2)
    result.functions.extend(functions)
    return write("m.onnx", result)


def test_each_call_places_its_own_weight_through_nested_functions():
    linear = function("Linear", matmul("a", "b", "c"))
    swapped = function("Swapped", node("Linear", "b a", "c", domain="local"))
    other_overload = function("Linear", matmul("a", "b", "c", annotated=False), overload="bare")
    inventory = sw.scan(calling([other_overload, swapped, linear], ("Linear", "x u", "y"), ("Swapped", "v y", "z")))
    assert weights(inventory, "shard_shape") == [("u", [4, 4]), ("v", [4, 8])]
    assert inventory.stages().select("pipeline_stage", "weight_bytes").rows() == [(0, 384), (None, 0)]


def test_a_spec_that_does_not_fit_the_callers_weight_is_a_finding():
    inventory = sw.scan(calling([function("Linear", matmul("a", "b", "c"))], ("Linear", "x u", "y"), shapes={"u": [4]}))
    assert inventory.findings().select("rule", "tensor").rows() == [("axis-out-of-range", "u")]
    assert weights(inventory, "placement") == [("u", "invalid")]


def test_a_function_that_calls_itself_ends():
    looping = function("Loop", matmul("a", "b", "t"), node("Loop", "b a", "c", domain="local"))
    inventory = sw.scan(calling([looping], ("Loop", "u v", "y")))
    assert weights(inventory, "placement") == [("u", "split"), ("v", "split")]


def test_calls_that_nest_too_deep_are_refused():
    chain = [function(f"F{n}", node(f"F{n + 1}", "a b", "c", domain="local")) for n in range(150)]
    assert "deeper than 100" in scan_and_hear(calling(chain, ("F0", "u v", "y")))[1]


def test_onnxs_own_text_syntax_is_read():
    write("models/m.onnxtxt", onnx.printer.to_text(layer([helper.make_node("Relu", ["x"], ["y"])])))
    assert sw.scan("models").tensors().filter(role="parameter").select("tensor", "shape").rows() == [("x", [1, 128])]


def test_lists_in_attributes_are_weights_unless_they_are_settings():
    """Anyone who gates a model from scikit-learn, or one with custom operators."""
    nodes = [
        node("LinearRegressor", "x", "a", domain="ai.onnx.ml", coefficients=[1.0] * 5000, post_transform="NONE"),
        node("LabelEncoder", "x", "b", domain="ai.onnx.ml", keys_strings=["cat", "mouse"], values_int64s=[1, 2]),
        node("Custom", "x", "c", domain="custom", tables=[WEIGHT, WEIGHT], pads=[0] * 4, ids=range(100), mode="same"),
        node("EPContext", "x", "d", domain="com.microsoft", ep_cache_context=bytes(1000)),
        node("TfIdfVectorizer", "x", "e", pool_int64s=[1, 2, 3]),
        node("Split", "x", "f", split=[1] * 100),
    ]
    assert dict(weights(sw.scan(write("m.onnx", model(nodes))), "global_bytes")) == {
        "a:coefficients": 20_000,
        "b:keys_strings": 8,
        "b:values_int64s": 16,
        "c:tables:0": 64 * KIB,
        "c:tables:1": 64 * KIB,
        "c:ids": 800,
        "d:ep_cache_context": 1000,
        "e:pool_int64s": 24,
    }
    assert cli("check", "m.onnx", "--max-device-bytes", "128KiB").returncode == 1


def test_strings_count_as_their_stored_bytes():
    words = helper.make_tensor("d", onnx.TensorProto.STRING, [3], [b"ab", b"c", b"defg"])
    nodes = [
        node("Constant", "", "a", value=words),
        node("Constant", "", "b", value_strings=["é", "", "xyz"]),
        node("Constant", "", "c", value_string="hello"),
    ]
    with_words = model(nodes)
    with_words.graph.initializer.append(words)
    assert dict(weights(sw.scan(write("m.onnx", with_words)), "global_bytes")) == {"a": 7, "b": 5, "c": 5, "d": 7}
    assert [cli("check", "m.onnx", "--max-device-bytes", limit).returncode for limit in ("24", "23")] == [0, 1]


def test_many_strings_count_at_most_a_bit_each_too_much():
    words = [str(number) for number in range(1000)]
    inventory = sw.scan(write("m.onnx", model([node("Constant", "", "a", value_strings=words)])))
    assert 0 <= dict(weights(inventory, "global_bytes"))["a"] - len("".join(words)) <= 1000 / 8


def referring(op, inputs, outputs, name, reference, **options):
    result = node(op, inputs, outputs, **options)
    result.attribute.add(name=name, ref_attr_name=reference, type=onnx.AttributeProto.TENSOR)
    return result


def test_a_spec_places_a_weight_that_is_passed_as_an_attribute():
    body = referring("Constant", "", "k", "value", "kernel"), matmul("a", "k", "c")
    linear = function("Linear", *body, attribute_protos=[helper.make_attribute("kernel", WEIGHT)])
    outer = function("Outer", referring("Linear", "a", "c", "kernel", "table", domain="local"), attributes=["table"])
    nodes = [
        node("Linear", "x", "y", domain="local", kernel=WEIGHT, spare=WEIGHT),
        node("Outer", "y", "z", domain="local", table=numpy_helper.from_array(np.ones((128, 6), np.float32))),
    ]
    passing = model(nodes, devices=2)
    passing.functions.extend([linear, outer])
    found = dict(weights(sw.scan(write("m.onnx", passing)), "shard_shape"))
    assert found == {"y:kernel": [128, 64], "y:spare": None, "z:table": [128, 3], "Linear:kernel": [128, 64]}


def test_a_callers_spec_places_the_weight_that_a_function_returns():
    inner = function("Inner", node("Constant", "", "c", value=WEIGHT))
    outer = function("Outer", node("Inner", "", "c", domain="local"))
    returning = model([node("Outer", "", "k", domain="local"), matmul("x", "k", "y")], devices=2)
    returning.functions.extend([inner, outer])
    inventory = sw.scan(write("m.onnx", returning))
    assert weights(inventory, "shard_shape") == [("c", [128, 64])]
    assert inventory.memory()["weight_bytes"].to_list() == [32 * KIB] * 2
