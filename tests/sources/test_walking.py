"""Links, globs and folders that cannot be listed."""

import errno
import glob
import os

import pytest

import shardwire as sw
from tests.support.files import exported, says, scan_and_hear, write
from tests.support.models import halved
from tests.support.processes import MIB, caps, cli, in_own_process

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.mark.parametrize("target", ["latest", "m.onnx/inside", "../../locked/run.log"])
def test_a_link_that_cannot_be_followed_hides_nothing(target):
    """Anyone with a looping link, or one into a colleague's home, beside the model that is too large."""
    write("runs/a/m.onnx", halved(8))
    write("runs/b/m.onnx", halved(1 << 20))
    write("locked/run.log", "")
    sw.export("runs", "out")
    os.symlink(target, "runs/b/latest")
    os.chmod("locked", 0)  # Root ignores this, and then the third case is an ordinary link.
    try:
        inventory, _ = scan_and_hear("runs")
        assert inventory.files().filter(status="ok")["file"].to_list() == ["runs/a/m.onnx", "runs/b/m.onnx"]
        assert says(cli("check", "runs", "--max-device-bytes", "1MiB").stdout, "max-device-bytes")
        cli("export", "runs", "--to", "out")
        assert len(exported("tensors").filter(role="weight")) == 2
    finally:
        os.chmod("locked", 0o755)


@in_own_process
def test_a_recursive_glob_ends_where_links_lead_back_up():
    """Someone who globs a folder that has `latest` and `parent` links."""
    write("runs/one/m.onnx", halved())
    scan_and_hear("runs")
    os.symlink(".", "runs/latest")
    os.symlink("..", "runs/one/parent")
    with caps(5, 2048 * MIB):
        statuses = scan_and_hear("runs/**/*.onnx")[0].files()["status"].to_list()
    assert statuses.count("ok") == 1 and len(statuses) < 20, len(statuses)


@pytest.fixture
def locked(monkeypatch):
    """No folder named `locked` can be listed. Permissions would not stop the superuser."""
    scandir = os.scandir

    def refusing(path):
        if os.path.basename(path) == "locked":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return scandir(path)

    return lambda: monkeypatch.setattr(os, "scandir", refusing)


@pytest.mark.parametrize("path", ["runs", "runs/**/*.onnx", "runs/*/*.onnx"])
def test_a_folder_that_cannot_be_listed_is_an_error(locked, path):
    write("runs/a/m.onnx", halved())
    write("runs/locked/m.onnx", halved(1 << 20))
    locked()
    inventory, told = scan_and_hear(path)
    assert inventory.files().select("file", "status").rows() == [("runs/a/m.onnx", "ok"), ("runs/locked", "error")]
    assert "Permission denied" in told
    with pytest.raises(ValueError, match="runs/locked"):
        sw.diff("runs/a", path)


def test_an_export_keeps_the_rows_of_a_folder_that_it_can_no_longer_see(locked):
    write("runs/a/m.onnx", halved())
    write("runs/locked/m.onnx", halved(16))
    sw.export("runs", "out")
    before = exported("tensors")
    locked()
    with pytest.warns(UserWarning, match="runs/locked"):
        sw.export("runs", "out")
    assert exported("tensors").equals(before)


def test_links_that_lead_nowhere_fail_a_check_only_under_a_models_name():
    write("run/m.onnx", halved())
    for name in ("latest", "debug.log", ".#m.onnx"):
        os.symlink("gone", f"run/{name}")
    assert sorted(sw.scan("run").files()["status"]) == ["ok", "skipped", "skipped", "skipped"]


@pytest.mark.parametrize(
    "pattern", ["r/**", "r/**/*.onnx", "**/m.onnx", "r/*/", "./r/*/*", "r/[ab]/?.onnx", "r/.*/*", "r/**/c/**/*.onnx"]
)
def test_a_pattern_finds_what_pythons_glob_does(pattern):
    for name in ("m", "a/m", "a/c/n", "b/c/d/m", "b/c/c/m", ".hidden/m"):
        write(f"r/{name}.onnx", halved())
    expected = sw.scan(glob.glob(pattern, recursive=True)).files()["file"]
    found = sw.scan(pattern).files()["file"]
    assert {path for path in expected if pattern != "r/**" or ".hidden" not in path} == set(found)


@pytest.mark.parametrize("pattern", ["g/**/*.onnx", "g/*/*.onnx", "g/*/m.onnx"])
def test_a_dangling_link_is_an_error_only_if_it_matches_the_pattern(pattern):
    write("g/a/m.onnx", halved())
    os.symlink("gone", "g/old.pb")
    assert sw.scan(pattern).files()["status"].to_list() == ["ok", "skipped"]
    os.mkdir("g/b")
    os.symlink("gone", "g/b/m.onnx")
    assert scan_and_hear(pattern)[0].files()["status"].to_list() == ["ok", "error", "skipped"]


def test_an_export_of_a_pattern_keeps_the_rows_behind_a_link_that_now_dangles():
    write("runs/a/m.onnx", halved())
    write("disk/m.onnx", halved(16))
    os.symlink("../disk", "runs/b")
    sw.export("runs/**/*.onnx", "out")
    before = exported("tensors")
    os.rename("disk", "unmounted")
    with pytest.warns(UserWarning, match="keep its rows"):
        sw.export("runs/**/*.onnx", "out")
    assert exported("tensors").equals(before)
