"""Timestamps, durations, wrappers, maps and enum names, against Google's library."""

import datetime
import io
import itertools
import random

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwire as sw
from shardwire.protos.xla import OpSharding
from tests.support import shop

Order, Theirs = shop.order_types()
NAMES = {0: "OPEN", 1: "PAID", -4: "LOST", 8: "8", 77: "77"}


def random_orders(seed, count=60):
    rng = random.Random(seed)
    return [shop.random_order(rng) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_the_values(seed):
    orders = random_orders(seed)
    table = shop.decoded(orders)[3:].to_arrow(enums="names", well_known=True)
    orders = orders[3:]

    def expected(name, read):
        return [read(getattr(order, name)) if order.HasField(name) else None for order in orders]

    assert (table["placed"].type, table["waited"].type) == (pa.timestamp("ns", "UTC"), pa.duration("ns"))
    for name in ("placed", "waited"):
        assert table[name].cast(pa.int64()).to_pylist() == expected(name, lambda time: time.ToNanoseconds())
    for name in ("rebate", "remark", "token"):
        assert table[name].to_pylist() == expected(name, lambda wrapper: wrapper.value)
    assert table["hoped"].to_pylist() == expected("hoped", NAMES.get)
    assert table["state"].to_pylist() == [NAMES[order.state] for order in orders]
    assert pa.types.is_map(table["labels"].type)
    assert list(map(dict, table["labels"].to_pylist())) == [dict(order.labels) for order in orders]
    past = [[line["past"] for line in lines] for lines in table["lines"].to_pylist()]
    assert past == [[list(map(NAMES.get, line.past)) for line in order.lines] for order in orders]


def through_parquet(batch, **options):
    file = io.BytesIO()
    pq.write_table(batch.to_arrow(**options), file)
    return pq.read_table(file)


@pytest.mark.parametrize("count", [0, 1, 60])
@pytest.mark.parametrize("convert", [sw.Batch.to_arrow, sw.Batch.to_polars, sw.Batch.to_pandas, through_parquet])
def test_every_form_comes_back(convert, count):
    batch = shop.decoded(random_orders(count, count))
    for unknown, enums, well_known in itertools.product(["auto", "keep"], ["numbers", "names"], [False, True]):
        table = convert(batch, unknown=unknown, enums=enums, well_known=well_known)
        assert sw.Batch.from_arrow(Order, table) == batch


def test_a_bad_row_stays_bad():
    batch = sw.decode(Order, [b"\x08\x01", b"\x08"], on_error="mask")
    table = batch.to_arrow(enums="names", well_known=True)
    assert set(table.to_pylist()[1].values()) == {None} and sw.Batch.from_arrow(Order, table) == batch


@pytest.mark.parametrize(("unit", "nanos"), [("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1)])
def test_any_unit_comes_in(unit, nanos):
    ticks = [-1501, 0, 1501]
    columns = {"placed": pa.array(ticks, pa.timestamp(unit, "Asia/Tokyo")), "waited": np.array(ticks, f"m8[{unit}]")}
    expected = [Theirs() for _ in ticks]
    for order, tick in zip(expected, ticks, strict=True):
        order.placed.FromNanoseconds(tick * nanos)
        order.waited.FromNanoseconds(tick * nanos)
    assert sw.Batch.from_columns(Order, columns) == shop.decoded(expected)


def test_pythons_own_values_come_in():
    time = datetime.datetime(9999, 1, 2, tzinfo=datetime.UTC)
    columns = {"placed": [time, None], "rebate": [None, 0.0], "remark": ["", None], "state": ["SETTLED", "9"]}
    expected = [Theirs(placed=time, remark={}, state=1), Theirs(rebate={}, state=9)]
    assert sw.Batch.from_columns(Order, columns) == shop.decoded(expected)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"placed": {"seconds": 253_402_300_799}}, "row 1: placed is out of range"),
        ({"placed": {"seconds": 9_223_372_036, "nanos": 854_775_808}}, "placed is out of range"),
        ({"placed": {"seconds": -9_223_372_037, "nanos": 145_224_192}}, "placed is out of range"),
        ({"placed": {"seconds": -(2**63)}}, "placed is out of range"),
        ({"placed": {"seconds": 2**62 + 5}}, "placed is out of range"),
        ({"placed": {"nanos": -1}}, "placed is no valid Timestamp"),
        ({"waited": {"seconds": 1, "nanos": -1}}, "waited is no valid Duration"),
        ({"lines": [{}, {"sent": {"seconds": 2**40}}]}, "row 1: lines.sent is out of range"),
    ],
)
def test_a_time_that_does_not_fit(fields, words):
    with pytest.raises(ValueError, match=words):
        shop.decoded([Theirs(), Theirs(**fields)]).to_arrow(well_known=True)


