"""For each rule, an input that breaks it and a near one that does not."""

import re
from pathlib import Path

import onnx
import pytest

from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from tests.support.models import array, model, module, node, one_weight, sharding, spec, tiled, tuple_of
from tests.support.rules import FATAL_RULES, SEVERITY_OF
from tests.support.upb import google

ON_WHOLE_PROGRAMS = "not-donated", "extra-copies", "padding"  # tested in xla/
HALVES = [0, 1], [(0, 2)]


def changed(change, message=None):
    message = message or one_weight([8, 6], *HALVES)
    change(message)
    return message


def entry(message):
    return message.graph.node[0].device_configurations[0]


def weight(*args, **options):
    return one_weight([8, 6], *args, **options)


def operator(op, shapes, *specs, **attributes):
    return model([node(op, "a b", "y", *specs, **attributes)], dict(zip("ab", shapes, strict=True)))


def parameter(annotation, shape=None, **options):
    return module((shape or array(8, 6), annotation), **options)


def named(axes=(("x", 4),), dims=([0], []), **mesh):
    def reference(given):
        index, *part = given if isinstance(given, tuple) else (given,)
        return {
            "mesh_axis_index": index,
            "sub_axis_info": dict(zip(("pre_size", "size"), part, strict=True)) if part else None,
        }

    mesh["axes"] = [{"name": name, "size": size} for name, size in axes]
    return parameter(
        sharding(named_sharding={"mesh": mesh, "dim_shardings": [{"axes": map(reference, dim)} for dim in dims]})
    )


def splits(*configs):
    return parameter(
        None,
        array(8, 6, minor_to_major=[0, 1], split_configs=[{"dimension": d, "split_indices": at} for d, at in configs]),
    )


def summary(clustered=3, unclustered=2, clusters=(("cluster_0", 3, [("Add", 1), ("Mul", 2)]),)):
    def ops(pairs):
        return [{"op": op, "count": count} for op, count in pairs]

    return google(XlaAutoClusteringSummary)(
        clustered_node_count=clustered,
        unclustered_node_count=unclustered,
        clusters=[{"name": name, "size": size, "op_histogram": ops(pairs)} for name, size, pairs in clusters],
        unclustered_op_histogram=ops([("NoOp", 2)]),
    )


def pipeline(first, second):
    return model([node("Neg", "w", "h", stage=first), node("Neg", "h", "y", stage=second)], {"w": [2]})


SQUARES = [4, 4], [4, 4]
ROWS, COLUMNS = {-1: [0, 1], -2: [2, 3]}, {-1: [0, 2], -2: [1, 3]}
PAIR = tuple_of(array(4), array(4))

