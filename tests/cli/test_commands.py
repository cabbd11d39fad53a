"""The commands' output and exit statuses."""

import csv
import gzip
import io
import json
import re
import sys
from typing import NamedTuple

import onnx
import polars as pl
import pytest
from google.protobuf import descriptor_pb2, proto, wrappers_pb2

from shardwire.cli.main import run
from tests.support.files import TABLES
from tests.support.models import array, model, module, node, one_weight, save, sharding, spec, tiled
from tests.support.upb import EXAMPLES

SPLIT = one_weight([8, 16], range(4), [(0, 4)])  # 512 bytes, and 128 on each device
COPIED = one_weight([8, 16], [-1], groups={-1: range(4)})
INVALID = one_weight([8, 16], range(3), [(0, 4)])
NAME = "=1+1 [bold]\x1b[2J\x9b\u202e\n$x$"
SPELLED = r"=1+1 [bold]\x1b[2J\x9b\u202e\n$x$"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]

    @property
    def csv(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def shardwire(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "1000")

    def call(*words):
        status = run(list(map(str, words)))
        out, err = capsys.readouterr()
        return Result(status, out, re.sub("Compiling kernels.*\n", "", err))

    return call


def test_the_report_of_a_model(shardwire, tmp_path):
    nodes = [
        node("MatMul", "x w", "h", spec("w", [0, 1], [(1, 2)]), spec("h", [0, 1], [(1, 2)]), name="first", stage=0),
        node("Add", "h b", "y", spec("h", [2]), spec("b", [-1], groups={-1: [0, 2]}), name="second", stage=1),
    ]
    weights = {"w": [8, 16], "b": [16], "bare": [4]}
    save(tmp_path, model(nodes, weights, inputs={"x": ["batch", 8]}, values={"h": [2, 16]}))
    result = shardwire("report", "m.onnx")
    assert (result.status, result.err) == (0, "")
    assert {
        "Configuration c: bytes per device, 4 devices, the fullest holds 2.00x the mean",
        "device 0 320 B " + "█" * 20,
        "device 3 0 B",
        "weights and parameters: 4, with 2 unannotated and 1 unknown",
        "unannotated: at most 16 B more on each device",
        "w float32[8, 16] 512 B 256 B axis 1 in 2",
        "b float32[16] 64 B 64 B replicated, 2 copies",
        "h 128 B first -> second",
        "stage 0 1 512 B",
    } <= set(result.lines)
    assert "temporaries" in result.out and "Summary" not in result.out
    assert "2 unannotated and 0 unknown" in shardwire("report", "m.onnx", "--dim", "batch=2").out


def test_the_report_of_clusters(shardwire):
    out = shardwire("report", EXAMPLES / "tensorflow/lstm.summary.pb").out
    assert "318 of 653 nodes (49%) in 12 clusters" in out


def test_many_files_lead_with_a_summary(shardwire, tmp_path):
    for number in range(1, 201):
        save(tmp_path / f"m{number}.pb", module((array(2 * number), tiled([2]))))
    (tmp_path / "broken.onnx").write_bytes(b"")
    result = shardwire("report", ".")
    assert result.status == 1 and len(result.lines) < 215
    assert result.lines[:3] == ["200 HLO modules, 1 broken", "model devices weights", "m200.pb 2 800 B"]
    assert result.lines[-1] == "Cannot read ./broken.onnx: the file is empty"
    assert shardwire("report", "m1?.pb", "m2?.pb", "--all").out.count("jit_f   2 devices") == 20


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize(
    "words", [["report", "."], ["check", "."], ["decode", "ShardingSpecProto", "onnx/decoder.onnx"]]
)
def test_output_fits_the_screen(shardwire, monkeypatch, width, words):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setenv("COLUMNS", str(width))
    result = shardwire(*words)
    assert (result.status, result.err) == (0, "") and len(result.lines) > 10
    assert [line for line in result.out.splitlines() if len(line) > width and " " in line] == []


def test_json_and_csv(shardwire, tmp_path):
    save(tmp_path, SPLIT)
    tables = json.loads(shardwire("report", "m.onnx", "--format", "json").out)
    assert list(tables) == TABLES and [row["weight_bytes"] for row in tables["memory"]] == [128] * 4
    (row,) = shardwire("report", "m.onnx", "--format", "csv").csv
    assert (row["tensor"], json.loads(row["shard_shape"]), row["index"]) == ("w", [2, 16], "")
    shards = json.loads(shardwire("report", "m.onnx", "--table", "shards", "--format", "json").out)
    assert [row["start"] for row in shards] == [[0, 0], [2, 0], [4, 0], [6, 0]]
    assert shardwire("check", "m.onnx", "--format", "json").out == "[]\n"


@pytest.mark.parametrize("table", [*TABLES, "shards"])
def test_each_table_in_each_format(shardwire, table):
    people, as_json, as_csv = (
        shardwire("report", EXAMPLES, "--table", table, "--format", form) for form in ("table", "json", "csv")
    )
    assert len(people.lines) - 1 == len(json.loads(as_json.out)) == len(as_csv.csv) > 0


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("report good.onnx broken.onnx --format csv", 1, "broken.onnx: "),
        ("check broken.onnx", 1, "broken-file"),
        ("check invalid.onnx", 1, "1 error"),
        ("report invalid.onnx", 0, "1 invalid annotation"),
        ("check good.onnx", 0, "0 errors"),
        ("diff good.onnx good.onnx", 0, "No differences"),
        ("diff good.onnx broken.onnx", 1, "broken.onnx: "),
        ("diff good.onnx empty", 2, "no model"),
        ("export good.onnx broken.onnx --to out", 1, "broken.onnx: "),
        ("export good.onnx --to good.onnx", 2, "is a file"),
        ("report empty", 2, "no model"),
        ("check notes.md", 2, "notes.md: "),
        ("report missing", 2, "missing: no file"),
        ("report good.onnx --dim batch", 2, "NAME=SIZE"),
        ("report good.onnx --table nothing", 2, "tensors"),
        ("check good.onnx --max-device-bytes much", 2, "16GiB"),
        ("check good.onnx --max-replicated-percent nan", 2, "0 to 100"),
        ("show {devices=[2]<=[3]} --shape 4", 2, "Error"),
        ("show {replicated} --shape four", 2, "8,16"),
        ("show {replicated} --shape 4 --plot grid.bmp", 2, ".png"),
        ("show {unknown} --shape 4 --plot grid.png", 1, "no placement"),
        ("decode Nothing good.onnx", 2, "ShardingSpecProto"),
        ("decode ShardingSpecProto good.onnx --fields nothing", 2, "nothing"),
        ("decode ShardingSpecProto broken.onnx", 1, "broken.onnx: "),
        ("frobnicate", 2, "No such command"),
    ],
)
def test_exit_statuses(shardwire, tmp_path, words, status, cause):
    save(tmp_path / "good.onnx", SPLIT)
    save(tmp_path / "invalid.onnx", INVALID)
    (tmp_path / "broken.onnx").write_bytes(SPLIT.SerializeToString()[:20])
    (tmp_path / "notes.md").write_text("no model")
    (tmp_path / "empty").mkdir()
    result = shardwire(*words.split())
    assert result.status == status and cause in result.out + result.err


