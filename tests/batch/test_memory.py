"""What a batch reserves, and what it holds on to."""

import contextlib
import mmap
import pickle
import sys

import pyarrow as pa
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from tests.support.files import says
from tests.support.processes import MIB, caps, in_own_process
from tests.support.upb import google_class
from tests.support.wire import nested

pytestmark = pytest.mark.usefixtures("in_empty_folder")
GOOD, BAD = b"\x10\x01", b"\x12\x05"  # a spec with device 1, and one that declares 5 bytes and has none


@in_own_process
def test_a_large_first_row_does_not_reserve_gigabytes():
    """A job under `ulimit -v` or `-d`, whose first record is far larger than the rest."""
    fields = " ".join(f'field {{ name: "f{n}" number: {n} type: TYPE_STRING }}' for n in range(1, 41))
    wide = google_class(f'message_type {{ name: "Wide" {fields} }}', "Wide")
    large, small = b"".join(nested(n, "x" * 8000) for n in range(1, 41)), [nested(1, "x")] * 100_000
    sw.decode(wide, [*small, large], threads=1)
    with caps(30, 1024 * MIB):
        batch = sw.decode(wide, [large, *small], threads=1)
    assert batch["f40"].lengths.sum() == 8000


def test_a_batch_with_a_bad_row_lets_go_of_its_input():
    """A service that keeps a few columns of large records, and masks the bad ones."""
    large = GOOD + nested(1, bytes(MIB))
    holders = sys.getrefcount(large)
    batch = sw.decode(ShardingSpecProto, [large, BAD], fields=["device"], on_error="mask")
    held = sys.getrefcount(large) - holders
    assert held == 0
    assert [(error.row, error.path) for error in batch.errors] == [(1, "device")]


@pytest.mark.parametrize("on_error", ["mask", "raise"])
def test_a_mapped_file_with_a_bad_row_can_be_closed(on_error):
    """Anyone who reads a stream within `with mmap(...)`: a BufferError takes the place of the result."""
    outcome = pytest.raises(sw.DecodeError) if on_error == "raise" else contextlib.nullcontext()
    with outcome, mmap.mmap(-1, 6) as memory:
        memory.write(b"\x02" + GOOD + b"\x02" + BAD)
        batch = sw.read_delimited(ShardingSpecProto, memory, on_error=on_error)
    if on_error == "mask":
        assert [(error.row, error.path) for error in batch.errors] == [(1, "device")]


@pytest.mark.parametrize("payload", [GOOD, BAD], ids=["good", "bad"])
def test_a_batch_grown_by_many_concats_pickles_and_lists_its_errors(payload):
    """Anyone who collects parts in a loop, and then hands the whole to Dask."""
    total = sw.decode(ShardingSpecProto, [payload], on_error="mask")
    for _ in range(1200):
        total = sw.concat([total, sw.decode(ShardingSpecProto, [GOOD])])
    again = pickle.loads(pickle.dumps(total))
    assert (len(again), [error.row for error in again.errors]) == (1201, [0] if payload == BAD else [])


@in_own_process
def test_types_that_all_refer_to_each_other_reach_arrow_or_are_refused_quickly():
    """Anyone with a syntax tree's schema, in which each kind of node may hold every other."""
    fields = " ".join(f'field {{ name: "f{n}" number: {n + 1} type_name: ".t.M{n}" }}' for n in range(14))
    node = google_class(" ".join(f'message_type {{ name: "M{n}" {fields} }}' for n in range(14)), "M0")
    batch = sw.decode(node, [nested(2, nested(3, nested(1))), b""])
    sw.encode(sw.Batch.from_arrow(ShardingSpecProto, sw.decode(ShardingSpecProto, [GOOD]).to_arrow()))
    with caps(10, 3072 * MIB):
        try:
            table = batch.to_arrow()
        except ValueError as error:
            assert says(error, "recurs|cycl|each other"), error
            return
        assert sw.Batch.from_arrow(node, table) == batch


@pytest.mark.parametrize(
    "read",
    [
        lambda memory: sw.decode(ShardingSpecProto, (memoryview(memory)[at : at + 2] for at in (1, 4))),
        lambda memory: list(sw.iter_delimited(ShardingSpecProto, memory)),
    ],
    ids=["views", "in parts"],
)
def test_an_error_leaves_no_buffer_locked(read):
    with pytest.raises(sw.DecodeError), mmap.mmap(-1, 6) as memory:
        memory[:] = b"\x02" + GOOD + b"\x02" + BAD
        read(memory)


def test_a_batch_sliced_in_a_loop_lists_its_errors():
    batch = sw.decode(ShardingSpecProto, [GOOD] * 2000 + [BAD], on_error="mask")
    for _ in range(1999):
        batch = batch[1:]
    assert [(error.row, error.path) for error in batch.errors] == [(1, "device")]


def test_types_that_branch_without_a_cycle_reach_arrow_quickly():
    """Forty types, each with two fields of the next, have 2^40 paths."""
    branches = (
        'field {{ name: "a" number: 1 type_name: ".t.M{0}" }} field {{ name: "b" number: 2 type_name: ".t.M{0}" }}'
    )
    types = [f'message_type {{ name: "M{n}" {branches.format(n + 1)} }}' for n in range(40)]
    root = google_class(" ".join([*types, 'message_type { name: "M40" }']), "M0")
    payload = b""
    for _ in range(30):
        payload = nested(2, payload)
    batch = sw.decode(root, [payload])
    assert list(sw.encode(sw.Batch.from_arrow(root, batch.to_arrow()))) == [payload]
    assert batch.explode("b").columns == ["row"]


def test_a_chunk_of_one_large_row_is_not_taken_for_the_size_of_all_rows():
    large = ShardingSpecProto(tensor_name="x" * 1_000_000).encode()
    column = pa.chunked_array([[large], [b""] * 2_000_000], pa.binary())
    lengths = sw.decode(ShardingSpecProto, column)["tensor_name"].lengths
    assert len(lengths) == 2_000_001 and lengths[0] == lengths.sum() == 1_000_000