# rule: a passing input, then failing ones
RULES = {
    "ir-version": [changed(lambda m: setattr(m, "ir_version", 11)), changed(lambda m: setattr(m, "ir_version", 10))],
    "configuration-name": [
        changed(lambda m: m.configuration.add(name="d", num_devices=1)),
        changed(lambda m: m.configuration.add(num_devices=1)),
        changed(lambda m: m.configuration.add(name="c", num_devices=4)),
    ],
    "configuration-size": [weight([0], devices=1), weight([0], devices=None), weight([0], devices=-2)],
    "device-names": [
        changed(lambda m: m.configuration[0].device.extend("abcd")),
        changed(lambda m: m.configuration[0].device.extend("abc")),
    ],
    "unknown-configuration": [
        weight(*HALVES),
        changed(lambda m: m.ClearField("configuration")),
        changed(lambda m: entry(m).ClearField("configuration_id")),
    ],
    "configuration-repeated": [
        weight(*HALVES),
        changed(lambda m: m.graph.node[0].device_configurations.add(configuration_id="c")),
    ],
    "tensor-not-on-node": [
        changed(lambda m: entry(m).sharding_spec.append(spec("y", [0]))),
        changed(lambda m: entry(m).sharding_spec[0].ClearField("tensor_name")),
        onnx.compose.add_prefix(weight(*HALVES), "renamed/"),
    ],
    "spec-repeated": [weight(*HALVES), changed(lambda m: entry(m).sharding_spec.append(spec("w", [0])))],
    "axis-missing": [weight(*HALVES), weight([0, 1], [(None, 2)])],
    "axis-out-of-range": [weight([0, 1], [(-2, 2)]), weight([0, 1], [(-3, 2)]), weight([0, 1], [(2, 2)])],
    "axis-repeated": [weight([0, 1], [(0, 2), (-1, 1)]), weight([0, 1], [(0, 2), (-2, 1)])],
    "axes-not-ascending": [weight([0, 1], [(1, 2), (0, 1)]), weight([0, 1, 2, 3], [(1, 2), (0, 2)])],
    "shard-count": [weight([0], [(0, 1)]), weight([0], [(0, 0)]), weight([0], [(0, [(8, None)])])],
    "no-simple-sharding": [weight([0], [(0, 1)]), weight([0], [(0, [])])],
    "device-count-mismatch": [
        weight([0, 1, 2]),
        weight([0, 1, 2], [(0, 2), (1, 2)]),
        parameter(tiled([2, 2], [0, 1, 2])),
        parameter(tiled([2, 2], iota=[16])),
    ],
    "devices-missing": [weight(*HALVES), weight([], [(0, 2)])],
    "device-out-of-range": [
        weight([3]),
        weight([4]),
        weight([-1]),
        weight([-1], groups={-1: [0, -1]}),
        parameter(tiled([2, 1], [0, 2]), assignment=[0, 1]),
        parameter(sharding(type=1, tile_assignment_devices=[-1])),
        named(device_ids=[0, 1, 2, 4]),
    ],
    "device-in-two-cells": [weight([0, 0]), weight([1, 1], [(0, 2)])],
    "group-key-repeated": [weight([-1, -2], groups=ROWS), weight([-1], groups=[(-1, [0]), (-1, [1])])],
    "group-unused": [weight([-1, -2], groups=ROWS), weight([-1], groups=ROWS)],
    "group-empty": [weight([-1], groups={-1: [0]}), weight([-1], groups={-1: []})],
    "group-member-repeated": [weight([-1], groups={-1: [0, 1]}), weight([-1], groups={-1: [1, 1]})],
    "key-hides-device": [weight([10], groups={10: [0, 1]}), weight([0], groups={0: [0, 1]})],
    "dim-value-mismatch": [weight([0, 1], [(0, [(8, 2)])]), weight([0, 1], [(0, [(6, 2)])])],
    "dim-value-divides": [weight([0, 1], [(0, [(8, 2)])]), weight([0, 1], [(0, [(4, 2)])])],
    "fused-size-mismatch": [
        weight([0, 1], [(0, [(2, 1), (None, 2)])]),
        weight([0, 1], [(0, [(3, 1), (None, 2)])]),
        weight([0, 1], [(0, [(2, 1), (2, 2)])]),
    ],
    "fused-size-unknown": [weight([0, 1], [(0, [(2, 1), (None, 2)])]), weight([0, 1], [(0, [(None, 1), ("n", 2)])])],
    "too-many-devices": [
        parameter(tiled([2048, 2048]), array(2048, 2048)),
        parameter(tiled([2**20, 2**20])),
        named([("x", 2**40)]),
        weight([], [(0, 2**32), (1, 2**32)]),
        weight([-1] * 3000, groups={-1: list(range(3000))}, devices=3000),
        weight([0], devices=2**30),
    ],
    "unbound-symbol": [model([], inputs={"x": [2]}), model([], inputs={"x": ["batch"]})],
    "stage-negative": [pipeline(0, 0), pipeline(-1, 0)],
    "stage-backwards": [pipeline(1, 3), pipeline(1, 0)],
    "elementwise-mismatch": [
        operator("Add", [[4, 1], [1, 4]], spec("a", [-1, -2], [(0, 2)], ROWS), spec("b", [-1, -2], [(1, 2)], COLUMNS)),
        operator("Add", [[4, 1], [1, 4]], spec("a", [-1, -2], [(0, 2)], ROWS), spec("b", [-1, -2], [(1, 2)], ROWS)),
        operator("Mul", SQUARES, spec("a", *HALVES), spec("b", [0, 1, 2, 3], [(0, 4)])),
        operator("Max", SQUARES, spec("a", *HALVES), spec("b", [1, 0], [(0, 2)])),
        operator("Sub", [[4, 4], [4]], spec("a", *HALVES), spec("b", [0])),
        model(
            [node("Neg", "a", "h", spec("h", [0])), node("Add", "h b", "y", spec("b", [1]))],
            {"a": [4], "b": [4]},
            values={"h": [4]},
        ),
    ],
    "replicated-operand": [
        operator("Add", [[4, 4], [4]], spec("a", *HALVES), spec("b", [0, 1])),
        operator("Add", SQUARES, spec("a", *HALVES), spec("b", [0, 1])),
    ],
    "matmul-mismatch": [
        operator("Gemm", SQUARES, spec("a", [0, 1], [(1, 2)]), spec("b", [0, 1], [(1, 2)]), transB=1),
        operator("Gemm", SQUARES, spec("a", [0, 1], [(1, 2)]), spec("b", [0, 1], [(1, 2)])),
        operator("MatMul", SQUARES, spec("a", [0, 1], [(1, 2)]), spec("b", [0, 1, 2, 3], [(0, 4)])),
        operator("MatMul", SQUARES, spec("a", *HALVES), spec("b", [0, 1], [(1, 2)])),
    ],
    "uneven-split": [weight([0, 1, 2], [(1, 3)]), weight([0, 1, 2], [(0, 3)]), parameter(tiled([3, 1]))],
    "empty-shard": [parameter(tiled([1, 6])), parameter(tiled([1, 4]))],
    "malformed-sharding": [
        parameter(tiled([2, 1, 2], replicate_on_last_tile_dim=True)),
        parameter(tiled([2, 1, 2], replicate_on_last_tile_dim=True, last_tile_dims=[0])),
        parameter(tiled([2, 1], [0, 1], iota_reshape_dims=[2], iota_transpose_perm=[0])),
        parameter(tiled([2, 1, 2], last_tile_dims=[3])),
        parameter(tiled([-2, -1], [0, 1])),
        parameter(sharding(type=3)),
        parameter(sharding(type=1)),
        parameter(sharding(type=9)),
    ],
    "rank-mismatch": [named(dims=[]), named(dims=[[0]]), parameter(tiled([2]))],
    "tile-device-repeated": [parameter(tiled([2, 1], [1, 0])), parameter(tiled([2, 1], [1, 1]))],
    "devices-left-out": [parameter(tiled([2, 1]), assignment=[0, 1]), parameter(tiled([2, 1]), assignment=[0, 1, 2])],
    "device-counts-differ": [
        module((array(4), tiled([2])), (array(4), sharding())),
        module((array(4), tiled([2])), (array(4), tiled([4]))),
    ],
    "device-assignment": [parameter(None, assignment=[[0, 1], [2, 3]]), parameter(None, assignment=[[0, 1], [2]])],
    "bad-iota": [
        parameter(tiled([2, 2], order=[1, 0])),
        parameter(tiled([2, 2], order=[1, 1])),
        parameter(tiled([2, 2], order=[0])),
    ],
    "bad-mesh": [
        named(dims=[[(0, 2, 2)], [(0, 1, 2)]]),
        named(dims=[[0], [0]]),
        named(dims=[[0], [(0, 1, 2)]]),
        named(dims=[[1], []]),
        named(dims=[[(0, 1, 3)], []]),
        named([("x", 2), ("x", 2)]),
        named([("x", 0)]),
        named([("x", 12)], [[(0, 1, 2)], [(0, 3, 2)]]),
        named(device_ids=[0, 1, 2, 3], iota_transform={"reshape_dims": [4], "transpose_perm": [0]}),
    ],
    "sub-axes-not-merged": [named(dims=[[(0, 2, 2), (0, 1, 2)], []]), named(dims=[[(0, 1, 2), (0, 2, 2)], []])],
    "tuple-mismatch": [
        parameter(sharding(type=2, tuple_shardings=[{}, {}]), PAIR),
        parameter(sharding(type=2, tuple_shardings=[{}]), PAIR),
        parameter(sharding(type=2, tuple_shardings=[{}])),
        parameter(tiled([2]), PAIR),
    ],
    "tuple-metadata": [
        parameter(sharding(type=2, tuple_shardings=[{"metadata": [{}]}, {}]), PAIR),
        parameter(sharding(type=2, tuple_shardings=[{}, {}], metadata=[{}]), PAIR),
    ],
    "split-dimension": [splits((1, [])), splits((2, [1])), splits((-1, [1]))],
    "split-indices": [splits((0, [1, 5]), (1, [7])), splits((0, [6])), splits((0, [0])), splits((1, [3, 3]))],
    "split-repeated": [splits((0, [1]), (1, [1])), splits((0, [1]), (0, [2]))],
    "cluster-total": [summary(), summary(clustered=4)],
    "unclustered-total": [summary(), summary(unclustered=3)],
    "cluster-size": [summary(), summary(clusters=[("cluster_0", 3, [("Add", 1)])])],
    "cluster-name-repeated": [summary(2, 2, [(name, 1, [("Add", 1)]) for name in names]) for names in ("ab", "aa")],
    "op-count": [summary(), summary(clusters=[("cluster_0", 3, [("Add", 3), ("Mul", 0)])])],
    "op-repeated": [summary(), summary(clusters=[("cluster_0", 3, [("Add", 1), ("Add", 2)])])],
}


