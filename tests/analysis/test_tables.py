"""The tables of `scan`, on small models whose answers can be worked out."""

import json
import random
import tracemalloc

import onnx
import polars as pl
import pytest
from onnx import TensorProto, helper

import shardwire as sw
from tests.support.files import TABLES
from tests.support.models import array, graph, model, module, node, one_weight, save, sharding, spec, tiled, tuple_of
from tests.support.samples import NAMED
from tests.support.shardings import random_spec
from tests.support.upb import DATA, EXAMPLES


def rows(table, columns):
    return table.select(columns.split()).rows()


def parameters(inventory):
    return inventory.tensors().filter(role="parameter")


def test_the_columns_do_not_depend_on_what_was_read(tmp_path):
    empty, full = sw.scan(tmp_path), sw.scan(EXAMPLES)
    for name in [*TABLES, "shards"]:
        assert getattr(empty, name)().schema == getattr(full, name)().schema
        assert getattr(empty, name)().is_empty() and getattr(empty, name)().columns[0] == "file"
    assert full.tensors()["tensor_id"].is_unique().all()


def test_onnx_roles_and_placements(scanned):
    nodes = [
        node(
            "MatMul", "x w", "h", spec("w", [-1, -2], [(-1, 2)], {-1: [0, 1], -2: [2, 3]}), spec("h", [3]), name="first"
        ),
        node("Add", "h b", "y", spec("b", [0, 1]), spec("h", [-1], groups={-1: [0, 1, 2]})),
    ]
    shapes = {"inputs": {"w": [8, 6], "x": ["batch", 8]}, "outputs": {"y": ["batch", 6]}}
    annotated = model(nodes, {"w": [8, 6], "b": [6], "idle": [5]}, devices=5, **shapes)
    inventory = scanned(annotated, dims={"batch": 2})
    assert rows(
        inventory.tensors(), "node tensor role index shape shard_shape placement copies global_bytes shard_bytes"
    ) == [
        ("first", "w", "weight", None, [8, 6], [8, 3], "split", 2, 192, 96),
        ("Add#1", "b", "weight", None, [6], [6], "replicated", 2, 24, 24),
        (None, "idle", "weight", None, [5], None, "unannotated", None, 20, None),
        (None, "x", "parameter", 0, [2, 8], None, "unannotated", None, 64, None),
        (None, "y", "output", 0, [2, 6], None, "unannotated", None, 48, None),
        ("first", "h", "activation", None, None, None, "single", 1, None, None),
        ("Add#1", "h", "activation", None, None, None, "replicated", 3, None, None),
    ]
    assert inventory.memory().drop("host_bytes", "file").rows() == [
        ("c", d, held, 84, 0) for d, held in enumerate([120, 120, 96, 96, 0])
    ]
    assert rows(inventory.replicated(), "tensor redundant_bytes") == [("w", 192), ("b", 24)]
    unbound = scanned(annotated)
    assert rows(parameters(unbound), "shape global_bytes") == [([None, 8], None)]
    assert rows(unbound.memory(), "unannotated_bytes unknown_tensors")[0] == (20, 1)


def test_configurations_are_kept_apart(scanned):
    both = one_weight([8], [0, 1], [(0, 2)], devices=2)
    both.configuration.add(name="other", num_devices=1)
    assert rows(scanned(both).memory(), "configuration device weight_bytes unannotated_bytes") == [
        ("c", 0, 16, 0),
        ("c", 1, 16, 0),
        ("other", 0, 0, 32),
    ]
    plain = helper.make_model(graph([], {"w": [8]}))
    assert scanned(plain).memory().drop("host_bytes", "file").rows() == [(None, None, 0, 32, 0)]


def test_a_weight_counts_once_for_each_distinct_piece(scanned):
    halves, again = spec("w", [0, 1], [(0, 2)]), spec("w", [-1, 1], [(-2, [(4, 2)]), (1, 1)], {-1: [0]})
    nodes = [node("Neg", "w", f"y{i}", each) for i, each in enumerate([halves, halves, again])]
    inventory = scanned(model(nodes, {"w": [4, 2]}))
    assert (len(inventory.tensors()), inventory.memory()["weight_bytes"].to_list()) == (1, [16, 16, 0, 0])
    nodes += [node("Neg", "w", "a", spec("w", [0, 2], [(0, 2)])), node("Neg", "w", "b", spec("w", [1, 3], [(1, 2)]))]
    assert scanned(model(nodes, {"w": [4, 2]})).memory()["weight_bytes"].to_list() == [16, 32, 16, 16]