def test_the_times_at_the_limits():
    orders = [Theirs(), Theirs()]
    for order, limit in zip(orders, [1 - 2**63, 2**63 - 1], strict=True):
        order.placed.FromNanoseconds(limit)
        order.waited.FromNanoseconds(limit)
    assert sw.Batch.from_arrow(Order, shop.decoded(orders).to_arrow(well_known=True)) == shop.decoded(orders)


def test_what_cannot_come_in_or_would_be_lost():
    with pytest.raises(ValueError, match=r"state: 'payd', at index 1, is not a name in shop.Order.State.*'PAID'"):
        sw.Batch.from_arrow(Order, pa.table({"state": ["OPEN", "payd"]}))
    with pytest.raises(ValueError, match="placed, at index 0, is out of range"):
        sw.Batch.from_arrow(Order, pa.table({"placed": pa.array([2**50], pa.timestamp("s"))}))
    with pytest.raises(TypeError, match=r"waited takes google\.protobuf\.Duration"):
        sw.Batch.from_arrow(Order, pa.table({"waited": pa.array([1], pa.timestamp("s"))}))
    newer = sw.decode(Order, [b"\x12\x02\x18\x01"])
    with pytest.raises(ValueError, match="placed has fields that a Timestamp lacks"):
        newer.to_arrow(well_known=True)
    assert newer.to_arrow("drop", well_known=True)["placed"].cast(pa.int64()).to_pylist() == [0]


def test_built_in_enums_and_explode():
    shardings = sw.Batch.from_messages([OpSharding(type=3, last_tile_dims=[4])])
    assert shardings.explode("last_tile_dims", enums="names").select("type", "last_tile_dims").rows() == [
        ("OTHER", "MANUAL")
    ]
    delays = shop.decoded([Theirs(delays=[{"seconds": 2}])]).explode("delays", well_known=True)
    assert delays["delays"].to_list() == [datetime.timedelta(seconds=2)]


@pytest.mark.parametrize("well_known", [False, True])
@pytest.mark.parametrize("plain", [lambda table: table.to_pandas(), lambda table: pl.DataFrame(table).to_pandas()])
def test_pandas_with_pythons_own_objects(plain, well_known):
    orders = [*random_orders(1), Theirs(odds={True: float("nan")}, lines=[{"sent": {"nanos": 1}}])]
    batch = shop.decoded(orders)
    assert sw.Batch.from_arrow(Order, plain(batch.to_arrow(enums="names", well_known=well_known))) == batch


def test_pandas_loses_nothing_unseen():
    times = {"placed": [pd.Timestamp(1_000_000_001)], "waited": [pd.Timedelta(1)]}
    assert sw.Batch.from_columns(Order, times) == shop.decoded(
        [Theirs(placed={"seconds": 1, "nanos": 1}, waited={"nanos": 1})]
    )
    assert sw.Batch.from_columns(Order, {"placed": np.array(["1970-01-02"], "M8[D]")})[0].placed.seconds == 86_400
    with pytest.raises(ValueError, match="account: the float at index 0 is too large"):
        sw.Batch.from_arrow(Order, shop.decoded([Theirs(account=2**53 + 1), Theirs()]).to_arrow().to_pandas())


def test_a_duration_from_duckdb():
    batch = shop.decoded([Theirs(waited={"seconds": -90_000, "nanos": -5000}, labels={"a": "b"}), Theirs()])
    table = duckdb.from_arrow(batch.to_arrow(well_known=True))
    assert sw.Batch.from_arrow(Order, table) == batch == sw.Batch.from_arrow(Order, table.df())


def test_no_table_can_spoil_a_later_one():
    for column in shop.decoded([Theirs()] * 3).to_arrow(well_known=True).columns:
        assert not any(buffer.is_mutable for buffer in column.chunk(0).buffers() if buffer)


def test_what_arrow_hides_under_a_null_stays_hidden():
    is_null = pa.array([True, False])
    lines = pa.LargeListArray.from_arrays([0, 1, 2], pa.array([{"item": "a"}, {"item": "b"}]), mask=is_null)
    validity, (_, offsets, data) = pa.py_buffer(b"\x02"), pa.array(["hidden", "x"], pa.large_string()).buffers()
    names = pa.Array.from_buffers(pa.large_string(), 2, [validity, offsets, data])
    ids = pa.Array.from_buffers(pa.int64(), 2, [validity, pa.array([7, 8]).buffers()[1]])
    batch = sw.Batch.from_columns(Order, {"lines": lines, "name": names, "id": ids})
    assert batch == shop.decoded([Theirs(), Theirs(lines=[{"item": "b"}], name="x", id=8)])
