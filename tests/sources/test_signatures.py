"""Files that only look like models."""

import gzip
import json
import random

import pytest

import shardwire as sw
from tests.support.files import scan_and_hear, write
from tests.support.models import halved
from tests.support.processes import MIB, caps, cli, in_own_process
from tests.support.wire import nested, number

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@in_own_process
def test_a_small_proto_with_json_in_it_is_passed_over_at_once():
    """A run folder with its settings saved as a proto: a version number, and JSON text."""
    write("run/m.onnx", halved())
    scan_and_hear("run")
    settings = json.dumps({f"option_{letter}": "on" for letter in "abcdefghijklmnopqrstuvwx"})
    write("run/settings.pb", number(1, 1) + nested(2, settings))
    with caps(5, 2048 * MIB):
        statuses = scan_and_hear("run")[0].files()["status"].to_list()
    assert statuses == ["ok", "skipped"], statuses


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer.pb", number(1, 1) + nested(2, "bpe2")),
        ("._m.onnx", bytes.fromhex("0005160700020000") + b"Mac OS X".ljust(16) + bytes(200)),
        ("losses.txt.gz", gzip.compress(random.Random(0).randbytes(40_000).hex().encode())[:-200]),
    ],
    ids=["another proto", "AppleDouble", "gzip still being written"],
)
def test_files_that_are_no_models_do_not_fail_a_check(name, content):
    """CI on a run folder that also holds other protos, macOS's side files, or an unfinished log."""
    write("run/m.onnx", halved())
    write(f"run/{name}", content)
    assert dict(scan_and_hear("run")[0].files().select("file", "status").rows()) == {
        "run/m.onnx": "ok",
        f"run/{name}": "skipped",
    }
    assert cli("check", "run").returncode == 0


def test_a_cut_model_is_still_an_error():
    """The same CI, when it is the model that was not copied whole. This holds today, and must go on holding."""
    data = halved().SerializeToString()
    write("run/a.pb", data[:40])
    write("run/b.onnx.gz", gzip.compress(data)[:-20])
    assert scan_and_hear("run")[0].files()["status"].to_list() == ["error", "error"]


@pytest.mark.parametrize(
    "content",
    [
        number(1, 3) + nested(2, "job") + nested(6, "a description"),
        number(1, 1) + nested(7, nested(1, "plain text")),
        number(1, 5) + nested(3, nested(1, "workers"), number(2, 7)),
        number(1, 5) + nested(4, nested(1, "retries"), number(2, 7)),
        nested(1, "name") + nested(3, nested(1, "a"), nested(2, "not a message")),
        number(1, 1) + nested(2, "x") * 50_000,
        nested(4, nested(1, "Cat"), number(2, 5)),
        number(1, 3) + number(2, 100) + nested(4, nested(1, "UNK"), number(2, 5)),
        nested(3, nested(1, "animals"), nested(3, nested(1, "Cat"), number(2, 5))),
    ],
    ids=lambda content: content[:12].hex(),
)
def test_settings_whose_tags_resemble_a_models_are_skipped(content):
    assert sw.scan(write("config.pb", content)).files()["status"].to_list() == ["skipped"]


def test_text_that_only_mentions_a_models_words_is_skipped():
    write("run/export.json", json.dumps({"ir_version": 9, "opset": 17}))
    write("run/my_optimizations.txt", "Things to try")
    assert sw.scan("run").files()["status"].to_list() == ["skipped", "skipped"]


@pytest.mark.parametrize("graph", [{"nodes": 10}, {}, {"name": "main", "nodes": 10}, {"nodes": 1, "data_type": "f32"}])
def test_notes_on_a_models_graph_are_skipped(graph):
    write("run/meta.json", json.dumps({"ir_version": 8, "opset": 17, "graph": graph}))
    assert sw.scan("run").files()["status"].to_list() == ["skipped"]


def test_a_summary_without_clusters_is_found():
    histogram = [nested(4, nested(1, op), number(2, count)) for op, count in [("Add", 1), ("NoOp", 2)]]
    write("run/0.pb", number(1, 3) + b"".join(histogram))
    assert sw.scan("run").files().select("kind", "status").rows() == [("clusters", "ok")]


def test_a_model_is_found_behind_a_long_description():
    described = halved()
    described.doc_string = "words " * 100_000
    assert sw.scan(write("model.pb", described)).memory()["weight_bytes"].to_list() == [1024, 1024]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.graph.node[0], "name", "a\tb\n\x1b"),
        lambda model: setattr(model.graph.node[0], "name", "scope/" * 20_000),
        lambda model: model.graph.node[0].input.extend(["w"] * 5000),
        lambda model: model.graph.node[0].input.extend(["w"] * 70_000),
        lambda model: setattr(model, "doc_string", "x" * 17 * MIB),
    ],
    ids=["controls in a name", "a long name", "many inputs", "more inputs than are walked", "a vast description"],
)
def test_an_unusual_model_is_found_under_any_protos_name(change):
    unusual = halved()
    change(unusual)
    write("run/model.pb", unusual)
    assert sw.scan("run").memory()["weight_bytes"].to_list() == [1024, 1024]
