"""JSON, the text format, oneofs and Google's classes."""

import random

import onnx
import pytest
from google.protobuf import json_format, text_format

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto, SimpleShardedDimProto
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.protos.xla import OpSharding, ShapeProto
from tests.support import shop, wire
from tests.support.upb import needs_corpus, official

Order, Theirs = shop.order_types()


def assert_alike(kind, theirs):
    ours = kind.from_protobuf(theirs)
    assert ours.to_protobuf(type(theirs)) == theirs
    assert json_format.Parse(ours.to_json(), type(theirs)()) == theirs
    assert ours.to_text() == text_format.MessageToString(theirs)
    assert kind.from_json(json_format.MessageToJson(theirs)) == ours == kind.from_text(str(theirs))


@pytest.mark.parametrize("seed", range(10))
def test_a_loaded_type(seed):
    theirs = shop.random_order(random.Random(seed))
    assert_alike(Order, theirs)
    assert Order.from_protobuf(theirs).to_protobuf() == theirs


@needs_corpus
@pytest.mark.parametrize("kind", [NodeDeviceConfigurationProto, OpSharding, ShapeProto, XlaAutoClusteringSummary])
def test_a_built_in_type_reads_as_its_producers(kind):
    cls, rng = official(kind.type_name), random.Random(0)
    for _ in range(30):
        theirs = cls.FromString(wire.message(rng, cls.DESCRIPTOR, odd=0))
        theirs.DiscardUnknownFields()
        ours = kind.from_protobuf(theirs)
        assert ours.to_json() == json_format.MessageToJson(theirs) and ours.to_text() == text_format.MessageToString(
            theirs
        )


def test_built_in_types():
    theirs = onnx.ShardingSpecProto(tensor_name="é", device=[-1], sharded_dim=[{"axis": 0}])
    assert_alike(ShardingSpecProto, theirs)
    assert ShardingSpecProto.from_protobuf(theirs).to_protobuf() == theirs
    assert OpSharding(type=3).to_json(indent=None) == '{"type": "OTHER"}'
    assert OpSharding.from_text("\ufefftype: MANUAL\r\n").type == 4 == OpSharding.from_json(b'{"type": 4}').type
    assert OpSharding(iota_reshape_dims=[2]).to_protobuf().SerializeToString() == b"\x4a\x01\x02"


def test_which_oneof():
    assert [Order(**fields).which_oneof("payer") for fields in ({}, {"account": 0}, {"name": ""})] == [
        None,
        "account",
        "name",
    ]
    assert Order(hoped=0).which_oneof("_hoped") == Theirs(hoped=0).WhichOneof("_hoped")
    assert SimpleShardedDimProto(dim_value=0).which_oneof("dim") == "dim_value"
    with pytest.raises(ValueError, match="no oneof 'name'; it has payer"):
        Order().which_oneof("name")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Order.from_json('{"stat": 1}'), ValueError, "stat"),
        (lambda: Order.from_json("[" * 100_000), ValueError, "shop.Order"),
        (lambda: Order.from_text("state: NOPE"), ValueError, "NOPE"),
        (lambda: Order.from_protobuf(onnx.NodeProto()), TypeError, "shop.Order, not onnx.NodeProto"),
        (lambda: Order().to_protobuf(onnx.NodeProto), TypeError, "not onnx.NodeProto"),
        (lambda: Order.from_dict({"placed": {"seconds": 2**50}}).to_json(), ValueError, "placed"),
        (lambda: sw.decode(Order, [b""], ["id"])[0].to_json(), sw.EncodeError, "only some fields"),
    ],
)
def test_what_cannot_cross(call, error, words):
    with pytest.raises(error, match=words):
        call()
