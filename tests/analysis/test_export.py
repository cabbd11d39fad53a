"""Parquet datasets: what they hold, and how they come through kills, changes and other people's files."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import duckdb
import polars as pl
import pytest

import shardwire as sw
from shardwire.analysis.export import parts
from tests.support.files import SCHEMAS, TABLES, scan_quietly, tables_of
from tests.support.models import array, module, one_weight, save, tiled
from tests.support.upb import EXAMPLES


@pytest.fixture
def models(tmp_path, monkeypatch):
    """Enough for several parts, at four files a part."""
    monkeypatch.setattr(parts, "_PART_FILES", 4)
    shutil.copytree(EXAMPLES, tmp_path / "models")
    for number in range(1, 6):
        save(tmp_path / f"models/m{number}.onnx", one_weight([2 * number + 1], [0, 1], [(0, 2)]))
        save(tmp_path / f"models/m{number}.pb", module((array(4 * number), tiled([4]))))
    return tmp_path / "models"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_holds_a_scan(out, paths, is_refreshed=False, **options):
    """After a refresh, files keep their parts and numbers, which need not be those of a new scan."""
    for name, expected in tables_of(scan_quietly(paths, **options)).items():
        written = pl.read_parquet(out / name / "*.parquet")
        if name == "replicated":  # Each part has its own worst first.
            written, expected = written.sort("tensor_id"), expected.sort("tensor_id")
        assert written.schema == SCHEMAS[name] and not (
            name == "tensors" and written["tensor_id"].is_duplicated().any()
        )
        if is_refreshed:
            within_file = pl.col("^tensor_id$") % 2**32
            written, expected = (
                t.with_columns(within_file).sort("file", maintain_order=True) for t in (written, expected)
            )
        assert written.equals(expected), name


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_the_tables_are_those_of_a_scan(models, out):
    options = {"dims": {"N": 4}, "phases": "all"}
    assert sw.export(models, out, **options).equals(sw.scan(models, **options).files())
    assert sorted(os.listdir(out)) == sorted(TABLES) and len(os.listdir(out / "tensors")) > 3
    assert_holds_a_scan(out, models, **options)
    with duckdb.connect() as database:
        for name, expected in tables_of(sw.scan(models, **options)).items():
            found = database.sql(f"from '{out}/{name}/*.parquet'")
            assert found.columns == expected.columns
            assert sorted(found.fetchall(), key=str) == sorted(expected.rows(), key=str)
        repeats = database.sql(f"select count(*) - count(distinct tensor_id) from '{out}/tensors/*.parquet'")
        assert repeats.fetchall() == [(0,)]


def test_empty_tables_have_their_columns(tmp_path, out):
    (tmp_path / "nothing").mkdir()
    assert sw.export(tmp_path / "nothing", out).is_empty()
    assert_holds_a_scan(out, tmp_path / "nothing")
    with duckdb.connect() as database:
        assert database.sql(f"select count(*), sum(shard_bytes) from '{out}/tensors/*.parquet'").fetchall() == [
            (0, None)
        ]


def test_a_broken_file_stops_no_other_and_is_named_on_every_run(models, out):
    (models / "m3.onnx").write_bytes(b"")
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"m3\.onnx.*empty"):
            sw.export(models, out)
    assert_holds_a_scan(out, models)


def test_a_second_run_follows_the_files(models):
    out = models / "é [1] a=b"  # among the files that are scanned
    elsewhere = models.parent / "aside"

    def check(**options):
        sw.export(models, out, **options)
        written = stamps(out)
        out.rename(elsewhere)
        assert_holds_a_scan(elsewhere, models, is_refreshed=True, **options)
        elsewhere.rename(out)
        return written

    first = check()
    assert check() == first
    before = (models / "m2.onnx").stat()
    save(models / "m2.onnx", one_weight([6], [1, 0], [(0, 2)]))
    os.utime(models / "m2.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(check().items() - first.items()) == len(TABLES)
    (models / "m1.pb").unlink()
    shutil.rmtree(models / "xla")
    check()
    shutil.copy(models / "m1.onnx", models / "a.onnx")
    check(dims={"N": 2})


def test_a_file_that_could_not_be_read_is_tried_again(models, out, monkeypatch):
    (models / "text.textproto").write_text('ir_version: 11 graph { initializer { name: "w" dims: 3 data_type: 1 } }')

    def failing(path, *args):
        if path.endswith("m1.onnx"):
            raise OSError(5, os.strerror(5))
        return open(path, *args)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=os.strerror(5)):
        patch.setitem(sys.modules, "onnx", None)
        patch.setattr("shardwire.sources.source.open", failing, raising=False)
        assert sw.export(models, out)["detail"].str.contains("pip install").any()
    sw.export(models, out)
    assert_holds_a_scan(out, models)


KILLED = """
import itertools, os, sys
import shardwire
from shardwire.analysis.export import parts
parts._PART_FILES = 4
calls, replace = itertools.count(), os.replace
os.replace = lambda a, b: os._exit(9) if str(b).endswith(sys.argv[3]) and next(calls) == 25 else replace(a, b)
shardwire.export(*sys.argv[1:3])
"""


@pytest.mark.parametrize("moment", [".staged", ".parquet"], ids=["while writing", "while renaming"])
@pytest.mark.parametrize("is_refresh", [False, True])
def test_a_run_after_a_kill_completes_the_dataset(models, out, moment, is_refresh):
    if is_refresh:
        sw.export(models, out, dims={"N": 3})  # All these parts are outdated.
    assert subprocess.run([sys.executable, "-c", KILLED, models, out, moment]).returncode == 9
    left = set(stamps(out).values())
    ids = pl.read_parquet(out / "tensors/*.parquet")["tensor_id"]
    assert ids.is_unique().all() and (not is_refresh or ids.equals(sw.scan(models).tensors()["tensor_id"]))
    sw.export(models, out)
    assert_holds_a_scan(out, models)
    assert len(left & set(stamps(out).values())) >= 25 // len(TABLES) * len(TABLES)
    assert {path.suffix for path in stamps(out)} == {".parquet"}


def test_other_files_are_never_overwritten_or_removed(models, out):
    sw.export(models, out)
    ours = sorted((out / "tensors").iterdir())
    shutil.copy(ours[0], out / "tensors/backup.parquet")
    pl.DataFrame({"a": [1]}).write_parquet(out / f"tensors/part-000009-{'0' * 16}.parquet")
    for name in ("notes.txt", "tensors/.hidden", f"files/part-000000-{'0' * 16}.parquet"):
        (out / name).write_text("mine")
    theirs = {path: stamp for path, stamp in stamps(out).items() if path.name not in [part.name for part in ours]}
    sw.export(models, out, dims={"N": 3})
    assert len(theirs) == 5 and theirs.items() <= stamps(out).items()

    ours[0].write_text("mine")
    before = stamps(out)
    with pytest.raises(FileExistsError, match="not written by shardwire"):
        sw.export(models, out)
    with pytest.raises(FileExistsError, match="export of other paths"):
        sw.export(models / "xla", out)
    with pytest.raises(FileNotFoundError):
        sw.export(models / "mistyped", out)
    assert stamps(out) == before


def test_memory_does_not_grow_with_the_tables(tmp_path):
    data = module(*[(array(8, 8), tiled([2, 2]))] * 500).SerializeToString()
    peaks = []
    for count in (1, 256, 1024):
        (tmp_path / str(count)).mkdir()
        for number in range(count):
            (tmp_path / f"{count}/{number}.pb").write_bytes(data)
        tracemalloc.start()
        sw.export(tmp_path / str(count), tmp_path / f"out{count}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    assert pl.scan_parquet(tmp_path / "out1024/tensors/*.parquet").select(pl.len()).collect().item() == 1024 * 501


OFFLINE = """
import sys
from shardwire.cli.main import main
sys.addaudithook(lambda event, args: event.startswith("socket.") and print(event, file=sys.stderr))
sys.modules["distributed"] = None
main()
"""


def test_the_command_opens_no_socket_and_needs_dask_only_for_a_scheduler(models, out):
    command = [sys.executable, "-c", OFFLINE, "export", models, "--to", out, "--format", "json"]
    refused = subprocess.run([*command, "--scheduler", "tcp://127.0.0.1:1"], capture_output=True, text=True)
    assert refused.returncode and "shardwire[dask]" in refused.stderr and "Traceback" not in refused.stderr
    assert not out.exists()
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "socket" not in result.stderr and json.loads(result.stdout) == sw.scan(models).files().to_dicts()
    assert_holds_a_scan(out, models)


def test_a_blank_scheduler_address_is_refused(models, out):
    with pytest.raises(ValueError, match="scheduler's address"):
        sw.export(models, out, scheduler="")


def _die_at_a_third_table(flag):
    """Runs on a worker, and kills it with a draft half written."""
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == len(TABLES) + 3:
            flag.touch()
            os.kill(os.getpid(), 9)

    os.fsync = fsync


def test_a_dask_cluster_that_loses_a_worker(models, out, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(parts, "_PART_FILES", 1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **options) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(_die_at_a_third_table, tmp_path / "died", workers=list(client.nthreads())[:1])
        monkeypatch.chdir(tmp_path)  # The workers stay where they are.
        sw.export("models", "out", scheduler=cluster.scheduler_address)
    assert (tmp_path / "died").exists() and {path.suffix for path in stamps(out)} == {".parquet"}
    assert_holds_a_scan(out, "models")
