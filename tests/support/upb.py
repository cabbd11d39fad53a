"""Google's protobuf (upb) as the oracle."""

import functools
import os
import struct
import tempfile
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import onnx
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc_tools import protoc

import shardwire as sw
from tests.support.definitions import FILES, pool_of, stored_pool

DATA = Path(__file__).parents[1] / "data"
EXAMPLES = Path(__file__).parents[2] / "notebooks" / "data"
CORPUS = Path(os.environ.get("SHARDWIRE_CORPUS", "no-corpus"))
needs_corpus = pytest.mark.skipif("SHARDWIRE_CORPUS" not in os.environ, reason="SHARDWIRE_CORPUS is not set")


@functools.cache
def _test_pool():
    with tempfile.TemporaryDirectory() as folder:
        names = [path.name for path in (DATA / "protos").iterdir()]
        assert protoc.main(["protoc", f"-I{DATA / 'protos'}", f"-o{folder}/set", *names]) == 0
        return pool_of(f"{folder}/set")


def official(name):
    """The class that the producer's own descriptor gives."""
    pool = pool_of(CORPUS.parent / "descriptors" / FILES[name.split(".")[0]])
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def google(name):
    """Google's class for a full type name, or for one of our classes."""
    name = name if isinstance(name, str) else name.type_name
    package, _, rest = name.partition(".")
    if package == "onnx":
        return getattr(onnx, rest)
    if package in ("xla", "tensorflow"):
        return message_factory.GetMessageClass(stored_pool().FindMessageTypeByName(name.replace(".", "_")))
    return message_factory.GetMessageClass(_test_pool().FindMessageTypeByName(name))


def parse(cls, data):
    """None for what upb rejects."""
    try:
        return cls.FromString(data)
    except DecodeError:
        return None


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _plain(value):
    if isinstance(value, float):
        return "nan" if value != value else struct.pack("d", value)
    return values(value) if hasattr(value, "ListFields") else value


def _map_values(entries):
    try:
        return {key: _plain(entries[key]) for key in entries}
    except UnicodeDecodeError:  # upb takes a proto2 key that is not UTF-8, but cannot look it up.
        return ANY


def values(message):
    """The set fields of one of Google's messages. Floats are given by their bits."""
    result = {}
    for field, value in message.ListFields():
        if _is_map(field):
            result[field.name] = _map_values(value)
        else:
            result[field.name] = [_plain(item) for item in value] if field.is_repeated else _plain(value)
    return result


def column_values(batch, descriptor):
    """What `values` should give for each row, read from the public columns alone."""
    rows = [{} for _ in range(len(batch))]
    for field in descriptor.fields if rows else ():
        if field.name not in batch.fields or not (present := batch.has(field.name)).any():
            continue
        column = batch[field.name]
        if not field.is_repeated:
            found = _items(column[present], field)
        else:
            items, ends = _items(column.values, field), column.offsets
            found = [items[ends[row] : ends[row + 1]] for row in np.flatnonzero(present)]
        if _is_map(field):
            assert all(len({entry["key"] for entry in entries}) == len(entries) for entries in found)
            found = [{entry["key"]: entry["value"] for entry in entries} for entries in found]
        for row, value in zip(np.flatnonzero(present), found, strict=True):
            rows[row][field.name] = value
    return rows


def _items(column, field):
    if field.message_type:
        return column_values(column, field.message_type)
    return list(map(_plain, column.to_list() if isinstance(column, sw.Strings) else column.tolist()))


def has_maps(message):
    """Their order means nothing. And an entry that is unknown as a whole, upb rewrites and we keep as it came."""
    declared = message.DESCRIPTOR.fields_by_number
    if any(f.field_number in declared and _is_map(declared[f.field_number]) for f in UnknownFieldSet(message)):
        return True
    for field, value in message.ListFields():
        nested = [] if field.message_type is None else value if field.is_repeated else [value]
        if _is_map(field) or any(map(has_maps, nested)):
            return True
    return False


def assert_agrees(message_type, cls, payloads, **options):
    """Same verdicts and values as upb, and the same bytes back. Returns the batch."""
    expected = [parse(cls, payload) for payload in payloads]
    batch = sw.decode(message_type, payloads, on_error="mask", **options)
    got = column_values(batch, cls.DESCRIPTOR)
    encoded = iter(sw.encode(batch[batch.valid]))
    for payload, message, is_valid, row in zip(payloads, expected, batch.valid, got, strict=True):
        assert is_valid == (message is not None), payload.hex()
        assert row == ({} if message is None else values(message)), payload.hex()
        if is_valid and (ours := next(encoded)) != message.SerializeToString():
            assert has_maps(message), payload.hex()
            assert _canonical(cls.FromString(ours)) == _canonical(message), payload.hex()
    return batch


def _canonical(message):
    return message.SerializeToString(deterministic=True)


def google_class(messages, name, syntax="proto3"):
    """Google's class for one of some `message_type`s in package `t`, given as descriptor text."""
    file = text_format.Parse(messages, descriptor_pb2.FileDescriptorProto(name="t.proto", package="t", syntax=syntax))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"t.{name}"))
