"""Child processes, and caps on their time and memory."""

import contextlib
import functools
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
ROOT = Path(__file__).parents[2]


def python(*arguments, env=None, **options):
    paths = os.pathsep.join([str(ROOT), *map(os.path.abspath, sys.path)])
    env = {**os.environ, "PYTHONPATH": paths, **(env or {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300, **options}
    return subprocess.run([sys.executable, "-B", *arguments], env=env, encoding="utf-8", **options)


def cli(*arguments, **options):
    done = python("-m", "shardwire", *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def in_own_process(test):
    """For a test that sets a cap or measures memory."""

    @functools.wraps(test)
    def run(**arguments):
        done = python("-c", f"import {test.__module__} as m; m.{test.__name__}.__wrapped__(**{arguments!r})")
        assert done.returncode != -signal.SIGXCPU, "it was still running at its cap on CPU time"
        assert done.returncode == 0, done.stderr[-1500:]

    return run


def status_bytes(key):
    """`VmSize`, `VmRSS` or `VmHWM` of this process, on Linux."""
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * KIB


@contextlib.contextmanager
def limit(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def caps(seconds, more_memory):
    """On CPU time and address space, from now on. Compile the kernels first."""
    with (
        limit(resource.RLIMIT_CORE, 0),
        limit(resource.RLIMIT_CPU, int(time.process_time()) + 1 + seconds),
        limit(resource.RLIMIT_AS, status_bytes("VmSize") + more_memory),
    ):
        yield
