"""What the commands print for odd names, odd numbers and unknown framings."""

import contextlib
import json
import math

import polars as pl
import pytest

import shardwire as sw
from shardwire.cli import output
from shardwire.cli.decode.framing import is_stream
from shardwire.protos.onnx import ShardingSpecProto
from tests.support.files import says, scan_and_hear, write
from tests.support.models import halved
from tests.support.processes import cli
from tests.support.upb import google_class
from tests.support.wire import nested

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_a_warning_passes_on_no_escapes():
    """Anyone who scans text that was copied from a coloured terminal."""
    write("m.txt", "HloModule m\nENTRY {\x1b]0;title\x07\x1b[31m")
    with (
        pytest.warns()
        if scan_and_hear("m.txt")[0].files()["status"][0] == "error"
        else contextlib.nullcontext([]) as caught
    ):
        sw.scan("m.txt")
    assert not set("\x1b\x07") & set("".join(str(warning.message) for warning in caught))


def test_json_on_a_terminal_has_no_raw_controls():
    """Anyone who prints JSON for a model whose names have a C1 control or a right-to-left override."""
    name = "w\x9b31m\u202e"
    done = cli("report", write("m.onnx", halved(weight=name)), "--table", "tensors", "--format", "json")
    assert name in [row["tensor"] for row in json.loads(done.stdout)]
    assert not set("\x9b\u202e") & set(done.stdout)


@pytest.mark.parametrize(
    ("frame", "names"),
    [(lambda data: len(data).to_bytes(4, "big") + data, ["w", "x"]), (lambda data: b"\0\0\0\0\x07\0" + data, ["w"])],
    ids=["four-byte lengths", "Confluent's header"],
)
def test_decode_prints_no_rows_from_a_wrong_guess(frame, names):
    """Anyone with records from Java's writeInt, or from Kafka, who gives no framing."""
    write("a.bin", b"".join(frame(ShardingSpecProto(tensor_name=name, device=[1]).encode()) for name in names))
    done = cli("decode", "ShardingSpecProto", "a.bin", "--format", "json")
    printed = [row["tensor_name"] for row in json.loads(done.stdout or "[]")]
    assert printed == names or (printed == [] and done.returncode and says(done.stderr, "framing|header|confluent"))


def test_decode_still_recognises_a_plain_stream():
    """Anyone with a stream that we wrote. This holds today, and must go on holding."""
    names = [f"w{n}" for n in range(20)]
    sw.write_delimited("a.bin", sw.Batch.from_columns(ShardingSpecProto, {"tensor_name": names}))
    done = cli("decode", "ShardingSpecProto", "a.bin", "--format", "json")
    assert [row["tensor_name"] for row in json.loads(done.stdout)] == names


def test_nan_in_json_is_not_null():
    """Anyone who looks for NaN in decoded measurements, and must tell it from a field that is not set."""
    reading = google_class(
        'message_type { name: "Reading" field { name: "x" number: 1 type: TYPE_DOUBLE } }', "Reading", "proto2"
    )
    write("t.desc", nested(1, reading.DESCRIPTOR.file.serialized_pb))
    payloads = [message.SerializeToString() for message in (reading(x=math.nan), reading(), reading(x=1.5))]
    sw.write_delimited("a.bin", sw.decode(reading, payloads))
    done = cli("decode", "t.Reading", "a.bin", "--descriptors", "t.desc", "--delimited", "--format", "json")
    nan, unset, plain = (row.get("x") for row in json.loads(done.stdout, parse_constant=pytest.fail))
    assert nan is not None and math.isnan(float(nan))
    assert (unset, plain) == (None, 1.5)


def test_numbers_that_json_lacks_are_text_at_any_depth():
    table = pl.DataFrame({"x": [[{"y": math.inf}, {"y": -math.inf}, {"y": 1e-7}, {"y": None}]]})
    expected = [{"y": "Infinity"}, {"y": "-Infinity"}, {"y": 1e-7}, {"y": None}]
    assert json.loads(output.as_json(table)) == [{"x": expected}]
    assert json.loads(pl.read_csv(output.as_csv(table).encode())["x"][0]) == expected


@pytest.mark.parametrize(
    "frame",
    [
        lambda data: len(data).to_bytes(4, "little") + data,
        lambda data: len(data).to_bytes(8, "little") + data,
        lambda data: len(data).to_bytes(2, "big") + data,
        lambda data: b"\0" + len(data).to_bytes(4, "big") + data,
    ],
    ids=["little-endian", "eight bytes", "two bytes", "gRPC"],
)
@pytest.mark.parametrize("count", [1, 3, 50])
def test_other_framings_are_not_guessed_at(frame, count):
    data = b"".join(frame(ShardingSpecProto(tensor_name="w" * n, device=[1]).encode()) for n in range(1, count + 1))
    with pytest.raises(ValueError, match="framing"):
        is_stream(ShardingSpecProto, data, True)
