"""Google's classes, which also do the JSON and the text. Messages cross as bytes."""

from typing import Any, cast

from shardwire.extras import require
from shardwire.schema import Schema
from shardwire.schema.describing import descriptor_of
from shardwire.text import start_of

_LONGEST_CAUSE = 400  # Google's errors quote their input.


def _own_class(schema: Schema) -> Any:
    return require("google.protobuf.message_factory").GetMessageClass(descriptor_of(schema))


def _usual_class(schema: Schema) -> Any:
    """For a built-in type, that of its own package if that is imported, as `onnx` may be."""
    if schema.descriptor is not None:
        return _own_class(schema)
    try:
        descriptor = require("google.protobuf.descriptor_pool").Default().FindMessageTypeByName(schema.name)
    except KeyError:
        return _own_class(schema)
    return require("google.protobuf.message_factory").GetMessageClass(descriptor)


def _check_type(schema: Schema, cls: Any) -> None:
    name = getattr(getattr(cls, "DESCRIPTOR", None), "full_name", None)
    if name != schema.name:
        given = name or f"{cls.__name__}, which is none of its types"
        raise TypeError(f"Google's protobuf must give a {schema.name}, not {given}")


def as_protobuf(schema: Schema, data: bytes, cls: Any) -> Any:
    cls = _usual_class(schema) if cls is None else cls
    if not isinstance(cls, type):
        raise TypeError("to_protobuf takes a class, and no instance")
    _check_type(schema, cls)
    return cast(Any, cls).FromString(data)


def bytes_of_protobuf(schema: Schema, message: Any) -> bytes:
    _check_type(schema, type(message))
    return bytes(message.SerializePartialToString())


def written(form: str, schema: Schema, data: bytes, options: dict[str, Any]) -> str:
    """`form` is `json` or `text`."""
    library, message = require(f"google.protobuf.{form}_format"), _own_class(schema).FromString(data)
    write = library.MessageToJson if form == "json" else library.MessageToString
    try:
        return str(write(message, **{"descriptor_pool": message.DESCRIPTOR.file.pool, **options}))
    except (library.Error, ValueError, TypeError) as error:
        raise ValueError(f"this {schema.name} cannot be written as {form}: {error}") from None


def parsed(form: str, schema: Schema, text: str | bytes, options: dict[str, Any]) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"from_{form} takes text, not {type(text).__name__}")
    library, message = require(f"google.protobuf.{form}_format"), _own_class(schema)()
    try:
        source = (text.decode() if isinstance(text, bytes) else text).removeprefix("\ufeff")
        library.Parse(source, message, **{"descriptor_pool": message.DESCRIPTOR.file.pool, **options})
    except (library.Error, ValueError, RecursionError) as error:
        raise ValueError(f"not a valid {schema.name} in {form}: {start_of(str(error), _LONGEST_CAUSE)}") from None
    return bytes(message.SerializePartialToString())
