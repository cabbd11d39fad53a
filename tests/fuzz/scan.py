"""`scan` with every table, on folders of mutated ONNX models, HLO modules and summaries."""

import functools
from collections import Counter
from unittest import mock

import onnx
import polars as pl

import shardwire as sw
from shardwire.formats.onnx.containers import ModelProto
from shardwire.formats.xla.containers import HloModuleProto
from shardwire.protos.onnx import ShardingSpecProto
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.protos.xla import OpSharding
from tests.fuzz.folders import assert_accounted_for, assert_same_rows
from tests.fuzz.mutations import change_a_value, on_the_wire
from tests.support.files import scan_quietly, tables_of
from tests.support.models import array, model, module, node, one_weight, sharding, spec, tiled, tuple_of
from tests.support.shardings import SHARDINGS
from tests.support.upb import EXAMPLES, google
from tests.support.wire import delimited

TEXTS = ["", "c", "w", "x", "y", "z", "N", "main", "parameter", "all-gather-start", "Add", "MatMul", "é\\xff"]
DIMS = {"N": 6}
FEW_DEVICES = 4096  # Beyond that, a table with a row for each piece is slow.


def _onnx_models():
    rows, columns = ([0, 1, 2, 3], [(0, 4)]), ([3, 2, 1, 0], [(-1, 4)])
    grouped = [-1, -2], [(0, 2)], {-1: [0, 1], -2: [2, 3]}
    nodes = [
        node("MatMul", "x w", "y", spec("x", *rows), spec("w", [0, 1, 2, 3]), spec("y", *rows), stage=0),
        node("Add", "y w", "z", spec("y", *columns), spec("w", *grouped), spec("z", *columns), stage=1),
        node("Gemm", "z w", "out", spec("z", [0, 1, 2, 3], [(0, [(2, 2), (3, 2)])]), transB=1),
    ]
    shapes = {"inputs": {"x": ["N", 6]}, "values": {"y": ["N", 6], "z": [6, 6]}, "outputs": {"out": [None, 6]}}
    return [
        onnx.load(EXAMPLES / "onnx/control_flow.onnx"),
        model(nodes, {"w": [6, 6]}, **shapes),
        one_weight([5, 24], [0, 1, 2, 3], [(0, 2), (1, [(4, 1), ("N", 2)])]),
        one_weight([9], [-1, 3], [(0, 2)], {-1: [0, 1, 2]}, dtype=onnx.TensorProto.INT4),
    ]


def _hlo_modules(rng):
    cases = rng.sample([case for case in SHARDINGS if case["num_devices"] <= 64], 8)
    parameters = [
        (array(*case["global_shape"]), google(OpSharding).FromString(bytes.fromhex(case[form])))
        for case in cases
        for form in ("hex", "v2_hex")
    ]
    split = array(8, 6, minor_to_major=[0, 1], split_configs=[{"dimension": 0, "split_indices": [2, 4]}])
    pair = tuple_of(array(8), tuple_of(split)), sharding(type=2, tuple_shardings=[tiled([4]), tiled([2, 2])])
    mesh = {"mesh": {"axes": [{"name": "x", "size": 4}]}, "axes": [{"sub_axis_info": {"pre_size": 1, "size": 2}}]}
    collectives = [
        {"opcode": "all-reduce", "shape": split, "replica_groups": [{"replica_ids": [0, 1]}], "sharding": {}},
        {"opcode": "all-gather-start", "shape": pair[0], "iota_collective_device_list": {"num_devices_per_group": 2}},
        {"opcode": "all-to-all", "shape": array(4, kind="S4"), "mesh_axes_replica_group_list": mesh},
    ]
    partitioned = {"spmd_parameters_shardings": [tiled([2, 2], [3, 1, 2, 0])], "spmd_output_sharding": {}}
    return [
        *(module(parameter) for parameter in parameters[:4]),
        module(*parameters[4:]),
        module(pair, (array(5), tiled([2, 2], replicate_on_last_tile_dim=True)), assignment=[3, 1, 2, 0]),
        module((array(4, 3), None), others=collectives, assignment=[[0, 4], [1, 5], [2, 6], [3, 7]], **partitioned),
        module(pair, others=collectives),
    ]


