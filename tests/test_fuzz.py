"""A short run of the fuzzer, and what longer runs have found."""

import pytest

from tests.fuzz import rounds


@pytest.mark.parametrize(
    ("target", "count"), [("decode", 100_000), ("streams", 2000), ("scan", 2000), ("shardings", 2000), ("logs", 500)]
)
def test_a_short_run(target, count):
    *_, (_, outcomes) = rounds(target, count)
    assert outcomes.total() == count and sorted(outcomes.values())[-2] > count / 50
