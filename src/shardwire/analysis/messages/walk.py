"""Where the messages of one type sit in decoded models, and in which order they count."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of
from shardwire.formats.declarations import Format
from shardwire.formats.registry import FORMATS
from shardwire.schema import FieldSchema, Schema, schema_of
from shardwire.sources.file import ModelFile, UnreadableError


class Level(NamedTuple):
    """The messages at one path, if any of them is or holds a find. Columns keep each path apart."""

    records: Records
    is_target: bool
    finds_before: Array  # by row, with the total at the end
    branches: "list[Branch]"  # in order of field number


class Branch(NamedTuple):
    field: FieldSchema
    lists: Ragged[Records]
    level: Level


def walk(records: Records, target: Schema) -> Level:
    """A message inside another of the target's type stays inside it."""
    if records.selection.schema is target:
        return Level(records, True, np.arange(len(records) + 1), [])
    counts, branches = np.zeros(len(records), np.int64), []
    for name, field in records.selection.fields.items():
        if name in records.columns and field.is_message and target in (field.message, *field.message.reachable):
            lists = records.lists(name)
            level = walk(lists.values, target)
            if level.finds_before[-1]:
                counts += np.diff(level.finds_before[lists.offsets])
                branches.append(Branch(field, lists, level))
    return Level(records, False, offsets_of(counts), branches)


def numbered(level: Level, first_find: Array) -> Iterator[tuple[Branch, Array]]:
    """Takes the number of each row's first find, and gives the same for the rows of each branch."""
    for branch in level.branches:
        before, offsets = branch.level.finds_before, branch.lists.offsets
        yield branch, (first_find - before[offsets[:-1]])[branch.lists.parents] + before[:-1]
        first_find = first_find + np.diff(before[offsets])


def declared_type(name: str) -> Schema:
    """The built-in type of that name."""
    roots = [schema_of(encoding.message) for each in FORMATS for encoding in each.encodings if encoding.message]
    public = {schema.name: schema for root in roots for schema in root.reachable if not schema.is_container}
    if name not in public:
        raise ValueError(
            f"shardwire does not know where {name} sits in model files; it finds {', '.join(sorted(public))}"
        )
    return public[name]


def whole_formats() -> list[Format]:
    """With their protos decoded whole, and their text passed over."""
    return list(map(_whole, FORMATS))


def _whole(original: Format) -> Format:
    protos = [replace(each, fields=None) for each in original.encodings if each.signatures]
    texts = [replace(each, load=_refuse_if_named) for each in original.encodings if each.load and each.opening]
    return replace(original, encodings=protos + texts)


def _refuse_if_named(file: ModelFile, contents: object) -> list[bytes]:
    """No rows from a model that the user named would read as a model without annotations."""
    if file.is_named:
        raise UnreadableError("extract reads binary protos, and this model is text: save it as binary")
    return []
