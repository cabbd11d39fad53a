"""A seeded mutation fuzzer for everything that parses: `python -m tests.fuzz --help`.

Each target is a module whose `run_round(rng, limit, folder)` tries at most `limit` mutated inputs, and counts their
outcomes. A round depends only on the target, the seed and its own number, so it can be run again alone.
"""

import importlib
import random
import tempfile
from collections import Counter
from pathlib import Path

COUNTS = {
    "decode": 10_000_000,
    "streams": 100_000,
    "scan": 100_000,
    "shardings": 100_000,
    "logs": 100_000,
    "texts": 20_000,
    "schemas": 500,
}


def rounds(target, count, seed=0, first_round=0):
    """Yields each round's number before it starts, with the outcomes so far; then once more, with all of them."""
    run_round = importlib.import_module(f"tests.fuzz.{target}").run_round
    outcomes, number = Counter(), first_round
    while outcomes.total() < count:
        yield number, outcomes
        with tempfile.TemporaryDirectory() as folder:
            outcomes += run_round(random.Random(f"{target} {seed} {number}"), count - outcomes.total(), Path(folder))
        number += 1
    yield number, outcomes