@pytest.mark.parametrize("rule", RULES)
def test_rule(scanned, rule):
    good, *bad = RULES[rule]
    assert scanned(good).files()["status"][0] == "ok" and scanned(good).findings().rows() == []
    for number, message in enumerate(bad):
        inventory = scanned(message)
        found = inventory.findings().filter(rule=rule)
        assert set(found["severity"]) == {SEVERITY_OF[rule]}, (number, inventory.findings().rows())
        assert not any(re.search(r"\{\w+\}", text) for text in found["message"])
        if found["tensor"][0] is not None:
            assert ("invalid" in inventory.tensors()["placement"]) == (rule in FATAL_RULES)
        assert len(inventory.memory()) + len(inventory.clusters()) > 0


def test_every_rule_is_tested_and_documented():
    assert {*RULES, "broken-file", "log-interleaved", *ON_WHOLE_PROGRAMS} == set(SEVERITY_OF)
    page = (Path(__file__).parents[2] / "docs/checks.md").read_text()
    assert dict(re.findall(r"^\| `([a-z-]+)` \| (error|warning|note) \|", page, re.MULTILINE)) == SEVERITY_OF


def test_a_finding_has_a_place_and_spoils_no_other_tensor(scanned):
    nodes = [node("Add", "a b", "y", spec("a", [7]), spec("b", *HALVES), name="sum")]
    inventory = scanned(model(nodes, {"a": [4], "b": [4]}))
    assert inventory.findings().drop("file").rows() == [
        (
            "device-out-of-range",
            "error",
            "c",
            "sum",
            "a",
            "device 7 does not exist among 4 devices; renumber it, or raise num_devices",
        )
    ]
    assert inventory.tensors()["placement"].to_list() == ["invalid", "split"]
    assert inventory.memory().select("weight_bytes", "unknown_tensors").row(0) == (8, 1)
