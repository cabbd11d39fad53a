"""Operations on two million rows, each against the quickest of pyarrow, polars and numpy."""

import functools
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardwire as sw
from benchmarks.conftest import seconds
from benchmarks.inputs import workload
from shardwire.protos.onnx import ShardingSpecProto as Spec

ROWS = 2_000_000
NESTED = "sharded_dim.simple_sharding"


@functools.cache
def data():
    """Every column also as Arrow's and as polars'."""
    rng, (payloads, _) = np.random.default_rng(0), workload("spec")
    column = pa.array(payloads).take(rng.integers(len(payloads), size=ROWS))
    batch, twin = (sw.decode(Spec, column) for _ in range(2))
    d = SimpleNamespace(column=column, batch=batch, twin=twin, table=batch.to_arrow(), twin_table=twin.to_arrow())
    d.frame, d.twin_frame = pl.DataFrame(d.table), pl.DataFrame(d.twin_table)
    d.names, d.devices, d.by_row = batch["tensor_name"], batch["device"], rng.integers(9, size=ROWS)
    d.arrow_names, d.arrow_devices = pa.array(d.names), pa.array(d.devices)
    d.texts, d.choices = d.names.to_list(), d.names[:50].to_list()
    d.values, d.offsets, d.mask = d.devices.values, d.devices.offsets, d.devices > 2
    d.halves = [batch[: ROWS // 2], twin[ROWS // 2 :]]
    d.gaps = np.ma.MaskedArray(batch["sharded_dim.axis"].values, batch["sharded_dim.axis"].values < 0)
    return d


@functools.cache
def maps():
    payloads, cls = workload("orders")
    batch = sw.decode(cls, payloads)[np.random.default_rng(0).integers(len(payloads), size=ROWS)]
    return batch["labels"], batch.to_arrow(well_known=True)["labels"]


def flat_filter(d):
    before = np.append(0, np.cumsum(d.mask.values))
    return d.values[d.mask.values], before[d.offsets]


def flat_diff(d):
    is_inside = np.ones(len(d.values), bool)
    is_inside[d.offsets[:-1]] = False
    return np.diff(d.values)[is_inside[1:]], d.offsets - np.arange(ROWS + 1)


def exploded(d):
    dims = d.frame.select("tensor_name", "sharded_dim").with_row_index().explode("sharded_dim").unnest("sharded_dim")
    return dims.explode("simple_sharding").unnest("simple_sharding")


def copy_checked(table):
    """What taking a foreign table in costs: every buffer is validated, and copied."""
    table.validate(full=True)
    return [pa.concat_arrays(column.chunks) for column in table.columns]


# Ours, and then the peers.
CASES = {
    "batch == batch": [
        lambda d: d.batch == d.twin,
        lambda d: d.table.equals(d.twin_table),
        lambda d: d.frame.equals(d.twin_frame),
    ],
    "text == text": [
        lambda d: d.names == d.twin["tensor_name"],
        lambda d: pc.equal(d.arrow_names, d.twin_table["tensor_name"]),
        lambda d: d.frame["tensor_name"] == d.twin_frame["tensor_name"],
    ],
    "concat": [
        lambda d: sw.concat(d.halves),
        lambda d: pa.concat_tables([d.table[: ROWS // 2], d.twin_table[ROWS // 2 :]]).combine_chunks(),
    ],
    "isin": [
        lambda d: d.names.isin(d.choices),
        lambda d: pc.is_in(d.arrow_names, pa.array(d.choices, pa.large_string())),
        lambda d: d.frame["tensor_name"].is_in(d.choices),
    ],
    "explode": [lambda d: d.batch.explode(NESTED), exploded],
    "from_columns, of str": [
        lambda d: sw.Batch.from_columns(Spec, {"tensor_name": d.texts}),
        lambda d: pa.array(d.texts),
        lambda d: pl.Series(d.texts),
    ],
    "replace, masked": [
        lambda d: d.batch.replace({"sharded_dim.axis": d.gaps}),
        lambda d: (d.gaps.filled(0), ~d.gaps.mask),
    ],
    "replace, masked text": [
        lambda d: d.batch.replace({"tensor_name": d.batch.masked("tensor_name")}),
        lambda d: copy_checked(d.table.select(["tensor_name"])),
    ],
    "from_arrow": [lambda d: sw.Batch.from_arrow(Spec, d.table), lambda d: copy_checked(d.table)],
    "lists + 1": [
        lambda d: d.devices + 1,
        lambda d: d.values + 1,
        lambda d: pc.add(d.arrow_devices.values, 1),
        lambda d: d.frame.select(pl.col("device") + 1),
    ],
    "lists * by row": [
        lambda d: d.devices * d.by_row,
        lambda d: d.values * np.repeat(d.by_row, np.diff(d.offsets)),
        lambda d: d.frame["device"] * pl.Series(d.by_row),
    ],
    "lists[lists > 2]": [
        lambda d: d.devices[d.devices > 2],
        flat_filter,
        lambda d: d.frame["device"].list.filter(pl.element() > 2),
    ],
    "any": [
        lambda d: d.mask.any(),
        lambda d: np.logical_or.reduceat(d.mask.values, d.offsets[:-1]),
        lambda d: pl.Series(d.mask).list.any(),
    ],
    "mean": [
        lambda d: d.devices.mean(),
        lambda d: np.add.reduceat(d.values, d.offsets[:-1]) / np.diff(d.offsets),
        lambda d: d.frame["device"].list.mean(),
    ],
    "diff": [lambda d: d.devices.diff(), flat_diff],
    "lookup": [
        lambda d: maps()[0].lookup("channel"),
        lambda d: pc.map_lookup(maps()[1], pa.scalar("channel", pa.large_string()), "last"),
    ],
    "factorize text": [
        lambda d: d.names.factorize(),
        lambda d: d.arrow_names.dictionary_encode(),
        lambda d: d.frame["tensor_name"].cast(pl.Categorical),
    ],
    "factorize lists": [
        lambda d: d.devices.factorize(),
        lambda d: pa.Array.from_buffers(
            pa.large_binary(), ROWS, [None, pa.py_buffer(8 * d.offsets), pa.py_buffer(d.values)]
        ).dictionary_encode(),
    ],
    "factorize messages": [lambda d: d.batch.factorize(), lambda d: d.frame.unique(maintain_order=True)],
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation(race, name):
    ours, *peers = (functools.partial(call, data()) for call in CASES[name])
    quickest = min(peers, key=lambda peer: min(seconds(peer), seconds(peer)))
    race("2 million rows; the quickest of pyarrow, polars and numpy", name, ours, quickest, rounds=5)


@pytest.mark.parametrize("name", ["device_lists", "remap_devices"])
def test_devices(race, name):
    d, mapping = data(), {device: 63 - device for device in range(64)}
    ours = (
        (lambda: sw.device_lists(d.batch)) if name == "device_lists" else (lambda: sw.remap_devices(d.batch, mapping))
    )
    race("2 million specs; our decode", name, ours, lambda: sw.decode(Spec, d.column, threads=1), rounds=5)
