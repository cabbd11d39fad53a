"""Reading, selecting and building batches, and the columns they are made of."""

import pickle

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import struct_pb2

import shardwire as sw
from shardwire.protos.onnx import (
    NodeDeviceConfigurationProto,
    ShardedDimProto,
    ShardingSpecProto,
    SimpleShardedDimProto,
)
from shardwire.protos.xla import OpSharding, SplitConfigProto
from tests.support.payloads import RANDOM_TYPES, random_payloads, types_of
from tests.support.upb import google
from tests.support.wire import delimited

SPECS = [
    {
        "tensor_name": "w",
        "device": [0, 1, 2, 3],
        "sharded_dim": [
            {"axis": 1, "simple_sharding": [{"dim_value": 8, "num_shards": 2}, {"dim_param": "n", "num_shards": 1}]},
            {"simple_sharding": [{"num_shards": 2}]},
        ],
    },
    {},
    {"tensor_name": "", "device": [5], "sharded_dim": [{"axis": -1}]},
]


@pytest.fixture
def batch():
    return sw.decode(ShardingSpecProto, [onnx.ShardingSpecProto(**spec).SerializeToString() for spec in SPECS])


def test_dotted_paths(batch):
    assert batch["sharded_dim.axis"].to_list() == [[1, 0], [], [-1]]
    assert batch["sharded_dim"].values["axis"].tolist() == [1, 0, -1]
    assert batch["sharded_dim.simple_sharding.dim_param"].to_list() == [["", "n", ""], [], []]
    assert batch["sharded_dim.simple_sharding"].lengths.tolist() == [3, 0, 0]
    assert batch.has("sharded_dim.axis").to_list() == [[True, False], [], [True]]
    assert batch.has("tensor_name").tolist() == [True, False, True]
    assert batch["index_to_device_group_map.value"].to_list() == [[], [], []]
    with pytest.raises(KeyError, match="no field 'nope'"):
        batch["sharded_dim.nope"]


def test_a_singular_message_has_a_row_for_every_row():
    rows = [{}, {"named_sharding": {"mesh": {"device_ids": [1, 0]}}}, {"named_sharding": {}}]
    batch = sw.Batch.from_messages(map(OpSharding.from_dict, rows))
    assert batch["named_sharding"]["mesh"]["device_ids"].to_list() == [[], [1, 0], []]
    assert batch["named_sharding.mesh.device_ids"].to_list() == [[], [1, 0], []]
    assert batch.has("named_sharding.mesh").tolist() == [False, True, False]
    assert batch.replace({"named_sharding": batch["named_sharding"]}) == batch
    changed = batch.replace({"named_sharding.mesh.device_ids": [[], [], [4]]})
    expected = [{}, {"named_sharding": {"mesh": {}}}, {"named_sharding": {"mesh": {"device_ids": [4]}}}]
    assert [message.to_dict() for message in changed] == expected


def test_selecting_rows(batch):
    def dicts(rows):
        return [message.to_dict() for message in rows]

    assert batch[-1].to_dict() == SPECS[2]
    assert dicts(batch[::-1]) == SPECS[::-1]
    assert dicts(batch[1:]) == SPECS[1:]
    assert dicts(batch[[2, -3, 2]]) == [SPECS[2], SPECS[0], SPECS[2]]
    assert dicts(batch[batch["tensor_name"] == "w"]) == dicts(batch[batch["device"].max() < 5]) == SPECS[:1]
    assert len(batch[[]]) == len(batch[2:1]) == 0
    assert batch[2:]["device"].offsets.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (True, TypeError),
        (np.True_, TypeError),
        (1.0, TypeError),
        (3, IndexError),
        ([3], IndexError),
        ([True], IndexError),
    ],
)
def test_bad_selections(batch, key, error):
    with pytest.raises(error):
        batch[key]


