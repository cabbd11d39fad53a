"""`rewrite`, against loops over Google's messages."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import shardwire as sw
from shardwire.batch.streams import open_stream
from shardwire.protos.onnx import DeviceConfigurationProto, NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.xla import OpSharding, ShapeProto
from tests.support.models import array, graph, model, module, node, one_weight, spec, tiled
from tests.support.processes import in_own_process, status_bytes
from tests.support.upb import CORPUS, EXAMPLES, needs_corpus, official
from tests.support.wire import delimited, tag, varint

pytestmark = pytest.mark.usefixtures("in_empty_folder")
CONTROL_FLOW = EXAMPLES / "onnx/control_flow.onnx"
MODELS = [*EXAMPLES.glob("onnx/*.onnx"), *sorted(CORPUS.glob("onnx/*.onnx"))]
MAPPING = {0: 1000, 1: 0, 3: 2**40}


def within(message, name):
    """Every message of a type, in order of field number."""
    if message.DESCRIPTOR.full_name == name:
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for item in value if field.is_repeated else [value]:
                yield from within(item, name)


def remapped(source, target="out.onnx", kind=ShardingSpecProto):
    sw.rewrite(source, target, sw.remap_devices(sw.extract(kind, source)[0], MAPPING))
    return Path(target).read_bytes()


def remapped_by_onnx(data):
    expected = onnx.ModelProto.FromString(data)
    for each in within(expected, "onnx.ShardingSpecProto"):
        keys = {group.key for group in each.index_to_device_group_map}
        each.device[:] = [device if device in keys else MAPPING.get(device, device) for device in each.device]
        for group in each.index_to_device_group_map:
            group.value[:] = [MAPPING.get(device, device) for device in group.value]
    return expected


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_onnx(path):
    data = path.read_bytes()
    for kind in (ShardingSpecProto, NodeDeviceConfigurationProto, DeviceConfigurationProto, onnx.ShardingSpecProto):
        sw.rewrite(path, "same.onnx", sw.extract(kind, path)[0])
        assert Path("same.onnx").read_bytes() == data
    expected = remapped_by_onnx(data)
    assert onnx.ModelProto.FromString(remapped(path)) == expected
    assert onnx.ModelProto.FromString(remapped(path, kind=NodeDeviceConfigurationProto)) == expected
    if onnx.ModelProto.FromString(data).SerializeToString() == data:
        assert remapped(path) == expected.SerializeToString()


@needs_corpus
def test_every_hlo_proto_stays_the_same():
    paths = [path for path in CORPUS.rglob("*") if any(part in path.name for part in (".hlo.pb", "hlo_module.pb"))]
    assert len(paths) > 50
    for path in paths:
        plain = "same.pb"
        sw.rewrite(path, plain, sw.extract(OpSharding, path)[0])
        with open_stream(path) as (file, _):
            assert Path(plain).read_bytes() == file.read(), path


@needs_corpus
@pytest.mark.parametrize(("kind", "field"), [(OpSharding, "shard_group_id"), (ShapeProto, "element_type")])
def test_each_row_of_hlo_goes_where_it_came_from(kind, field):
    path = EXAMPLES / "xla/transformer/module_0000.jit_train_step.before_optimizations.hlo.pb"
    found, cls = sw.extract(kind, path)[0], official("xla.HloProto")
    sw.rewrite(path, "out.hlo.pb", found.replace({field: 100 * np.arange(len(found))}))
    expected = cls.FromString(path.read_bytes())
    for row, each in enumerate(within(expected, kind.type_name)):
        setattr(each, field, 100 * row)
    assert cls.FromString(Path("out.hlo.pb").read_bytes()) == expected


def test_odd_bytes_are_kept():
    """Fields out of order, a long length, an unknown group, a packed list, and a graph in two parts."""
    plain, packed = spec("a", [0]).SerializeToString(), delimited(1, b"b") + delimited(2, b"\x07\x08")

    def parts(first):
        def one_node(one_spec):
            return delimited(1, delimited(4, b"Relu") + delimited(10, delimited(2, one_spec)))

        last = one_node(packed)
        function = delimited(25, delimited(7, delimited(10, delimited(2, packed))))
        group = tag(99, 3) + delimited(7, b"?") + tag(99, 4)
        return b"\x08\x0b" + function + delimited(7, one_node(first)) + group + tag(7, 2) + varint(len(last), 2) + last

    Path("m.onnx").write_bytes(parts(plain))
    assert remapped("m.onnx") == parts(spec("a", [1000]).SerializeToString())


def test_a_sharding_in_two_parts_becomes_one():
    instruction = (
        delimited(1, b"p") + delimited(2, b"parameter") + delimited(40, b"\x08\x01") + delimited(40, b"\x22\x01\x03")
    )
    Path("m.pb").write_bytes(delimited(1, b"m") + delimited(3, delimited(1, b"main") + delimited(2, instruction)))
    sw.rewrite("m.pb", "m.pb", sw.Batch.from_messages([OpSharding(type=4)]))
    assert sw.extract(OpSharding, "m.pb")[0].to_messages() == [OpSharding(type=4)]


def test_rows_may_grow_past_a_window_and_shrink_to_nothing():
    specs = sw.extract(ShardingSpecProto, CONTROL_FLOW)[0]
    new = [ShardingSpecProto(tensor_name="x" * (row % 3 * 2_500_000) or None) for row in range(len(specs))]
    sw.rewrite(CONTROL_FLOW, "big.onnx", sw.Batch.from_messages(new))
    found = within(onnx.load("big.onnx"), "onnx.ShardingSpecProto")
    assert [each.SerializeToString() for each in found] == [each.encode() for each in new]
    sw.rewrite("big.onnx", "big.onnx", specs)
    assert Path("big.onnx").read_bytes() == CONTROL_FLOW.read_bytes()


def test_compressed_files():
    Path("m.onnx.gz").write_bytes(gzip.compress(CONTROL_FLOW.read_bytes()))
    assert gzip.decompress(remapped("m.onnx.gz", "m.onnx.gz")) == remapped(CONTROL_FLOW)


def test_a_failure_leaves_the_target():
    specs = sw.extract(ShardingSpecProto, CONTROL_FLOW)[0]
    shutil.copy(CONTROL_FLOW, "m.onnx")
    Path("cut.onnx").write_bytes(CONTROL_FLOW.read_bytes()[:-9])
    Path("m.txtpb").write_text(str(onnx.load(CONTROL_FLOW)))
    Path("hlo.pb").write_bytes(module((array(8), tiled([2]))).SerializeToString())
    before = sorted(os.listdir())
    for source, batch, words in [
        ("m.onnx", specs[1:], "m.onnx holds 18 of onnx.ShardingSpecProto, but the batch has 17 rows"),
        ("hlo.pb", specs, "holds 0 of"),
        ("m.onnx", sw.decode(ShardingSpecProto, sw.encode(specs), ["device"]), "only some fields"),
        ("m.onnx", sw.decode(ShardingSpecProto, [None] * 18, on_error="mask"), "row 0 is bad"),
        ("cut.onnx", specs, "cut.onnx: a field declares"),
        ("m.txtpb", specs, "binary"),
        (".", specs, "one model file"),
    ]:
        with pytest.raises(ValueError, match=words):
            sw.rewrite(source, "m.onnx", batch)
    assert Path("m.onnx").read_bytes() == CONTROL_FLOW.read_bytes() and sorted(os.listdir()) == before


def test_scopes_tell_nodes_of_one_name_apart():
    def inner():
        return graph([node("Relu", "x", "y", spec("x", [0]), name="n")])

    branches = [node("If", "c", "y", name="if", else_branch=inner(), then_branch=inner()) for _ in range(2)]
    built = model([*inner().node, *branches, node("Many", "", "", bodies=[inner(), inner()])])
    built.functions.extend(
        helper.make_function("d", "f", [], [], inner().node, [], overload=each) for each in ("", "v2")
    )
    built.training_info.add(algorithm=inner())
    onnx.save(built, "m.onnx")
    where = sw.extract(ShardingSpecProto, "m.onnx")[1]
    assert set(where["node"]) == {"n"} and where["scope"].to_list() == [
        "graph",
        *(f"graph/if#{place}/{side}_branch" for place in (1, 2) for side in ("else", "then")),
        "graph/Many#3/bodies[0]",
        "graph/Many#3/bodies[1]",
        "training_info[0]/algorithm",
        "functions/d::f",
        "functions/d::f:v2",
    ]


@in_own_process
def test_weights_are_streamed():
    small = one_weight([8], [0, 1], [(0, 2)]).SerializeToString()
    Path("small.onnx").write_bytes(small)
    with open("large.onnx", "wb") as file:
        file.write(small)
        for size in [10**8] * 10:
            tensor = b"\x10\x01" + tag(9, 2) + varint(size)
            initializer = tag(5, 2) + varint(len(tensor) + size) + tensor
            file.write(tag(7, 2) + varint(len(initializer) + size) + initializer)
            file.seek(size, os.SEEK_CUR)
        file.truncate()
    changed = remapped("small.onnx")
    peak = status_bytes("VmHWM")
    sw.rewrite("large.onnx", "out.onnx", sw.remap_devices(sw.extract(ShardingSpecProto, "large.onnx")[0], MAPPING))
    assert status_bytes("VmHWM") - peak < 50e6
    assert os.path.getsize("out.onnx") - os.path.getsize("large.onnx") == len(changed) - len(small)
    os.remove("out.onnx")
