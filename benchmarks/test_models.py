"""Model files: `scan` against loops over upb, how each query grows, and the time to start."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import shardwire as sw
from benchmarks.conftest import FIGURES, seconds
from benchmarks.test_messages import read_spec
from shardwire.cli.main import run
from tests.support.models import array, model, module, node, one_weight, save, spec, tiled
from tests.support.upb import CORPUS, EXAMPLES, needs_corpus, official


def copies(folder, originals, count, suffix):
    return [
        shutil.copyfile(originals[number % len(originals)], folder / f"{number}{suffix}") for number in range(count)
    ]


def scan(path):
    inventory = sw.scan(path)
    return inventory.tensors(), inventory.memory()


@needs_corpus
def test_scan_hlo(race, tmp_path):
    paths, cls = copies(tmp_path, sorted(CORPUS.glob("xla/*/*.hlo.pb")), 300, ".hlo.pb"), official("xla.HloProto")

    def collect():
        return [
            (each.shape.element_type, list(each.shape.dimensions), each.sharding if each.HasField("sharding") else None)
            for path in paths
            for computation in cls.FromString(path.read_bytes()).hlo_module.computations
            for each in computation.instructions
        ]

    race("scan, tensors and memory; a loop over upb", "300 HLO files", lambda: scan(tmp_path), collect)


@needs_corpus
def test_scan_onnx(race, tmp_path):
    paths = copies(tmp_path, sorted(CORPUS.glob("onnx/minilm*.onnx")), 100, ".onnx")

    def collect():
        for path in paths:
            for each in onnx.ModelProto.FromString(path.read_bytes()).graph.node:
                for entry in each.device_configurations:
                    for found in entry.sharding_spec:
                        read_spec(found)

    race("scan, tensors and memory; a loop over upb", "100 ONNX models", lambda: scan(tmp_path), collect)


def layered(layers, devices=16, width=1024):
    """Each weight has a shape of its own."""
    order, nodes = list(range(devices)), []
    for layer in range(layers):
        specs = [
            spec(name, order, [(axis, devices)])
            for name, axis in ((f"h{layer}", 1), (f"w{layer}", 0), (f"h{layer + 1}", 0))
        ]
        nodes.append(node("MatMul", f"h{layer} w{layer}", f"h{layer + 1}", *specs, stage=4 * layer // layers))
    values = {f"h{layer}": [64, width] for layer in range(layers + 1)}
    return model(nodes, {f"w{layer}": [width, width + layer] for layer in range(layers)}, devices, values=values)


def peak_megabytes(statement):
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable, "-c", f"import shardwire as sw\n{statement}\n{report}"])) / 1e3


def test_scan_a_large_model(race, tmp_path):
    large = layered(220)
    tiny = save(tmp_path / "tiny.onnx", large)
    for tensor in large.graph.initializer:
        tensor.raw_data = bytes(4 * tensor.dims[0] * tensor.dims[1])
    path = save(tmp_path / "large.onnx", large)
    del large
    race(
        "scan, tensors and memory; onnx.load",
        f"{path.stat().st_size / 1e9:.1f} GB model",
        lambda: scan(path),
        lambda: onnx.load(path),
        rounds=5,
    )
    peaks = [peak_megabytes(f"sw.scan({str(each)!r}).memory()") for each in (path, tiny)]
    FIGURES.append(
        f"peak memory of scanning the 1 GB model, over the same without weights: {peaks[0] - peaks[1]:.0f} MB"
    )


def test_many_tensors_on_many_devices(tmp_path):
    grids = [tiled([128, 128], order=[1, 0]), tiled([16384, 1])]
    path = save(tmp_path, module(*[(array(16384, 127 + number), grids[number % 2]) for number in range(10_000)]))
    FIGURES.append(
        f"10,000 uneven tensors on 16,384 devices: {min(seconds(lambda: scan(path)) for _ in range(3)):.2f} s"
    )


def test_check_many_small_files(race, tmp_path):
    """Most of them have a finding."""
    models = [one_weight([8 + rows, 4], [0, 1, 2, 3], [(0, 4)]).SerializeToString() for rows in range(4)]
    for number in range(50_000):
        (tmp_path / f"{number}.onnx").write_bytes(models[number % len(models)])
    race(
        "check; our scan",
        "50,000 small files",
        lambda: run(["check", str(tmp_path)]),
        lambda: sw.scan(tmp_path),
        rounds=1,
    )


QUERIES = {
    "findings": lambda path: sw.scan(path).findings(),
    "diff": lambda path: sw.diff(path, path),
    "shards": lambda path: sw.scan(path).shards(),
    "reshards": lambda path: sw.scan(path).reshards(),
    "report": lambda path: run(["report", str(path)]),
}
INPUTS = {
    "ONNX nodes": lambda folder, scale: save(folder / "m.onnx", layered(1000 * scale)),
    "ONNX devices": lambda folder, scale: save(folder / "m.onnx", layered(100, 256 * scale, 2560)),
    "HLO parameters": lambda folder, scale: save(
        folder / "m.pb", module(*[(array(64, 9 + n), tiled([4, 4])) for n in range(2000 * scale)])
    ),
    "files": lambda folder, scale: copies(folder, sorted(EXAMPLES.rglob("*.hlo.pb")), 50 * scale, ".hlo.pb"),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("grown", INPUTS)
def test_growth(race, tmp_path, query, grown):
    for scale in (1, 10):
        (tmp_path / f"{scale}").mkdir()
        INPUTS[grown](tmp_path / f"{scale}", scale)
    small, large = (lambda scale=scale: QUERIES[query](tmp_path / f"{scale}") for scale in (1, 10))
    race("growth; ours on ten times as much", f"{query}, more {grown}", small, large, rounds=3)


def command(*words, **environment):
    return lambda: subprocess.run(
        [sys.executable, *words], check=True, capture_output=True, env=os.environ | environment
    )


@pytest.mark.parametrize("path", ["xla/transformer", "onnx/control_flow.onnx"])
def test_warm_start(race, path):
    ours = command("-m", "shardwire", "report", EXAMPLES / path)
    race(
        "a warm report; importing numba and polars",
        Path(path).parts[0],
        ours,
        command("-c", "import numba, polars"),
        rounds=5,
    )


def test_first_compile(tmp_path):
    duration = seconds(command("-m", "shardwire", "report", EXAMPLES, NUMBA_CACHE_DIR=str(tmp_path)))
    FIGURES.append(f"the first report, compiling included: {duration:.1f} s")