HALF = model(
    [node("Add", "a b", "y", spec("a", range(4), [(0, 4)]), spec("b", [-1], groups={-1: range(4)}))],
    {"a": [256], "b": [256]},
)
BARE = model([node("Identity", "w", "y")], {"w": [256]})
SYMBOLIC = model([node("Identity", "x", "y", spec("x", range(4), [(0, 4)]))], inputs={"x": ["n"]})


@pytest.mark.parametrize(
    ("message", "options", "cause"),
    [
        (SPLIT, "--max-device-bytes 128 --max-replicated-percent 0", None),
        (SPLIT, "--max-device-bytes 127", "128 bytes"),
        (HALF, "--max-device-bytes 1.25KiB", None),
        (HALF, "--max-device-bytes 1.25kB", "1,280 bytes"),
        (HALF, "--max-replicated-percent 50%", None),
        (HALF, "--max-replicated-percent 49.9", "50% of"),
        (BARE, "--max-device-bytes 1023", "unannotated"),
        (BARE, "--max-replicated-percent 99", "100% of"),
        (SYMBOLIC, "--max-device-bytes 1TB", "not known"),
        (SYMBOLIC, "--max-replicated-percent 100", "not known"),
        (SYMBOLIC, "--max-device-bytes 8 --dim n=8", None),
        (module(*[(array(2**60), sharding())] * 2), "--max-weight-bytes 1e30", "2^63"),
    ],
)
def test_gates(shardwire, tmp_path, message, options, cause):
    result = shardwire("check", save(tmp_path, message), *options.split(), "--format", "csv")
    errors = [row for row in result.csv if row["severity"] == "error"]
    assert result.status == len(errors) == (cause is not None)
    assert all(cause in row["message"] and row["rule"] == options.split()[0][2:] for row in errors)


