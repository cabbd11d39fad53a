"""Message types and their fields, with every feature of syntax and edition already resolved."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

NUMBER_DTYPES: dict[str, np.dtype[Any]] = {
    kind: np.dtype(dtype)
    for dtype, kinds in {
        "int32": "int32 sint32 sfixed32 enum",
        "int64": "int64 sint64 sfixed64",
        "uint32": "uint32 fixed32",
        "uint64": "uint64 fixed64",
        "float32": "float",
        "float64": "double",
        "bool": "bool",
    }.items()
    for kind in kinds.split()
}


@dataclass(frozen=True, eq=False)
class EnumSchema:
    name: str
    numbers: Mapping[str, int]  # by name, as declared. Of several names for a number, the first is its own.


@dataclass(frozen=True, eq=False)
class FieldSchema:
    name: str
    number: int
    kind: str  # a protobuf type's name, or "enum", "message", "group" or "unknown"
    repeated: bool = False
    packed: bool = False
    tracks_presence: bool = False
    required: bool = False
    checks_utf8: bool = False
    oneof: str | None = None  # only if it has other members
    declared_oneof: str | None = None
    declared_default: Any = None  # only if it is not zero or empty
    enum: EnumSchema | None = None
    closed_enum: tuple[int, ...] = ()
    find_message: Callable[[], "Schema"] | None = None  # deferred, as types may be recursive

    @cached_property
    def message(self) -> "Schema":
        assert self.find_message is not None
        return self.find_message()

    @cached_property
    def is_message(self) -> bool:
        return self.find_message is not None

    @cached_property
    def is_number(self) -> bool:
        return self.kind in NUMBER_DTYPES

    @cached_property
    def is_map(self) -> bool:
        return self.repeated and self.is_message and self.message.is_map_entry

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of the column's values, or of a string's bytes."""
        return NUMBER_DTYPES.get(self.kind, np.dtype(np.uint8))

    @cached_property
    def default(self) -> Any:
        """What a singular number or string reads as when it is absent."""
        if self.declared_default is not None:
            return self.declared_default
        if self.is_number:
            return self.dtype.type(0).item()
        return "" if self.kind == "string" else b""


# Stands last among the fields of every type, and holds the bytes of all undeclared ones.
UNKNOWN_FIELDS = FieldSchema("_unknown", 1 << 29, "unknown")


class Schema:
    """A message type. Two schemas are the same type only if they are the same object."""

    def __init__(
        self, name: str, fields: Iterable[FieldSchema], *, is_map_entry: bool = False, is_container: bool = False
    ) -> None:
        self.name = name
        self.fields = {field.name: field for field in sorted(fields, key=lambda field: field.number)}
        self.is_map_entry = is_map_entry
        self.is_container = is_container  # declares only some of its fields; the rest are stepped over
        self.text_extensions: list[FieldSchema] = []  # checked as UTF-8, then kept as unknown fields
        self.descriptor: Any = None  # Google's, if it was made from one
        self.message_class: Any = None
        self.selections: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<message type {self.name}>"

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def field(self, name: str) -> FieldSchema:
        if name in self.fields:
            return self.fields[name]
        if name == UNKNOWN_FIELDS.name:
            return UNKNOWN_FIELDS
        close = difflib.get_close_matches(str(name), self.fields, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(self.fields) or 'none'}"
        raise KeyError(f"{self.name} has no field {name!r}; {hint}")

    def walk(self, path: str) -> list[FieldSchema]:
        """The fields along a dotted path."""
        if not isinstance(path, str):
            raise TypeError(f"a field is named by a string, not by {type(path).__name__}")
        fields: list[FieldSchema] = []
        for name in path.split("."):
            if fields and not fields[-1].is_message:
                raise KeyError(f"{path!r} goes on past {fields[-1].name!r}, which is not a message")
            fields.append((fields[-1].message if fields else self).field(name))
        return fields

    @cached_property
    def oneofs(self) -> dict[str, list[FieldSchema]]:
        groups: dict[str, list[FieldSchema]] = {}
        for field in self.fields.values():
            if field.oneof is not None:
                groups.setdefault(field.oneof, []).append(field)
        return groups

    def siblings(self, field: FieldSchema) -> list[FieldSchema]:
        """The other members of a field's oneof."""
        return [other for other in self.oneofs.get(field.oneof or "", ()) if other is not field]

    @cached_property
    def reachable(self) -> frozenset["Schema"]:
        """The types of its fields, and of theirs, and so on."""
        found: set[Schema] = set()
        queue = [self]
        for schema in queue:
            for field in schema.fields.values():
                if field.is_message and field.message not in found:
                    found.add(field.message)
                    queue.append(field.message)
        return frozenset(found)
