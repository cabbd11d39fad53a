"""The command line as a process: terminals, pipes, signals and imports."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.models import model, node, save
from tests.support.upb import EXAMPLES

pty = pytest.importorskip("pty")
PIPE = subprocess.PIPE


def start(*words, program=("-m", "shardwire"), stdout=PIPE, stderr=PIPE, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, *program, *words]
    return subprocess.Popen(command, stdout=stdout, stderr=stderr, text=True, env=inherited | environment)


def finish(process):
    """The status, the output, and standard error apart from any notice of compiling."""
    out, err = process.communicate()
    return process.returncode, out, [line for line in err.splitlines() if line and not line.startswith("Compiling")]


@pytest.mark.parametrize("words", [["-c", "import shardwire"], ["-m", "shardwire", "--help"]])
def test_starting_loads_nothing_heavy(words):
    status, _, err = finish(start(*words, program=["-X", "importtime"]))
    modules = {line.rpartition("|")[2].strip() for line in err}
    assert status == 0 and "shardwire" in modules and not modules & {"numba", "numpy", "polars", "pyarrow"}


def test_progress_goes_to_a_terminal_only(tmp_path):
    status, piped, err = finish(start("report", EXAMPLES))
    assert (status, err) == (0, []) and "\x1b" not in piped
    screen, terminal = pty.openpty()
    with open(tmp_path / "out", "w") as out:
        process, shown = start("report", EXAMPLES, stdout=out, stderr=terminal, TERM="xterm"), b""
    os.close(terminal)
    with open(screen, "rb", buffering=0) as source, contextlib.suppress(OSError):  # Linux ends it with an error.
        while chunk := source.read(4096):
            shown += chunk
    assert process.wait() == 0 and (tmp_path / "out").read_text("utf-8") == piped and b"Reading" in shown


@pytest.mark.parametrize("words", [["--help"], ["report", EXAMPLES], ["report", EXAMPLES, "--format", "csv"]])
def test_a_closed_pipe_is_silent(words):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*words, stdout=writer)
    os.close(writer)
    assert finish(process) == (1, None, [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("words", [["--help"], ["report", EXAMPLES], ["report", EXAMPLES, "--format", "csv"]])
def test_a_full_disk_is_one_line(words):
    with open("/dev/full", "w") as full:
        assert finish(start(*words, stdout=full)) == (1, None, ["Error: No space left on device"])


# A test runner in the background ignores Ctrl-C, and its children would inherit that.
INTERRUPTIBLE = """
import ctypes, signal, sys
from shardwire.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def test_a_cold_start_says_that_it_compiles_and_ctrl_c_ends_it(tmp_path):
    process = start("report", EXAMPLES, program=["-c", INTERRUPTIBLE + "main.main()"], NUMBA_CACHE_DIR=str(tmp_path))
    notice = process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == (130, "", []) and notice.startswith("Compiling")


def test_ctrl_c_within_a_callback_from_c():
    program = "main.run = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT)); main.main()"
    assert finish(start(program=["-c", INTERRUPTIBLE + program])) == (130, "", [])


def test_json_is_utf8_in_any_locale(tmp_path):
    path = save(tmp_path, model([node("Identity", "é権", "y")], {"é権": [4]}))
    with open(tmp_path / "out", "w") as out:
        finish(start("report", path, "--format", "json", stdout=out, PYTHONIOENCODING="cp1252"))
    assert json.loads((tmp_path / "out").read_bytes())["tensors"][0]["tensor"] == "é権"