def test_a_gate_does_not_pass_on_what_it_has_not_read(shardwire, tmp_path, monkeypatch):
    assert shardwire("check", EXAMPLES / "tensorflow", "--max-device-bytes", "1TB").status == 1
    for name in ("onnx", "onnx.parser"):
        monkeypatch.setitem(sys.modules, name, None)
    save(tmp_path, SPLIT)
    (tmp_path / "m.onnxtxt").write_text("<ir_version: 11> g () => () {}")
    assert shardwire("check", ".", "--max-device-bytes", "1TB").status == 1
    for words in (["check", "."], ["report", "."], ["report", ".", "--format", "json"], ["diff", ".", "."]):
        result = shardwire(*words)
        assert result.status == 0 and "install" in result.out + result.err


def test_diff(shardwire, tmp_path):
    paths = save(tmp_path / "old.onnx", COPIED), save(tmp_path / "new.onnx", SPLIT)
    result = shardwire("diff", *paths)
    assert result.status == 1 and "resharded weight w (-384 B a device)" in result.lines
    result = shardwire("diff", *paths, "--format", "json")
    assert result.status == 1 and [row["shard_bytes_delta"] for row in json.loads(result.out)] == [-384]


@pytest.mark.parametrize("shape", ["5,4", "5x4", "(5, 4)", "f32[5,4]{1,0}"])
def test_show(shardwire, shape):
    text = "{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}"
    assert shardwire("show", text, "--shape", shape).lines[2:] == ["[0:3, 0:4] 0, 2", "[3:5, 0:4] 1, 3"]
    rows = json.loads(shardwire("show", text, "--shape", shape, "--format", "json").out)
    assert rows[1] == {"partition": 1, "start": [3, 0], "stop": [5, 4]}


def test_show_without_devices_and_with_a_picture(shardwire, tmp_path):
    assert "[0:4] all" in shardwire("show", "{replicated}", "--shape", "4").lines
    assert "[0:4] 0-7" in shardwire("show", "{replicated}", "--shape", "4", "--devices", "8", "--plot", "a.PNG").lines
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_export(shardwire, tmp_path):
    assert shardwire("export", save(tmp_path, SPLIT), "--to", "out").status == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir() if path.is_dir()) == sorted(TABLES)
    assert pl.read_parquet(tmp_path / "out/memory/*.parquet")["weight_bytes"].to_list() == [128] * 4


def stream_of(*messages):
    stream = io.BytesIO()
    for message in messages:
        proto.serialize_length_prefixed(message, stream)
    return stream.getvalue()


def test_decode_tells_a_message_from_a_stream_and_a_model(shardwire, tmp_path, monkeypatch):
    one, other = spec("a", [0, 1], [(0, 2)]), spec("b", [2])
    (tmp_path / "one").write_bytes(one.SerializeToString())
    (tmp_path / "many.gz").write_bytes(gzip.compress(stream_of(one, other)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stream_of(other))))
    save(tmp_path, SPLIT)
    rows = shardwire("decode", "ShardingSpecProto", "one", "many.gz", "m.onnx", "-", "--format", "csv").csv
    assert [(row["file"], row["row"], row["tensor_name"]) for row in rows] == [
        ("one", "0", "a"),
        ("many.gz", "0", "a"),
        ("many.gz", "1", "b"),
        ("m.onnx", "0", "w"),
        ("'-", "0", "b"),
    ]
    lines = shardwire("decode", "ShardingSpecProto", "one").lines
    assert lines == ["row tensor_name device sharded_dim", "0 a [0, 1] [{axis=0, simple_sharding=[{num_shards=2}]}]"]
    lines = shardwire("decode", "ShardingSpecProto", "many.gz", "--fields", "device", "--explode", "device").lines
    assert lines == ["row device", "0 0", "0 1", "1 2"]


