"""Batches against ptars, upb, prost and C++."""

import json
import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardwire as sw
from benchmarks import everyday, shapes
from benchmarks.conftest import RATIOS_FILE, WITH_AVX2, record, seconds
from benchmarks.inputs import handler, workload
from benchmarks.workloads import WORKLOADS
from shardwire.protos.onnx import NodeDeviceConfigurationProto
from shardwire.protos.tensorflow import Cluster
from shardwire.protos.xla import OpSharding, ShapeProto
from tests.support.upb import CORPUS, EXAMPLES, google, needs_corpus

each_workload = pytest.mark.parametrize("name", WORKLOADS)


def decoder(cls, payloads, **options):
    return lambda: sw.decode(cls, payloads, **{"threads": 1, **options})


@each_workload
def test_decode_from_a_list(race, name):
    payloads, cls = workload(name)
    peer = handler(cls)
    race("decode 16 MB from a list; ptars", name, decoder(cls, payloads), lambda: peer.list_to_record_batch(payloads))


@each_workload
def test_decode_from_arrow(race, name):
    payloads, cls = workload(name)
    peer, array, size = handler(cls), pa.array(payloads), sw.decode(cls, payloads).nbytes
    group = "decode 16 MB from Arrow; ptars"
    race(
        group,
        name,
        decoder(cls, array),
        lambda: peer.array_to_record_batch(array),
        floor=lambda: np.ones(size, np.uint8),
    )


@each_workload
def test_decode_ten_times_as_much(race, name):
    payloads, cls = workload(name)
    peer, array = handler(cls), pa.concat_arrays([pa.array(payloads)] * 10)
    size = sw.decode(cls, array).nbytes
    race(
        "decode 160 MB from Arrow; ptars",
        name,
        decoder(cls, array),
        lambda: peer.array_to_record_batch(array),
        rounds=5,
        floor=lambda: np.ones(size, np.uint8),
    )
    # Some virtual machines hand memory back to their host while the peer takes its turn.
    own, theirs = (
        [seconds(call) for _ in range(3)] for call in (decoder(cls, array), lambda: peer.array_to_record_batch(array))
    )
    record("decode 160 MB from Arrow, three times in a row; ptars", name, own, theirs)


@each_workload
@pytest.mark.parametrize("count", [100, 1])
def test_decode_a_few(race, name, count):
    payloads, cls = workload(name)
    peer, calls = handler(cls), [payloads[first : first + count] for first in range(0, 50 * count, count)]
    race(
        f"decode, 50 calls of {count}; ptars",
        name,
        lambda: [sw.decode(cls, few) for few in calls],
        lambda: [peer.list_to_record_batch(few) for few in calls],
    )


def race_upb(race, title, name, rounds):
    payloads, cls = workload(name)
    race(title, name, decoder(cls, payloads), lambda: all(map(cls.FromString, payloads)), rounds=rounds)


@each_workload
def test_decode_against_upb(race, name):
    race_upb(race, "decode 16 MB from a list; upb, parsing only", name, rounds=3)


@each_workload
@pytest.mark.parametrize("megabytes", [16, 2, 0.5])
def test_two_threads(race, name, megabytes):
    payloads, cls = workload(name)
    array = pa.array(payloads[: int(len(payloads) * megabytes / 16)])
    race(
        f"decode {megabytes} MB on two threads; ours on one",
        name,
        decoder(cls, array, threads=2),
        decoder(cls, array),
        rounds=15,
    )


@pytest.mark.parametrize("name", shapes.SHAPES)
def test_decode_other_shapes(race, name):
    payloads, cls = workload(name)
    peer, array = handler(cls), pa.array(payloads)
    race("decode other shapes from Arrow; ptars", name, decoder(cls, array), lambda: peer.array_to_record_batch(array))


EVERYDAY = [
    pytest.param(name, marks=[needs_corpus] if name in everyday.FROM_CORPUS else []) for name in everyday.WORKLOADS
]


@pytest.mark.parametrize("name", [each for each in EVERYDAY if not each.values[0].startswith("hlo")])
def test_everyday_to_a_table(race, name):
    """ptars cannot load HLO's recursive types."""
    payloads, cls = workload(name)
    peer, decode = handler(cls), decoder(cls, payloads)
    race(
        "everyday, to an Arrow table; ptars",
        name,
        lambda: decode().to_arrow(),
        lambda: peer.list_to_record_batch(payloads),
    )


@pytest.mark.parametrize("name", EVERYDAY)
def test_everyday_against_upb(race, name):
    race_upb(race, "everyday; upb, parsing only", name, rounds=5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is of x86-64")
def test_with_avx2_alone(tmp_path):
    features = "avx avx2 bmi bmi2 fma lzcnt movbe popcnt sse3 sse4.1 sse4.2 ssse3"
    environment = {
        "NUMBA_CPU_NAME": "x86-64-v3",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in features.split()),
        RATIOS_FILE: str(tmp_path / "ratios"),
    }
    rows = "test_decode_from_ or test_decode_other_shapes or test_everyday_to_a_table"
    command = [sys.executable, "-m", "pytest", __file__, "-k", rows]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    WITH_AVX2.update(json.loads((tmp_path / "ratios").read_text()))


