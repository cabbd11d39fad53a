"""The one-message API."""

import copy
import gc
import io
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardedDimProto, ShardingSpecProto, SimpleShardedDimProto
from shardwire.protos.xla import OpSharding, ShapeProto, ShardingType, SplitConfigProto
from tests.support.upb import google
from tests.support.wire import delimited

FIELDS = {"tensor_name": "w", "device": [0, -1], "sharded_dim": [{"axis": 0, "simple_sharding": [{"dim_value": 8}]}]}
DATA = onnx.ShardingSpecProto(**FIELDS).SerializeToString()
Everything = sw.message_type(google("two.Everything"))


def spec():
    return ShardingSpecProto.from_dict(FIELDS)


def test_absent_fields_and_presence():
    dim = ShardedDimProto()
    assert (dim.axis, dim.has("axis"), dim.simple_sharding, dim.encode()) == (0, False, [], b"")
    dim.axis = 0
    dim.simple_sharding.append(SimpleShardedDimProto())
    assert (dim.has("axis"), dim.has("simple_sharding"), dim.encode()) == (True, True, b"\x08\x00\x12\x00")
    dim.axis = None
    dim.clear("simple_sharding")
    assert dim == ShardedDimProto() and ShardedDimProto().simple_sharding == []
    assert OpSharding().tile_shape is None and not SplitConfigProto(dimension=0).has("dimension")


def test_oneof():
    part = SimpleShardedDimProto(dim_value=0)
    assert (part.dim_value, part.dim_param) == (0, None)
    part.dim_param = ""
    assert (part.dim_value, part.dim_param, part.encode()) == (None, "", b"\x12\x00")
    with pytest.raises(ValueError, match="oneof"):
        SimpleShardedDimProto(dim_value=1, dim_param="n")


def test_encoding():
    message, buffer = spec(), bytearray(b"." * (len(DATA) + 3))
    assert (message.encode(), message.encoded_len()) == (DATA, len(DATA))
    assert message.encode_length_delimited() == bytes([len(DATA)]) + DATA
    with pytest.raises(sw.EncodeError) as caught:
        message.encode_into(buffer, 3, length_delimited=True)
    assert (caught.value.required, caught.value.remaining, set(buffer)) == (len(DATA) + 1, len(DATA), {ord(".")})
    assert message.encode_into(buffer, 2) == len(DATA) and buffer == b".." + DATA + b"."
    assert ShardingSpecProto(device=[1, 2]).encode(packed=True) == b"\x12\x02\x01\x02"


def test_length_delimited():
    framed = spec().encode_length_delimited()
    stream = io.BytesIO(framed + b"\x00" + framed[:-1])
    assert ShardingSpecProto.decode_length_delimited(stream) == spec() and stream.tell() == len(framed)
    assert ShardingSpecProto.decode_length_delimited(stream) == ShardingSpecProto()
    with pytest.raises(sw.DecodeError, match=f"declares {len(DATA)} bytes"):
        ShardingSpecProto.decode_length_delimited(stream)
    with pytest.raises(EOFError):
        ShardingSpecProto.decode_length_delimited(stream)
    message = ShardingSpecProto.decode_length_delimited(framed + b"more")
    message.merge_length_delimited(framed)
    assert message.device == [0, -1, 0, -1]
    for bad in (b"", b"\x80", b"\xff" * 11, b"\xff\xff\xff\xff\x07"):
        with pytest.raises(sw.DecodeError):
            ShardingSpecProto.decode_length_delimited(bad)


def test_a_failed_merge_changes_nothing():
    message = spec()
    with pytest.raises(sw.DecodeError) as caught:
        message.merge(b"\x10\x07\x10")
    assert message == spec() and caught.value.offset == 2


def test_merging_keeps_the_objects_that_users_hold():
    message = OpSharding(tile_shape=ShapeProto(dimensions=[1]), type=3)
    dimensions = message.tile_shape.dimensions
    message.merge(b"\x08\x00" + delimited(2, b"\x18\x02"))
    assert (dimensions, message.type) == ([1, 2], 0)
    message.merge_from(message)
    assert dimensions == [1, 2, 1, 2]


def test_copies_are_deep():
    original, other = spec(), ShardingSpecProto(tensor_name="other")
    target = ShardingSpecProto(device=[9])
    target.copy_from(original)
    for clone in (original.copy(), copy.deepcopy(original), pickle.loads(pickle.dumps(original)), target):
        assert clone == original
        clone.sharded_dim[0].simple_sharding[0].dim_value = 1
    original.copy_from(original)
    original.swap(other)
    assert (other, original.tensor_name) == (spec(), "other")
    other.clear()
    assert other == ShardingSpecProto()
    with pytest.raises(TypeError, match="another onnx"):
        other.merge_from(OpSharding())


