"""Pipes that do not wait, descriptors with names, and compression."""

import bz2
import io
import lzma
import os
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from tests.support.files import write
from tests.support.processes import python

pytestmark = pytest.mark.usefixtures("in_empty_folder")
GOOD, BAD = b"\x10\x01", b"\x12\x05"  # a spec with device 1, and one that declares 5 bytes and has none


def test_writing_to_dev_stdout_keeps_a_redirected_file():
    """A script that writes to /dev/stdout, run with `>> all.bin`."""
    code = """
import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
for payload in b"\\x10\\x02", b"\\x10\\x03":
    sw.write_delimited("/dev/stdout", sw.decode(ShardingSpecProto, [payload]))
"""
    with open(write("kept/all.bin", b"\x02" + GOOD), "ab") as file:
        done = python("-c", code, stdout=file)
    added = b"" if done.returncode and "/dev/stdout" in done.stderr.splitlines()[-1] else b"\x02\x10\x02\x02\x10\x03"
    assert (os.listdir("kept"), Path("kept/all.bin").read_bytes()) == (["all.bin"], b"\x02" + GOOD + added)


@pytest.mark.parametrize("buffering", [0, -1], ids=["raw", "buffered"])
def test_writing_to_a_non_blocking_pipe_loses_nothing(buffering):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    batch, arrived = sw.decode(ShardingSpecProto, [GOOD] * 100_000), bytearray()
    sw.write_delimited(bytearray(), batch)

    def read_late():
        time.sleep(0.2)
        with open(reader, "rb") as file:
            arrived.extend(file.read())

    thread = threading.Thread(target=read_late)
    thread.start()
    with open(writer, "wb", buffering=buffering) as file:
        sw.write_delimited(file, batch)
    thread.join()
    assert arrived == (b"\x02" + GOOD) * 100_000


@pytest.mark.parametrize("buffering", [0, -1], ids=["raw", "buffered"])
@pytest.mark.parametrize(
    "read",
    [
        lambda file: sw.read_delimited(ShardingSpecProto, file).to_messages(),
        lambda file: [ShardingSpecProto.decode_length_delimited(file) for _ in range(4)],
    ],
    ids=["batch", "messages"],
)
@pytest.mark.parametrize("pause_at", [6, 7], ids=["between frames", "within one"])
def test_reading_from_a_non_blocking_pipe_loses_nothing(buffering, read, pause_at):
    stream = (b"\x02" + GOOD) * 4
    read(io.BytesIO(stream))
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.write(writer, stream[:pause_at])
    rest = threading.Timer(0.1, lambda: (os.write(writer, stream[pause_at:]), os.close(writer)))
    rest.start()
    with open(reader, "rb", buffering=buffering) as file:
        assert read(file) == [ShardingSpecProto(device=[1])] * 4
    rest.join()


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_a_named_descriptor_is_written_where_it_stands(name):
    with open("all.bin", "wb", buffering=0) as file:
        os.symlink(f"/dev/fd/{file.fileno()}", "link")
        file.write(b"before")
        sw.write_delimited(name.format(file.fileno()), sw.decode(ShardingSpecProto, [GOOD]))
        file.write(b"after")
    assert Path("all.bin").read_bytes() == b"before\x02" + GOOD + b"after"


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        (".bz2", bz2.decompress),
        (".xz", lzma.decompress),
        (".zst", lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read()),
        (".lz4", lambda data: pa.input_stream(pa.py_buffer(data), "lz4").read()),
    ],
)
def test_a_stream_is_compressed_as_its_name_says(suffix, unpack):
    batch, plain = sw.decode(ShardingSpecProto, [GOOD] * 100), (b"\x02" + GOOD) * 100
    sw.write_delimited(f"a{suffix}", batch)
    data = Path(f"a{suffix}").read_bytes()
    assert unpack(data) == plain and sw.read_delimited(ShardingSpecProto, f"a{suffix}") == batch
    assert sw.read_delimited(ShardingSpecProto, write(f"version-1{suffix}", plain)) == batch
    with pytest.raises(sw.DecodeError, match="damaged"):
        sw.read_delimited(ShardingSpecProto, write(f"cut{suffix}", data[:-5]))


def test_a_compression_that_we_lack_is_refused():
    with pytest.raises(ValueError, match=r"does not compress as \.zip"):
        sw.write_delimited("a.zip", sw.decode(ShardingSpecProto, [GOOD]))
    assert os.listdir() == []
