"""Logs, shardings and models in text form, as people save and paste them."""

import json

import onnx
import pytest

import shardwire as sw
from tests.support.files import scan_quietly
from tests.support.samples import BLOCK, CLUSTERS, LOG, MODEL, PREFIX

SAVED = {
    "plain": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "stray spaces": lambda text: ("\n \n  " + text.replace("\n", "  \n")).encode(),
    "web page": lambda text: text.replace(" ", "\u00a0").encode(),
    "code fence": lambda text: f"```text\n{text}\n```\n".encode(),
}
saved_in_any_way = pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)

HLO = """\
HloModule f, num_partitions=4

ENTRY main {
  w = f32[8,6] parameter(0), sharding={replicated}, metadata={op_name="wé"}
  ROOT sum = f32[8,6] add(w, w)
}
"""


def scan_of(folder, name, data):
    (folder / name).write_bytes(data)
    return scan_quietly(folder)


@pytest.mark.parametrize(
    "data",
    [
        *(saved(LOG) for saved in SAVED.values()),
        bytes(5000) + LOG.encode(),
        "".join(json.dumps({"log": line}, ensure_ascii=False) + "\n" for line in LOG.splitlines(True)).encode(),
        "".join(f"Epoch 3 / 10 (30%) {PREFIX}{line}\n" for line in BLOCK).encode(),
        f"{LOG}{PREFIX} cluster_9 ٣ / 9 (1%)\n".encode(),
    ],
    ids=[*SAVED, "rotated", "from docker", "after a progress bar", "other digits"],
)
def test_logs(tmp_path, data):
    inventory = scan_of(tmp_path, "train.log.1", data)
    assert inventory.clusters().drop("file").rows() == CLUSTERS and inventory.findings().is_empty()


def test_a_block_across_two_reads_of_a_long_log(tmp_path, monkeypatch):
    for size in range(150, 250, 7):
        monkeypatch.setattr("shardwire.formats.tensorflow.log._CHUNK", size)
        assert scan_of(tmp_path, "a.log", LOG.encode()).clusters().drop("file").rows() == CLUSTERS


def test_a_log_cut_inside_a_block_is_a_finding(tmp_path):
    inventory = scan_of(tmp_path, "a.log", LOG[: LOG.index("cluster_é")].encode())
    assert inventory.findings()["rule"].to_list() == ["cluster-total"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff {devices = [2, 1, 2]\u00a0<= [2, 2] T(1, 0)\r\n last_tile_dim_replicate}\r\n",
        "> {devices=[2,1,2]<=[2,2]T(1,0)\n> last_tile_dim_replicate}",
        r"{devices=\[2,1,2\]\<=\[2,2\]T(1,0) last\_tile\_dim\_replicate}",
        "&quot;{devices=[2,1,2]&#60;=[2,2]T(1,0)&nbsp;last_tile_dim_replicate}&quot;",
        r'"mhlo.sharding = \"{devices=[2,1,2]\u003c=[2,2]T(1,0) last_tile_dim_replicate}\""',
        "got GSPMDSharding({devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}, memory_kind=device) for x",
        "\x1b[1m{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}\x1b[0m",
        "```\r\n{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}\r\n```",
        "{mesh[‘é’=2,‘y’=2], [{‘y’}, {}]}",
    ],
)
def test_pasted_shardings(text):
    assert sw.place(text, (8, 6)).slices() == [("[0:4, 0:6]", "0, 2"), ("[4:8, 0:6]", "1, 3")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "not an XLA"),
        ("{devices=[2,1]<=[2]", "the end"),
        ('{mesh["x=2]}', "in quotes"),
        ("P('x', None)", "give the mesh"),
    ],
)
def test_text_that_is_no_sharding(text, words):
    with pytest.raises(ValueError, match=words):
        sw.place(text, (8, 6))


def onnx_text(form):
    return onnx.serialization.registry.get(form).serialize_proto(MODEL).decode()


@saved_in_any_way
@pytest.mark.parametrize(("name", "form"), [("m.json", "json"), ("m.textproto", "textproto"), ("m.txt", "textproto")])
def test_onnx_text(tmp_path, saved, name, form):
    assert scan_of(tmp_path, name, saved(onnx_text(form))).memory()["weight_bytes"].to_list() == [16, 16, 0, 0]


@pytest.mark.parametrize("first", ["configuration", "graph", "opset_import"])
def test_onnx_json_in_another_order(tmp_path, first):
    fields = json.loads(onnx_text("json"))
    inventory = scan_of(tmp_path, "m.json", json.dumps({first: None, **dict(sorted(fields.items()))}).encode())
    assert inventory.memory()["weight_bytes"].to_list() == [16, 16, 0, 0]


@pytest.mark.parametrize(
    "other", [{"configuration": [{"name": "a", "num_devices": 8}]}, {"graph": {"nodes": [{"op_type": "Add"}]}}]
)
def test_other_json_is_skipped(tmp_path, other):
    assert scan_of(tmp_path, "a.json", json.dumps(other).encode()).files()["status"].to_list() == ["skipped"]


def test_an_empty_text_dump_is_an_error(tmp_path):
    files = scan_of(tmp_path, "module_0000.f.before_optimizations.txt", b"").files()
    assert files.select("status", "detail").rows() == [("error", "the file is empty")]


@saved_in_any_way
@pytest.mark.parametrize("preamble", ["", "// RUN: hlo-opt %s\n/* two\nlines */\n"])
def test_hlo_text(tmp_path, saved, preamble):
    inventory = scan_of(tmp_path, "f.hlo", saved(preamble + HLO))
    assert inventory.tensors().select("tensor", "copies").rows() == [("wé", 4), ("sum", None)]
    assert inventory.memory()["weight_bytes"].to_list() == [8 * 6 * 4] * 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HLO.replace("parameter(0)", "parameter(1)"), "line 3: the entry must have"),
        (HLO.replace("add(w, w)", "add(w, v)"), "line 5: v is not defined"),
        (HLO[:60], "cut short"),
        (HLO.replace("=4", "=4194305"), "4,194,304"),
    ],
    ids=["a gap", "typo", "cut", "too many devices"],
)
def test_bad_hlo_text_stops_no_other_file(tmp_path, text, words):
    (tmp_path / "b.txt").write_text(HLO, "utf-8")
    files = scan_of(tmp_path, "a.txt", text.encode()).files()
    assert files["status"].to_list() == ["error", "ok"] and files["detail"].str.contains(words)[0]


def test_the_text_of_a_compiled_module_lacks_global_shapes(tmp_path):
    text = HLO.replace("f,", "f, is_scheduled=true, replica_count=2,").replace("sharding={replicated}, ", "")
    inventory = scan_of(tmp_path, "compiled.txt", text.encode())
    assert inventory.files().select("phase", "num_devices").row(0) == ("partitioned", 8)
    assert inventory.tensors()["shape"].to_list() == [None] * 2
