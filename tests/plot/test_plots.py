import io
import itertools
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import shardwire as sw
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.protos.xla import OpSharding
from tests.support.models import array, model, module, node, save, sharding, spec, tiled
from tests.support.upb import EXAMPLES, google

NAME, SPELLED = "$x^2$ <b>\n\\$_{", "$x^2$ <b>\\n\\$_{"


def cells(figure):
    """The text in a grid, by rows."""
    texts = sorted((*text.get_position()[::-1], text.get_text()) for text in figure.axes[0].texts)
    return [[text for *_, text in row] for _, row in itertools.groupby(texts, lambda text: text[0])]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def as_drawn(figure):
    """Typeset mathematics would come out in pieces."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [element.text for element in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


def assert_legible(figure):
    """No text is tiny, leaves the picture, or touches other text."""
    drawn = {}
    with pytest.MonkeyPatch.context() as patch:  # Only drawing tells which of the ticks are shown.
        patch.setattr(Text, "draw", lambda text, _: drawn.setdefault(id(text), text))
        figure.draw_without_rendering()
        drawn.clear()
        figure.set_layout_engine("none")
        FigureCanvasAgg(figure).draw()
    texts = [text for text in drawn.values() if text.get_text() and text.get_visible()]
    boxes = [text.get_window_extent() for text in texts]
    assert min(text.get_fontsize() for text in texts) >= 8 and figure.get_figwidth() < 15
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert [text for text, box in zip(texts, boxes, strict=True) if box.count_overlaps(boxes) > 1] == []


def test_a_grid_shows_who_holds_what():
    figure = sw.place("{devices=[2,4]<=[4,2]T(1,0)}", (7, 5)).plot()
    axes = figure.axes[0]
    assert cells(figure) == [["0", "2", "4", "6"], ["1", "3", "5", "7"]]
    assert (ticks(axes.yaxis), ticks(axes.xaxis)) == (["0:4", "4:7"], ["0:2", "2:4", "4:5", "5:5"])
    assert "empty" in figure.get_supxlabel() and figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("annotation", "shape", "expected"),
    [
        ("{replicated}", (), [["all"]]),
        ("{maximal device=3}", (4,), [["3"]]),
        ("{devices=[2,1,4]<=[8] last_tile_dim_replicate}", (4, 4), [["0-3"], ["4-7"]]),
        ("{devices=[1,2,1,2]<=[4]}", (3, 4, 5, 6), [["0", "1"], ["2", "3"]]),
        (spec("w", [3, 2, 1, 0], [(0, [(4, 2), (6, 2)])]), (24,), [["3", "2"], ["1", "0"]]),
        (spec("w", [], [(0, 2)]), (4,), [["not known", "not known"]]),
    ],
)
def test_kinds_of_grid(annotation, shape, expected):
    assert cells(sw.place(annotation, shape).plot()) == expected


def test_a_large_grid_shows_its_corners():
    figure = sw.place("{devices=[64,64]<=[4096]}", (128, 64)).plot()
    rows = cells(figure)
    assert [rows[0][0], rows[0][-1], rows[-1][0], rows[-1][-1]] == ["0", "63", "4032", "4095"]
    assert ticks(figure.axes[0].yaxis)[-1] == "126:128"


@pytest.mark.parametrize(
    ("tiles", "copies"),
    [
        ([], 2),
        ([2], 1),
        ([17], 1),
        ([1, 8], 1),
        ([2, 2, 2], 1),
        ([64, 1], 1),
        ([2, 2, 2, 2, 4], 1),
        ([1, 8, 8], 8),
        ([16, 32], 1),
        ([4096], 1),
        ([2, 2048], 1),
        ([4, 4], 256),
        ([4, 8, 4, 8, 4], 1),
    ],
    ids=str,
)
def test_grids_are_legible(tiles, copies):
    annotation = tiled([*tiles, copies], order=range(len(tiles), -1, -1), replicate_on_last_tile_dim=True)
    assert_legible(sw.place(OpSharding.decode(annotation.SerializeToString()), [100_001] * len(tiles)).plot())


def test_a_grid_of_unknown_size(scanned):
    inventory = scanned(model([node("Identity", "x", "y", spec("x", [0, 1], [(0, 2)]))], inputs={"x": ["n"]}))
    assert ticks(inventory.placement(inventory.tensors()).plot().axes[0].xaxis) == ["#0", "#1"]


@pytest.mark.parametrize("devices", [2, 8, 64, 512, 4096])
def test_one_heavy_device_shows(scanned, devices):
    on_device_1 = sharding(type=1, tile_assignment_dimensions=[1], tile_assignment_devices=[1])
    figure = scanned(module((array(devices), tiled([devices])), (array(24), on_device_1))).plot_memory()
    assert_legible(figure)
    assert "from 4 B placed on device 0 to 100 B on device 1" in as_drawn(figure)
    x, y = figure.axes[0].transData.transform((1, 60)).round().astype(int)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = canvas.buffer_rgba()
    assert min(pixels[pixels.shape[0] - y, near, 0] for near in (x - 1, x, x + 1)) < 200


def test_choosing_what_to_draw(tmp_path):
    inventory = sw.scan(EXAMPLES)
    assert len(inventory.plot_memory("decoder.onnx").axes) == 2
    assert_legible(inventory.plot_memory(EXAMPLES / "onnx/control_flow.onnx", "pairs"))
    with pytest.raises(ValueError, match="no devices to draw for 'other'"):
        inventory.plot_memory("other")
    with pytest.raises(ValueError, match="choose one with file="):
        inventory.plot_clusters()


def test_clusters():
    inventory = sw.scan(EXAMPLES / "tensorflow/lstm.summary.pb")
    summary = google(XlaAutoClusteringSummary).FromString((EXAMPLES / "tensorflow/lstm.summary.pb").read_bytes())
    figure = inventory.plot_clusters()
    sizes = [bar.get_width() for bar in figure.axes[0].patches]
    assert sizes == sorted((cluster.size for cluster in summary.clusters), reverse=True)
    assert_legible(figure)


def test_a_graph_without_clusters(tmp_path):
    summary = google(XlaAutoClusteringSummary)(unclustered_node_count=1)
    assert "0 clusters" in as_drawn(sw.scan(save(tmp_path / "a.summary.pb", summary)).plot_clusters())


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert SPELLED in as_drawn(sw.place("{replicated}", (4,)).plot(NAME))
    save(tmp_path / f"{NAME}.pb", module((array(2), tiled([2]))))
    assert f"{SPELLED}.pb" in as_drawn(sw.scan(f"{NAME}.pb").plot_memory())
    cluster = {"name": NAME, "size": 1, "op_histogram": [{"op": NAME, "count": 1}]}
    summary = google(XlaAutoClusteringSummary)(clustered_node_count=1, clusters=[cluster])
    assert as_drawn(sw.scan(save(tmp_path / "a.summary.pb", summary)).plot_clusters()).count(SPELLED) == 2


def test_without_matplotlib_it_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['matplotlib'] = None; from shardwire.cli.main import main; main()"
    words = ["show", "{replicated}", "--shape", "4", "--plot", tmp_path / "a.png"]
    result = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert result.returncode == 2 and "shardwire[plot]" in result.stderr and not list(tmp_path.iterdir())
