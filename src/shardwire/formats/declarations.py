"""What a format declares. The inventory, the report, `check` and the export follow from this alone."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.columns.inner import take
from shardwire.formats.models import Models
from shardwire.formats.sections import Block, Excerpt
from shardwire.message import Message
from shardwire.schema import Selection, schema_of
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.rules import Rule
from shardwire.sharding.sizes import checked_size
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Adopt
from shardwire.sources.signatures import Signature

PROTO_SUFFIXES = (".pb", ".binpb")

# What some messages add to `extract`'s table. It takes the field that holds them, them, and their places in its lists.
Labels = Callable[[str, Records, Array], dict[str, Any]]


@dataclass(frozen=True)
class Options:
    """What the user asked of a scan."""

    dims: Mapping[str, int] = field(default_factory=dict)
    phases: str = "last"
    modules: str | None = None
    mesh: Mesh | None = None

    @classmethod
    def of(
        cls,
        dims: Mapping[str, int] | None = None,
        phases: str = "last",
        modules: str | None = None,
        mesh: Mapping[str, int] | None = None,
    ) -> "Options":
        if not isinstance(modules, str | None):
            raise TypeError(f"modules must be a glob such as '*train*', not {type(modules).__name__}")
        if not isinstance(dims, Mapping | None):
            raise TypeError(f"dims must be a dict from name to size, not {type(dims).__name__}")
        if phases not in ("last", "all"):
            raise ValueError(f"phases must be 'last' or 'all', not {phases!r}")
        sizes = {name: checked_size(size, f"the size of {name!r} in dims") for name, size in (dims or {}).items()}
        return cls(dict(sorted(sizes.items())), phases, modules, None if mesh is None else Mesh.of(mesh))

    def wants(self, module: str) -> bool:
        return self.modules is None or fnmatch.fnmatchcase(module, self.modules)


class Group(NamedTuple):
    """Files of one encoding. Row i came from `files[i]`, and one file may give several rows."""

    encoding: "Encoding"
    files: list[ModelFile]
    rows: Any  # `Records` if the encoding has a message type, or else a list of what `load` gave

    def keeping(self, is_good: Iterable[bool], detail: str) -> "Group":
        """Fails the other files."""
        for file, good in zip(self.files, is_good, strict=True):
            if not good:
                file.fail(detail)
        return self.still_ok()

    def still_ok(self) -> "Group":
        kept = [row for row, file in enumerate(self.files) if file.status == "ok"]
        if len(kept) == len(self.files):
            return self
        is_decoded = isinstance(self.rows, Records)
        rows = take(self.rows, np.array(kept, np.int64)) if is_decoded else [self.rows[row] for row in kept]
        return Group(self.encoding, [self.files[row] for row in kept], rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """One way in which a format is saved: how to know its files, and how to get rows out of one."""

    # Names, in lower case.
    suffixes: Sequence[str] = ()  # A file in a folder is opened if some encoding has its suffix.
    names: re.Pattern[str] | None = None  # So is one with such a name.
    promises: Sequence[str] = ()  # A name that ends so must hold a model, and anything else in it is an error.

    # Contents. Signatures are tried first, then promises, then openings, and a search comes last.
    signatures: Sequence[Signature] = ()
    opening: re.Pattern[str] | None = None  # how its text begins
    searched_names: re.Pattern[str] | None = None  # It may be anywhere in such a file, or in any text that is named.

    # A file's rows, none if it proves to hold something else. By default the whole file is one message.
    load: Callable[[ModelFile, Contents], Sequence[Any]] | None = None
    message: type[Message] | None = None  # The rows are serialized messages, which are decoded in bulk.
    fields: Sequence[str] | None = None  # what to decode of them, if not all
    is_model_by_row: bool = False  # Each row that `load` gives is a model, and not a part of the file's one model.
    sift: Callable[[Group], Group] | None = None  # fails the files that decode, but are no models

    @cached_property
    def selection(self) -> Selection:
        return Selection.of(schema_of(self.message), self.fields)


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    name: str
    doc: str
    columns: Mapping[str, Any]  # with their polars types. `file` comes before them.
    # Gives those columns and `file_id`, for one group of models; in parts, if it may be too large to hold.
    query: Callable[[Any], pl.DataFrame | Iterator[pl.DataFrame]]
    # Its section of the report: for each configuration if the table has that column, or else for each model.
    report: Callable[[Excerpt], Iterable[Block]] | None = None
    is_public: bool = True  # If not, it serves only the report or a picture.
    worst_first: str | None = None  # a column to sort by, in place of the order of the files

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({"file": pl.String, **self.columns})


@dataclass(frozen=True, eq=False, kw_only=True)
class Format:
    kind: str  # as in `files()`
    title: str  # such as "ONNX model"
    phrase: str  # such as "an ONNX model"
    encodings: Sequence[Encoding]
    read: Callable[[Group, Options], Models]
    tables: Sequence[Table] = ()
    rules: Iterable[Rule] = ()
    checks: Sequence[Callable[[Any], Iterable[pl.DataFrame]]] = ()  # Each gives findings, from `Problems.at`.

    # Optional.
    has_tensors: bool = False  # `read` gives `PlacedModels`.
    choose: Callable[[list[ModelFile], Options], None] | None = None  # skips files by name, before any is opened
    adopt: Adopt | None = None
    # What a file that is no model is, and how to get one. The contents are there if it was worth opening.
    explain: Callable[[ModelFile, Contents | None], str | None] | None = None
    totals: Callable[[Any], pl.DataFrame] | None = None  # by configuration: its own columns of `summary()`
    report: Callable[[Excerpt], Iterable[Block]] | None = None  # a model's screen, in place of the common one
    summarize: Callable[[Callable[[str], pl.DataFrame]], str] | None = None  # all its models in a line, from the tables
    phase_in_name: str | None = None  # a pattern, if the format has phases. A list of models leaves it out.
    advice: str = ""  # for a user who has given no model
    labels: Labels | None = None
