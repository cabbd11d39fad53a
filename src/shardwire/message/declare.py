"""How a message class declares its fields, and the class attributes that stand in for absent ones."""

import enum
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from shardwire.schema import UNKNOWN_FIELDS, EnumSchema, FieldSchema, Schema, schema_of

# A scalar type's name, an open enum, a message class, or a function that returns one defined later.
Kind = str | type | Callable[[], type]

_SHARED_NAMES = 28


class Declaration(NamedTuple):
    number: int
    kind: Kind
    is_repeated: bool
    oneof: str | None

    def resolve(self, name: str, is_proto3: bool) -> FieldSchema:
        given = self.kind
        names = _enum_schema(given) if isinstance(given, enum.EnumType) else None
        kind = given if isinstance(given, str) else "enum" if names else "message"

        def find_message() -> Schema:
            return schema_of(given if isinstance(given, type | str) else given())

        return FieldSchema(
            name,
            self.number,
            kind,
            repeated=self.is_repeated,
            packed=self.is_repeated and is_proto3 and kind not in ("string", "bytes", "message"),
            tracks_presence=not self.is_repeated and (not is_proto3 or kind == "message" or self.oneof is not None),
            checks_utf8=is_proto3 and kind == "string",
            oneof=self.oneof,
            declared_oneof=self.oneof,
            enum=names,
            find_message=find_message if kind == "message" else None,
        )


def _enum_schema(kind: Any) -> EnumSchema:
    return EnumSchema(kind.__name__, {name: member.value for name, member in kind.__members__.items()})


def field(number: int, kind: Kind, *, oneof: str | None = None) -> Any:
    """Declares a field that holds one value."""
    return Declaration(number, kind, False, oneof)


def repeated(number: int, kind: Kind) -> Any:
    """Declares a field that holds a list."""
    return Declaration(number, kind, True, None)


class _Absent:
    """Answers for a field that an instance does not hold, where a constant cannot.

    A list is made on first use. A field named like one of our methods leaves that method
    reachable on the class.
    """

    def __init__(self, field: FieldSchema, on_class: Any) -> None:
        self._field = field
        self._on_class = on_class

    def __get__(self, message: Any, owner: type) -> Any:
        field = self._field
        if message is None:
            found = self._on_class
            return found.__get__(None, owner) if hasattr(found, "__get__") else found
        if field.repeated:
            return message.__dict__.setdefault(field.name, {} if field.is_map else [])
        return _reading_when_absent(field)


class _Help:
    """A class's docstring, which lists its fields. It is made late, since a field's type may be defined later."""

    def __init__(self, summary: str) -> None:
        self._summary = inspect.cleandoc(summary)

    def __get__(self, message: Any, owner: type) -> str:
        fields = schema_of(owner).fields.values()
        return "\n".join([self._summary, "", "Fields:", *map(_help_line, fields)])


def _help_line(field: FieldSchema) -> str:
    oneof = f" (one of {field.oneof})" if field.oneof else ""
    kind = field.message.short_name if field.is_message else field.kind
    return f"    {field.name}: {'repeated ' * field.repeated}{kind} = {field.number}{oneof}"


def _reading_when_absent(field: FieldSchema) -> Any:
    return None if field.is_message or field.oneof else field.default


def install(cls: Any, schema: Schema, inherited: dict[str, Any]) -> None:
    """Ties a class to its schema. An instance holds only the fields that are set."""
    own = {"type_name": schema.name, "field_numbers": {name: field.number for name, field in schema.fields.items()}}
    for name, value in own.items():
        setattr(cls, name, value)
    for name, field in {**schema.fields, UNKNOWN_FIELDS.name: UNKNOWN_FIELDS}.items():
        on_class = own.get(name, inherited.get(name))
        is_constant = on_class is None and not field.repeated
        setattr(cls, name, _reading_when_absent(field) if is_constant else _Absent(field, on_class))
    cls.__schema__ = schema
    cls.__doc__ = _Help(vars(cls).get("__doc__") or f"The message {schema.name}.")
    # CPython lets instances share only the attribute names that it meets in a class's first few.
    first = object.__new__(cls)
    for name in list(schema.fields)[:_SHARED_NAMES]:
        object.__setattr__(first, sys.intern(name), None)
    if schema.message_class is None:
        schema.message_class = cls
