"""Four-byte lengths, and Confluent's header."""

import io
import struct

import pyarrow as pa
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto as Spec
from tests.support.wire import delimited, varint

PAYLOADS = [delimited(1, b"x" * size) if size else b"" for size in [0, 3, 200, 70_000, 0, 400_000, *range(900)]]


def fixed(payloads):
    return b"".join(struct.pack(">I", len(payload)) + payload for payload in payloads)


def header(*indexes):
    return b"\0" + struct.pack(">I", 0x80FF0001) + b"".join(varint(2 * each) for each in (len(indexes), *indexes))


def test_four_byte_lengths(tmp_path):
    batch, written = sw.decode(Spec, PAYLOADS), bytearray()
    assert sw.write_delimited(written, [batch[:2], batch[:0], batch[2:]], framing="fixed32") == len(PAYLOADS)
    assert written == fixed(PAYLOADS) and sw.read_delimited(Spec, written, framing="fixed32") == batch
    assert sw.concat(sw.iter_delimited(Spec, io.BytesIO(written), 5000, framing="fixed32")) == batch


@pytest.mark.parametrize(
    ("tail", "words"),
    [(b"\0\0", "inside the frame's length"), (b"\0\0\0\x09a", "declares 9"), (b"\x80\0\0\0", "2 GiB")],
)
def test_a_bad_last_frame(tail, words):
    batch = sw.read_delimited(Spec, fixed(PAYLOADS[:2]) + tail, framing="fixed32", on_error="mask")
    assert batch.valid.tolist() == [True, True, False] and words in str(batch.errors[0])


@pytest.mark.parametrize("container", [list, pa.array])
def test_confluents_header(container):
    headers = [header(), header(1), header(3, 0, 200), header(*[1] * 70)]
    records = [headers[row % 4] + payload for row, payload in enumerate(PAYLOADS)]
    expected = sw.decode(Spec, PAYLOADS)
    assert sw.decode(Spec, container(records), header="confluent") == expected
    assert sw.read_delimited(Spec, fixed(records), framing="fixed32", header="confluent") == expected


@pytest.mark.parametrize(
    "record", [b"", b"\0" * 5, PAYLOADS[2], header(1, 2)[:-1], header()[:-1] + b"\x01", header()[:-1] + b"\x80"]
)
def test_a_record_without_the_header(record):
    batch = sw.decode(Spec, [header(), record, None, header() + b"\x10\x05"], on_error="mask", header="confluent")
    assert batch["device"].to_list() == [[], [], [], [5]]
    assert [(error.row, "Confluent" in error.cause) for error in batch.errors] == [(1, True), (2, False)]


def test_wrong_names():
    for call in (
        lambda: sw.iter_delimited(Spec, b"", framing="fixed"),
        lambda: sw.write_delimited(bytearray(), [], framing="fixed"),
        lambda: sw.decode(Spec, [], header="kafka"),
    ):
        with pytest.raises(ValueError, match="must be"):
            call()
