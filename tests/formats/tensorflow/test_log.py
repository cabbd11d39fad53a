"""Logs that several writers share."""

import gzip
import random

import pytest

import shardwire as sw
from tests.support.files import scan_and_hear, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")


LOGGER = "I0000 00:00:1700000000.000001      41 mark_for_compilation_pass.cc:1693] "


NO_THREAD_ID = "2025-03-01 10:00:00.000001: I tensorflow/compiler/jit/mark_for_compilation_pass.cc:1652] "


def block(prefix, name, op, size):
    total = size + 2
    lines = [
        f"*** Clustering info for graph of size {total}",
        f" Built 1 clusters, size {size} / {total} ({size / total:.2%})",
        f"  {name} {size} / {total} ({size / total:.2%})",
        f"   {op}: {size} instances",
        f" Unclustered nodes: 2 / {total} ({2 / total:.2%})",
        "  NoOp: 2 instances",
    ]
    return [f"{prefix}{line}\n" for line in lines]


def clusters(inventory):
    return sorted(inventory.clusters().select("name", "size", "op_histogram").rows(), key=lambda row: row[0])


def test_millions_of_progress_lines_do_no_harm():
    """A long training job that prints its progress into the same log."""
    write("a.log", "".join(block(LOGGER, "cluster_0", "Add", 4)) + "step 12/3000000 (1%)\n" * 2_200_000)
    inventory, told = scan_and_hear("a.log")
    assert clusters(inventory) == [("cluster_0", 4, [{"op": "Add", "count": 4}])], told


def test_progress_lines_are_no_clusters():
    """The same job, under a runner that strips the logger's prefix."""
    write("a.log", "".join(block("", "cluster_0", "Add", 4)) + "epoch 1/3 (33%)\nepoch 2/3 (67%)\n")
    assert clusters(scan_and_hear("a.log")[0]) == [("cluster_0", 4, [{"op": "Add", "count": 4}])]


RIGHT = [("cluster_0", 4, [{"op": "Add", "count": 4}]), ("cluster_1", 7, [{"op": "Mul", "count": 7}])]


def shuffled(rng, *writers):
    """Each writer's lines stay in order."""
    turns = [number for number, lines in enumerate(writers) for _ in lines]
    rng.shuffle(turns)
    remaining = list(map(iter, writers))
    return "".join(next(remaining[turn]) for turn in turns)


@pytest.mark.parametrize(
    "labels",
    [
        (f"0: {LOGGER}", f"1: {LOGGER}"),
        (f"[1,0]<stderr>:{NO_THREAD_ID}", f"[1,1]<stderr>:{NO_THREAD_ID}"),
        ("worker-a  | ", "worker-b  | "),
        (LOGGER, LOGGER.replace("41", "42")),
    ],
    ids=["srun", "mpirun", "no logger", "threads"],
)
def test_writers_with_labels_are_kept_apart(labels):
    rng = random.Random(0)
    for run in range(20):
        write(
            f"logs/{run}.log",
            shuffled(rng, block(labels[0], "cluster_0", "Add", 4), block(labels[1], "cluster_1", "Mul", 7)),
        )
    inventory = sw.scan("logs")
    assert clusters(inventory) == sorted(RIGHT * 20, key=lambda row: row[0]) and inventory.findings().is_empty()


@pytest.mark.parametrize("sizes", [(4, 7), (4, 4)])
def test_writers_without_labels_never_give_a_wrong_cluster(sizes):
    rng, ops = random.Random(0), ("Add", "Mul")
    writers = [block(NO_THREAD_ID, f"cluster_{n}", ops[n], sizes[n]) for n in range(2)]
    right = [(f"cluster_{n}", sizes[n], [{"op": ops[n], "count": sizes[n]}]) for n in range(2)]
    for run in range(100):
        inventory, told = scan_and_hear(write(f"{run}.log", shuffled(rng, *writers)))
        assert clusters(inventory) == right or (clusters(inventory) == [] and "TF_CPP_LOG_THREAD_ID" in told)


def test_whole_blocks_beside_interleaved_ones_are_kept():
    pairs = zip(block(NO_THREAD_ID, "cluster_2", "Sub", 5), block(NO_THREAD_ID, "cluster_3", "Div", 6), strict=True)
    lines = [*block(NO_THREAD_ID, "cluster_0", "Add", 4), *sum(pairs, ()), *block(NO_THREAD_ID, "cluster_1", "Mul", 7)]
    inventory = sw.scan(write("a.log", "".join(lines)))
    assert clusters(inventory) == RIGHT
    assert inventory.findings().select("rule", "severity").rows() == [("log-interleaved", "error")]


def test_numbered_lines_are_one_writer():
    lines = block(LOGGER, "cluster_0", "Add", 4) + block(LOGGER, "cluster_1", "Mul", 7)
    assert clusters(sw.scan(write("a.log", "".join(f"{n}:{line}" for n, line in enumerate(lines))))) == RIGHT


def test_a_cut_gzip_file_with_clusters_is_an_error():
    text = "".join(block(LOGGER, "cluster_0", "Add", 4)) + random.Random(0).randbytes(40_000).hex()
    write("run/a.log.gz", gzip.compress(text.encode())[:-200])
    assert scan_and_hear("run")[0].files()["status"].to_list() == ["error"]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("clock", ["170000000{} ", "[1.{}s] ", "[00:0{}] "])
@pytest.mark.parametrize("lines_per_tick", [2, 5])
def test_a_clock_before_the_lines_is_no_writer(clock, ranks, lines_per_tick):
    """Anyone whose runner stamps each line, with one rank or with two."""
    first, second = block(f"0: {LOGGER}", "cluster_0", "Add", 4), block(f"{ranks - 1}: {LOGGER}", "cluster_1", "Mul", 7)
    lines = first + second if ranks == 1 else shuffled(random.Random(0), first, second).splitlines(keepends=True)
    text = "".join(clock.format(number // lines_per_tick) + line for number, line in enumerate(lines))
    inventory = sw.scan(write("a.log", text))
    assert clusters(inventory) == RIGHT and inventory.findings().is_empty()


@pytest.mark.parametrize("place", range(6))
def test_a_progress_bar_before_one_line_is_no_writer(place):
    first, second = block(f"0: {LOGGER}", "cluster_0", "Add", 4), block(f"1: {LOGGER}", "cluster_1", "Mul", 7)
    first[place] = first[place].replace("0: ", "0:  12%|#2   | 12/100 [00:01<00:09, 9.1it/s]", 1)
    inventory = sw.scan(write("a.log", shuffled(random.Random(place), first, second)))
    assert clusters(inventory) == RIGHT and inventory.findings().is_empty()
