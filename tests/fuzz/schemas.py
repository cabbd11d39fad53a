"""Random schemas, held against upb through every way into and out of a batch. Here an input is a schema."""

import io
import mmap
import pickle
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import DecodeError

import shardwire as sw
from tests.support.schemas import SchemaMaker, Style, framed

STYLES, EACH = 4, 24  # kinds of payload for a schema, and payloads of each kind


def is_map(field):
    return bool(field.message_type) and field.message_type.GetOptions().map_entry


def contents(column):
    if isinstance(column, sw.Ragged):
        return column.offsets.tobytes(), contents(column.values)
    if isinstance(column, sw.Strings):
        return column.offsets.tobytes(), column.data.tobytes()
    return len(column) if isinstance(column, sw.Batch) else column.tobytes()


def mapped(rows):
    data = b"".join(rows)
    memory = mmap.mmap(-1, len(data) + 1)
    memory.write(data)
    return sw.Payloads(np.frombuffer(memory, np.uint8, len(data)), np.cumsum([0, *map(len, rows)]))


INPUTS = {
    "list": list,
    "memoryviews": lambda rows: list(map(memoryview, rows)),
    "bytearrays": lambda rows: map(bytearray, rows),
    "sliced": lambda rows: pa.array([b"xx", *rows, b"y"], pa.binary())[1:-1],
    "chunked": lambda rows: pa.chunked_array([rows[:3], [], rows[3:-50], rows[3:][-50:]], pa.binary()),
    "views": lambda rows: pa.array([b"q", *rows], pa.binary_view())[1:],
    "large": lambda rows: pa.array(rows, pa.large_binary()),
    "dictionary": lambda rows: pa.array(rows, pa.binary()).dictionary_encode(),
    "polars": lambda rows: pl.Series(rows, dtype=pl.Binary),
    "mmap": mapped,
    "stream": lambda rows: io.BytesIO(b"".join(map(framed, rows))),
}