def test_memory_and_reshards_against_the_definition(scanned):
    rng, nodes, weights, values = random.Random(1), [], {}, {}
    held_bytes, redundant, moved = [0] * 6, {}, {}
    for number in range(150):
        name, shape = f"t{number}", [rng.choice([1, 4, 5, 6, 12]) for _ in range(rng.randint(0, 3))]
        (first, before), (second, after) = (random_spec(rng, shape, 6, name) for _ in range(2))
        if number % 2:
            weights[name] = shape
            nodes.append(node("Neg", name, f"y{number}", first))
            for device, pieces in before.items():
                held_bytes[device] += 4 * sum(map(len, pieces))
            whole = set().union(*(piece for pieces in before.values() for piece in pieces))
            redundant[name] = 4 * (sum(len(piece) for pieces in before.values() for piece in pieces) - len(whole))
        else:
            values[name] = shape
            nodes += [node("Constant", "", name, first), node("Neg", name, f"y{number}", second)]
            moved[name] = 4 * sum(
                len(set().union(*pieces).difference(*before.get(device, []))) for device, pieces in after.items()
            )
    inventory = scanned(model(nodes, weights, devices=6, values=values))
    assert inventory.memory()["weight_bytes"].to_list() == held_bytes
    assert {name: size for name, size in rows(inventory.replicated(), "tensor redundant_bytes") if size} == {
        k: v for k, v in redundant.items() if v
    }
    assert {name: size for name, size in rows(inventory.reshards(), "tensor moved_bytes") if size} == {
        k: v for k, v in moved.items() if v
    }
    stored = inventory.shards(inventory.tensors().filter(role="weight"))
    assert (
        stored.group_by("device").agg(pl.col("piece_bytes").sum()).sort("device")["piece_bytes"].to_list() == held_bytes
    )


def test_names_resolve_through_subgraphs_and_stay_within_functions(scanned):
    inner = graph([node("Add", "outer own", "z", spec("outer", [0, 1], [(0, 2)]), spec("own", [2]))], {"own": [3]})
    sibling = graph([node("Neg", "own", "z", spec("own", [3]))], {"own": [5]})
    annotated = model([node("If", "flag", "y", then_branch=inner, else_branch=sibling)], {"outer": [8]})
    body = [node("Neg", "outer", "r", spec("outer", [1]))]
    annotated.functions.append(helper.make_function("local", "F", ["outer"], ["r"], body, []))
    annotated.training_info.add(algorithm=graph([node("Neg", "outer", "t", spec("outer", [0, 1], [(0, 2)]))]))
    inventory = scanned(annotated)
    assert sorted(rows(inventory.tensors(), "tensor role shape"), key=repr) == [
        ("outer", "activation", None),
        ("outer", "weight", [8]),
        ("own", "weight", [3]),
        ("own", "weight", [5]),
    ]
    assert inventory.memory()["weight_bytes"].to_list() == [16, 16, 12, 20]


def test_sizes_that_only_the_spec_gives(scanned):
    nodes = [node("Neg", "x", "y", spec("x", [0, 1], [(0, [("n", 2)]), (1, [(6, 1)])]))]
    inventory = scanned(model(nodes, inputs={"x": [None, "m"]}), dims={"n": 4})
    assert rows(inventory.tensors(), "shape shard_bytes") == [([4, 6], 48)]


def test_sparse_weights_count_at_their_dense_size(scanned):
    annotated = model([node("Neg", "w", "y", spec("w", [0, 1], [(0, 2)]))])
    annotated.graph.sparse_initializer.add(values=TensorProto(name="w", data_type=1, dims=[2]), dims=[10, 10])
    assert rows(scanned(annotated).tensors(), "role shard_bytes") == [("weight", 200)]


@pytest.mark.parametrize(
    ("dtype", "name", "size"), [(22, "int4", 3), (25, "uint2", 2), (8, "object", None), (99, None, None)]
)
def test_onnx_widths(scanned, dtype, name, size):
    assert rows(scanned(one_weight([5], [0], dtype=dtype)).tensors(), "dtype global_bytes") == [(name, size)]


def test_onnx_type_names_are_numpys(scanned):
    for number in helper.get_all_tensor_dtypes():
        assert (
            scanned(one_weight([5], [0], dtype=number)).tensors()["dtype"][0]
            == helper.tensor_dtype_to_np_dtype(number).name
        )


def test_xla_widths(scanned):
    shapes = [
        array(5, kind="S4"),
        array(5, kind="S4", element_size_in_bits=4),
        array(5, kind="PRED"),
        array(kind="TOKEN"),
    ]
    assert parameters(scanned(module(*[(shape, None) for shape in shapes])))["global_bytes"].to_list() == [5, 3, 5, 0]


