"""The base of every message class.

A field may be named like one of these methods, and then hides it on instances. So the methods
never call each other through `self`.
"""

import copyreg
import itertools
import reprlib
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self, dataclass_transform

from shardwire.codec.errors import EncodeError
from shardwire.codec.frames import read_frame
from shardwire.codec.plan import Plan
from shardwire.files import PathLike
from shardwire.message import google, merging
from shardwire.message.bridge import Bridge
from shardwire.message.declare import Declaration, install
from shardwire.message.values import (
    checked_value,
    is_set,
    item_field,
    items_of,
    set_fields,
    transformed,
    type_text,
)
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Schema, Selection, schema_of
from shardwire.schema.loading import load_schema

Bytes = bytes | bytearray | memoryview


@dataclass_transform(kw_only_default=True, eq_default=False)
class Message:
    """Plain attributes and plain lists. An absent number or string reads as its default."""

    type_name: ClassVar[str]
    field_numbers: ClassVar[dict[str, int]]
    __schema__: ClassVar[Schema]

    def __init_subclass__(cls, name: str | None = None, proto3: bool = False, container: bool = False) -> None:
        if name is not None:
            declared = {key: value for key, value in vars(cls).items() if isinstance(value, Declaration)}
            fields = [declaration.resolve(key, proto3) for key, declaration in declared.items()]
            install(cls, Schema(name, fields, is_container=container), dict(vars(Message)))

    def __init__(self, /, **fields: Any) -> None:
        schema = self.__schema__
        for name, value in fields.items():
            field = _field(schema, name, TypeError)
            if value is not None:
                for sibling in schema.siblings(field) if field.oneof else ():
                    if sibling.name in self.__dict__:
                        raise ValueError(f"{schema.short_name}: {sibling.name} and {name} are members of one oneof")
                self.__dict__[name] = _assigned(schema, field, value)

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __setattr__(self, name, value):
            schema, held = self.__schema__, self.__dict__
            field = _field(schema, name, AttributeError)
            if value is None:
                held.pop(name, None)
            elif value is not held.get(name):
                held[name] = _assigned(schema, field, value)
                for sibling in schema.siblings(field) if field.oneof else ():
                    held.pop(sibling.name, None)

        def __delattr__(self, name):
            setattr(self, name, None)

    def has(self, name: str) -> bool:
        """Whether the field would be written. A list is set if it has elements."""
        return is_set(self.__schema__.field(name), self.__dict__.get(name))

    def which_oneof(self, name: str) -> str | None:
        """The name of the member of a oneof that is set, if any is."""
        schema = self.__schema__
        members = [field.name for field in schema.fields.values() if field.declared_oneof == name]
        if not members or name is None:
            known = dict.fromkeys(field.declared_oneof for field in schema.fields.values() if field.declared_oneof)
            raise ValueError(f"{schema.name} has no oneof {name!r}; it has {', '.join(known) or 'none'}")
        return next((member for member in members if member in self.__dict__), None)

    def clear(self, name: str | None = None) -> None:
        """Clears one field, or everything."""
        if name is None:
            self.__dict__.clear()
        else:
            self.__dict__.pop(self.__schema__.field(name).name, None)

    @classmethod
    def decode(cls, data: Bytes) -> Self:
        """Parses one message. Bad bytes are a `DecodeError`."""
        message: Self = bridge_of(cls.__schema__).decode(data)
        if type(message) is not cls:  # a user's subclass
            object.__setattr__(message, "__class__", cls)
        return message

    @classmethod
    def decode_length_delimited(cls, source: Bytes | BinaryIO) -> Self:
        """Reads the first message. A file is left at the next one, and gives `EOFError` at a clean end."""
        return cls.decode(read_frame(source, cls.__schema__.name))

    def merge(self, data: Bytes) -> None:
        """As if `data` had followed this message's own bytes. A failure changes nothing."""
        bridge = bridge_of(self.__schema__)
        addition = bridge.decode(data)  # Errors count offsets from the start of `data`.
        own = bridge.encode(merging.overwritable(self), False, False, check_required=False)
        merging.apply_merged(self, bridge.decode(own + bytes(data)) if own else addition)

    def merge_length_delimited(self, source: Bytes | BinaryIO) -> None:
        """As `merge`, with the first message of a stream."""
        Message.merge(self, read_frame(source, self.__schema__.name))

    def encode(self, *, packed: bool = False) -> bytes:
        """With `packed`, lists of numbers are packed even where the type says otherwise."""
        return bridge_of(self.__schema__).encode(self, bool(packed), False)

    def encode_length_delimited(self, *, packed: bool = False) -> bytes:
        """With its length in front, as a varint."""
        return bridge_of(self.__schema__).encode(self, bool(packed), True)

    def encode_into(self, buffer: Any, offset: int = 0, length_delimited: bool = False, *, packed: bool = False) -> int:
        """Returns the number of bytes written. If they do not fit, nothing is."""
        data = bridge_of(self.__schema__).encode(self, bool(packed), bool(length_delimited))
        with memoryview(buffer) as given, given.cast("B") as target:
            if target.readonly:
                raise TypeError("encode_into needs a writable buffer, such as a bytearray")
            if not 0 <= offset <= len(target):
                raise ValueError(f"offset {offset} is outside the buffer of {len(target)} bytes")
            if len(data) > len(target) - offset:
                error = EncodeError(f"the message takes {len(data)} bytes, but {len(target) - offset} remain")
                error.required, error.remaining = len(data), len(target) - offset
                raise error
            target[offset : offset + len(data)] = data
        return len(data)

    def encoded_len(self, *, packed: bool = False) -> int:
        """The number of bytes that `encode` gives."""
        return len(bridge_of(self.__schema__).encode(self, bool(packed), False, check_required=False))

    def is_initialized(self) -> bool:
        """Whether every required field is set, here and in all sub-messages."""
        if any(field.required and field.name not in self.__dict__ for field in self.__schema__.fields.values()):
            return False
        nested = (items_of(field, value) for field, value in set_fields(self) if item_field(field).is_message)
        return all(Message.is_initialized(item) for items in nested for item in items)

    def copy(self) -> Self:
        """A deep copy."""
        clone = object.__new__(type(self))
        clone.__dict__.update(merging.copied_fields(self))
        return clone

    def copy_from(self, other: Self) -> None:
        """Becomes a deep copy of another message of its type."""
        fields = merging.copied_fields(_of_same_type(self, other))
        self.__dict__.clear()
        self.__dict__.update(fields)

    def merge_from(self, other: Self) -> None:
        """Set scalars overwrite, lists grow and sub-messages merge."""
        merging.merge_into(self, Message.copy(_of_same_type(self, other)))

    def swap(self, other: Self) -> None:
        """Exchanges all fields with another message of its type."""
        ours, theirs = self.__dict__, _of_same_type(self, other).__dict__
        object.__setattr__(self, "__dict__", theirs)
        object.__setattr__(other, "__dict__", ours)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as plain values."""
        return {
            field.name: transformed(field, value, Message.to_dict if item_field(field).is_message else lambda x: x)
            for field, value in set_fields(self)
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        if not isinstance(fields, Mapping):
            raise TypeError(f"{cls.__schema__.short_name} is made from a dict, not from {type(fields).__name__}")
        return cls(**{name: _from_plain(cls.__schema__, name, value) for name, value in fields.items()})

    def to_protobuf(self, cls: Any = None) -> Any:
        """As a message of Google's protobuf. `cls` may be any of its classes for a type of this name."""
        return google.as_protobuf(self.__schema__, _wire_bytes(self), cls)

    @classmethod
    def from_protobuf(cls, message: Any) -> Self:
        """From a message of Google's protobuf, whose type has this name."""
        return cls.decode(google.bytes_of_protobuf(cls.__schema__, message))

    def to_json(self, **options: Any) -> str:
        """In ProtoJSON, which has no unknown fields. The options are those of Google's `MessageToJson`."""
        return google.written("json", self.__schema__, _wire_bytes(self), options)

    @classmethod
    def from_json(cls, text: str | bytes, **options: Any) -> Self:
        """The options are those of Google's `json_format.Parse`. Bad text is a `ValueError`."""
        return cls.decode(google.parsed("json", cls.__schema__, text, options))

    def to_text(self, **options: Any) -> str:
        """In the text format, without unknown fields. The options are those of Google's `MessageToString`."""
        return google.written("text", self.__schema__, _wire_bytes(self), options)

    @classmethod
    def from_text(cls, text: str | bytes, **options: Any) -> Self:
        """The options are those of Google's `text_format.Parse`. Bad text is a `ValueError`."""
        return cls.decode(google.parsed("text", cls.__schema__, text, options))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message):
            return NotImplemented
        return self.__schema__ is other.__schema__ and merging.comparable(self) == merging.comparable(other)

    __hash__ = None  # type: ignore[assignment]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{field.name}={value!r}' for field, value in set_fields(self))})"

    def __reduce__(self) -> tuple[Any, ...]:
        schema = self.__schema__
        return _unpickled, (schema if type(self) is schema.message_class else type(self),), self.__dict__


