"""The notebooks, and the files that they read."""

import importlib.util
import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import onnx
import polars as pl
import pytest

import shardwire as sw
from shardwire.cli.main import run
from tests.support.upb import DATA, EXAMPLES

NOTEBOOKS = [EXAMPLES.parent / f"{name}.ipynb" for name in ("columns", "replicated_weight", "audit", "fit", "sweep")]
BEFORE, AFTER = (EXAMPLES / "xla/replicated_weight" / version for version in ("before", "after"))


def outputs(notebook):
    """By cell: what it prints, and the kinds of what it displays. Libraries change how their own objects look."""
    return [
        (
            "".join(output.get("text", "") for output in cell.outputs),
            [sorted(o.data) for o in cell.outputs if "data" in o],
        )
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_gives_its_stored_outputs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))  # A user's own `python3` kernel may be another Python.
    if path.stem == "sweep" and importlib.util.find_spec("jax") is None:
        pytest.skip("jax is not installed")
    notebook = nbformat.read(path, 4)
    stored = outputs(notebook)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()
    assert outputs(notebook) == stored and all(printed or displayed for printed, displayed in stored)


def test_the_diff_is_exactly_the_replicated_weight():
    size = 2048 * 32_000 * 4
    for files in ("", "*before_optimizations*"):
        changes = (
            sw.diff(BEFORE / files, AFTER / files)
            .filter(pl.col("role") != "program")
            .select("tensor", "change", "shard_bytes_delta")
        )
        assert changes.rows() == [("params['head']", "resharded", size // 8 - size)]


def test_the_gate_that_the_notebook_advises():
    assert [run(["check", str(path), "--max-replicated-percent", "5"]) for path in (BEFORE, AFTER)] == [1, 0]


def test_the_onnx_model_is_what_its_script_writes(tmp_path):
    subprocess.run([sys.executable, shutil.copy(EXAMPLES / "onnx/decoder.py", tmp_path)], check=True)
    written, kept = (
        onnx.load(path / "decoder.onnx", load_external_data=False) for path in (tmp_path, EXAMPLES / "onnx")
    )
    assert written == kept


def test_the_files_are_small_and_hold_no_local_paths():
    files = [path for folder in (EXAMPLES, DATA) for path in folder.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2_000_000
    for path in files + NOTEBOOKS:
        content = re.sub(rb'"image/png": "[^"]*"', b"", path.read_bytes())
        assert not re.search(rb"/(home|root|tmp|Users|usr|work|opt)/|site-packages", content), path