def test_equality_counts_presence_and_unknown_fields():
    assert ShardedDimProto(axis=0) != ShardedDimProto() != ShardedDimProto.decode(b"\x78\x01")
    assert SplitConfigProto(dimension=0) == SplitConfigProto()
    floats = Everything(many_float=[0.1, float("nan")], one_float=0.1)
    assert Everything.decode(floats.encode()) == floats
    assert ShardedDimProto.decode(b"\x78\x01").to_dict() == {"_unknown": b"\x78\x01"}


def test_names_and_repr():
    assert (ShardingSpecProto.type_name, ShardingSpecProto.field_numbers["device"]) == ("onnx.ShardingSpecProto", 2)
    assert eval(repr(spec())) == spec()
    assert spec().to_dict() == FIELDS


def test_proto2_text_that_is_not_utf8_reads_as_bytes():
    message = ShardingSpecProto.decode(b"\x0a\x01\xff")
    assert (message.tensor_name, message.encode()) == (b"\xff", b"\x0a\x01\xff")


def test_numpy_values_and_enums_are_taken():
    message = OpSharding(type=ShardingType.OTHER, tile_assignment_devices=np.arange(2), is_shard_group=np.True_)
    message.last_tile_dims += [ShardingType.MANUAL, np.int8(0)]
    expected = google(OpSharding)(type=3, tile_assignment_devices=[0, 1], is_shard_group=True, last_tile_dims=[4, 0])
    assert message.encode() == expected.SerializeToString()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("one_int32", 2**31, ValueError),
        ("one_uint64", -1, ValueError),
        ("one_int64", 1.0, TypeError),
        ("one_int64", "1", TypeError),
        ("one_float", 1e39, ValueError),
        ("one_bool", 1, TypeError),
        ("one_string", 1, TypeError),
        ("one_string", "\ud800", ValueError),
        ("one_bytes", "text", TypeError),
        ("colour", 9, ValueError),
        ("child", SplitConfigProto(), TypeError),
        ("many_string", "text", TypeError),
        ("many_int32", [2**31], ValueError),
        ("many_uint32", [2**32], ValueError),
        ("many_uint64", [2**64], ValueError),
        ("many_int64", [2**63], ValueError),
        ("many_int64", [None], TypeError),
        ("many_float", [1e39], ValueError),
        ("many_bytes", [1], TypeError),
        ("colours", [9], ValueError),
        ("children", [None], TypeError),
        ("by_text", {1: 1}, TypeError),
        ("by_number", {1: None}, TypeError),
    ],
)
def test_bad_values_name_the_field(name, value, error):
    with pytest.raises(error, match=name):
        Everything(**{name: value}).encode()


def test_a_misspelt_field_is_an_error():
    with pytest.raises(TypeError, match="did you mean 'device'"):
        ShardingSpecProto(devices=[1])
    with pytest.raises(AttributeError, match="did you mean 'device'"):
        spec().devices = [1]
    with pytest.raises(TypeError, match="from bytes"):
        ShardingSpecProto.decode(None)


def test_a_message_that_holds_itself():
    message = OpSharding()
    message.tuple_shardings += [message] * 50
    with pytest.raises(sw.EncodeError, match="holds itself"):
        message.encode()


def test_required_fields():
    message = sw.message_type(google("two.Strict")).decode(b"\x08\x01\x12\x00")
    assert not message.is_initialized()
    with pytest.raises(sw.EncodeError, match=r"parts\.id"):
        message.encode()
    message.parts[0].id = 0
    assert message.is_initialized() and message.encode() == b"\x08\x01\x12\x02\x08\x00"


def test_fields_named_like_methods():
    cls = sw.message_type(google("three.Awkward"))
    message = cls(encode="x", copy=[1], self=2)
    assert (message.encode, message.type_name, cls.type_name) == ("x", "", "three.Awkward")
    assert cls.encode(cls.copy(message)) == google("three.Awkward")(encode="x", copy=[1], self=2).SerializeToString()


def test_types_from_descriptors_pickle_into_another_process():
    message = Everything(by_number={3: Everything(one_string="x")})
    assert pickle.loads(pickle.dumps(message)) == message
    program = "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer).encode())"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(message), capture_output=True, check=True)
    assert done.stdout == message.encode()


def test_kernels_leak_no_objects():
    payload = Everything(by_number={3: Everything(many_string=["é" * 9])}, many_bool=[True], one_double=2.5).encode()

    def blocks_after(rounds):
        for _ in range(rounds):
            sw.Batch.from_messages([Everything.decode(payload)]).to_messages()[0].encode()
        gc.collect()
        return sys.getallocatedblocks()

    assert -blocks_after(200) + blocks_after(1000) < 200 and gc.isenabled()
