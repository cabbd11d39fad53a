"""Peak resident memory, each case in a process of its own. Linux only."""

import pickle
import subprocess
import sys

import pytest

import shardwire as sw
from benchmarks.conftest import FIGURES
from benchmarks.inputs import workload
from benchmarks.workloads import WORKLOADS
from tests.support.wire import delimited

TYPES = {"split": "xla.SplitConfigProto", "dim": "onnx.ShardedDimProto", "spec": "onnx.ShardingSpecProto"}
TYPES |= {"node": "onnx.NodeDeviceConfigurationProto", "cluster": "tensorflow.Cluster"}

PROGRAM = """
import sys, shardwire as sw
from shardwire.protos import onnx, tensorflow, xla
def megabytes(name):
    return int(open("/proc/self/status").read().split(name + ":")[1].split()[0]) / 1e3
kind = {kind}
{setup}
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
size = {call}
print(megabytes("VmHWM") - before, size / 1e6)
"""


def measure(name, setup, call, **options):
    program = PROGRAM.format(kind=TYPES[name.partition("_")[0]], setup=setup, call=call)
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, **options)


@pytest.mark.parametrize("name", [*WORKLOADS, "node_giant"])
def test_decode(tmp_path, name):
    if name == "node_giant":  # a single message
        payloads = [b"".join(delimited(2, spec) for spec in workload("spec")[0]) * 4]
    else:
        payloads = workload(name)[0]
    (tmp_path / "rows").write_bytes(pickle.dumps(payloads))
    setup = (
        f"import pickle; rows = pickle.load(open({str(tmp_path / 'rows')!r}, 'rb')); sw.decode(kind, [b''] * 99_999)"
    )
    peak, output = map(float, measure(name, setup, "sw.decode(kind, rows).nbytes").communicate()[0].split())
    FIGURES.append(f"peak memory of decoding {name}: {peak:.0f} MB for {output:.0f} MB of columns")


def test_a_long_stream():
    stream = bytearray()
    sw.write_delimited(stream, sw.decode(*workload("spec")[::-1]))
    for gigabytes in (0.5, 5):
        call = "sum(batch.nbytes for batch in sw.iter_delimited(kind, sys.stdin.buffer))"
        reader = measure("spec", "sw.read_delimited(kind, bytes(99_999))", call, stdin=subprocess.PIPE)
        for _ in range(round(gigabytes * 1e9 / len(stream))):
            reader.stdin.write(stream)
        FIGURES.append(
            f"peak memory of iter_delimited over {gigabytes} GB: {float(reader.communicate()[0].split()[0]):.0f} MB"
        )
