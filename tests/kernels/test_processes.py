"""Threads, forks, signals, and the kernel cache that processes share."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from google.protobuf import descriptor_pool

import shardwire as sw
from tests.support.files import tables_of
from tests.support.models import spec
from tests.support.payloads import RANDOM_TYPES, random_payloads, types_of
from tests.support.samples import LOG
from tests.support.upb import EXAMPLES, assert_agrees
from tests.support.wire import frames

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PRELUDE = """
import os, sys
import shardwire as sw
from shardwire.protos.xla import SplitConfigProto

def total(rows=300_000):
    batch = sw.decode(SplitConfigProto, [b"\\x12\\x02\\x04\\x08"] * rows, threads=2)
    return batch["split_indices"].values.sum() // rows
"""


def start(program, *args, **options):
    command = [sys.executable, "-c", PRELUDE + program, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def all_at_once(work, items):
    barrier, interval = threading.Barrier(len(items)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(items)) as pool:
            return list(pool.map(lambda item: (barrier.wait(), work(item))[1], items))
    finally:
        sys.setswitchinterval(interval)


def test_threads_that_decode_and_encode():
    cases = [(*types_of(name), random_payloads(name, 40) * 8) for name in RANDOM_TYPES * 2]
    all_at_once(lambda case: assert_agrees(*case), cases)

    def round_trip(number):
        payloads = [spec("w" * number, range(size)).SerializeToString() for size in range(40)] * 2000
        batch = sw.read_delimited(onnx.ShardingSpecProto, frames(payloads), threads=3)
        return sw.encode(batch, threads=3).to_list() == payloads

    assert all(all_at_once(round_trip, range(8)))


def test_threads_that_meet_a_type_together():
    payload = spec("w", [0, 1], [(0, 2)]).SerializeToString()
    for _ in range(10):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(onnx.ShardingSpecProto.DESCRIPTOR.file.serialized_pb)
        descriptors = [pool.FindMessageTypeByName("onnx.ShardingSpecProto")] * 8
        batches, messages = zip(
            *all_at_once(lambda kind: (batch := sw.decode(kind, [payload]), batch[0]), descriptors), strict=True
        )
        assert sw.encode(sw.concat(batches)) == sw.encode(sw.Batch.from_messages(messages)) == [payload] * 8


def test_threads_that_scan():
    expected, shared = tables_of(sw.scan(EXAMPLES)), sw.scan(EXAMPLES)
    for tables in all_at_once(lambda number: tables_of(shared if number % 2 else sw.scan(EXAMPLES)), range(6)):
        assert all(tables[name].equals(expected[name]) for name in expected)


FORKING = """
import multiprocessing, threading

def in_child(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply(work)
        except RuntimeError as error:
            return error

def clustered():
    return sw.scan(sys.argv[1]).clustering()["clustered_nodes"][0]

def keep_decoding():
    while not done.is_set():
        total()
"""


@posix_only
def test_after_a_fork():
    program = """
total()
done = threading.Event()
threading.Thread(target=keep_decoding).start()
print({int(in_child(total)) for _ in range(10)})
done.set()
sw.scan  # This imports polars.
print(in_child(clustered), clustered())
print(in_child(clustered))
"""
    decoded, scanned, after_polars = output_of(
        start(FORKING + program, EXAMPLES / "tensorflow/lstm.summary.pb")
    ).splitlines()
    assert (decoded, scanned) == ("{12}", "318 318")
    assert after_polars == "318" or "spawn" in after_polars


@posix_only
def test_ctrl_c_ends_long_work(tmp_path):
    """Each of these calls would run for longer than the time-out."""
    (tmp_path / "0.log").write_text(LOG * 20_000)
    for number in range(1, 5000):
        os.link(tmp_path / "0.log", tmp_path / f"{number}.log")
    program = """
import io, itertools, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
payload = b"\\x08\\x01" * 50_000

class Endless(io.RawIOBase):
    source = itertools.cycle([b"\\xa0\\x8d\\x06" + payload])
    rest = b""

    def readinto(self, buffer):
        rest = self.rest or next(self.source)
        count = min(len(rest), len(buffer))
        buffer[:count], self.rest = rest[:count], rest[count:]
        return count

total(), sw.scan(sys.argv[1] + "/0.log")
rows = [payload] * 20_000_000
for work in [
    lambda: sw.decode(SplitConfigProto, rows, threads=1),
    lambda: sw.decode(SplitConfigProto, rows, threads=3),
    lambda: sw.read_delimited(SplitConfigProto, Endless(), threads=3),
    lambda: sw.scan(sys.argv[1]),
]:
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    try:
        timer.start()
        work()
    except KeyboardInterrupt:
        timer.join()
        print(threading.active_count(), total())
"""
    assert output_of(start(program, tmp_path)).splitlines() == ["1 12"] * 4


@pytest.fixture
def install(tmp_path):
    """A copy of the package with no compiled kernels, and the environment that runs it."""
    package = tmp_path / "site/shardwire"
    shutil.copytree(Path(sw.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    kept = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    return package, {"env": {**kept, "PYTHONPATH": str(package.parent), "NUMBA_DEBUG_CACHE": "1"}, "cwd": tmp_path}


def test_processes_share_a_cold_cache_and_never_load_stale_code(install):
    package, options = install
    for process in [start("print(total(1))", **options) for _ in range(2)]:
        assert output_of(process).endswith("\n12\n")
    warm = output_of(start("print(total(1))", **options))
    assert warm.endswith("\n12\n") and "data loaded" in warm and "data saved" not in warm

    with open(package / "kernels/machine.py", "a") as helpers:
        helpers.write("\n# An edit to a file that holds no entry point.\n")
    edited = output_of(start("print(total(1))", **options))
    assert edited.endswith("\n12\n") and "data loaded" not in edited


def test_an_install_that_cannot_be_written_to_and_no_home_folder(install):
    """A file stands where each cache folder would go, which stops even the superuser."""
    package, options = install
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    options["env"] |= {"HOME": str(package / "py.typed"), "LOCALAPPDATA": str(package / "py.typed")}
    assert output_of(start("print(total(1))", **options)) == "12\n"