def test_decode_keeps_the_frames_before_a_cut(shardwire, tmp_path):
    (tmp_path / "cut").write_bytes(stream_of(*[spec("a", [0, 1])] * 51)[:-1])
    result = shardwire("decode", "ShardingSpecProto", "cut", "--delimited")
    assert result.status == 1 and "frame 50" in result.err and "10 more rows" in result.out
    assert len(shardwire("decode", "ShardingSpecProto", "cut", "--all").lines) == 1 + 50


@pytest.mark.parametrize(
    "data",
    [
        b"\x08\x00" + b"\n\x06weight",
        (b"\x10\x00" + b"\x10\x01" * 8) * 3,
        (b"\x28\x00" + b"\n\x26" + b"w" * 38) * 30_000,
        b"\n".join([b"\n\x08weight_0\x10\x00", b"\n\x07weight1\x10\x01"]),
        b"\n\x04\n\x02w0" * 3,
        stream_of(*[spec("a", [0, 1])] * 3)[:-1],
    ],
    ids=[
        "two-byte length",
        "lengths that read as a field",
        "a large file",
        "newlines",
        "in a wrapper",
        "short and cut",
    ],
)
def test_decode_prints_nothing_from_a_doubtful_framing(shardwire, tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    result = shardwire("decode", "ShardingSpecProto", "data", "--format", "csv")
    assert (result.status, result.csv) == (1, []) and "--delimited" in result.err


@pytest.mark.parametrize("length", [b"", b"\x05"], ids=["one message", "a stream"])
def test_decode_knows_a_newer_writers_message(shardwire, tmp_path, length):
    (tmp_path / "data").write_bytes(length + b"\n\x01w" + b"\x48\x03")  # The type has no field 9.
    rows = shardwire("decode", "ShardingSpecProto", "data", "--format", "csv").csv
    assert [row["tensor_name"] for row in rows] == ["w"]


def test_decode_by_descriptors(shardwire, tmp_path):
    descriptors = descriptor_pb2.FileDescriptorSet()
    wrappers_pb2.DESCRIPTOR.CopyToProto(descriptors.file.add())
    save(tmp_path / "types", descriptors)
    save(tmp_path / "one", wrappers_pb2.BytesValue(value=b"\xff\x00"))
    words = "decode", "google.protobuf.BytesValue", "one", "--descriptors"
    assert json.loads(shardwire(*words, "types", "--format", "json").out)[0]["value"] == "/wA="
    assert shardwire(*words, "one").status == 2


@pytest.fixture
def oddly_named(tmp_path):
    """A model in which every name is `NAME`, and which has a finding."""
    annotated = node("Identity", "w", "y", spec(NAME, [0, 1], [(0, 2)]), name=NAME, configuration=NAME)
    annotated.input[0] = NAME
    message = model([annotated], {NAME: [5]})
    message.configuration[0].CopyFrom(onnx.DeviceConfigurationProto(name=NAME, num_devices=2))
    save(tmp_path / "plain.onnx", SPLIT)
    return save(tmp_path / f"{NAME}.onnx", message).name


@pytest.mark.parametrize(
    "words", ["report", "report --table tensors", "check", "diff plain.onnx", "decode ShardingSpecProto"]
)
@pytest.mark.parametrize("form", ["table", "csv"])
def test_names_stay_text(shardwire, oddly_named, words, form):
    result = shardwire(*words.split(), oddly_named, "--format", form)
    assert SPELLED in result.out and result.out.replace("\n", "").isprintable()
    if form == "csv":
        cells = [cell for row in result.csv for cell in row.values()]
        assert f"'{SPELLED}" in cells and not any(cell.startswith("=") for cell in cells)


def test_names_are_exact_in_json_and_text_in_errors(shardwire, oddly_named, tmp_path):
    assert json.loads(shardwire("report", oddly_named, "--format", "json").out)["tensors"][0]["tensor"] == NAME
    assert SPELLED in shardwire("report", NAME).err
    (tmp_path / oddly_named).write_bytes(b"")
    assert SPELLED in shardwire("report", oddly_named).out and SPELLED in shardwire("diff", oddly_named, ".").err
