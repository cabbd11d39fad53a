"""Freed memory is used again, and never while anything can still see it."""

import numpy as np
import pyarrow as pa

import shardwire as sw
from shardwire.columns.arrays import address
from shardwire.columns.memory import new_array
from shardwire.protos.xla import SplitConfigProto
from tests.support.processes import in_own_process, status_bytes


def decoded(value):
    return sw.decode(SplitConfigProto, [bytes([0x08, value])] * 500_000)


def test_a_freed_block_is_used_again():
    first = address(new_array(777_000, np.int64))
    assert address(new_array(776_000, np.int64)) == first


def test_whatever_sees_a_block_keeps_it():
    held = [decoded(1)["dimension"][7:], pa.table(decoded(2))["dimension"], memoryview(decoded(3)["dimension"])]
    for value in range(4, 9):
        decoded(value)
    assert [np.unique(each).tolist() for each in held] == [[1], [2], [3]]


@in_own_process
def test_at_most_256_megabytes_stay_idle():
    before = status_bytes("VmRSS")
    arrays = [new_array(size * 10**6, np.uint8) for size in [*range(1, 36), 300]]
    for index in range(len(arrays)):
        arrays[index][:] = 1
    del arrays
    assert 100e6 < status_bytes("VmRSS") - before < 260e6
