"""Damaged caches, full disks, and versions that the kernels were not written for."""

import os
import tomllib
from pathlib import Path

import pytest

from shardwire.kernels import assumptions
from tests.support.processes import ROOT, python

pytestmark = pytest.mark.usefixtures("in_empty_folder")


ENCODE = "from shardwire.protos.onnx import ShardingSpecProto as S; print(S(device=[1]).encode().hex())"


def zeroed(data):
    start = len(data) // 8
    return data[:start] + bytes(len(data[start : start + 4096])) + data[start + 4096 :]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [("*.nbi", lambda data: b""), ("*.nbc", lambda data: data[: len(data) // 2]), ("*.nbc", zeroed)],
    ids=["empty index", "cut code", "a page of zeros"],
)
def test_a_damaged_kernel_cache_is_compiled_again(pattern, damage):
    """Anyone whose machine lost power, or whose disk filled, while the kernels were being saved."""
    env = {"NUMBA_CACHE_DIR": os.path.abspath("kernels")}
    assert python("-c", ENCODE, env=env).stdout == "1001\n"
    files = list(Path("kernels").rglob(pattern))
    assert files
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    done = python("-c", ENCODE, env=env)
    assert (done.returncode, done.stdout) == (0, "1001\n"), done.stderr[-500:]


def test_a_kernel_cache_that_cannot_be_saved_stops_nothing():
    """Anyone whose home folder is over its quota."""
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)); "
    done = python("-c", full_disk + ENCODE, env={"NUMBA_CACHE_DIR": os.path.abspath("kernels")})
    assert (done.returncode, done.stdout) == (0, "1001\n"), done.stderr[-500:]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", "unset NUMBA_DISABLE_JIT"),
        ("import numba; numba.__version__ = '0.99.0'", "not tested with numba 0.99.0"),
        ("import numba.core.cgutils as c; del c.raw_memcpy", "lacks numba.core.cgutils.raw_memcpy"),
        ("import numba, sys; sys.byteorder = 'big'", "little-endian"),
    ],
)
def test_a_false_assumption_is_named(change, words):
    assert words in python("-c", f"{change}; {ENCODE}").stderr.splitlines()[-1]


@pytest.mark.parametrize(("offset", "words"), [("LENGTH_OFFSET", "lists or bytes"), ("ARRAY_DATA_OFFSET", "numpy")])
def test_another_layout_of_objects_is_noticed(monkeypatch, offset, words):
    monkeypatch.setattr(assumptions, offset, getattr(assumptions, offset) + 8)
    with pytest.raises(ImportError, match=words):
        assumptions.check_assumptions()


def test_the_declared_numba_is_the_tested_one():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (_, lowest), (_, highest) = assumptions.TESTED_NUMBA
    assert f"numba>=0.{lowest},<0.{highest + 1}" in dependencies


def test_the_first_compile_speaks_once_and_later_runs_do_not():
    env = {"NUMBA_CACHE_DIR": os.path.abspath("kernels")}
    first, second = (python("-c", ENCODE, env=env).stderr for _ in range(2))
    assert (first.count("Compiling kernels"), second) == (1, "")
