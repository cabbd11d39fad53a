"""How batches, inventories and placements show themselves, as text and in Jupyter."""

import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from shardwire.protos.xla import OpSharding
from tests.support.models import array, module, save, spec, tiled

NAME = "<img src=x onerror=f()>&amp;\x1b$x$"


def table(shown):
    """The cells of its HTML, which must hold no tags but those of a table."""
    root = ElementTree.fromstring(shown._repr_html_())
    assert {element.tag for element in root.iter()} <= {
        "div",
        "b",
        "small",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert "mathjax_ignore" in root.get("class")
    return [[cell.text for cell in row] for row in root.iter("tr")]


def test_a_batch():
    payloads = [spec(NAME, range(9), [(1, 9)]).SerializeToString(), b"\xff", b""]
    batch = sw.decode(ShardingSpecProto, payloads, on_error="mask")
    heading, first, bad, empty = table(batch)
    assert heading[1:3] == ["tensor_name: string", "device: [int64]"]
    assert first[1:3] == [repr(NAME), "[0, 1, 2, 3, 4, 5, 6, 7, …]"]
    assert first[4] == "[{axis=1, simple_sharding=[{num_shards=9}]}]"
    assert (bad[1], empty[1:3]) == ("<bad row>", ["None", "[]"])
    assert repr(batch).startswith("Batch of 3 onnx.ShardingSpecProto, 1 bad") and repr(NAME) in repr(batch)


def test_an_empty_batch():
    batch = sw.decode(OpSharding, [])
    assert "Batch of 0 xla.OpSharding" in batch._repr_html_() and "tile_assignment_devices" in repr(batch)


def test_a_large_batch_is_not_copied_to_be_shown():
    huge = spec("w" * 10**6, range(10**6)).SerializeToString()
    batch = sw.decode(ShardingSpecProto, [huge] + [spec("w", [0]).SerializeToString()] * 10**6)
    tracemalloc.start()
    text, html = repr(batch), batch._repr_html_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and len(text) < 1000 and len(html) < 4000 and "999,996 more rows" in html


def test_an_inventory_shows_its_summary_and_its_broken_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(30):
        save(tmp_path / f"m{number:02}.pb", module((array(2), tiled([2]))))
    (tmp_path / f"z{NAME}.onnx").write_bytes(b"")
    with pytest.warns(UserWarning, match="empty"):
        inventory = sw.scan(".")
    heading, first, *rest = table(inventory)
    assert (heading, first, len(rest)) == (["model", "devices", "weights"], ["m00.pb", "2", "4 B"], 29)
    lines = repr(inventory).splitlines()
    assert lines[0] == "Inventory of 31 files (1 error, 30 ok), 60 tensors"
    assert lines[-1] == f"  ./z{NAME}.onnx: onnx, the file is empty".replace("\x1b", r"\x1b")


def test_an_empty_inventory(tmp_path):
    assert table(sw.scan(tmp_path)) == [] and repr(sw.scan(tmp_path)) == "Inventory of 0 files (none), 0 tensors"


def test_a_placement():
    placement = sw.place("{devices=[2,8]<=[8,2]T(1,0) last_tile_dim_replicate}", (5,))
    assert table(placement) == [["slice", "partitions"], ["[0:3]", "0, 2, …, 14"], ["[3:5]", "1, 3, …, 15"]]
    assert repr(placement).splitlines()[0] == "Placement of [5]: axis 0 in 2, 8 copies"


def test_a_placement_on_many_devices():
    rows = table(sw.place("{devices=[1024,1024]<=[1048576]}", (1024, 1024)))
    assert (len(rows), rows[2], rows[-1][0]) == (18, ["[0:1, 1:2]", "1"], "…")
    scattered = spec("w", [-1], groups={-1: np.arange(100) ** 2})
    assert table(sw.place(scattered, (4,)))[1][1].endswith("64, … (100 in all)")


def test_a_fused_axis_with_billions_of_slices():
    placement = sw.place(spec("w", [0, 1], [(0, [(2**32, 1), (4, 2)])]), (2**34,))
    assert table(placement)[1:3] == [["[0:2]", "0"], ["[4:6]", "0"]]
