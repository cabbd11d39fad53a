"""`sw.diff`."""

import sys

import onnx
import pytest

import shardwire as sw
from tests.support.models import array, model, module, node, one_weight, save, sharding, spec, tiled
from tests.support.samples import NAMED


@pytest.fixture
def diff(tmp_path):
    def compare(old, new, columns="tensor change"):
        paths = [save(tmp_path / f"{name}.pb", message) for name, message in (("old", old), ("new", new))]
        return sw.diff(*paths).select(columns.split()).rows()

    return compare


def test_the_encoding_is_no_difference(diff):
    forms = [
        tiled([2, 1, 2], [1, 0, 3, 2], replicate_on_last_tile_dim=True),
        tiled([2, 1, 2], iota=[4], last_tile_dims=[0]),
        type(sharding()).FromString(bytes.fromhex(NAMED)),
    ]
    for form in forms[1:]:
        assert (
            diff(module((array(8, 2), forms[0]), name="a"), module((array(8, 2), form), assignment=[3, 2, 1, 0])) == []
        )
    assert (
        diff(module((array(8), sharding())), module((array(8), tiled([1, 4], replicate_on_last_tile_dim=True)))) == []
    )


def test_each_kind_of_change(diff):
    old = module(*[(array(8), tiled([2]))] * 5, (array(3), sharding()))
    swapped = tiled([2], [1, 0])
    new = module(
        (array(8), tiled([2])),
        (array(16), tiled([2])),
        (array(8, kind="F16"), tiled([2])),
        (array(8), swapped),
        (array(8), None),
    )
    assert diff(old, new, "index change shard_bytes_delta") == [
        (1, "reshaped", 16),
        (2, "retyped", -8),
        (3, "resharded", 0),
        (4, "resharded", None),
        (5, "removed", -12),
    ]
    assert diff(new, old, "change old new")[2:] == [
        ("resharded", "float32[8]: axis 0 in 2 on 1, 0", "float32[8]: axis 0 in 2 on 0, 1"),
        ("resharded", "float32[8]: unannotated", "float32[8]: axis 0 in 2 on 0, 1"),
        ("added", None, "float32[3]: replicated, 2 copies"),
    ]


def test_annotations_that_a_tool_dropped(diff):
    def annotated():
        nodes = [node("Add", "x w", "y", spec("w", [0, 1], [(0, 2)]), spec("x", [0, 1], [(0, [(4, 2)])]))]
        return model(nodes, {"w": [4], "plain": [2]}, inputs={"x": ["n"]})

    stripped = annotated()
    stripped.ClearField("configuration")
    stripped.graph.node[0].ClearField("device_configurations")
    expected = [("c", "w", "resharded"), ("c", "x", "resharded")]
    assert diff(annotated(), stripped, "configuration tensor change") == expected
    assert diff(stripped, annotated(), "configuration tensor change") == expected
    assert diff(stripped, stripped) == []


def test_a_second_placement_is_a_difference(diff):
    two = one_weight([4], [0])
    two.graph.node.append(node("Neg", "w", "z", spec("w", [1])))
    reordered = onnx.ModelProto.FromString(two.SerializeToString())
    reordered.graph.node.reverse()
    assert (diff(one_weight([4], [0]), two), diff(two, reordered)) == ([("w", "resharded")], [])


def test_folders_pair_by_module_in_order(tmp_path):
    def dump(side, number, name, size):
        save(tmp_path / side / f"module_{number:04}.pb", module((array(size), None), name=name))

    for side, sizes in (("old", [2, 4, 6]), ("new", [6, 2, 5])):
        for number, (name, size) in enumerate(zip("ffg" if side == "old" else "gff", sizes, strict=True)):
            dump(side, number, name, size)
        save(tmp_path / side / "sub/m.onnx", one_weight([4], [int(side == "new")]))
    save(tmp_path / "new/extra.onnx", one_weight([4], [0]))
    changes = sw.diff(sw.scan(tmp_path / "old"), tmp_path / "new")
    assert changes.select("module", "change").rows() == [
        ("f", "reshaped"),
        ("sub/m.onnx", "resharded"),
        ("extra.onnx", "added"),
    ]


def test_what_cannot_be_compared(tmp_path):
    good = save(tmp_path / "good.onnx", one_weight([4], [0]))
    (tmp_path / "bad.onnx").write_bytes(b"")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match=r"bad\.onnx.*empty"):
        sw.diff(good, tmp_path / "bad.onnx")
    with pytest.raises(ValueError, match="old side has no"):
        sw.diff(tmp_path / "empty", good)


def test_modules_of_one_name_stay_apart(tmp_path):
    split, whole = (array(8), tiled([2])), (array(8), sharding())
    for side, parameters in (("old", [split]), ("new", [whole, whole])):
        (tmp_path / side).mkdir()
        for name in "ab":
            save(tmp_path / side / f"{name}.pb", module(*parameters))
    changes = sw.diff(tmp_path / "old", tmp_path / "new").filter(role="parameter")
    expected = [(str(tmp_path / f"new/{name}.pb"), change) for name in "ab" for change in ("resharded", "added")]
    assert changes.select("file", "change").rows() == expected


def test_a_model_that_was_not_read_cannot_hide_a_change(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        save(tmp_path / side / "a.pb", module((array(8), tiled([2]))))
        (tmp_path / side / "b.onnxtxt").write_text("<ir_version: 11> g () => () {}")
    assert sw.diff(tmp_path / "old", tmp_path / "new").is_empty()
    (tmp_path / "new/b.onnxtxt").write_text("<ir_version: 11> h () => () {}")
    with pytest.raises(ValueError, match=r"b\.onnxtxt cannot be compared: .*onnx"):
        sw.diff(tmp_path / "old", tmp_path / "new")


def test_modules_pair_in_the_order_that_xla_numbered_them(tmp_path):
    for side, first in (("old", 9999), ("new", 1)):
        (tmp_path / side).mkdir()
        for number, size in enumerate((8, 16), first):
            name = f"module_{number:04}.jit_f.before_optimizations.hlo.pb"
            save(tmp_path / side / name, module((array(size), tiled([2]))))
    assert sw.diff(tmp_path / "old", tmp_path / "new").is_empty()


def test_a_link_counts_like_a_copy(tmp_path):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        save(tmp_path / side / "a.onnx", one_weight([8], [0, 1], [(0, 2)]))
    (tmp_path / "old/b.onnx").symlink_to("a.onnx")
    save(tmp_path / "new/b.onnx", one_weight([8], [1, 0], [(0, 2)]))
    assert sw.diff(tmp_path / "old", tmp_path / "new").select("module", "change").rows() == [("b.onnx", "resharded")]


def test_a_type_or_shape_that_becomes_unknown_is_a_change(diff):
    def changed(change):
        message = one_weight([8], [0, 1], [(0, 2)])
        message.graph.input.append(onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, [8, 4]))
        change(message.graph)
        return message

    old = changed(lambda graph: None)
    assert diff(old, changed(lambda graph: graph.input[-1].type.tensor_type.ClearField("shape"))) == [
        ("extra", "reshaped")
    ]
    assert diff(old, changed(lambda graph: setattr(graph.initializer[0], "data_type", 99)), "change") == [("retyped",)]
