"""`sw.decode`: its inputs, options and errors."""

import array
import pickle

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.tensorflow import Cluster
from shardwire.protos.xla import OpSharding, SplitConfigProto
from tests.support.upb import assert_agrees, google
from tests.support.wire import delimited, tag, varint

LISTS = [[1, 2], [], [300, -1], [7]]
PAYLOADS = [onnx.ShardingSpecProto(device=devices).SerializeToString() for devices in LISTS]
BAD = b"\x10"


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        lambda rows: [bytearray(row) for row in rows],
        lambda rows: [memoryview(row) for row in rows],
        lambda rows: [memoryview(bytes(np.repeat(np.frombuffer(row, np.uint8), 2)))[::2] for row in rows],
        lambda rows: [array.array("B", row) for row in rows],
        lambda rows: [np.frombuffer(row, np.uint8) for row in rows],
        lambda rows: np.array(rows, object),
        pa.array,
        lambda rows: pa.array([b"junk", *rows, None], pa.large_binary())[1:-1],
        lambda rows: pa.chunked_array([rows[:1], [], rows[1:]], pa.binary()),
        lambda rows: pa.array(rows, pa.binary_view()),
        lambda rows: pa.array(rows).dictionary_encode(),
        pl.Series,
        pd.Series,
        lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.binary())),
        lambda rows: sw.Payloads(b"".join(rows), np.cumsum([0, *map(len, rows)])),
    ],
)
def test_every_kind_of_payloads(convert):
    assert sw.decode(ShardingSpecProto, convert(PAYLOADS))["device"].to_list() == LISTS


@pytest.mark.parametrize(
    "empty", [[], pa.array([], pa.binary()), pl.Series([], dtype=pl.Binary), sw.Payloads(b"", [0])]
)
def test_no_payloads(empty):
    batch = sw.decode(OpSharding, empty)
    assert (len(batch), batch["type"].tolist(), len(sw.encode(batch)), batch.to_arrow().num_rows) == (0, [], 0, 0)


@pytest.mark.parametrize("convert", [list, pa.array, pl.Series, pd.Series])
def test_a_null_row_is_a_bad_row(convert):
    batch = sw.decode(ShardingSpecProto, convert([PAYLOADS[0], None, BAD, PAYLOADS[3]]), on_error="mask")
    assert batch["device"].to_list() == [[1, 2], [], [], [7]]
    assert [(error.row, "null" in str(error)) for error in batch.errors] == [(1, True), (2, False)]


@pytest.mark.parametrize(
    ("payloads", "words"),
    [
        (PAYLOADS[0], "Type.decode"),
        (np.zeros(3, np.uint8), "Type.decode"),
        ("text", "not str"),
        ([b"", "text"], "row 1.*not str"),
        (pa.array(["text"]), "binary column"),
        (5, "not int"),
    ],
)
def test_what_is_not_payloads(payloads, words):
    with pytest.raises(TypeError, match=words):
        sw.decode(ShardingSpecProto, payloads)


def test_arrow_offsets_are_not_trusted():
    offsets = np.array([0, 2, 4], np.int32)
    column = pa.Array.from_buffers(pa.binary(), 2, [None, pa.py_buffer(offsets), pa.py_buffer(b"\x10\x01\x10\x02")])
    offsets[1] = 1 << 30
    with pytest.raises(ValueError, match="offsets"):
        sw.decode(ShardingSpecProto, column)