def test_ragged():
    ragged = sw.Ragged.from_lists([[], [3, 1, 2], [], [-4], []])
    assert ragged.parents.tolist() == [1, 1, 1, 3]
    assert ragged.sum().tolist() == [0, 6, 0, -4, 0]
    assert ragged.prod().tolist() == [1, 6, 1, -4, 1]
    assert ragged.min().tolist() == [None, 1, None, -4, None]
    assert ragged.max().tolist() == [None, 3, None, -4, None]
    assert ragged.contains(2).tolist() == [False, True, False, False, False]
    assert ragged[1:4].to_padded(-1).tolist() == [[3, 1, 2], [-1, -1, -1], [-4, -1, -1]]
    assert ragged[[3, 1]].to_list() == [[-4], [3, 1, 2]]
    assert sw.Ragged.from_lists([[], []]).sum().tolist() == [0, 0]
    assert sw.Ragged.from_lists([[2**31 - 1] * 2], np.int32).sum().tolist() == [2**32 - 2]
    assert sw.Ragged.from_lists([["a"], ["b", "a"], []]).contains("a").tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("value", "dtype", "fill", "padded"),
    [
        (2**62 + 1, "int64", 2**32, "int64"),
        (2**62 + 1, "uint64", -1, "int64"),
        (7, "int32", 2**40, "int64"),
        (7, "int32", -1, "int32"),
        (7, "int64", 0.5, "float64"),
        (7, "int64", None, "object"),
    ],
)
def test_padding_changes_no_value(value, dtype, fill, padded):
    matrix = sw.Ragged.from_lists([[value], []], dtype).to_padded(fill)
    assert (matrix.tolist(), matrix.dtype) == ([[value], [fill]], padded)


def test_a_ragged_refuses_what_it_cannot_hold():
    with pytest.raises(ValueError, match="no numpy type"):
        sw.Ragged.from_lists([[2**63 + 1], []]).to_padded(-1)
    for value, dtype in [(1.5, "int64"), (2**31, "int32"), (-1, "uint8"), (2**24 + 1, "float32"), (2, "bool")]:
        with pytest.raises(ValueError, match="would change"):
            sw.Ragged.from_lists([[value]], dtype)
    with pytest.raises(TypeError, match="must be a list"):
        sw.Ragged.from_lists([[1], None])


def test_a_ragged_keeps_its_numbers_as_they_are():
    for row, dtype in [
        (np.array([1, np.inf], np.float32), "float32"),
        (np.array([1e20, 1]), "float64"),
        ([0, float("inf")], "float64"),
        ([np.uint64(1), np.int64(2**62 + 1)], "int64"),
        ([2**63 + 1, 0], "uint64"),
    ]:
        values = sw.Ragged.from_lists([row]).values
        assert (values.tolist(), values.dtype) == (list(row), dtype)
    assert sw.Ragged.from_lists([[1, 2], []]).to_padded(np.ma.masked).tolist() == [[1, 2], [None, None]]
    for words, slip in [
        ("masked or null", lambda: sw.Ragged.from_lists([np.ma.array([1, 2], mask=[0, 1])])),
        ("masked or null", lambda: sw.Ragged(pa.array([2**60 + 1, None]), [0, 2])),
        ("masked or null", lambda: sw.Ragged(pl.Series([2**60 + 1, None]), [0, 2])),
        ("would change", lambda: sw.Ragged.from_lists([[1e300]], np.float32)),
        ("one numpy type", lambda: sw.Ragged.from_lists([[0.5, 2**60 + 1]])),
        ("one numpy type", lambda: sw.Ragged.from_lists([[-1, 2**63]])),
        ("one value", lambda: sw.Ragged.from_lists([[0], [1]]).contains([1, 0])),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            slip()


@pytest.mark.parametrize("convert", [pa.array, pl.Series, list, lambda column: pd.Series(column.to_list())])
def test_a_dotted_path_takes_its_lists_in_any_form(batch, convert):
    path = "sharded_dim.simple_sharding.num_shards"
    doubled = sw.Ragged(2 * batch[path].values, batch[path].offsets)
    assert batch.replace({path: convert(doubled)})[path].to_list() == doubled.to_list()


def test_single_columns_reach_arrow_and_polars():
    batch = sw.Batch.from_columns(
        ShardingSpecProto, {"tensor_name": ["é", ""], "device": [[1, 2], []], "sharded_dim": [[], [{"axis": 3}]]}
    )
    expected = {
        "tensor_name": ["é", ""],
        "device": [[1, 2], []],
        "sharded_dim": [[], [{"axis": 3, "simple_sharding": []}]],
    }
    assert {name: pa.array(batch[name]).to_pylist() for name in expected} == expected
    assert pl.DataFrame({name: batch[name] for name in expected}).to_dict(as_series=False) == expected
    with pytest.raises(ValueError, match="string 0 is not valid UTF-8"):
        pa.array(sw.decode(ShardingSpecProto, [b"\x0a\x01\xff"])["tensor_name"])


def test_gaps_in_maps_and_pandas_arrays_are_absent():
    maps = sw.Batch.from_columns(struct_pb2.Struct, {"fields": [None, {"a": {"bool_value": True}}]})
    assert [struct_pb2.Struct.FromString(payload).items() for payload in sw.encode(maps)] == [[], [("a", True)]]
    axes = sw.Batch.from_columns(ShardedDimProto, {"axis": pd.array([2**62 + 1, None])})
    assert axes.to_messages() == [ShardedDimProto(axis=2**62 + 1), ShardedDimProto()]


def test_common_slips_are_named(batch):
    namesake = sw.decode(onnx.ShardingSpecProto, [b""])
    for words, slip in [
        ("the type comes first", lambda: sw.decode([b""], ShardingSpecProto)),
        ("another descriptor", lambda: sw.concat([batch, namesake])),
        ("another descriptor", lambda: batch[0].merge_from(namesake[0])),
        ("has nulls", lambda: namesake[pl.Series([None], dtype=pl.Boolean)]),
        ("must be a dict", lambda: sw.remap_devices(batch, [1, 0])),
        ("must be a dict", lambda: sw.scan([], dims=["batch"])),
    ]:
        with pytest.raises(TypeError, match=words):
            slip()
    with pytest.raises(ValueError, match="not the contents"):
        sw.scan(b"\x08\x00")


@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 2], [0, 4], [0, 3, 2, 3], [0.0, 3.0], [[0, 3]]])
def test_offsets_must_fit_their_values(offsets):
    for make in (lambda: sw.Ragged(np.arange(3), offsets), lambda: sw.Payloads(b"abc", offsets)):
        with pytest.raises(ValueError, match="offsets"):
            make()