def test_byte_counts_never_wrap(scanned):
    shapes = [array(2**61), array(2**61 - 1), array(2**40, 2**40), array(2**62, 2**62, 0), array(2**61, 2)]
    inventory = scanned(module(*[(shape, sharding()) for shape in shapes[:-1]], (shapes[-1], tiled([2, 2]))))
    assert rows(parameters(inventory), "global_bytes shard_bytes") == [
        (None, None),
        (2**63 - 4,) * 2,
        (None, None),
        (0, 0),
        (None, 2**62),
    ]
    assert rows(inventory.memory(), "weight_bytes unknown_tensors") == [(None, 2)] * 4


def test_xla_placements(scanned):
    annotations = [
        None,
        sharding(),
        type(sharding()).FromString(bytes.fromhex(NAMED)),
        sharding(type=1, tile_assignment_devices=[2]),
        sharding(type=4),
        sharding(type=5),
        tiled([2, 1, 2], last_tile_dims=[6]),
        tiled([2, 2], iota=[16]),
    ]
    inventory = scanned(module(*[(array(8, 2), each) for each in annotations], assignment=[3, 1, 2, 0]))
    assert rows(parameters(inventory), "placement copies shard_shape") == [
        ("unannotated", None, None),
        ("replicated", 4, [8, 2]),
        ("split", 2, [4, 2]),
        ("single", 1, [8, 2]),
        ("manual", 1, [8, 2]),
        ("unannotated", None, None),
        ("unreduced", 1, [4, 2]),
        ("invalid", None, None),
    ]
    assert rows(inventory.shards(parameters(inventory)[2]), "partition device start") == [
        (0, 3, [0, 0]),
        (1, 1, [0, 0]),
        (2, 2, [4, 0]),
        (3, 0, [4, 0]),
    ]
    assert inventory.memory().drop("host_bytes", "file", "configuration").rows() == [
        (d, 192 + 64 * (d == 2), 128, 1) for d in range(4)
    ]
    assert inventory.placement(parameters(inventory)[2]) == sw.place("{mesh['x'=2,'y'=2], [{'x'}, {}]}", (8, 2))


def test_a_partitioned_module_is_not_divided_again(scanned):
    halves = tiled([2, 1])
    for on_instruction in (halves, None):
        inventory = scanned(
            module((array(4, 16), on_instruction), spmd_parameters_shardings=[halves], spmd_output_sharding=sharding())
        )
        assert rows(inventory.files(), "phase num_devices") == [("partitioned", 2)]
        assert rows(inventory.tensors(), "shape shard_bytes placement") == [
            ([8, 16], 256, "split"),
            ([], 4, "replicated"),
        ]


def test_tuples_give_a_row_for_each_leaf(scanned):
    shape = tuple_of(array(4), tuple_of(array(6), array(kind="TOKEN")), array(8))
    elements = [tiled([2]), sharding(), sharding(), sharding(type=1, tile_assignment_devices=[1])]
    inventory = scanned(module((shape, sharding(type=2, tuple_shardings=elements))))
    assert rows(parameters(inventory), "tensor index shard_bytes") == [
        ("p0{0}", 0, 8),
        ("p0{1}", 0, 24),
        ("p0{2}", 0, 0),
        ("p0{3}", 0, 32),
    ]


def test_replicas_multiply_the_devices(scanned):
    inventory = scanned(module((array(8), tiled([2])), assignment=[[0, 2], [1, 3]]))
    assert (inventory.files()["num_devices"][0], rows(inventory.replicated(), "copies redundant_bytes")) == (
        4,
        [(2, 32)],
    )
    assert rows(inventory.shards(), "partition device") == [(0, 0), (0, 2), (1, 1), (1, 3)]
    assert inventory.memory()["weight_bytes"].to_list() == [16] * 4


def test_many_tensors_on_many_devices_need_little_memory(tmp_path):
    grids = [tiled([128, 128], order=[1, 0]), tiled([16384, 1])]
    shapes = [array(16384 * (1 + number % 7), 127 + number) for number in range(10_000)]
    path = save(tmp_path, module(*[(shape, grids[number % 2]) for number, shape in enumerate(shapes)]))
    sw.scan(EXAMPLES).memory()
    tracemalloc.start()
    inventory = sw.scan(path)
    memory, count = inventory.memory(), len(inventory.tensors())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, len(memory)) == (10_001, 16384) and peak < 250e6
    assert memory["weight_bytes"].sum() == sum(4 * shape.dimensions[0] * shape.dimensions[1] for shape in shapes)


