"""Finding files, telling them apart, and surviving the bad ones."""

import gzip
import os
import shutil
import subprocess
import sys
import threading

import onnx
import pytest

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.tensorflow import Cluster
from shardwire.protos.xla import OpSharding
from tests.support.models import save
from tests.support.samples import BLOCK, CLUSTERS, LOG, MODEL, MODULE, ONNX, PREFIX
from tests.support.upb import EXAMPLES
from tests.support.wire import delimited, tag, varint


def outcomes(inventory):
    return {os.path.basename(path): status for path, status in inventory.files().select("file", "status").rows()}


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS pointer.*git lfs pull"),
        ("m.onnx", b"\n<!DOCTYPE html><html></html>", "HTML"),
        ("m.onnx", b"", "empty"),
        ("m.onnx", ONNX[:20], r"declares \d+ bytes, but only 16 are left \(at offset 2"),
        ("m.onnx", ONNX[:2], "no graph"),
        ("m.onnx", gzip.compress(ONNX), "add .gz"),
        ("m.onnx.gz", gzip.compress(ONNX)[:-12], "gzip data is damaged"),
        ("m.onnx.gz", ONNX, "gzip data is damaged"),
        ("m.hlo.pb", delimited(1, MODULE)[:-9], "declares"),
        ("module.pb", MODULE[:60], "declares"),
        ("m.hlo_module.pb", MODULE[:7], "no entry computation"),
        ("m.summary.pb", b"\x08", "ends inside"),
        ("m.textproto", b"ir_version: 11 graph {", "cannot parse"),
        ("cut.log", (PREFIX + BLOCK[0]).encode(), "log ends"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gets_a_cause_and_stops_no_other(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "z.onnx").write_bytes(ONNX)
    with pytest.warns(UserWarning, match=words) as caught:
        inventory = sw.scan(tmp_path)
    assert len(caught) == 1 and outcomes(inventory) == {name: "error", "z.onnx": "ok"}
    assert inventory.tensors()["file"].to_list() == [str(tmp_path / "z.onnx")]
    assert inventory.findings().select("rule", "severity").rows() == [("broken-file", "error")]


def test_other_files_are_skipped(tmp_path):
    graph_def = delimited(1, delimited(1, b"x") + delimited(2, b"Placeholder") + delimited(3, b"y")) + delimited(
        4, b"\x08\x01"
    )
    report = delimited(1, b"\x08\x90\x93\x27\x10\x00" + delimited(3, b"\x08\x51" + delimited(5, b"fusion")))
    tensor = onnx.TensorProto(dims=[5], data_type=1, name="x").SerializeToString()
    files = {
        "graph.pb": graph_def,
        "x-memory-usage-report.pb": report,
        "input_0.pb": tensor,
        "notes.txt": b"hi",
        "a.json": b"{}",
        "b.pb": b"",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe.onnx")
    assert set(outcomes(sw.scan(tmp_path)).values()) == {"skipped"}
    assert set(outcomes(sw.scan([tmp_path / name for name in files])).values()) == {"skipped"}


def test_kinds_are_told_by_content(tmp_path):
    summary = (EXAMPLES / "tensorflow/lstm.summary.pb").read_bytes()
    contents = [
        MODULE,
        delimited(1, MODULE),
        delimited(1, delimited(1, MODULE)),
        ONNX,
        summary,
        b"\x08\x02\x10\x01" + delimited(3, summary),
    ]
    for number, data in enumerate(contents):
        (tmp_path / f"{number}.pb").write_bytes(data)
    inventory = sw.scan(tmp_path)
    assert inventory.files()["kind"].to_list() == ["hlo"] * 3 + ["onnx"] + ["clusters"] * 2
    assert inventory.memory().filter(device=0)["weight_bytes"].to_list() == [16] * 4
    assert inventory.clustering()["clustered_nodes"].to_list() == [318, 318]


@pytest.mark.parametrize(
    ("name", "data"),
    [("m.onnx", ONNX + delimited(6, bytes(3 << 20))), ("m.pb", MODULE), ("m.log", LOG.encode())],
    ids=["onnx", "hlo", "log"],
)
def test_gzip_and_pipes_give_the_same_rows(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(data))
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(data,)).start()
    plain, *others = (sw.scan(tmp_path / each) for each in (name, f"{name}.gz", "pipe"))
    for other in others:
        assert other.files()["status"][0] == "ok"
        assert other.tensors().drop("file").equals(plain.tensors().drop("file"))
        assert other.clusters().drop("file").equals(plain.clusters().drop("file"))


def test_odd_paths_are_read_once_each(tmp_path):
    save(tmp_path / "blobs/abc", MODEL)
    (tmp_path / "snap").mkdir()
    (tmp_path / "snap/m.onnx").symlink_to("../blobs/abc")
    (tmp_path / "snap/up").symlink_to("..")
    odd = [save(tmp_path / name, MODEL) for name in ("MODEL.ONNX", "a é [1]/m [1].onnx", os.fsdecode(b"\xff.onnx"))]
    read = sw.scan([tmp_path, tmp_path / "snap", *odd]).files().filter(status="ok")
    assert sorted(read["module"]) == ["MODEL.ONNX", "\\xff.onnx", "a é [1]/m [1].onnx", "snap/m.onnx"]
    assert len(sw.scan(str(tmp_path / "*/m.onnx")).tensors()) == len(sw.scan(odd[1].parent).tensors()) == 1
    for nothing in (tmp_path / "nope", str(tmp_path / "*.pb")):
        with pytest.raises(FileNotFoundError, match="matches"):
            sw.scan([odd[0], nothing])


def test_a_dangling_link_is_an_error(tmp_path):
    (tmp_path / "m.onnx").symlink_to("gone")
    with pytest.warns(UserWarning, match="No such file"):
        assert outcomes(sw.scan(tmp_path)) == {"m.onnx": "error"}


def test_only_the_last_phase_of_a_dump_is_read(tmp_path):
    steps = [
        "before_optimizations",
        "0009.spmd.after_a.before_b",
        "0010.spmd.after_b.before_c",
        "sm_8.0_gpu_after_optimizations",
    ]
    names = [f"module_0001.jit_f.{step}.hlo.pb" for step in steps] + [
        f"module_0002.jit_f.{step}.hlo.pb" for step in steps[:3]
    ]
    for name in [*names, "copy.hlo.pb"]:
        (tmp_path / name).write_bytes(delimited(1, MODULE))
    (tmp_path / f"module_0001.jit_f.{steps[3]}.txt").write_text("HloModule jit_f")

    def read(*args, **options):
        return {name for name, status in outcomes(sw.scan(*args, **options)).items() if status == "ok"}

    assert read(tmp_path) == {names[3], names[6], "copy.hlo.pb"}
    assert read([tmp_path, tmp_path / names[0]]) == {names[0], names[3], names[6], "copy.hlo.pb"}
    assert read(tmp_path, phases="all") == {*names, "copy.hlo.pb"}


@pytest.mark.parametrize("name", ["m.textproto", "m.json"])
def test_onnx_text_is_read_through_onnx(tmp_path, name, monkeypatch):
    onnx.save(MODEL, tmp_path / name)
    assert sw.scan(tmp_path).memory()["weight_bytes"].to_list() == [16, 16, 0, 0]
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in sw.scan(tmp_path).files()["detail"][0]


@pytest.mark.parametrize(
    "data",
    [
        LOG.encode(),
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.replace("\n", "\r").rstrip().encode(),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        "\n".join(BLOCK).encode(),
        "".join(f"[pod-3] 2027-01-02 10:00:00.1: I tensorflow/x.cc:1] {line}  \n" for line in BLOCK).encode(),
        "".join(f"\x1b[32m{PREFIX}{line}\x1b[0m\n\nother.cc:1] Conv: 9 instances \xff\n" for line in BLOCK)
        .encode()
        .replace(b"\xc3\xbf", b"\xff"),
        LOG.replace(" ", "\u00a0").encode(),
        b"x" * (5 << 20) + b"\n" + LOG.encode(),
    ],
    ids=lambda data: str(len(data)),
)
def test_logs_as_people_save_them(tmp_path, data):
    (tmp_path / "train.log").write_bytes(data)
    inventory = sw.scan(tmp_path)
    assert inventory.clusters().drop("file").rows() == CLUSTERS and inventory.findings().is_empty()
    assert inventory.clustering().drop("file").rows() == [
        (0, 2, 6, 3, [{"op": "NoOp", "count": 2}, {"op": "_Arg", "count": 1}])
    ]


def test_logs_without_histograms_and_from_two_threads(tmp_path):
    lines = [f"{PREFIX}{line}\n" for line in BLOCK if "instances" not in line]
    (tmp_path / "train.log").write_text("".join(line + line.replace("7889", "7890") for line in lines))
    inventory = sw.scan(tmp_path)
    assert inventory.clusters().drop("file").rows() == [
        (graph, name, size, None) for graph in (0, 1) for _, name, size, _ in CLUSTERS
    ]
    assert (
        inventory.clustering()["unclustered_op_histogram"].to_list() == [None, None] and inventory.findings().is_empty()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_inline_weights_are_never_read(tmp_path):
    size = 1_900_000_000
    tensor = onnx.TensorProto(name="big", dims=[size], data_type=2).SerializeToString() + tag(9, 2) + varint(size)
    initializer = tag(5, 2) + varint(len(tensor) + size) + tensor
    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(b"\x08\x0b" + tag(7, 2) + varint(len(initializer) + size) + initializer)
        file.seek(size, os.SEEK_CUR)
        file.write(ONNX)
    program = f"""
import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
print(sw.scan({str(tmp_path)!r}).memory().row(0)[3:5], len(sw.extract(ShardingSpecProto, {str(tmp_path)!r})[0]))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    result, peak_kb = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert result == f"(16, {size}) 1" and int(peak_kb) < 900_000


def test_a_model_of_2_gib_is_refused(tmp_path):
    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(ONNX)
        file.truncate(2**31)
    with pytest.warns(UserWarning, match="2 GiB.*external data"):
        sw.scan(tmp_path)


def test_extract(tmp_path):
    shutil.copytree(EXAMPLES / "tensorflow", tmp_path / "tf")
    (tmp_path / "a.onnx").write_bytes(ONNX)
    (tmp_path / "b.pb").write_bytes(MODULE)
    batch, where = sw.extract(ShardingSpecProto, tmp_path)
    assert (batch["device"].to_list(), where.rows()) == (
        [[0, 1]],
        [(str(tmp_path / "a.onnx"), "Identity#0", "c", "graph")],
    )
    assert sw.extract(onnx.ShardingSpecProto, tmp_path)[0].type is sw.message_type(onnx.ShardingSpecProto)
    assert sw.extract(OpSharding, tmp_path)[1].rows() == [(str(tmp_path / "b.pb"), "p0", None, "main")]
    assert sw.extract(Cluster, tmp_path / "tf/lstm.summary.pb")[0]["size"].sum() == 318
    assert [len(part) for part in sw.extract(NodeDeviceConfigurationProto, tmp_path / "b.pb")] == [0, 0]
    (tmp_path / "broken.onnx").write_bytes(ONNX[:20])
    with pytest.raises(ValueError, match=r"broken\.onnx"):
        sw.extract(ShardingSpecProto, tmp_path)
    with pytest.warns(UserWarning, match=r"broken\.onnx"):
        assert len(sw.extract(ShardingSpecProto, tmp_path, on_error="skip")[0]) == 1
    with pytest.raises(ValueError, match="does not know where"):
        sw.extract(onnx.OperatorSetIdProto, tmp_path)


def test_extract_does_not_take_an_unread_model_for_an_empty_one(tmp_path):
    (tmp_path / "m.txt").write_text("HloModule m\n")
    assert len(sw.extract(OpSharding, tmp_path)[0]) == 0
    with pytest.raises(ValueError, match=r"m\.txt: extract reads binary"):
        sw.extract(OpSharding, tmp_path / "m.txt")
    with pytest.raises(ValueError, match=r"m\.onnx: the model has no graph"):
        sw.extract(ShardingSpecProto, save(tmp_path / "m.onnx", onnx.ModelProto(ir_version=11)))