def test_strings():
    strings = sw.Strings.from_list(["ab", "", "a\0", "a", "é", b"\xff"])
    assert strings.to_list() == strings.to_numpy().tolist() == ["ab", "", "a\0", "a", "é", b"\xff"]
    assert np.flatnonzero(strings == "a").tolist() == [3]
    assert np.flatnonzero(strings != "").tolist() == [0, 2, 3, 4, 5]
    assert np.flatnonzero(strings.isin(["é", "", "a\0", "zz"])).tolist() == [1, 2, 4]
    assert np.flatnonzero(strings == ["ab", "", "ax", "b", "é", ""]).tolist() == [0, 1, 4]


def test_explode(batch):
    table = batch.explode("sharded_dim.simple_sharding")
    leaves = [f"sharded_dim.simple_sharding.{name}" for name in ("dim_value", "dim_param", "num_shards")]
    assert table.columns == ["row", "tensor_name", "sharded_dim.axis", *leaves]
    assert table.rows() == [(0, "w", 1, 8, None, 2), (0, "w", 1, None, "n", 1), (0, "w", 0, None, None, 2)]
    assert batch.explode("device").rows() == [(0, "w", 0), (0, "w", 1), (0, "w", 2), (0, "w", 3), (2, "", 5)]


def test_arrow_shares_memory_and_marks_absence(batch):
    table = pa.table(batch)
    assert table["tensor_name"].to_pylist() == ["w", None, ""]
    assert table["sharded_dim"][0][1].as_py()["axis"] == 0
    assert table["device"].chunk(0).values.buffers()[1].address == batch["device"].values.ctypes.data
    assert table["tensor_name"].chunk(0).buffers()[2].address == batch["tensor_name"].data.ctypes.data
    assert pl.DataFrame(batch)["device"].to_list() == [[0, 1, 2, 3], [], [5]]


def test_pandas_keeps_large_integers():
    frame = sw.Batch.from_columns(SimpleShardedDimProto, {"dim_value": [2**62 + 1, None]}).to_pandas()
    assert frame["dim_value"][0] == 2**62 + 1 and frame["dim_value"].isna().tolist() == [False, True]


