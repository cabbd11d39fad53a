"""A short run of the fuzzer, and what longer runs have found."""

import pytest

from tests.fuzz import rounds
from tests.support.models import array, module, tiled


@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("decode", 100_000),
        ("streams", 1000),
        ("scan", 2000),
        ("shardings", 2000),
        ("logs", 500),
        ("texts", 400),
        ("schemas", 12),
    ],
)
def test_a_short_run(target, count):
    *_, (_, outcomes) = rounds(target, count)
    assert outcomes.total() == count and sorted(outcomes.values())[-2] > count / 50


@pytest.mark.parametrize("assignment", [[3, 1, 3, 0], [0, 1, 2, -1], [[0, 1], [2, 3], [4, 5], [6, 0]]])
def test_a_device_assignment_that_names_a_device_twice_or_none(scanned, assignment):
    inventory = scanned(module((array(7), tiled([4])), assignment=assignment))
    assert inventory.findings().filter(severity="error")["rule"].to_list() == ["device-assignment"]
    assert inventory.memory().select("device", "weight_bytes").rows() == [(0, 8), (1, 8), (2, 8), (3, 4)]
