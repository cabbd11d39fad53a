"""An export that is run again, and what becomes of the old rows."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import shardwire as sw
from shardwire.analysis.export import parts
from tests.support.files import exported, scan_and_hear, write
from tests.support.models import halved
from tests.support.processes import MIB, caps, cli, in_own_process, limit, python
from tests.support.upb import DATA
from tests.support.wire import nested

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@in_own_process
def test_a_refresh_that_fails_leaves_the_old_rows():
    """A nightly export, on the night when a new run sorts first and the disk is full."""
    for n in range(600):
        write(f"runs/9/{n}.onnx", halved())
    sw.export("runs", "out")
    old = sorted(exported("tensors")["file"])
    write("runs/10/m.onnx", halved())
    with limit(resource.RLIMIT_FSIZE, 500), contextlib.suppress(OSError):
        sw.export("runs", "out")
    assert list(Path("out/tensors").glob("*.parquet")), "no part is left"
    assert sorted(exported("tensors")["file"]) == old, "rows were lost or doubled"
    sw.export("runs", "out")
    assert sorted(exported("tensors")["file"]) == sorted(scan_and_hear("runs")[0].tensors()["file"])
    assert exported("tensors")["tensor_id"].is_unique().all()


def export_short_of_memory():
    sw.export("small", "small-out")
    with caps(60, 60 * MIB):
        sw.export("runs", "out")


def test_a_file_that_ran_out_of_memory_is_read_by_the_next_export():
    """Anyone who runs an export again on a larger machine."""
    node = nested(1, nested(1, "y"), nested(2, "z"), nested(4, "Relu"))
    write("small/m.onnx", halved().SerializeToString() + nested(7, node * 100_000))
    write("runs/m.onnx", halved().SerializeToString() + nested(7, node * 2_000_000))
    python("-c", f"import {__name__} as m; m.export_short_of_memory()")  # It may end in any way.
    cli("export", "runs", "--to", "out")
    assert exported("files").select("status", "detail").rows() == [("ok", None)]


@pytest.mark.parametrize("command", ["export", "check"])
def test_memory_does_not_grow_with_files_times_devices(command):
    """Anyone who audits a few hundred small files from a cluster of 65,536 devices."""
    peak = "import atexit, runpy, sys; from tests.support.processes import status_bytes"
    peak += "; atexit.register(lambda: print(status_bytes('VmHWM'), file=sys.stderr))"
    peaks = {}
    for count in (1, 64, 192):  # The first run compiles.
        for n in range(count):
            write(f"runs{count}/{n}.onnx", halved(devices=65_536))
        options = ["--to", f"out{count}"] if command == "export" else ["--max-device-bytes", "1GiB"]
        done = python(
            "-c", f"{peak}; runpy.run_module('shardwire', run_name='__main__')", command, f"runs{count}", *options
        )
        assert done.returncode == 0, done.stderr[-500:]
        peaks[count] = int(done.stderr.split()[-1]) // MIB
    assert peaks[192] < peaks[64] + 400


def stamps():
    return {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.parquet")}


def weights():
    return sorted(exported("tensors").select("file", "global_bytes").rows())


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setattr(parts, "_PART_FILES", 2)
    for name in "bcdef":
        write(f"runs/{name}.onnx", halved())
    sw.export("runs", "out")


def test_a_new_file_touches_no_other_part(runs):
    before = stamps()
    write("runs/a.onnx", halved())
    assert sw.export("runs", "out").equals(sw.scan("runs").files())
    assert before.items() < stamps().items()
    assert weights() == [(f"runs/{name}.onnx", 2048) for name in "abcdef"]
    assert exported("tensors")["tensor_id"].is_unique().all()


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=["full", "Ctrl-C"])
def test_a_refresh_that_fails_half_way_changes_nothing(runs, monkeypatch, failure):
    before = weights()
    os.rename("runs/b.onnx", "runs/z.onnx")
    write("runs/d.onnx", halved(16))
    calls, fsync = itertools.count(), os.fsync

    def failing(descriptor):
        if next(calls) == 25:
            raise failure
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(type(failure)):
        sw.export("runs", "out")
    assert weights() == before
    sw.export("runs", "out")
    assert weights() == [(f"runs/{name}.onnx", 4096 if name == "d" else 2048) for name in "cdefz"]


def test_a_dataset_of_version_1_is_replaced_whole():
    shutil.copytree(DATA / "version-1/export", "out")
    write("runs/m.onnx", halved())
    for path in Path("out").rglob("*.parquet"):  # The digest is of an absolute path, which is another here.
        table = pq.read_table(path)
        request = parts.digest_of([os.path.abspath("runs")])
        pq.write_table(table.replace_schema_metadata({"shardwire.export": request}), path)
    assert weights() == [("runs/old.onnx", 2048)]
    sw.export("runs", "out")
    assert weights() == [("runs/m.onnx", 2048)] and len(os.listdir("out/tensors")) == 1