def test_text_that_is_not_utf8_names_its_row():
    batch = sw.decode(NodeDeviceConfigurationProto, [delimited(2, b"") * 3, delimited(2, delimited(1, b"\xff"))])
    with pytest.raises(ValueError, match=r"row 1: sharding_spec\.tensor_name"):
        batch.to_arrow()


def test_the_arrow_schema_can_be_fixed():
    plain, strange = (sw.decode(OpSharding, [payload]) for payload in (b"", delimited(14, delimited(99, b"?"))))
    assert "_unknown" not in str(plain.to_arrow().schema) and "_unknown" in str(strange.to_arrow().schema)
    for unknown in ("keep", "drop"):
        assert plain.to_arrow(unknown=unknown).schema == strange.to_arrow(unknown=unknown).schema
    assert plain.to_arrow().schema.field("tuple_shardings").type == pa.large_list(pa.large_binary())


@pytest.mark.parametrize("name", [name for name in RANDOM_TYPES if name.startswith(("xla", "tensorflow", "three"))])
def test_round_trips_lose_nothing(name, tmp_path):
    batch = sw.decode(types_of(name)[0], random_payloads(name, 150), on_error="mask")
    batch = batch[batch.valid]
    pq.write_table(batch.to_arrow(), tmp_path / "t.parquet", row_group_size=40)
    for table in (batch.to_arrow(), pl.DataFrame(batch), batch.to_pandas(), pq.read_table(tmp_path / "t.parquet")):
        assert sw.encode(sw.Batch.from_arrow(batch.type, table)) == sw.encode(batch)
    assert sw.encode(sw.Batch.from_arrow(batch.type, batch.to_arrow().slice(7))) == sw.encode(batch)[7:]
    assert sw.encode(pickle.loads(pickle.dumps(batch))) == sw.encode(batch)
    assert sw.encode(sw.concat([batch[:1], batch[1:50], batch[:0], batch[50:]])) == sw.encode(batch)
    assert batch.type_name in repr(batch) and len(batch.explode(batch.fields[0])) == len(batch)


def test_from_columns_takes_lists_arrays_and_columns(batch):
    names = ["tensor_name", "device", "sharded_dim"]
    assert (
        sw.Batch.from_columns(ShardingSpecProto, {name: [spec.get(name) for spec in SPECS] for name in names}) == batch
    )
    columns = {
        "tensor_name": pl.Series(["w", None, ""]),
        "device": batch["device"],
        "sharded_dim": batch["sharded_dim"],
    }
    assert sw.Batch.from_columns(ShardingSpecProto, columns) == batch
    masked = sw.Batch.from_columns(ShardedDimProto, {"axis": np.ma.masked_array([2.0, np.nan], [False, True])})
    assert sw.encode(masked) == [b"\x08\x02", b""]
    matrix = sw.Batch.from_columns(SplitConfigProto, {"split_indices": np.arange(4, dtype=np.uint8).reshape(2, 2)})
    assert matrix["split_indices"].to_list() == [[0, 1], [2, 3]]
    maps = sw.Batch.from_columns(google("three.Everything"), {"by_text": [{"a": 0}], "by_number": [{-1: {}}]})
    assert sw.encode(maps) == [google("three.Everything")(by_text={"a": 0}, by_number={-1: {}}).SerializeToString()]


def test_replace(batch):
    devices = batch["device"]
    changed = batch.replace({"device": sw.Ragged(devices.values + 1, devices.offsets), "tensor_name": None})
    assert changed[2].to_dict() == {"device": [6], "sharded_dim": [{"axis": -1}]}
    assert batch[2].to_dict() == SPECS[2]
    for shards in ([[4, 5, 6], [], []], np.array([4, 5, 6]), sw.Ragged.from_lists([[4, 5, 6], [], []])):
        deep = batch.replace({"sharded_dim.simple_sharding.num_shards": shards})
        assert [[part.num_shards for part in dim.simple_sharding] for dim in deep[0].sharded_dim] == [[4, 5], [6]]
    with pytest.raises(ValueError, match="keep their lengths"):
        batch.replace({"sharded_dim.axis": [[1], [2], [3]]})


