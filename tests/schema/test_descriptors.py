"""Types from Google's descriptors: other builds of protobuf, and pickles."""

import os
import pickle
import tomllib
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from packaging.requirements import Requirement

import shardwire as sw
from tests.support.files import write
from tests.support.processes import ROOT, python

pytestmark = pytest.mark.usefixtures("in_empty_folder")


DESCRIPTOR_TYPES = """
import shardwire as sw
from google.protobuf import descriptor_pb2, timestamp_pb2
files = sw.decode(descriptor_pb2.FileDescriptorProto, [timestamp_pb2.DESCRIPTOR.serialized_pb])
print(files["message_type.field.name"].to_list(), sw.decode(timestamp_pb2.Timestamp, [b"\\x08\\x07"])["seconds"])
"""


def test_googles_pure_python_protobuf():
    """Anyone who set this variable to get old generated code running."""
    done = python("-c", DESCRIPTOR_TYPES, env={"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"})
    assert done.stdout == "[['seconds', 'nanos']] [7]\n", done.stderr[-500:]


@pytest.mark.skipif("OLD_PROTOBUF" not in os.environ, reason="OLD_PROTOBUF does not name a folder with protobuf 5")
def test_the_protobuf_of_tensorflow_2_19():
    version = "import google.protobuf as p; assert p.__version__.startswith('5.29')"
    done = python("-c", f"import sys; sys.path.insert(0, {os.environ['OLD_PROTOBUF']!r}); {version}" + DESCRIPTOR_TYPES)
    assert done.stdout == "[['seconds', 'nanos']] [7]\n", done.stderr[-500:]


def test_the_protobuf_extra_allows_it():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "5.29.5" in Requirement(*extras["protobuf"]).specifier


def order_class():
    """Three files, one of which is in every process's default pool."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for name, imports, fields in [
        ("Money", [], [{"name": "cents", "number": 1, "type": "TYPE_INT64"}]),
        (
            "Order",
            ["Money.proto", "google/protobuf/timestamp.proto"],
            [
                {"name": "price", "number": 1, "type_name": ".shop.Money"},
                {"name": "time", "number": 2, "type_name": ".google.protobuf.Timestamp"},
            ],
        ),
    ]:
        messages = [{"name": name, "field": fields}]
        file = {"name": f"{name}.proto", "package": "shop", "dependency": imports, "message_type": messages}
        pool.Add(descriptor_pb2.FileDescriptorProto(**file, syntax="proto3"))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


UNPICKLE = """
import pickle, sys, shardwire as sw
from google.protobuf import timestamp_pb2
batch, message, prices = (pickle.load(open(name, "rb")) for name in "abc")
print(sw.encode(batch.replace({"price": prices}))[0].hex(), message.encode().hex())
pickle.dump(batch, open("back", "wb"))
"""


def test_a_type_of_several_files_is_whole_in_another_process_and_back():
    order = order_class()
    payload = order(price={"cents": 5}, time={"seconds": 7}).SerializeToString()
    batch = sw.decode(order, [payload])
    for name, value in zip("abc", (batch, batch[0], batch["price"]), strict=True):
        write(name, pickle.dumps(value))
    done = python("-c", UNPICKLE)
    assert done.stdout.split() == [payload.hex()] * 2, done.stderr[-500:]
    assert list(sw.encode(sw.concat([batch, pickle.loads(Path("back").read_bytes())]))) == [payload] * 2