@each_workload
def test_the_first_call(tmp_path, name):
    (tmp_path / "workload").write_bytes(pickle.dumps((name, workload(name)[0])))
    decoder(*workload(name)[::-1])()  # The kernels are in the cache from here on.

    def times(who, *pauses):
        command = [sys.executable, "-m", "benchmarks.first_call", tmp_path / "workload", who, *pauses]
        return list(map(float, subprocess.check_output(command).split()))

    rounds = [(times("ours", *pauses), times("ptars", *pauses)) for pauses in (["0"], ["0"], ["0", "3"])]
    record(
        "the first 16 MB in a process; ptars' first",
        name,
        *([each[0] for each in side] for side in zip(*rounds, strict=True)),
    )
    record("the same after freeing the result and 3 s; ptars", name, *(side[1:] for side in rounds[-1]))


def test_decode_with_bad_rows(race):
    payloads, cls = workload("spec")
    peer, clean = handler(cls), pa.array(payloads)
    spoilt = pa.array([payload[:-1] if row % 100 == 0 else payload for row, payload in enumerate(payloads)])
    ours = decoder(cls, spoilt, on_error="mask")
    race(
        "decode other shapes from Arrow; ptars",
        "1% bad rows (ptars: none bad)",
        ours,
        lambda: peer.array_to_record_batch(clean),
    )


@pytest.mark.parametrize(
    "kind", [NodeDeviceConfigurationProto, Cluster, OpSharding, ShapeProto], ids=lambda kind: kind.__name__
)
def test_decode_real_messages(race, kind):
    """ptars cannot load the recursive types."""
    found, cls = sw.encode(sw.extract(kind, CORPUS if CORPUS.exists() else EXAMPLES)[0]), google(kind)
    payloads = found[
        np.random.default_rng(0).integers(len(found), size=int(8e6 * len(found) / len(found.data)))
    ].to_list()
    if kind in (OpSharding, ShapeProto):
        race(
            "decode real messages; upb, parsing only",
            kind.__name__,
            decoder(kind, payloads),
            lambda: all(map(cls.FromString, payloads)),
        )
    else:
        peer = handler(workload("cluster")[1] if kind is Cluster else cls)
        race(
            "decode real messages; ptars",
            kind.__name__,
            decoder(kind, payloads),
            lambda: peer.list_to_record_batch(payloads),
        )


@each_workload
def test_encode(race, name):
    payloads, cls = workload(name)
    peer, batch = handler(cls), sw.decode(cls, payloads)
    table = peer.list_to_record_batch(payloads)
    ours = lambda: sw.encode(batch, threads=1)  # noqa: E731
    race(
        "encode 16 MB; ptars",
        name,
        ours,
        lambda: peer.record_batch_to_array(table),
        floor=lambda: np.ones(16_000_000, np.uint8),
    )


@each_workload
def test_encode_from_a_table(race, name):
    """Each side starts from its own table of the same messages."""
    payloads, cls = workload(name)
    peer, own_table = handler(cls), sw.decode(cls, payloads).to_arrow()
    table = peer.list_to_record_batch(payloads)
    ours = lambda: sw.encode(sw.Batch.from_arrow(cls, own_table), threads=1)  # noqa: E731
    race("encode 16 MB from an Arrow table; ptars", name, ours, lambda: peer.record_batch_to_array(table))


@each_workload
def test_encode_a_few(race, name):
    payloads, cls = workload(name)
    peer, batch = handler(cls), sw.decode(cls, payloads[:100])
    table = peer.list_to_record_batch(payloads[:100])
    race("encode 100; ptars", name, lambda: sw.encode(batch), lambda: peer.record_batch_to_array(table))


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    for name in WORKLOADS:
        payloads, cls = workload(name)
        sw.write_delimited(folder / f"{name}.delim", sw.decode(cls, payloads))
    return folder


@each_workload
def test_read_delimited(race, streams, name):
    cls, path = workload(name)[1], str(streams / f"{name}.delim")
    peer = handler(cls)
    ours = lambda: sw.read_delimited(cls, path, threads=1)  # noqa: E731
    race("read_delimited, 16 MB; ptars", name, ours, lambda: peer.read_size_delimited_file(path))


def test_native_peers(streams):
    """They time themselves, best of five, so ours is timed the same way."""
    if subprocess.run([Path(__file__).parent / "native/run", streams], capture_output=True).returncode:
        pytest.skip("needs the tools that benchmarks/native/run names")
    ours, peers = ({name: [] for name in WORKLOADS} for _ in range(2))
    for _ in range(3):
        programs = ("build/cpp", "build/target/release/peer")
        lines = [
            line.split()
            for each in programs
            for line in subprocess.check_output(each, cwd=streams, text=True).splitlines()
        ]
        for name in WORKLOADS:
            peers[name].append(min(float(time) for _, case, time in lines if case == name) / 1e3)
            payloads, cls = workload(name)
            ours[name].append(min(map(seconds, [decoder(cls, pa.array(payloads))] * 5)))
    for name in WORKLOADS:
        record("decode 16 MB from Arrow; the faster of prost and C++", name, [min(ours[name])], [min(peers[name])])
