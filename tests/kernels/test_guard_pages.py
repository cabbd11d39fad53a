"""Kernels check no bounds, so here all that they read and write lies against a page that kills on touch."""

import ctypes
import mmap
import random
import sys

import numpy as np
import pytest

import shardwire as sw
from shardwire.batch.core import records_of
from shardwire.codec import output, workspace
from shardwire.columns import Ragged, Records, Stored, Strings
from shardwire.columns.inner import as_payloads, as_ragged, as_strings
from tests.support import wire
from tests.support.payloads import CASES, RANDOM_TYPES, random_payloads, types_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def guarded(size, at_end=True):
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + pages):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE + (pages - size if at_end else 0) :][:size]


def guarded_copy(data, at_end=True):
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
    result = guarded(array.nbytes, at_end).view(array.dtype)
    result[:] = array
    return result


def guarded_column(column):
    if isinstance(column, Records):
        columns = {name: Stored(*map(guarded_column, stored)) for name, stored in column.columns.items()}
        return Records(column.selection, len(column), columns)
    if isinstance(column, Strings):
        return as_strings(guarded_copy(column.data), guarded_copy(column.offsets), column.is_text)
    if isinstance(column, Ragged):
        return as_ragged(guarded_column(column.values), guarded_copy(column.offsets))
    return None if column is None else guarded_copy(column)


def decode_in_place(kind, payloads, at_end):
    offsets = guarded_copy(np.cumsum([0, *map(len, payloads)]))
    return sw.decode(kind, as_payloads(guarded_copy(b"".join(payloads), at_end), offsets), on_error="mask")


def assert_same(batch, expected):
    assert [str(error) for error in batch.errors] == [str(error) for error in expected.errors]
    assert sw.encode(batch[batch.valid]) == sw.encode(expected[expected.valid])


@pytest.mark.parametrize("at_end", [True, False])
def test_input_cut_at_every_byte(at_end):
    for case in CASES:
        kind, whole = types_of(case["type"])[0], bytes.fromhex(case["hex"])
        for size in range(max(len(whole) - 14, 0), len(whole) + 1):
            for payloads in ([whole[:size]], [whole] * 40 + [whole[:size]]):
                assert_same(decode_in_place(kind, payloads, at_end), sw.decode(kind, payloads, on_error="mask"))


def test_a_stream_cut_at_every_byte():
    stream = wire.frames([b"\x08\x01", wire.delimited(2, bytes(130))])
    kind = types_of("xla.SplitConfigProto")[0]
    for size in range(1, len(stream) + 1):
        batch = sw.read_delimited(kind, guarded_copy(stream[:size]), on_error="mask")
        assert batch.valid.sum() == (size >= 3) + (size == len(stream))


@pytest.mark.parametrize("name", RANDOM_TYPES)
def test_scratch_memory_and_columns(name, monkeypatch):
    """Each region ends just after the allocation that last failed to fit, so every one in turn lies at the edge."""
    kind, rng = types_of(name)[0], random.Random(name)
    payloads = random_payloads(name, 36, 0.1)
    payloads += [wire.mutated(rng, payload) for payload in payloads[:4]]
    expected = sw.decode(kind, payloads, on_error="mask")
    good = expected[expected.valid]
    encoded, messages = sw.encode(good), good.to_messages()
    monkeypatch.setattr(workspace, "_IDLE", [])
    monkeypatch.setattr(workspace, "_FIRST_SIZE", 256)
    monkeypatch.setattr(workspace, "_new_memory", guarded)
    monkeypatch.setattr(workspace, "_grown_size", lambda size, wanted: max(wanted, size + size // 400 * 8))
    steps = [
        lambda: (
            [error.row for error in decode_in_place(kind, payloads, True).errors]
            == np.flatnonzero(~expected.valid).tolist()
        ),
        lambda: sw.encode(sw.Batch(guarded_column(records_of(good)))) == encoded,
        lambda: sw.Batch(guarded_column(records_of(good))).to_messages() == messages,
        lambda: sw.Batch.from_messages(messages) == good,
    ]
    for step in steps:
        workspace._IDLE.clear()
        assert step()


def test_the_output_of_many_blocks(monkeypatch):
    name = "two.Everything"
    kind, payloads = types_of(name)[0], random_payloads(name, 50, 0) * 40
    expected = sw.encode(sw.decode(kind, payloads))
    monkeypatch.setattr(output, "_guess", lambda needed, progress, most_growth: needed)
    monkeypatch.setattr(output, "new_array", lambda size, dtype: guarded(size * np.dtype(dtype).itemsize).view(dtype))
    assert sw.encode(sw.decode(kind, payloads, threads=2), threads=2) == expected
