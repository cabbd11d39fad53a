"""XLA's and TensorFlow's types as their own descriptors define them, for a clone that lacks those descriptors.

`python -m tests.support.definitions DESCRIPTORS` writes `tests/data/definitions.json`. Our declarations only choose
which types go in. Every name, number and kind in it is the producer's.
"""

import functools
import json
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool

from shardwire.formats.registry import FORMATS
from shardwire.schema import schema_of

STORED = Path(__file__).parents[1] / "data" / "definitions.json"
FILES = {"xla": "xla.binpb", "onnx": "onnx.binpb", "tensorflow": "tf_xla_activity.binpb"}

Field = descriptor_pb2.FieldDescriptorProto


@functools.cache
def pool_of(path):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(Path(path).read_bytes()).file:
        pool.Add(file)
    return pool


def declared_schemas():
    roots = [schema_of(encoding.message) for each in FORMATS for encoding in each.encodings if encoding.message]
    return sorted({schema for root in roots for schema in (root, *root.reachable)}, key=lambda schema: schema.name)


def _describe(field, names):
    """`number kind[ repeated][ oneof=name]`. A message of a type that we do not read stands as bytes."""
    kind = Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.message_type:
        kind = field.message_type.full_name if field.message_type.full_name in names else "bytes"
    words = [str(field.number), kind]
    if field.is_repeated:
        words.append("repeated")
    if field.containing_oneof:
        words.append(f"oneof={field.containing_oneof.name}")
    return " ".join(words)


def extract(folder):
    names = [schema.name for schema in declared_schemas() if schema.name.split(".")[0] in ("xla", "tensorflow")]
    types = [pool_of(folder / FILES[name.split(".")[0]]).FindMessageTypeByName(name) for name in names]
    enums = [field.enum_type for each in types for field in each.fields if field.enum_type]
    return {
        "messages": {each.full_name: {field.name: _describe(field, names) for field in each.fields} for each in types},
        "enums": {each.full_name: {value.name: value.number for value in each.values} for each in enums},
    }


@functools.cache
def stored():
    return json.loads(STORED.read_text())


@functools.cache
def stored_pool():
    """A type's name has underscores for its dots. Enums are open, so they stand as int32."""
    file = descriptor_pb2.FileDescriptorProto(name="stored.proto", syntax="proto3")
    for type_name, fields in stored()["messages"].items():
        message, oneofs = file.message_type.add(name=type_name.replace(".", "_")), []
        for name, description in fields.items():
            number, kind, *flags = description.split()
            label = Field.LABEL_REPEATED if "repeated" in flags else Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if "." in kind:
                field.type, field.type_name = Field.TYPE_MESSAGE, kind.replace(".", "_")
            else:
                field.type = Field.Type.Value(f"TYPE_{'int32' if kind == 'enum' else kind}".upper())
            for oneof in (flag.removeprefix("oneof=") for flag in flags if flag.startswith("oneof=")):
                if oneof not in oneofs:
                    oneofs.append(oneof)
                    message.oneof_decl.add(name=oneof)
                field.oneof_index = oneofs.index(oneof)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


if __name__ == "__main__":
    STORED.write_text(json.dumps(extract(Path(sys.argv[1])), indent=1) + "\n")
