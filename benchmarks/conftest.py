"""Times each call against its peer, and prints the ratios.

The two take turns, round by round, so that both see the same load on the machine. A ratio is the
median over the rounds.
"""

import gc
import importlib.metadata
import json
import os
import platform
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import pytest


class Result(NamedTuple):
    case: str
    ours: float
    peer: float
    ratio: float
    floor: float | None


RESULTS: dict[str, list[Result]] = {}
FIGURES: list[str] = []
WITH_AVX2: dict[str, dict[str, float]] = {}  # the ratios of some groups, from kernels for AVX2 alone
RATIOS_FILE = "SHARDWIRE_BENCH_RATIOS"  # the variable that names a file to save the ratios in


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


def _times(ratio):
    return " " * 9 if ratio is None else f"{ratio:8.2f}x"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if RATIOS_FILE in os.environ:
        ratios = {group: {result.case: result.ratio for result in results} for group, results in RESULTS.items()}
        Path(os.environ[RATIOS_FILE]).write_text(json.dumps(ratios))
    write = terminalreporter.write_line
    packages = ["numba", "numpy", "polars", "pyarrow", "ptars", "protobuf", "onnx"]
    terminalreporter.section("ratios: the peer's time over ours")
    write(
        ", ".join([f"Python {platform.python_version()}", *(f"{p} {importlib.metadata.version(p)}" for p in packages)])
    )
    for group, results in RESULTS.items():
        narrow = WITH_AVX2.get(group, {})
        write(f"\n{group:68}{'ours':>12}{'peer':>12}{'ratio':>9}{'AVX2' if narrow else '':>9}{'floor':>12}")
        for case, ours, peer, ratio, floor in results:
            ratios = _times(ratio) + _times(narrow.get(case))
            write(f"  {case:66}{_shown(ours):>12}{_shown(peer):>12}{ratios}{_shown(floor):>12}".rstrip())
        if len(results) > 1:
            means = [
                statistics.geometric_mean(each)
                for each in ([result.ratio for result in results], narrow.values())
                if each
            ]
            write(f"  {'geometric mean':90}{''.join(map(_times, means))}")
    write("\n".join(["", *FIGURES]))
