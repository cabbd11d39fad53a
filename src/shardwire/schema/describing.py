"""Descriptors for the types that we declare ourselves, so that Google's library can work on them."""

from functools import cache
from typing import Any

from shardwire.extras import require
from shardwire.schema.model import EnumSchema, FieldSchema, Schema


@cache
def descriptor_of(schema: Schema) -> Any:
    if schema.descriptor is not None:
        return schema.descriptor
    file = _File()
    for each in sorted({schema, *schema.reachable}, key=lambda each: each.name):
        file.add(each)
    pool = require("google.protobuf.descriptor_pool").DescriptorPool()
    pool.AddSerializedFile(file.proto.SerializeToString())
    return pool.FindMessageTypeByName(schema.name)


class _File:
    """One file for any types. An edition lets each field have its own rules, and a package stands as a message."""

    def __init__(self) -> None:
        self._protos = require("google.protobuf.descriptor_pb2")
        self.proto = self._protos.FileDescriptorProto(name="shardwire.proto", syntax="editions", edition="EDITION_2023")
        self._messages: dict[str, Any] = {}

    def _message(self, name: str) -> Any:
        if name not in self._messages:
            outer, _, own_name = name.rpartition(".")
            siblings = self._message(outer).nested_type if outer else self.proto.message_type
            self._messages[name] = siblings.add(name=own_name)
        return self._messages[name]

    def add(self, schema: Schema) -> None:
        message = self._message(schema.name)
        for name in schema.oneofs:
            message.oneof_decl.add(name=name)
        for field in schema.fields.values():
            described = message.field.add(name=field.name, number=field.number, type=f"TYPE_{field.kind.upper()}")
            described.label = described.LABEL_REPEATED if field.repeated else described.LABEL_OPTIONAL
            if field.oneof:
                described.oneof_index = list(schema.oneofs).index(field.oneof)
            if field.is_message:
                described.type_name = f".{field.message.name}"
            if field.enum:
                described.type_name = self._enum(f"{schema.name}.{field.name}_values", field.enum)
            _set_features(described.options.features, field)

    def _enum(self, holder: str, enum: EnumSchema) -> str:
        """In a message of its own, since two enums in one scope may not share a value's name."""
        described = self._message(holder).enum_type.add(name=enum.name)
        for name, number in sorted(enum.numbers.items(), key=lambda item: item[1] != 0):  # The default comes first.
            described.value.add(name=name, number=number)
        if len(set(enum.numbers.values())) < len(enum.numbers):
            described.options.allow_alias = True
        return f".{holder}.{enum.name}"


def _set_features(features: Any, field: FieldSchema) -> None:
    if not field.repeated and not field.tracks_presence:
        features.field_presence = features.IMPLICIT
    if field.repeated and field.is_number and not field.packed:
        features.repeated_field_encoding = features.EXPANDED
    if field.kind == "string" and not field.checks_utf8:
        features.utf8_validation = features.NONE
