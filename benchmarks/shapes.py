"""Inputs unlike the seven workloads. Each function gives one of Google's classes and a message maker."""

import numpy as np
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from benchmarks.workloads import PROTO3, WORKLOADS
from tests.support.wire import delimited, tag, varint

Field = descriptor_pb2.FieldDescriptorProto
Split = PROTO3["split"]


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="shapes.proto", syntax="proto3")
    kinds = [Field.TYPE_INT64, Field.TYPE_STRING, Field.TYPE_DOUBLE, Field.TYPE_BOOL, Field.TYPE_SINT32]
    wide = file.message_type.add(name="Wide")
    for number in range(1, 101):
        wide.field.add(name=f"f{number}", number=number, type=kinds[number % 5], label=Field.LABEL_OPTIONAL)
    for depth in range(20):
        level = file.message_type.add(name=f"Level{depth}")
        level.field.add(name="value", number=1, type=Field.TYPE_INT64, label=Field.LABEL_OPTIONAL)
        if depth < 19:
            level.field.add(name="inner", number=2, type_name=f"Level{depth + 1}", label=Field.LABEL_OPTIONAL)
    lists = file.message_type.add(name="Lists")
    for number, (name, kind) in enumerate({"floats": Field.TYPE_FLOAT, "words": Field.TYPE_STRING}.items(), 1):
        lists.field.add(name=name, number=number, type=kind, label=Field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Wide", "Level0", "Lists")]


Wide, Deep, Lists = _classes()


def _numbers(low_bits, high_bits, most):
    def make(rng):
        count = int(rng.integers(most // 2, most + 1))
        return Split(
            split_indices=(
                rng.integers(2**63, size=count) >> 63 - rng.integers(low_bits, high_bits + 1, count)
            ).tolist()
        )

    return Split, make


def _reordered(order):
    def make(rng):
        spec = WORKLOADS["spec"](rng)
        parts = [type(spec)(**{field.name: value}).SerializeToString() for field, value in spec.ListFields()]
        return b"".join(order(rng, parts))

    return onnx.ShardingSpecProto, make


def _unknown(rng):
    return (
        WORKLOADS["spec"](rng).SerializeToString()
        + tag(9, 0)
        + varint(int(rng.integers(1000)))
        + delimited(30, b"note")
    )


def _unknown_between(rng):
    """Numbers 5 and up are unknown, and stand after the name and after the devices."""
    spec = WORKLOADS["spec"](rng)
    name, *rest = (type(spec)(**{field.name: value}).SerializeToString() for field, value in spec.ListFields())
    return name + tag(9, 0) + varint(int(rng.integers(1000))) + rest[0] + delimited(30, b"note") + b"".join(rest[1:])


def _wide(rng):
    values = [int(rng.integers(1, 9999)), "text", 1.5, True, -7]
    return Wide(**{f"f{number}": values[number % 5] for number in rng.choice(100, 5) + 1})


def _deep(rng):
    message = inner = Deep()
    for _ in range(int(rng.integers(10, 20))):
        inner = inner.inner
        inner.value = int(rng.integers(1, 300))
    return message


def _words(alphabet):
    def make(rng):
        return Lists(words=["".join(rng.choice(list(alphabet), rng.integers(1, 20))) for _ in range(rng.integers(8))])

    return Lists, make


SHAPES = {
    "one-byte varints": _numbers(7, 7, 200),
    "five-byte varints": _numbers(35, 35, 200),
    "varints of every width": _numbers(1, 63, 200),
    "negative numbers": (Split, lambda rng: Split(split_indices=rng.integers(-99, 0, 50).tolist())),
    "mostly empty lists": (Split, lambda rng: Split(dimension=1, split_indices=[300] * int(rng.random() < 0.05))),
    "very long lists": _numbers(8, 20, 400_000),
    "fields in reverse": _reordered(lambda rng, parts: parts[::-1]),
    "fields shuffled": _reordered(lambda rng, parts: [parts[index] for index in rng.permutation(len(parts))]),
    "unknown fields": (onnx.ShardingSpecProto, _unknown),
    "unknown fields between": (onnx.ShardingSpecProto, _unknown_between),
    "5 of 100 fields": (Wide, _wide),
    "10 to 20 levels": (Deep, _deep),
    "floats": (Lists, lambda rng: Lists(floats=rng.random(rng.integers(64)).tolist())),
    "lists of ASCII text": _words("abcdefgh_./0123"),
    "lists of other text": _words("abcé漢字😀"),
}


def generate(name, megabytes=8):
    rng, (cls, make) = np.random.default_rng(11), SHAPES[name]
    pool, size = [], 0
    while len(pool) < 20_000 and size < megabytes * 1e6:
        message = make(rng)
        pool.append(bytearray(message if isinstance(message, bytes) else message.SerializeToString()))
        size += len(pool[-1])
    count = min(round(megabytes * 1e6 * len(pool) / size), 2_000_000)
    return [bytes(pool[index]) for index in rng.integers(len(pool), size=count)], cls
