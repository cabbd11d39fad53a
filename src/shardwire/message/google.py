"""Google's classes, which also do the JSON and the text. Messages cross as bytes."""

from typing import Any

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
    if not isinstance(cls, type) or name != schema.name:
        given = name if isinstance(cls, type) and name else getattr(cls, "__name__", f"a {type(cls).__name__}")
        raise TypeError(f"expected the class of Google's protobuf for {schema.name}, not {given}")


def as_protobuf(schema: Schema, data: bytes, cls: Any) -> Any:
    cls = _usual_class(schema) if cls is None else cls
    _check_type(schema, cls)
    return cls.FromString(data)


def bytes_of_protobuf(schema: Schema, message: Any) -> bytes:
    _check_type(schema, type(message))
    return bytes(message.SerializePartialToString())


def written(form: str, schema: Schema, data: bytes, options: dict[str, Any]) -> str:
    """`form` is `json` or `text`."""
    library, message = require(f"google.protobuf.{form}_format"), _own_class(schema).FromString(data)
    write = library.MessageToJson if form == "json" else library.MessageToString
    try:
        return str(write(message, **{"descriptor_pool": message.DESCRIPTOR.file.pool, **options}))
    except (library.Error, ValueError) as error:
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
