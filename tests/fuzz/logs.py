"""TensorFlow's log. Damage within one block leaves the other blocks, and the other files, as they were."""

from collections import Counter

import polars as pl

import shardwire as sw
from tests.fuzz.folders import assert_accounted_for, assert_same_rows
from tests.fuzz.mutations import in_text
from tests.support import wire
from tests.support.files import scan_quietly, tables_of
from tests.support.samples import BLOCK, CLUSTERS, PREFIX

PREFIXES = [PREFIX, "", "2027-01-02 10:00:00.1: I tensorflow/compiler/jit/mark_for_compilation_pass.cc:1] "]
OPENING = "Starting"  # The first bytes tell the encoding.
TABLES = ["files", "clusters", "clustering", "findings"]


def _damaged(rng, lines):
    lines = lines.copy()
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(lines))
        match rng.randrange(6):
            case 0:
                del lines[at]
            case 1:
                lines.insert(at, rng.choice(lines))
            case 2:
                lines[at] = wire.mutated(rng, lines[at].encode()).decode(errors="replace")
            case _:
                lines[at] = in_text(rng, lines[at], BLOCK)
    return lines


def run_round(rng, limit, folder):
    count, intact = min(limit, 1000), []
    for path in (folder / f"{number:04}.log" for number in range(count)):
        prefix = rng.choice(PREFIXES)
        lines = [prefix + line for line in BLOCK]
        has_good_block = rng.random() < 0.5
        text = rng.choice(["\n", "\n", "\r\n"]).join([OPENING, *_damaged(rng, lines), *lines * has_good_block])
        data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
        path.write_bytes(data if has_good_block or rng.random() < 0.8 else wire.mutated(rng, data))
        intact += [str(path)] * has_good_block
    inventory = scan_quietly(folder)
    tables = tables_of(inventory, TABLES)
    assert_accounted_for(inventory, count)
    last = tables["clusters"].filter(pl.col("graph") == pl.col("graph").max().over("file"))
    found = last.drop("graph").rows_by_key("file")
    for path in intact:
        assert found.get(path) == [row[1:] for row in CLUSTERS], (folder / path).read_bytes()
    if read := tables["files"].filter(status="ok")["file"].to_list():
        assert_same_rows(tables, tables_of(sw.scan(rng.sample(read, 1 + len(read) // 20)), TABLES))
    return Counter(tables["files"]["status"])
