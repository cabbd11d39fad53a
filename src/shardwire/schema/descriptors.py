"""Schemas from the descriptors of Google's protobuf, which is imported only if one is given."""

import contextlib
import copyreg
import re
from dataclasses import replace
from functools import cache, partial
from typing import Any

from shardwire.extras import require
from shardwire.schema.model import EnumSchema, FieldSchema, Schema

_TYPE_NAMES = (
    "double float int64 uint64 int32 fixed64 fixed32 bool string group message bytes uint32 enum "
    "sfixed32 sfixed64 sint32 sint64"
)
_KINDS = dict(enumerate(_TYPE_NAMES.split(), start=1))

_REQUIRED, _REPEATED = 2, 3  # labels
_VERIFY_UTF8 = 2

_BY_DESCRIPTOR: dict[Any, Schema] = {}
# Two pools may use one name for different types. But equal files define one type, whichever pool holds them:
# that is what keeps a type whole when its parts are unpickled one by one.
_BY_DEFINITION: dict[tuple[str, tuple[bytes, ...]], Schema] = {}


def schema_of(message_type: Any) -> Schema:
    """The schema of one of our classes, or of a class or descriptor of Google's."""
    if isinstance(message_type, type):
        own = getattr(message_type, "__schema__", None)
        if isinstance(own, Schema):
            return own
        message_type = getattr(message_type, "DESCRIPTOR", message_type)
    if not hasattr(message_type, "fields_by_number"):
        is_name = isinstance(message_type, type | str)
        given = repr(message_type) if is_name else f"a {type(message_type).__name__}: the type comes first"
        advice = ": message_type(name, descriptors=...) loads a type by name" if isinstance(message_type, str) else ""
        raise TypeError(f"expected a message class or a protobuf Descriptor, not {given}{advice}")
    if message_type not in _BY_DESCRIPTOR:
        definition = message_type.full_name, tuple(map(_definition, _files(message_type.file)))
        _BY_DESCRIPTOR[message_type] = _BY_DEFINITION.setdefault(definition, _convert(message_type))
    return _BY_DESCRIPTOR[message_type]


def _convert(descriptor: Any) -> Schema:
    fields = [_convert_field(field) for field in descriptor.fields]
    schema = Schema(descriptor.full_name, fields, is_map_entry=descriptor.GetOptions().map_entry)
    schema.descriptor = descriptor
    extensions = map(_convert_field, descriptor.file.pool.FindAllExtensions(descriptor))
    schema.text_extensions = [replace(field, name=f"[{field.name}]") for field in extensions if field.checks_utf8]
    return schema


def _convert_field(field: Any) -> FieldSchema:
    kind = _KINDS[field.type]
    oneof = field.containing_oneof
    # protobuf 5 has only the label, and protobuf 7 only the two flags.
    is_repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == _REPEATED
    is_required = field.is_required if hasattr(field, "is_required") else field.label == _REQUIRED
    default = None if is_repeated or field.message_type else field.default_value
    is_zero = not default and str(default) != "-0.0"
    is_closed = kind == "enum" and field.enum_type.is_closed
    return FieldSchema(
        field.name,
        field.number,
        kind,
        repeated=is_repeated,
        packed=bool(field.is_packed),
        tracks_presence=field.has_presence or field.containing_type.GetOptions().map_entry,
        required=is_required,
        checks_utf8=kind == "string" and _verifies_utf8(field),
        oneof=oneof.name if oneof and len(oneof.fields) > 1 else None,
        declared_oneof=oneof.name if oneof else None,
        enum=_convert_enum(field.enum_type) if kind == "enum" else None,
        declared_default=None if is_zero else default,
        closed_enum=tuple(sorted({value.number for value in field.enum_type.values})) if is_closed else (),
        find_message=partial(schema_of, field.message_type) if field.message_type else None,
    )


@cache
def _convert_enum(enum: Any) -> EnumSchema:
    return EnumSchema(enum.full_name, {value.name: value.number for value in enum.values})


def _verifies_utf8(field: Any) -> bool:
    features = field._GetFeatures()  # The one feature with no public accessor.
    return bool(features.utf8_validation == _VERIFY_UTF8)


def _portable(schema: Schema) -> tuple[Any, ...]:
    """Pickles a schema: by its class if it is ours, or else with the files that define it."""
    if schema.descriptor is None:
        return schema_of, (schema.message_class,)
    return _restore, (schema.name, _files(schema.descriptor.file))


@cache
def _files(file: Any) -> tuple[bytes, ...]:
    imported = [data for dependency in file.dependencies for data in _files(dependency)]
    return tuple(dict.fromkeys([*imported, file.serialized_pb]))


@cache
def _definition(data: bytes) -> bytes:
    """A file without what depends on how it was compiled: the names of files, and the usual names in JSON."""
    file = require("google.protobuf.descriptor_pb2").FileDescriptorProto.FromString(data)
    file.ClearField("name")
    file.ClearField("dependency")
    messages, fields = list(file.message_type), list(file.extension)
    for message in messages:  # grows as it goes
        messages += message.nested_type
        fields += [*message.field, *message.extension]
    for field in fields:
        if field.json_name == re.sub("_+(.?)", lambda match: match[1].upper(), field.name):
            field.ClearField("json_name")
    return bytes(file.SerializeToString())


def _restore(name: str, files: tuple[bytes, ...], *unused: object) -> Schema:
    """Pickles of version 1 pass a third argument."""
    return schema_of(pool_of(files).FindMessageTypeByName(name))


@cache
def pool_of(files: tuple[bytes, ...]) -> Any:
    """Each file must come after those that it imports."""
    descriptor_pb2, descriptor_pool = (
        require("google.protobuf.descriptor_pb2"),
        require("google.protobuf.descriptor_pool"),
    )

    with contextlib.suppress(KeyError):
        name = descriptor_pb2.FileDescriptorProto.FromString(files[-1]).name
        if _files(descriptor_pool.Default().FindFileByName(name)) == files:
            return descriptor_pool.Default()
    pool = descriptor_pool.DescriptorPool()
    for data in files:
        pool.AddSerializedFile(data)
    return pool


copyreg.pickle(Schema, _portable)
