"""Which fields of a type a batch holds."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from shardwire.schema.model import UNKNOWN_FIELDS, FieldSchema, Schema


class Selection:
    """A type, whole or cut down to some paths. Made by `of`, so equal selections are one object."""

    def __init__(self, schema: Schema, paths: frozenset[str] | None) -> None:
        self.schema = schema
        self.paths = paths
        self.is_partial = paths is not None or schema.is_container
        self.plan: Any = None  # the codec's tables, made on first use

    @classmethod
    def of(cls, schema: Schema, paths: Iterable[str] | None = None) -> "Selection":
        if isinstance(paths, str):
            raise TypeError(f"fields takes a list of names: write [{paths!r}]")
        key = None if paths is None else frozenset(paths)
        if key not in schema.selections:
            for path in key or ():
                schema.walk(path)
            # A path adds nothing to one of its own prefixes.
            needed = key and frozenset(path for path in key if not any(path.startswith(f"{p}.") for p in key))
            schema.selections.setdefault(key, cls(schema, key) if needed == key else cls.of(schema, needed))
        selection: Selection = schema.selections[key]
        return selection

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection.of, (self.schema, self.paths)

    @cached_property
    def fields(self) -> dict[str, FieldSchema]:
        """The selected fields, with `_unknown` last where it is kept."""
        every = {**self.schema.fields, UNKNOWN_FIELDS.name: UNKNOWN_FIELDS}
        if self.paths is None:
            return self.schema.fields if self.schema.is_container else every
        names = {path.partition(".")[0] for path in self.paths}
        if self.schema.is_map_entry:  # Values mean nothing without their keys.
            names.add("key")
        return {name: field for name, field in every.items() if name in names}

    def field(self, name: str) -> FieldSchema:
        if name not in self.fields:
            self.schema.field(name)
            raise KeyError(f"{name!r} of {self.schema.name} was not decoded: add it to fields=, or to the table")
        return self.fields[name]

    def child(self, field: FieldSchema) -> "Selection":
        if self.paths is None or field.name in self.paths:
            return Selection.of(field.message)
        prefix = f"{field.name}."
        return Selection.of(field.message, [p.removeprefix(prefix) for p in self.paths if p.startswith(prefix)])