class Trial:
    """One schema. A pool of payloads is held against upb, and all that is larger against the pool."""

    def __init__(self, r):
        self.r, maker = r, SchemaMaker(r)
        self.cls, self.syntax = maker.root(), maker.syntax
        styles = [Style.random(r) for _ in range(STYLES)]
        pool = self.pool = [
            style.message(self.cls.DESCRIPTOR, iter(range(r.choice([2, 6, 20]))))
            for style in styles
            for _ in range(EACH)
        ]
        for _ in range(8):
            damaged = bytearray(r.choice(pool) or b"\x08")
            damaged[r.randrange(len(damaged))] = r.randrange(256)
            pool.append(bytes(damaged[: r.choice([len(damaged), r.randrange(len(damaged))])]))
        pool.append(b"")
        self.good = [data for data in pool if self.canonical(data) is not None]
        average = 1 + sum(map(len, self.good)) // len(self.good)
        pool.append(b"".join(r.choices(self.good, k=min(3000, 1 + 400_000 // average))))  # One giant, by merging.
        self.base = sw.decode(self.cls, pool, on_error="mask")
        self.batch = self.base[:-1][self.base.valid[:-1]]
        self.encoded = list(sw.encode(self.batch))

    def canonical(self, data):
        try:
            return self.cls.FromString(data).SerializeToString(deterministic=True)
        except DecodeError:
            return None

    def paths(self, count):
        for _ in range(count):
            names, descriptor = [], self.cls.DESCRIPTOR
            while descriptor and descriptor.fields and len(names) < 4 and (not names or self.r.random() > 0.4):
                field = self.r.choice(list(descriptor.fields))
                names, descriptor = [*names, field.name], field.message_type
            yield ".".join(names)

    def same(self, batch, rows=slice(None)):
        assert list(sw.encode(batch)) == self.encoded[rows]

    def check_verdicts_and_bytes(self):
        for packed in False, True:
            ours = iter(sw.encode(self.base[self.base.valid], packed=packed))
            for data, valid in zip(self.pool, self.base.valid, strict=True):
                assert (self.canonical(next(ours)) if valid else None) == self.canonical(data), data[:100].hex()

    def check_columns(self):
        def compare(batch, messages, descriptor):
            for field in descriptor.fields if messages else ():
                if is_map(field):
                    continue
                column, want = batch[field.name], [getattr(message, field.name) for message in messages]
                if field.is_repeated:
                    assert column.lengths.tolist() == list(map(len, want)), field.full_name
                    column, want = column.values, [item for items in want for item in items]
                elif field.has_presence:
                    present = [message.HasField(field.name) for message in messages]
                    assert batch.has(field.name).tolist() == present, field.full_name
                    if field.message_type:
                        column, want = column[np.array(present)], [want[row] for row in np.flatnonzero(present)]
                if field.message_type:
                    compare(column, want, field.message_type)
                else:
                    got = column.to_list() if isinstance(column, sw.Strings) else column.tolist()
                    assert list(map(repr, got)) == list(map(repr, want)), field.full_name

        compare(self.batch, list(map(self.cls.FromString, self.good)), self.cls.DESCRIPTOR)

    def check_a_large_skewed_batch(self):
        r, pool, rows, size, target = self.r, self.pool, [], 0, self.r.choice([3e5, 1e6, 3.5e6])
        while size < target and len(rows) < 150_000:
            start, last = r.randrange(STYLES) * EACH, len(pool) - 1
            among = r.choice(
                [[start], range(start, start + EACH), range(start, start + EACH), [last - 1], range(last), [last]]
            )
            average = 1 + sum(len(pool[row]) for row in among) / len(among)
            run = r.choices(among, k=min(40_000, 1 + int(r.choice([1e3, 1e5, 6e5]) / average)))
            rows, size = rows + run, size + len(run) * average
        kind, threads, fields = r.choice(list(INPUTS)), r.choice([1, 2, 5]), list(self.paths(r.randint(1, 4)))
        decode = sw.read_delimited if kind == "stream" else sw.decode
        whole, part = (
            decode(self.cls, INPUTS[kind]([pool[row] for row in rows]), chosen, "mask", threads)
            for chosen in (None, fields)
        )
        want = self.base[np.array(rows)]
        assert (whole.valid == want.valid).all() and part.valid[want.valid].all(), kind
        whole, part, want = (batch[want.valid] for batch in (whole, part, want))
        assert list(sw.encode(whole, threads=threads)) == list(sw.encode(want, threads=1)), kind
        for path in fields:
            assert contents(part[path]) == contents(whole[path]) == contents(want[path]), (kind, path)
            assert contents(part.has(path)) == contents(whole.has(path)), (kind, path)

    def check_messages(self):
        self.same(sw.Batch.from_messages(self.batch.to_messages()))
        ours = sw.message_type(self.cls)
        for data in self.encoded[::5]:
            message = ours.decode(data)
            assert message.encode() == data and message.copy() == message == ours.from_dict(message.to_dict())
        first, second = self.r.choices(self.good, k=2)
        message = ours.decode(first)
        message.merge(second)
        assert self.canonical(message.encode()) == self.canonical(first + second)

    def check_copies(self):
        self.same(pickle.loads(pickle.dumps(self.batch)))
        self.same(self.batch[::-3], slice(None, None, -3))
        cut = self.r.randint(0, len(self.batch))
        self.same(sw.concat([sw.decode(self.cls, part) for part in (self.encoded[:cut], self.encoded[cut:])]))

    def check_edits(self):
        for path in self.paths(8):
            self.same(self.batch.replace({path: self.batch[path]}))
            self.same(self.batch.replace({path: self.batch.masked(path)}))
            self.same(self.batch.update({path: lambda values: values}))

    def check_tables(self):
        try:
            table = self.batch.to_arrow()
        except ValueError as error:
            assert "UTF-8" in str(error)
            return
        pq.write_table(table, file := io.BytesIO())
        for frame in table[3:], self.batch.to_polars()[3:], self.batch.to_pandas().iloc[3:], pq.read_table(file)[3:]:
            self.same(sw.Batch.from_arrow(self.cls, frame), slice(3, None))
        try:
            self.batch.explode(*self.paths(1))
        except ValueError as error:  # The path may enter a recursive type, which the table has as bytes.
            assert "UTF-8" in str(error)


def run_round(rng, limit, folder):
    trial = Trial(rng)
    for name in vars(Trial):
        if name.startswith("check_"):
            getattr(trial, name)()
    return Counter([trial.syntax])