def _summaries():
    return [google(XlaAutoClusteringSummary).FromString((EXAMPLES / "tensorflow/lstm.summary.pb").read_bytes())]


def _mutant(rng, seed, our_type, donors):
    if rng.random() < 0.3:
        return on_the_wire(rng, seed.SerializeToString(), donors)
    message = type(seed)()
    message.CopyFrom(seed)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        change_a_value(rng, message, our_type, TEXTS)
    return message.SerializeToString()


def write_files(rng, count, folder):
    inside = functools.partial(delimited, 1)
    hlo_forms = [("hlo_module.pb", bytes), ("hlo.pb", inside), ("pb", lambda data: inside(inside(data)))]
    kinds = [
        (ModelProto, _onnx_models(), [("onnx", bytes)]),
        (HloModuleProto, _hlo_modules(rng), hlo_forms),
        (XlaAutoClusteringSummary, _summaries(), [("summary.pb", bytes), ("activity.pb", lambda d: delimited(3, d))]),
    ]
    donors = [seed.SerializeToString() for _, seeds, _ in kinds for seed in seeds]
    for number, (our_type, seeds, forms) in enumerate(rng.choices(kinds, [5, 5, 1], k=count)):
        suffix, wrap = rng.choice(forms)
        (folder / f"{number:04}.{suffix}").write_bytes(wrap(_mutant(rng, rng.choice(seeds), our_type, donors)))


def run_round(rng, limit, folder):
    count = min(limit, rng.choice([20, 1000, 1000]))
    write_files(rng, count, folder)
    inventory = scan_quietly(folder, dims=DIMS)
    tables = tables_of(inventory)
    assert_accounted_for(inventory, count)
    _assert_sizes_agree(inventory)

    read = tables["files"].filter(status="ok")["file"].to_list()
    for size in (1, len(read) // 4):
        if paths := rng.sample(read, min(size, len(read))):
            few = sw.scan(paths, dims=DIMS)
            assert_same_rows(tables, tables_of(few))
    _assert_skimming_agrees(rng, tables)
    if paths and len(few.tensors()):
        assert sw.diff(few, few).is_empty()
        for message_type in (ShardingSpecProto, OpSharding):
            _assert_extracts(message_type, paths)
    return Counter(tables["files"]["status"])


def _assert_skimming_agrees(rng, tables):
    """Large files are read in pieces, around their weights."""
    paths = rng.sample(tables["files"]["file"].to_list(), 1 + len(tables["files"]) // 10)
    with (
        mock.patch("shardwire.sources.contents._SMALL_FILE", 0),
        mock.patch("shardwire.codec.skimming._FIRST_READ", 32),
    ):
        assert_same_rows(tables, tables_of(scan_quietly(paths, dims=DIMS)))


def _assert_extracts(message_type, paths):
    """`extract` reads all of a file, so it may reject one that `scan` takes."""
    try:
        batch, where = sw.extract(message_type, paths)
    except ValueError as error:
        assert str(error).partition(": ")[0] in paths
    else:
        assert len(batch) == len(where)


def _assert_sizes_agree(inventory):
    """The pieces of a tensor cover it, and none is larger than its `shard_bytes`."""
    small = inventory.files().filter(pl.col("num_devices").fill_null(0) <= FEW_DEVICES)["file"]
    is_small = pl.col("file").is_in(small.implode()) & (pl.col("global_bytes").fill_null(0) < 1 << 24)
    tensors = inventory.tensors().filter(is_small)
    assert inventory.tensors()["tensor_id"].is_unique().all()
    pieces = inventory.shards(tensors).unique(["tensor_id", "start", "stop"])
    sums = pieces.group_by("tensor_id").agg(
        most=pl.col("piece_bytes").max(),
        total=pl.when(~pl.col("piece_bytes").has_nulls()).then(pl.col("piece_bytes").sum()),
    )
    wrong = tensors.join(sums, on="tensor_id").filter(
        (pl.col("most") > pl.col("shard_bytes")) | (pl.col("total") < pl.col("global_bytes"))
    )
    assert wrong.is_empty(), wrong.row(0, named=True)