@pytest.mark.parametrize("options", [{"on_error": "skip"}, {"threads": 0}, {"threads": True}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sw.decode(ShardingSpecProto, PAYLOADS, **options)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_error_is_for_the_lowest_row_even_if_it_lies_deeper(threads):
    deep = delimited(1, b"id") + delimited(2, delimited(1, b"w") + delimited(4, b"\x08\x01\x12\x05"))
    payloads = [delimited(1, b"fine" * 20)] * 50_000
    payloads[30_000], payloads[30_001], payloads[49_000] = deep, b"\x18", b"\x18"
    with pytest.raises(sw.DecodeError, match=r"row 30000: .*declares 5 bytes, but only 0") as caught:
        sw.decode(NodeDeviceConfigurationProto, payloads, threads=threads)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.row, error.offset, error.path) == (30_000, 13, "sharding_spec.sharded_dim.simple_sharding")


def test_the_path_of_bad_text():
    (in_list,) = sw.decode(google("three.Leaf"), [delimited(5, b"a") + delimited(5, b"\xff")], on_error="mask").errors
    (nested,) = sw.decode(Cluster, [delimited(3, delimited(1, b"\xff"))], on_error="mask").errors
    assert (in_list.path, in_list.offset, nested.path, nested.offset) == ("words", 3, "op_histogram.op", 2)


def test_masked_rows():
    batch = sw.decode(ShardingSpecProto, [PAYLOADS[0], PAYLOADS[2] + BAD, PAYLOADS[3]], on_error="mask")
    assert batch.valid.tolist() == [True, False, True]
    assert batch["device"].to_list() == [[1, 2], [], [7]]
    assert batch[1] is None and batch.to_messages()[1] is None
    assert set(batch.to_arrow().to_pylist()[1].values()) == {None}
    assert [error.row for error in batch[[1, 0, 1]].errors] == [0, 2]
    assert [error.row for error in sw.concat([batch, batch[1:]]).errors] == [1, 3]
    for still_bad in (
        batch,
        batch[1:],
        batch.replace({"tensor_name": ["a"] * 3}),
        sw.Batch.from_arrow(batch.type, batch),
    ):
        with pytest.raises(sw.EncodeError, match="is bad"):
            sw.encode(still_bad)
    assert sw.encode(batch[batch.valid]) == [PAYLOADS[0], PAYLOADS[3]]


def test_unselected_fields_are_not_checked():
    payload = delimited(1, b"\xff") + b"\x10\x07" + delimited(3, b"\xff\xff")
    batch = sw.decode(Cluster, [payload], fields=["size"])
    assert (batch["size"].tolist(), batch.fields) == ([7], ["size"])
    with pytest.raises(KeyError, match="not decoded"):
        batch["name"]


def test_a_selection_cannot_be_encoded_by_any_route():
    batch = sw.decode(ShardingSpecProto, PAYLOADS, fields=["device"])
    routes = [
        batch,
        batch[:2],
        sw.concat([batch]),
        batch.replace({"device": LISTS}),
        sw.Batch.from_arrow(batch.type, batch),
    ]
    for made in routes:
        with pytest.raises(sw.EncodeError, match="fields="):
            sw.encode(made)
    for attempt in (batch[0].encode, batch[0].copy().encode, lambda: sw.Batch.from_messages(batch)):
        with pytest.raises(sw.EncodeError, match="fields="):
            attempt()


def test_bad_fields():
    with pytest.raises(KeyError, match="did you mean 'device'"):
        sw.decode(ShardingSpecProto, [], fields=["devices"])
    with pytest.raises(KeyError, match="not a message"):
        sw.decode(ShardingSpecProto, [], fields=["device.x"])
    with pytest.raises(TypeError, match="list"):
        sw.decode(ShardingSpecProto, [], fields="device")


def nested(levels):
    payload = b""
    for _ in range(levels):
        payload = delimited(5, payload)
    return payload


def test_one_hundred_levels():
    batch = assert_agrees(OpSharding, google(OpSharding), [nested(100), nested(101)])
    assert batch.valid.tolist() == [True, False]
    assert "100 levels" in str(batch.errors[0])
    assert batch[0].encode() == nested(100)
    with pytest.raises(sw.EncodeError, match="100 levels"):
        OpSharding(tuple_shardings=[batch[0]]).encode()
    with pytest.raises(sw.EncodeError, match="100 levels"):
        sw.encode(sw.Batch.from_columns(OpSharding, {"tuple_shardings": sw.Ragged(batch[:1], [0, 1])}))


def test_a_message_of_2_gib_is_refused():
    huge = np.zeros(2**31, np.uint8)  # never touched
    batch = sw.decode(SplitConfigProto, [b"\x08\x01", huge, b"\x08\x02"], on_error="mask")
    assert batch["dimension"].tolist() == [1, 0, 2]
    assert "2 GiB" in str(batch.errors[0])


def test_messages_larger_than_a_block_and_than_the_scratch_memory():
    values = np.random.default_rng(0).integers(-5, 2**40, 3_000_000) >> np.arange(3_000_000) % 40
    large = google(SplitConfigProto)(split_indices=values.tolist()).SerializeToString()
    for payloads in ([large], [b"\x08\x01", large, b""]):
        batch = sw.decode(SplitConfigProto, payloads)
        assert np.array_equal(batch["split_indices"].values, values)
        assert sw.encode(batch) == payloads


def test_columns_are_read_only_and_do_not_share_the_input():
    for count in (1, 200_000):
        source = bytearray(delimited(1, b"name") + b"\x10\x05")
        batch = sw.decode(ShardingSpecProto, [source] * count)
        source[2:] = bytes(len(source) - 2)
        assert (batch["tensor_name"][0], batch["device"].values[0]) == ("name", 5)
        for column in (
            batch["device"].values,
            batch["device"].offsets,
            batch["tensor_name"].data,
            batch.has("tensor_name"),
        ):
            with pytest.raises(ValueError, match="WRITEABLE"):
                column.setflags(write=True)


def test_two_descriptors_with_one_name_are_two_types():
    def descriptor(kind):
        file = descriptor_pb2.FileDescriptorProto(name="a.proto", syntax="proto3")
        file.message_type.add(name="Same").field.add(name="x", number=1, type=kind, label=1)
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return pool.FindMessageTypeByName("Same")

    plain, zigzag = descriptor(5), descriptor(17)
    assert [sw.decode(kind, [b"\x08\x03"])["x"][0] for kind in (plain, zigzag)] == [3, -2]
    assert sw.message_type(plain) is sw.message_type(plain) is not sw.message_type(zigzag)


def test_declared_defaults():
    batch = sw.decode(google("two.Everything"), [b"", tag(70, 0) + varint(0) + delimited(71, b"")])
    assert (batch["seven"].tolist(), batch["greeting"].to_list()) == ([7, 0], ["hello", ""])
    assert batch["child.half"].tolist() == [0.5, 0.5]
    assert (batch[0].seven, batch[0].green, batch[1].seven) == (7, 1, 0)
    assert sw.decode(google("edition.Everything"), [b""])["closed"].tolist() == [3]


def test_extensions_stay_unknown_but_their_text_is_checked():
    payloads = [delimited(10, b"note") + tag(21, 0) + b"\x01", delimited(10, b"\xff")]
    batch = sw.decode(google("edition.Extended"), payloads, on_error="mask")
    assert (batch.valid.tolist(), batch["_unknown"][0], batch["after"][0]) == ([True, False], delimited(10, b"note"), 1)


def test_a_numpy_array_of_fixed_width_is_refused():
    with pytest.raises(TypeError, match="trailing zeros"):
        sw.decode(ShardingSpecProto, np.array([b"\x10\x00"]))


def test_only_the_keys_of_a_map_of_messages():
    kind = google("three.Everything")
    payload = kind(by_number={7: kind()}).SerializeToString()
    assert sw.decode(kind, [payload], fields=["by_number.key"])[0].by_number == {7: None}


def test_a_wild_last_offset_is_refused_as_such():
    offsets = 2 * np.arange(400_001)
    column = pa.Array.from_buffers(
        pa.large_binary(), 400_000, [None, pa.py_buffer(offsets), pa.py_buffer(b"\x10\x01" * 400_000)]
    )
    offsets[-1] = 2**62
    with pytest.raises(ValueError, match="offsets do not fit"):
        sw.decode(ShardingSpecProto, column)