def _wire_bytes(message: Message) -> bytes:
    return bridge_of(message.__schema__).encode(message, False, False, check_required=False)


def _unpickled(kind: Schema | type) -> Any:
    return object.__new__(class_of(kind) if isinstance(kind, Schema) else kind)


def _field(schema: Schema, name: str, error: type[Exception]) -> FieldSchema:
    try:
        return schema.field(name)
    except KeyError as missing:
        raise error(missing.args[0]) from None


def _assigned(schema: Schema, field: FieldSchema, value: Any) -> Any:
    path = f"{schema.short_name}.{field.name}"
    if field is not UNKNOWN_FIELDS:
        return checked_value(field, value, path)
    if any(kept is not UNKNOWN_FIELDS for kept, _ in set_fields(bridge_of(schema).decode(value))):
        raise ValueError(f"{path} holds a field that the type declares")
    return bytes(value)


def _of_same_type(message: Message, other: Any) -> Any:
    if not isinstance(other, Message) or other.__schema__ is not message.__schema__:
        raise TypeError(f"expected another {message.__schema__.name}, not {type_text(other, message.__schema__)}")
    return other


def _from_plain(schema: Schema, name: str, value: Any) -> Any:
    field = _field(schema, name, ValueError)
    if value is None or not item_field(field).is_message:
        return value
    nested = class_of(item_field(field).message)
    if field.repeated:
        value = checked_value(field, value, f"{schema.short_name}.{name}")
    return transformed(field, value, lambda item: item if isinstance(item, Message) else nested.from_dict(item))


