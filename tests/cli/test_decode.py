"""`shardwire decode` with a user's own type: its framings, its formats and its memory."""

import csv
import io
import json
import os
import struct
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import shardwire as sw
from shardwire.cli.decode import reading, tabulating
from shardwire.cli.main import run
from tests.support import shop
from tests.support.processes import cli, in_own_process, status_bytes
from tests.support.wire import frames

pytestmark = pytest.mark.usefixtures("in_empty_folder")
Order, Theirs = shop.order_types()
WORDS = ["decode", "shop.Order", "--descriptors", "shop/order.proto"]
HEADER = b"\0\0\0\0\x07\0"
PAYLOADS = [Theirs(id=number + 1, name=f"n{number}").SerializeToString() for number in range(30)]


@pytest.fixture
def decode(capfdbinary):
    shop.write_protos(".")

    def call(data, *words, status=0):
        Path("data").write_bytes(data)
        assert run([*WORDS, "data", *words]) == status
        return capfdbinary.readouterr()

    return call


def fixed(payloads):
    return b"".join(struct.pack(">I", len(payload)) + payload for payload in payloads)


def ids(printed):
    return [json.loads(line)["id"] for line in printed.out.splitlines()]


@pytest.mark.parametrize(
    ("data", "words", "count"),
    [
        (fixed(PAYLOADS), "--framing fixed32", 30),
        (frames(PAYLOADS), "--framing varint", 30),
        (HEADER + PAYLOADS[0], "--header confluent", 1),
        (frames([HEADER + each for each in PAYLOADS]), "--header confluent", 30),
        (fixed([HEADER + each for each in PAYLOADS]), "--header confluent --framing fixed32", 30),
        (fixed([HEADER + each for each in PAYLOADS]), "--header confluent", 0),
        (fixed(PAYLOADS), "", 0),
        (frames(PAYLOADS), "--header confluent", 0),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_framings(decode, data, words, count):
    assert ids(decode(data, "--format", "ndjson", *words.split(), status=int(not count))) == list(range(1, count + 1))


def test_every_format_gives_the_same_rows_from_many_parts(decode, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 50)
    monkeypatch.setattr(tabulating, "_PART_BYTES", 1000)
    payloads = [*PAYLOADS, PAYLOADS[0] + b"\xf8\x07\x01"]  # The first unknown field comes last.
    data, expected = frames(payloads), [*range(1, 31), 1]
    assert ids(decode(data, "--format", "ndjson")) == expected
    assert [(row["row"], row["id"]) for row in json.loads(decode(data, "--format", "json").out)] == list(
        enumerate(expected)
    )
    rows = list(csv.DictReader(io.StringIO(decode(data, "--format", "csv").out.decode())))
    assert [int(row["id"]) for row in rows] == expected and rows[-1]["_unknown"] == "'+AcB"
    decode(data, "--to", "rows.parquet")
    assert Path("rows.parquet").read_bytes() == decode(data, "--format", "parquet").out
    assert sw.encode(sw.Batch.from_arrow(Order, pq.read_table("rows.parquet").drop(["file", "row"]))) == payloads
    assert decode(data).out.splitlines()[-1].endswith(b"use --all, or --format csv")


def test_friendly_values(decode):
    order = Theirs(
        state=1, placed={"seconds": 1}, waited={"seconds": 2}, rebate={}, odds={True: float("nan")}, name="\x9b"
    )
    words = "--single", "--enums", "names", "--well-known", "--format"
    printed = decode(order.SerializeToString(), *words, "ndjson").out
    row = json.loads(printed)
    assert [row[name] for name in ("state", "placed", "waited", "rebate")] == [
        "PAID",
        "1970-01-01T00:00:01+00:00",
        "PT2S",
        0,
    ]
    assert "NaN" in str(row["odds"]) and row["name"] == "\x9b" and printed.isascii()
    for form in ("csv", "table"):
        assert b"PT2S" in decode(order.SerializeToString(), *words, form).out


def test_a_bad_row_leaves_the_target(decode):
    Path("rows.csv").write_text("old")
    data = frames([*PAYLOADS, b"\x08", *PAYLOADS])
    assert b"frame 30" in decode(data, "--to", "rows.csv", status=1).err and Path("rows.csv").read_text() == "old"
    assert len(ids(decode(data, "--format", "ndjson", status=1))) == 60


def test_standard_input_past_its_head():
    shop.write_protos(".")
    Path("data").write_bytes(frames(PAYLOADS) * 6000)
    with open("data", "rb") as file:
        done = cli(*WORDS, "-", "--fields", "id", "--format", "csv", stdin=file)
    assert done.stdout.splitlines()[-1] == "'-,179999,30"


@in_own_process
def test_memory_does_not_grow_with_the_stream():
    shop.write_protos(".")
    block, peaks = frames([Theirs(id=1, name="n" * 200).SerializeToString()] * 5000), []
    for megabytes in (60, 400):
        with open("data", "wb") as file:
            file.writelines([block] * megabytes)
        assert [run([*WORDS, "data", "--format", form, "--to", os.devnull]) for form in ("ndjson", "parquet")] == [0, 0]
        peaks.append(status_bytes("VmHWM"))
    os.remove("data")
    assert peaks[1] - peaks[0] < 150e6


def test_a_value_that_no_table_holds_costs_only_its_row(decode):
    times = [{"seconds": seconds} for seconds in (0, -62_135_596_800, 0, 2**37, 0)]
    data = frames([Theirs(id=row + 1, placed=time).SerializeToString() for row, time in enumerate(times)])
    printed = decode(data, "--delimited", "--well-known", "--format", "ndjson", "--to", "-", status=1)
    assert ids(printed) == [1, 3, 5] and b"row 1: placed" in printed.err and b"row 3: placed" in printed.err
