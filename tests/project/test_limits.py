"""Each limit refuses quickly, and small inputs that describe much stay cheap.

Every test runs in a process of its own, which the system kills at a cap on memory or CPU time.
"""

import functools
import gzip
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.xla import OpSharding, SplitConfigProto
from tests.support.files import scan_quietly, tables_of
from tests.support.models import array, model, module, node, one_weight, save, spec, tiled, tuple_of
from tests.support.samples import CLUSTERS, LOG, MODULE, ONNX
from tests.support.upb import EXAMPLES, google
from tests.support.wire import delimited, frames, varint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

ROOT = Path(__file__).parents[2]
MANY = 2_000_000
# Threads reserve address space that they never use, so the cap on it is loose, and the peak is checked as well.
_CAPPED = """
import importlib, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (({megabytes} + 4096) << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds},) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
importlib.import_module({module!r}).{name}.body(pathlib.Path(sys.argv[1]))
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
assert peak < {megabytes}, f"the peak was {{peak}} MB"
"""


@functools.cache
def compile_kernels():
    """Into the cache on disk, so that no cap has to allow for it."""
    sw.encode(sw.read_delimited(SplitConfigProto, frames([b"\x08\x01"] * 200_000))).to_list()
    sw.decode(SplitConfigProto, [b""]).to_messages()
    tables_of(sw.scan(EXAMPLES))