class _Loaded(type):
    """The type of a class that is made from a descriptor. It pickles with that descriptor."""

    def __repr__(cls) -> str:
        return f"<class {schema_of(cls).name!r}>" if _is_loaded(cls) else super().__repr__()


def _is_loaded(cls: type) -> bool:
    """A user's subclass is not."""
    return schema_of(cls).message_class is cls


def _portable(cls: type) -> Any:
    return (class_of, (schema_of(cls),)) if _is_loaded(cls) else cls.__qualname__


copyreg.pickle(_Loaded, _portable)

# cloudpickle, which Dask and polars use, copies a class piece by piece unless it finds it under its qualified name.
_loaded_classes = types.SimpleNamespace()
_class_numbers = itertools.count()


def class_of(schema: Schema) -> type[Message]:
    if schema.message_class is None:
        key = f"{schema.short_name}_{next(_class_numbers)}"
        made = _Loaded(
            schema.short_name, (Message,), {"__module__": __name__, "__qualname__": f"_loaded_classes.{key}"}
        )
        setattr(_loaded_classes, key, made)
        install(made, schema, dict(vars(Message)))
    cls: type[Message] = schema.message_class
    return cls


def message_type(kind: Any, descriptors: PathLike | bytes | None = None) -> type[Any]:
    """Our class for a class or `Descriptor` of Google's protobuf, or for a full name such as `shop.Order`.

    A name needs `descriptors`: the path of a `.proto` file, or a descriptor set as a path or bytes.
    """
    if descriptors is None:
        return class_of(schema_of(kind))
    if not isinstance(kind, str):
        raise TypeError(f"with descriptors, a type is given by its full name, not as {kind!r}")
    return class_of(load_schema(kind, descriptors))


_BRIDGES: dict[Schema | Selection, Bridge] = {}


def bridge_of(kind: Schema | Selection) -> Bridge:
    try:
        return _BRIDGES[kind]
    except KeyError:
        selection = kind if isinstance(kind, Selection) else Selection.of(kind)
        return _BRIDGES.setdefault(kind, Bridge(Plan.of(selection), class_of))
