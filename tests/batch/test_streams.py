"""Length-delimited streams."""

import gzip
import io
import os
import threading
import tracemalloc

import pytest

import shardwire as sw
from shardwire.protos.xla import SplitConfigProto
from tests.support.upb import google
from tests.support.wire import frames, varint

SIZES = [0, 3, 200, 1, 0, 400_000, 2] + [5] * 60_000
PAYLOADS = [google(SplitConfigProto)(split_indices=range(size)).SerializeToString() for size in SIZES]
STREAM = frames(PAYLOADS)


def piped(data):
    reader, writer = os.pipe()

    def feed():
        with open(writer, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed).start()
    return open(reader, "rb", buffering=0)


@pytest.fixture(params=["path", "gz", "file", "pipe", "bytes", "memoryview"])
def source_of(request, tmp_path):
    opened = []

    def make(data):
        if request.param in ("path", "gz"):
            path = tmp_path / f"stream.{request.param}"
            path.write_bytes(gzip.compress(data, 1) if request.param == "gz" else data)
            return path
        opened.append(
            {"file": io.BytesIO, "pipe": piped, "bytes": bytes, "memoryview": memoryview}[request.param](data)
        )
        return opened[-1]

    yield make
    for source in opened:
        getattr(source, "close", int)()


@pytest.mark.parametrize("threads", [1, 2])
def test_read(source_of, threads):
    assert sw.encode(sw.read_delimited(SplitConfigProto, source_of(STREAM * 3), threads=threads)) == PAYLOADS * 3
    assert len(sw.read_delimited(SplitConfigProto, source_of(b""))) == 0


def test_iterate(source_of):
    batches = list(sw.iter_delimited(SplitConfigProto, source_of(STREAM), batch_bytes=50_000))
    assert sw.encode(sw.concat(batches)) == PAYLOADS
    assert len(batches) > 8 and max(map(len, batches)) <= 50_000 // 8 + 1
    assert list(sw.iter_delimited(SplitConfigProto, source_of(b""))) == []


@pytest.mark.parametrize(
    ("tail", "words"),
    [(b"\x05\x08\x01", "declares 5 bytes but has 2"), (b"\x80", "inside the frame's length"), (varint(2**31), "2 GiB")],
)
def test_a_cut_frame_is_one_bad_row(source_of, tail, words):
    with pytest.raises(sw.DecodeError, match=f"frame {len(SIZES)} at byte {len(STREAM)}.*{words}") as caught:
        list(sw.iter_delimited(SplitConfigProto, source_of(STREAM + tail), batch_bytes=100_000))
    assert caught.value.row == len(SIZES)
    batch = sw.read_delimited(SplitConfigProto, source_of(STREAM + tail), on_error="mask")
    assert [error.row for error in batch.errors] == [len(SIZES)] and sw.encode(batch[:-1]) == PAYLOADS


def test_a_bad_message_in_a_whole_frame_spoils_no_other():
    stream = frames([b"\x08\x01", b"\x08\x02", b"\x08", b"\x08\x03"])
    batches = list(sw.iter_delimited(SplitConfigProto, stream, batch_bytes=1, on_error="mask"))
    assert [batch["dimension"].tolist() for batch in batches] == [[1], [2], [0], [3]]
    assert batches[2].errors[0].row == 0 and "frame 2" in str(batches[2].errors[0])


def test_a_cut_gzip_file_keeps_the_frames_before(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(STREAM, 1)[:-200])
    batch = sw.read_delimited(SplitConfigProto, tmp_path / "cut.gz", on_error="mask")
    assert len(batch) > 7 and sw.encode(batch[:-1]) == PAYLOADS[: len(batch) - 1]
    assert "cut.gz" in str(batch.errors[0]) and "damaged" in str(batch.errors[0])


def test_a_declared_length_allocates_nothing():
    sw.read_delimited(SplitConfigProto, STREAM)
    tracemalloc.start()
    with pytest.raises(sw.DecodeError):
        sw.read_delimited(SplitConfigProto, io.BytesIO(varint(2**31 - 1) + bytes(300_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


def test_write(tmp_path):
    batch = sw.decode(SplitConfigProto, PAYLOADS)
    targets = [tmp_path / "plain", str(tmp_path / "packed.gz"), io.BytesIO(), bytearray()]
    assert [sw.write_delimited(target, [batch[:3], batch[3:]]) for target in targets] == [len(SIZES)] * 4
    written = [targets[0].read_bytes(), gzip.decompress((tmp_path / "packed.gz").read_bytes()), targets[2].getvalue()]
    assert [*written, targets[3]] == [STREAM] * 4


def test_writing_a_path_is_atomic(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    (tmp_path / "old").chmod(0o600)
    (tmp_path / "link").symlink_to("old")
    good, bad = (sw.decode(SplitConfigProto, [payload], on_error="mask") for payload in (b"", b"\x08"))
    with pytest.raises(sw.EncodeError):
        sw.write_delimited(tmp_path / "link", [good, bad])
    assert (tmp_path / "old").read_bytes() == b"old" and len(os.listdir(tmp_path)) == 2
    sw.write_delimited(tmp_path / "link", good)
    assert ((tmp_path / "old").read_bytes(), (tmp_path / "old").stat().st_mode & 0o777) == (b"\0", 0o600)
