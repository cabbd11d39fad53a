"""Times each call against its peer, and prints the ratios.

The two take turns, round by round, so that both see the same load on the machine. A ratio is the
median over the rounds.
"""

import functools
import gc
import importlib.metadata
import platform
import statistics
import time
from typing import NamedTuple

import pytest

from benchmarks import workloads


class Result(NamedTuple):
    case: str
    ours: float
    peer: float
    ratio: float
    floor: float | None


RESULTS: dict[str, list[Result]] = {}
FIGURES: list[str] = []


@functools.cache
def workload(name, megabytes=16):
    return workloads.generate(name, seed=2027, megabytes=megabytes)


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def record(group, case, ours, peer, floor=None):
    """Takes the times of each round."""
    ratio = statistics.median(theirs / own for own, theirs in zip(ours, peer, strict=True))
    RESULTS.setdefault(group, []).append(Result(case, statistics.median(ours), statistics.median(peer), ratio, floor))
    return ratio


@pytest.fixture
def race(benchmark):
    """`race(group, case, ours, peer)`. A short call is repeated within each round."""
    gc.collect()
    gc.freeze()  # The workloads' millions of objects should slow nobody's collections.

    def run(group, case, ours, peer, rounds=9, floor=None):
        ours(), peer()
        repeats = max(1, int(0.01 / seconds(ours)))
        peer_repeats, peer_times = max(1, int(0.01 / seconds(peer))), []
        benchmark.group = group
        benchmark.pedantic(
            lambda: seconds(ours, repeats), setup=lambda: peer_times.append(seconds(peer, peer_repeats)), rounds=rounds
        )
        own_times = [each / repeats for each in benchmark.stats.stats.data]
        least = floor and statistics.median(seconds(floor) for _ in range(rounds))
        benchmark.extra_info |= {"repeats": repeats, "ratio": record(group, case, own_times, peer_times, least)}

    return run


def _shown(duration):
    return "" if duration is None else f"{duration * 1e3:.1f} ms" if duration >= 1e-3 else f"{duration * 1e6:.1f} us"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    packages = ["numba", "numpy", "polars", "pyarrow", "ptars", "protobuf", "onnx"]
    terminalreporter.section("ratios: the peer's time over ours")
    write(
        ", ".join([f"Python {platform.python_version()}", *(f"{p} {importlib.metadata.version(p)}" for p in packages)])
    )
    for group, results in RESULTS.items():
        write(f"\n{group:60}{'ours':>12}{'peer':>12}{'ratio':>9}{'floor':>12}")
        for case, ours, peer, ratio, floor in results:
            write(f"  {case:58}{_shown(ours):>12}{_shown(peer):>12}{ratio:8.2f}x{_shown(floor):>12}".rstrip())
        if len(results) > 1:
            write(f"  {'geometric mean':82}{statistics.geometric_mean(result.ratio for result in results):8.2f}x")
    write("\n".join(["", *FIGURES]))