def test_changing_an_array_later_changes_no_batch():
    values, offsets = np.array([1, 2]), np.array([0, 2])
    batch = sw.Batch.from_columns(
        SplitConfigProto, {"dimension": values[:1], "split_indices": sw.Ragged(values, offsets)}
    )
    from_arrow = sw.Batch.from_arrow(SplitConfigProto, pa.table({"dimension": values}))
    values[:], offsets[:] = 9, 1 << 40
    assert batch[0] == SplitConfigProto(dimension=1, split_indices=[1, 2])
    assert from_arrow["dimension"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("columns", "error", "words"),
    [
        ({"one_int32": [2**31]}, ValueError, "one_int32"),
        ({"one_int64": [2**64]}, ValueError, "one_int64"),
        ({"one_int64": np.array([2**63], np.uint64)}, ValueError, "one_int64"),
        ({"one_int64": np.array([2.0**63])}, ValueError, "one_int64"),
        ({"one_int64": np.array([1.5])}, ValueError, "one_int64"),
        ({"one_int64": np.array([np.nan])}, ValueError, "one_int64"),
        ({"one_int64": [1, "2"]}, TypeError, "one_int64"),
        ({"one_int64": np.array([True])}, TypeError, "one_int64"),
        ({"one_int64": np.zeros((1, 1), int)}, ValueError, "one_int64"),
        ({"one_uint64": np.array([-1])}, ValueError, "one_uint64"),
        ({"one_float": np.array([0.1])}, ValueError, "one_float"),
        ({"one_double": np.array([2**53 + 1])}, ValueError, "one_double"),
        ({"one_bool": [2]}, TypeError, "one_bool"),
        ({"one_string": [5]}, TypeError, "one_string"),
        ({"one_string": "abc"}, TypeError, "one_string"),
        ({"one_string": ["\ud800"]}, ValueError, "one_string"),
        ({"one_bytes": ["text"]}, TypeError, "one_bytes"),
        ({"colour": [9]}, ValueError, "colour"),
        ({"many_int32": [1, 2]}, TypeError, "many_int32"),
        ({"many_int32": [[1, None]]}, ValueError, "many_int32"),
        ({"many_string": ["abc"]}, TypeError, "many_string"),
        ({"children": [[{"one_int32": "x"}]]}, TypeError, "children.*one_int32"),
        ({"child": [SplitConfigProto()]}, TypeError, "child"),
        ({"one_int32": [1], "one_int64": [1, 2]}, ValueError, "one_int64 has 2 rows"),
        ({"pick_number": [None, 0], "pick_text": ["", ""]}, ValueError, "pick_number and pick_text.*row 1"),
        ({"_unknown": [b"\xff"]}, ValueError, "_unknown"),
        ({"_unknown": [b"\x08\x01"]}, ValueError, "one_int32"),
        ({"nope": [1]}, KeyError, "nope"),
    ],
)
def test_bad_columns_name_the_field(columns, error, words):
    with pytest.raises(error, match=words):
        sw.Batch.from_columns(google("two.Everything"), columns)


def test_packed_gives_the_proto3_flavour(batch):
    assert sw.encode(batch[2:].replace({"sharded_dim": None, "tensor_name": None}), packed=True) == [b"\x12\x01\x05"]
    assert sw.decode(ShardingSpecProto, sw.encode(batch, packed=True)) == batch


def test_a_missing_required_field_fails_only_encoding():
    batch = sw.decode(google("two.Strict"), [b"\x08\x01", b"\x08\x01" + delimited(2, b"")])
    with pytest.raises(sw.EncodeError, match=r"row 1: .*parts\.id"):
        sw.encode(batch)


def test_concat_refuses_other_types_and_fields(batch):
    with pytest.raises(TypeError, match="another type"):
        sw.concat([batch, sw.decode(onnx.ShardingSpecProto, [])])
    with pytest.raises(ValueError, match="other fields"):
        sw.concat([batch, sw.decode(ShardingSpecProto, [], fields=["device"])])


def test_names_stay_text_when_shown():
    batch = sw.Batch.from_columns(ShardingSpecProto, {"tensor_name": ["<script>\x1b[31m"]})
    assert "<script>" not in batch._repr_html_() and "&lt;script&gt;" in batch._repr_html_()
    assert "\x1b" not in repr(batch)
