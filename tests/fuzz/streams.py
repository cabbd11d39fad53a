"""Delimited streams against a plain loop over their frames, and upb."""

import gzip
import io
from collections import Counter

import shardwire as sw
from tests.fuzz.decode import TYPES, assert_rows, seeds_of
from tests.fuzz.mutations import on_the_wire, read_varint
from tests.support import wire
from tests.support.payloads import types_of
from tests.support.upb import parse


class Trickle(io.RawIOBase):
    """Gives a few bytes at a time, as a pipe may."""

    def __init__(self, data, step):
        self._file, self._step = io.BytesIO(data), step

    def readinto(self, buffer):
        return self._file.readinto(buffer[: self._step])


def frames_in(stream):
    """The whole frames, and whether anything is left after them."""
    payloads, at = [], 0
    while at < len(stream):
        try:
            size, length = read_varint(stream[at : at + 10], 0)
        except IndexError:
            break
        if at + length + size > len(stream):
            break
        payloads.append(stream[at + length : at + length + size])
        at += length + size
    return payloads, at < len(stream)


def run_round(rng, limit, folder):
    # Streams add nothing to how a message is read, and wide types are slow to slice and join.
    ours, theirs = types_of(rng.choice([name for name in TYPES if "Everything" not in name]))
    seeds = seeds_of(rng, theirs)
    outcomes = Counter()
    for _ in range(min(limit, 200)):
        payloads = rng.choices(seeds, k=rng.choices([1, 3, 8, 40, 4000], [50, 100, 50, 20, 1])[0])
        if rng.random() < 0.5:
            payloads.insert(rng.randint(0, len(payloads)), on_the_wire(rng, rng.choice(seeds), seeds))
            stream = wire.frames(payloads)
        else:
            stream = wire.mutated(rng, wire.frames(payloads))
        try:
            outcomes[_check(rng, ours, theirs, stream, folder)] += 1
        except Exception as error:
            error.add_note(f"a stream of {ours.type_name}: {stream[:2000].hex()}")
            raise
    return outcomes


def _check(rng, ours, theirs, stream, folder):
    payloads, is_cut = frames_in(stream)
    messages = [parse(theirs, payload) for payload in payloads] + [None] * is_cut
    expected = [None if message is None else message.SerializeToString() for message in messages]
    choice = rng.random()
    if choice < 0.1:
        return _check_gzip(rng, ours, theirs, stream, folder / "stream.gz", payloads, expected)
    source = stream if choice < 0.5 else Trickle(stream, rng.choice([1 + len(stream) // 50, 1000, 1 << 20]))
    if None in expected and rng.random() < 0.2:
        try:
            sw.read_delimited(ours, source)
        except sw.DecodeError as error:
            assert error.row == expected.index(None)
        else:
            raise AssertionError("a bad frame passed")
    elif stream and rng.random() < 0.2:
        batches = sw.iter_delimited(ours, source, 1 + len(stream) // rng.randint(1, 4), on_error="mask")
        assert_rows(sw.concat(batches), theirs, payloads + [b""] * is_cut, expected)
    else:
        batch = sw.read_delimited(ours, source, on_error="mask", threads=rng.choice([1, 3]))
        assert_rows(batch, theirs, payloads + [b""] * is_cut, expected)
    return "cut" if is_cut else "with bad rows" if None in expected else "clean"


def _check_gzip(rng, ours, theirs, stream, path, payloads, expected):
    """A cut file gives some of the right rows and then a bad one. Other damage shows at the checksum, if not before."""
    packed = gzip.compress(stream, 1, mtime=0)
    is_cut = rng.random() < 0.5
    path.write_bytes(packed[: rng.randrange(1, len(packed))] if is_cut else wire.mutated(rng, packed) or packed)
    batch = sw.read_delimited(ours, path, on_error="mask")
    if is_cut:
        kept = len(batch) - 1
        assert_rows(batch, theirs, [*payloads[:kept], b""], [*expected[:kept], None])
    elif batch.valid.all():
        assert_rows(batch, theirs, payloads, expected)
    return "in a damaged gzip file"