def capped(megabytes=700, seconds=60):
    def decorate(body):
        def test(tmp_path):
            compile_kernels()
            program = _CAPPED.format(megabytes=megabytes, seconds=seconds, module=body.__module__, name=body.__name__)
            environment = {**os.environ, "POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "2", "MALLOC_ARENA_MAX": "2"}
            command = [sys.executable, "-Werror", "-c", program, tmp_path]
            result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr[-3000:]

        test.body = body
        return test

    return decorate


def empties(number, count=MANY):
    return delimited(number, b"") * count


def nested(depth, wrap, inner=b""):
    return functools.reduce(lambda data, _: wrap(data), range(depth), inner)


def bomb(path, head, unit, size):
    """Gzip's members may follow each other, so one is compressed once."""
    step = 1 << 24
    path.write_bytes(gzip.compress(head) + gzip.compress(unit * (step // len(unit))) * (size // step))
    return path


def detail_beside_a_good_file(path):
    """Every table works, and the neighbour has its rows."""
    (path.parent / "z.onnx").write_bytes(ONNX)
    tables = tables_of(scan_quietly([path, path.parent / "z.onnx"]))
    assert tables["files"]["status"].to_list() == ["error", "ok"]
    assert tables["memory"]["weight_bytes"].to_list() == [16, 16, 0, 0]
    return tables["files"]["detail"][0]


@capped()
def test_nesting(folder):
    deepest, too_deep = (nested(depth, lambda data: delimited(5, data)) for depth in (100, 101))
    batch = sw.decode(OpSharding, [deepest, too_deep, b"\x7b" * MANY], on_error="mask")
    assert ["limit of 100 levels" in str(error) for error in batch.errors] == [True, True]
    assert sw.encode(sw.Batch.from_arrow(OpSharding, batch[:1].to_arrow()))[0] == batch[0].copy().encode() == deepest
    loop = OpSharding()
    loop.tuple_shardings.append(loop)
    with pytest.raises(ValueError, match="100 levels"):
        loop.encode()

    subgraphs = nested(5000, lambda data: delimited(1, delimited(5, delimited(6, data))))
    (folder / "m.onnx").write_bytes(ONNX + delimited(7, subgraphs))
    assert "limit of 100 levels" in detail_beside_a_good_file(folder / "m.onnx")
    shape = functools.reduce(lambda inner, _: tuple_of(inner), range(90), array(4))
    assert tables_of(sw.scan(save(folder, module((shape, None)))))["tensors"]["shape"][0].to_list() == [4]
    (folder / "m.textproto").write_text("ir_version: 11 graph {" + "node { attribute { g {" * 5000)
    assert "cannot parse" in detail_beside_a_good_file(folder / "m.textproto")


@capped()
def test_a_message_of_2_gib(folder):
    untouched = np.zeros(2**31, np.uint8)
    batch = sw.decode(SplitConfigProto, [b"\x08\x01", untouched.data, b"\x08\x02"], on_error="mask")
    assert batch["dimension"].tolist() == [1, 0, 2] and "2 GiB" in str(batch.errors[0])
    with pytest.raises(sw.DecodeError, match="2 GiB"):
        sw.read_delimited(SplitConfigProto, bomb(folder / "s.gz", varint(2**31), b"\0", 2**33))


@capped(1000)
def test_millions_of_empty_messages_of_a_wide_type(folder):
    wide = google("two.Everything")
    assert len(sw.decode(wide, [b""] * MANY).to_arrow()) == MANY
    for message_type, name, number in [(OpSharding, "tuple_shardings", 5), (onnx.GraphProto, "node", 1)]:
        batch = sw.decode(message_type, [empties(number)])
        assert batch.nbytes < 100 and sw.encode(batch)[0] == empties(number)
        assert pc.list_value_length(batch.to_arrow()[name]).to_pylist() == [MANY]
    shardings = sw.decode(OpSharding, [empties(5)])["tuple_shardings"].values
    assert sw.device_lists(shardings).offsets.tolist() == [0] * (MANY + 1)


@capped(1000)
def test_millions_of_empty_nodes_and_instructions(folder):
    (folder / "m.onnx").write_bytes(ONNX + delimited(7, empties(1)))
    (folder / "m.pb").write_bytes(MODULE + delimited(3, empties(2)) + empties(3))
    tables = tables_of(sw.scan(folder))
    assert tables["memory"]["weight_bytes"].to_list() == [16, 16, 0, 0, 16, 16]
    assert tables["stages"]["nodes"].to_list() == [MANY + 1]


@capped()
def test_too_many_devices(folder):
    for count in (2**22 + 1, 2**40, 2**63 - 1):
        for sharding in (f"{{devices=[{count}]<=[2]}}", f"{{devices=[2]<=[{count}]}}", spec("w", [0], [(0, count)])):
            with pytest.raises(ValueError, match="4,194,304"):
                sw.place(sharding, [8])
        with pytest.raises(ValueError, match=r"row 1: .*4,194,304"):
            sw.device_lists(sw.decode(OpSharding, [b"", tiled([count]).SerializeToString()]))
    groups = spec("w", [-1] * 4096, groups={-1: range(4096)})
    with pytest.raises(ValueError, match="4,194,304"):
        sw.device_lists(sw.decode(ShardingSpecProto, [groups.SerializeToString()]))
    save(folder, module((array(8), tiled([2**40]))))
    save(folder, model([node("Identity", "w", "y", groups)], {"w": [8]}, devices=2**31 - 1))
    findings = tables_of(sw.scan(folder))["findings"]
    assert findings.filter(rule="too-many-devices")["file"].n_unique() == 2


@capped(megabytes=900)  # The table of devices takes 300 MB; the iotas would take 13 GB.
def test_many_iotas_are_not_expanded_unasked(folder):
    shardings = [tiled([2**a, 2 ** (22 - a)], iota=[2**b, 2 ** (22 - b)]) for a in range(20) for b in range(20)]
    inventory = sw.scan(save(folder, module(*((array(2**22, 2**22), each) for each in shardings))))
    assert inventory.tensors()["shard_bytes"].to_list() == [2**24] * 400 + [None]
    assert inventory.findings().is_empty()
    assert inventory.memory()["weight_bytes"].value_counts().rows() == [(400 * 2**24, 2**22)]
    with pytest.raises(ValueError, match="some rows of tensors"):
        inventory.shards()
    with pytest.raises(ValueError, match="fewer rows at a time"):
        sw.device_lists(sw.decode(OpSharding, [each.SerializeToString() for each in shardings]))


@capped()
def test_huge_shapes(folder):
    save(folder / "a.pb", module((array(2**62, 2**62), tiled([2, 1])), (array(2**61 - 1), tiled([2]))))
    save(folder / "b.onnx", one_weight([1] * MANY + [4], [0, 1], [(MANY, 2)]))
    save(folder / "c.onnx", one_weight([2**60], [0, 1], [(0, [(2**58, 1), (4, 2)])]))
    inventory = sw.scan(folder)
    assert tables_of(inventory)["tensors"]["shard_bytes"].to_list() == [None, 2**62, None, 8, 2**61]
    with pytest.raises(ValueError, match="fused axis"):
        inventory.shards()
    assert sw.place("{devices=[2]<=[2]}", [2**63 - 1]).shards()["stop"].to_list() == [[2**62], [2**63 - 1]]


@capped()
def test_pieces_of_very_many_sizes(folder):
    shape, tiles = [3] * 14 + [5, 4], [2] * 14 + [4, 1]
    held = sw.scan(save(folder, module((array(*shape), tiled(tiles))))).memory()["weight_bytes"]
    extents = [[2, 1]] * 14 + [[2, 2, 1, 0], [4]]
    assert held.to_list() == (4 * functools.reduce(np.multiply.outer, extents)).ravel().tolist()
    assert held.sum() == 4 * math.prod(shape)


@capped()
def test_long_sharding_text(folder):
    for text in ["{" * MANY, "sharding={" * 200_000, "{replicated metadata={" + '"\\' * MANY, "'" + " " * MANY]:
        with pytest.raises(ValueError, match="sharding"):
            sw.place(text, [4])


@capped()
def test_gzip_bombs_as_models(folder):
    assert "2 GiB" in detail_beside_a_good_file(bomb(folder / "m.onnx.gz", ONNX, b"\0", 2**34))
    assert "2 GiB" in detail_beside_a_good_file(bomb(folder / "m.textproto.gz", b"ir_version: 11", b" ", 2**34))


@capped(800)
def test_gzip_bombs_as_logs_and_streams(folder):
    for filler in (b"\n", b"x"):
        log = bomb(folder / "a.log.gz", LOG.encode(), filler, 2**28)
        assert sw.scan(log).clusters().drop("file").rows() == CLUSTERS
    line = b"mark_for_compilation_pass] a: 1 instances\n"
    assert "split it" in detail_beside_a_good_file(bomb(folder / "a.log.gz", LOG.encode(), line, 2**33))
    assert sum(map(len, sw.iter_delimited(OpSharding, bomb(folder / "s.gz", b"", b"\0", 2**28)))) == 2**28


@capped()
def test_onnx_models_that_multiply_out(folder):
    large, crossed = model([], {"w": [1]}), model([], {f"w{number}": [1] for number in range(50_000)})
    for number in range(50_000):
        large.configuration.add(name=str(number), num_devices=2**22)
        crossed.configuration.add(name=str(number), num_devices=1)
    specs = [spec("w", [-1] * 2048, [(0, 2048)], {-1: range(first, first + 2048)}) for first in range(100)]
    for vast in (large, crossed, model([node("Identity", "w", "y", *specs)], {"w": [4096]}, 4096)):
        assert "limit" in detail_beside_a_good_file(save(folder, vast))


@capped()
def test_reshards_along_a_long_fused_axis(folder):
    for rows, moved in [(4, 4 * 4 * 4), (2**40, None), (2**16, None)]:
        made, used = (spec("y", devices, [(0, [(rows, 1), (4, 2)])]) for devices in ([0, 1], [1, 0]))
        nodes = [node("Relu", "x", "y", made), node("Relu", "y", "z", used)]
        inventory = sw.scan(save(folder, model(nodes, values={"y": [4 * rows]})))
        assert inventory.reshards()["moved_bytes"].to_list() == [moved]


@capped(seconds=10)
def test_a_block_with_many_more_columns_than_those_before(folder):
    bad, good = b"\x0a\x01c\x43\x08\x05\x0c", b"\x0a\x01c" + delimited(2, b"\x0a\x01w\x10\x01") + b"\x18\x01"
    stream = frames([bad, good])
    (batch,) = sw.iter_delimited(NodeDeviceConfigurationProto, stream, len(bad) + 2, on_error="mask")
    assert batch.valid.tolist() == [False, True] and sw.encode(batch[1:])[0] == good


@pytest.mark.skipif("SHARDWIRE_HUGE" not in os.environ, reason="needs 16 GB of memory: set SHARDWIRE_HUGE")
@capped(16_000, 600)
def test_a_batch_of_more_than_4_gib(folder):
    rows, period = 4_400_000, 1009
    names = [f"{number:04}é".ljust(990 + number % 20, "x") for number in range(period)]
    distinct = [spec(name, [number, -1]).SerializeToString() for number, name in enumerate(names)]
    payloads = (distinct * (rows // period + 1))[:rows]
    batch = sw.decode(ShardingSpecProto, payloads)
    assert batch["tensor_name"].offsets[-1] > 2**32
    assert np.array_equal(batch["device"].values[::2], np.arange(rows) % period)
    column = batch.to_arrow()["tensor_name"]
    column.validate(full=True)
    assert all(column[first : first + period].to_pylist() == names for first in range(0, rows - period, period))
    assert batch.to_polars()["tensor_name"][-1] == batch[-1].tensor_name == names[(rows - 1) % period]
    encoded = sw.encode(batch)
    del batch, column
    assert all(encoded[first : first + period].to_list() == distinct for first in range(0, rows - period, period))
    again = sw.decode(ShardingSpecProto, pa.array(encoded), threads=2)
    assert np.array_equal(np.flatnonzero(again["tensor_name"] == names[7]), np.arange(7, rows, period))
    assert again[[rows - 1, 0]]["tensor_name"].to_list() == [names[(rows - 1) % period], names[0]]