def test_split_layouts_equal_xla():
    table = sw.scan(EXAMPLES / "xla/split_layouts.hlo_module.pb").splits()
    cases = json.loads((DATA / "split_configs.json").read_text())
    assert len(cases) == 24
    for case in cases:
        found = table.filter(node=case["instruction"])
        assert rows(found, "dimension split_indices") == [
            (each["dimension"], each["split_indices"]) for each in case["split_configs"]
        ]
        largest = dict(enumerate(case["dimensions"])) | {axis: max(sizes) for axis, sizes in rows(found, "axis sizes")}
        assert list(largest.values()) == case["max_split_size"]
        assert all(sum(sizes) == case["dimensions"][axis] for axis, sizes in rows(found, "axis sizes"))


def test_asynchronous_collectives_count_once(scanned):
    groups = [{"replica_ids": [0, 1]}, {"replica_ids": [2, 3]}]
    word = array(kind="U32")
    others = [
        {"opcode": "all-gather-start", "shape": tuple_of(array(4), array(8)), "replica_groups": groups},
        {"opcode": "all-gather-done", "shape": array(8)},
        {"opcode": "all-reduce-start", "channel_id": 1, "shape": tuple_of(array(4), array(8))},
        {"opcode": "all-reduce-done", "shape": tuple_of(array(4), array(8))},
        {"opcode": "collective-permute-start", "shape": tuple_of(array(3), array(3), word, word)},
        {"opcode": "async-start", "shape": tuple_of(tuple_of(array(8)), array(2))},
        {"opcode": "reduce-scatter", "shape": array(2), "iota_collective_device_list": {"num_devices_per_group": 4}},
    ]
    assert rows(
        scanned(module(others=others, assignment=[0, 1, 2, 3])).collectives(), "opcode group_size result_bytes"
    ) == [
        ("all-gather-start", 2, 32),
        ("all-reduce-start", 4, 48),
        ("collective-permute-start", None, 12),
        ("reduce-scatter", 4, 8),
    ]


def test_stages_and_reshards(scanned):
    rows_split, columns_split = spec("h", [0, 1], [(0, 2)]), spec("h", [0, 1], [(1, 2)])
    nodes = [
        node("MatMul", "a a", "h", rows_split, name="make", stage=0),
        node("Mul", "h a", "same", rows_split, stage=0),
        node("Mul", "h b", "other", columns_split, name="use", stage=1),
        node("Neg", "b", "unstaged"),
    ]
    inventory = scanned(model(nodes, {"a": [4, 4], "b": [4]}, values={"h": [4, 4]}))
    assert inventory.stages().drop("file").rows() == [("c", 0, 2, 64), ("c", 1, 1, 16), ("c", None, 1, 16)]
    assert inventory.reshards().drop("file").rows() == [("c", "h", "make", "use", 32)]


def test_names_that_are_not_utf8_stay_distinct(tmp_path):
    data = model([], {"a??": [1], "a?!": [1], "a\\xff?": [1]}).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(b"a??", b"a\xff?").replace(b"a?!", b"a\xfe?"))
    assert sw.scan(tmp_path).tensors()["tensor"].to_list() == ["a\\xff?", "a\\xfe?", "a\\\\xff?"]


def test_a_model_from_a_proto3_producer(scanned):
    annotated = one_weight([4, 4], [0, 1], [(None, 2)])
    data = sw.encode(sw.decode(onnx.ModelProto, [annotated.SerializeToString()]), packed=True)[0]
    inventory = scanned(type("Packed", (), {"SerializeToString": lambda self: data})())
    assert rows(inventory.tensors(), "shard_shape") == [([2, 4],)]
    assert rows(inventory.findings(), "rule severity") == [("axis-missing", "note")]


def test_an_inventory_shows_itself_as_text(tmp_path):
    inventory = sw.scan(save(tmp_path / "<script>\x1b.onnx", one_weight([4], [0])))
    assert "1 ok" in repr(inventory) and "\x1b" not in repr(inventory)
    assert "&lt;script&gt;" in inventory._repr_html_() and "<script>" not in inventory._repr_html_()


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_the_devices_in_a_summary_do_not_depend_on_other_files(tmp_path, has_neighbour):
    declared_twice, two_configurations = (one_weight([8], [0, 1, 2, 3], [(0, 4)]) for _ in range(2))
    declared_twice.configuration.add(name="c", num_devices=8)  # The first counts.
    two_configurations.configuration.add(name="other", num_devices=2)
    save(tmp_path / "a.onnx", declared_twice)
    if has_neighbour:
        save(tmp_path / "b.onnx", two_configurations)
    assert sw.scan(tmp_path).summary()["num_devices"].to_list() == ([4, 4, 2] if has_neighbour else [4])
