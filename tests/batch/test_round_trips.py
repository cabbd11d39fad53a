"""What comes back from a table, numpy or polars is what went in, or is refused."""

import pickle

import numpy as np
import polars as pl
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto, SimpleShardedDimProto
from tests.support.models import spec
from tests.support.upb import DATA

pytestmark = pytest.mark.usefixtures("in_empty_folder")
GOOD, BAD = b"\x10\x01", b"\x12\x05"  # a spec with device 1, and one that declares 5 bytes and has none


@pytest.mark.parametrize("convert", ["to_polars", "to_pandas"])
def test_a_table_that_lacks_a_column_is_not_encoded(convert):
    """Anyone who decodes one field, edits it in a frame, and writes the messages back."""
    payload = ShardingSpecProto(tensor_name="w", device=[1]).encode()
    table = getattr(sw.decode(ShardingSpecProto, [payload], fields=["device"]), convert)()
    batch = sw.Batch.from_arrow(ShardingSpecProto, table)
    assert batch["device"].to_list() == [[1]]
    with pytest.raises(ValueError):
        sw.encode(batch)
    assert list(sw.encode(sw.Batch.from_arrow(ShardingSpecProto, table, missing="absent"))) == [GOOD]


@pytest.mark.parametrize("convert", ["to_arrow", "to_polars", "to_pandas"])
def test_a_bad_row_does_not_come_back_from_a_table_as_valid(convert):
    """Anyone who masks bad rows of a type whose fields are all optional. An empty message is still a good one."""
    batch = sw.decode(SimpleShardedDimProto, [b"\x18\x02", BAD, b""], on_error="mask")
    assert sw.Batch.from_arrow(SimpleShardedDimProto, getattr(batch, convert)()).valid.tolist() == [True, False, True]


def test_payloads_keep_their_last_zeros_in_numpy():
    """Anyone who calls np.unique on encoded messages, one of which ends in device 0."""
    payloads = sw.encode(sw.Batch.from_columns(ShardingSpecProto, {"device": [[1, 0], [2], [1, 0]]}))
    assert np.unique(payloads).tolist() == [b"\x10\x01\x10\x00", b"\x10\x02"]
    assert np.asarray(payloads).dtype == object


def test_a_decode_error_gets_through_polars():
    """Anyone who decodes within `map_batches`, and has a bad row."""
    devices = pl.col("p").map_batches(lambda p: pl.Series(sw.decode(ShardingSpecProto, p)["device"]), pl.List(pl.Int64))
    with pytest.raises(sw.DecodeError, match=r"row 1.*5 bytes"):
        pl.DataFrame({"p": [GOOD, BAD]}).select(devices)


@pytest.mark.parametrize("convert", ["to_arrow", "to_polars", "to_pandas"])
def test_a_column_that_lacks_a_member_at_any_depth_is_not_encoded(convert):
    payload = spec("w", [0, 1], [(0, [(8, 2)])]).SerializeToString()
    fields = ["tensor_name", "device", "index_to_device_group_map", "sharded_dim.axis"]
    part = sw.decode(ShardingSpecProto, [payload], fields=[*fields, "sharded_dim.simple_sharding.num_shards"])
    batch = sw.Batch.from_arrow(ShardingSpecProto, getattr(part, convert)())
    assert batch == part
    with pytest.raises(sw.EncodeError, match='missing="absent"'):
        sw.encode(batch)


def test_a_fixed_schema_has_room_for_bad_rows_whatever_the_data():
    parts = [sw.decode(SimpleShardedDimProto, [payload], on_error="mask") for payload in (b"", BAD)]
    assert parts[0].to_arrow(unknown="drop").schema == parts[1].to_arrow(unknown="drop").schema
    assert "_error" not in parts[0].to_arrow().column_names
    assert "5 bytes" in parts[1].to_arrow()["_error"][0].as_py()


def test_an_error_from_polars_has_its_details():
    devices = pl.col("p").map_batches(lambda p: pl.Series(sw.decode(ShardingSpecProto, p)["device"]), pl.List(pl.Int64))
    with pytest.raises(sw.DecodeError) as caught:
        pl.DataFrame({"p": [GOOD, BAD]}).select(devices)
    assert (caught.value.row, caught.value.path) == (1, "device")


def test_pickles_of_version_1_load():
    stored = pickle.loads((DATA / "version-1/messages.pickle").read_bytes())
    order = bytes.fromhex("0a02080512020807")  # price { cents: 5 } time { seconds: 7 }
    assert stored["spec"] == ShardingSpecProto(tensor_name="w", device=[1])
    assert [(error.row, error.path) for error in stored["masked"].errors] == [(1, "device")]
    assert list(sw.encode(stored["masked"][[0]])) == [GOOD]
    assert stored["partial"]["device"].to_list() == [[1]] and stored["partial"].fields == ["device"]
    assert [*sw.encode(stored["orders"]), stored["order"].encode()] == [order, order]
    assert stored["prices"]["cents"].tolist() == [5]
    assert stored["sharding"].tuple_shardings[0].type == 3 and stored["cluster"].name == "c"
    assert (stored["payloads"], stored["ragged"].to_list(), stored["strings"].to_list()) == ([GOOD], [[1]], ["w"])
