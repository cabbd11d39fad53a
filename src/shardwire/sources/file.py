"""A file that was met, and what became of it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from shardwire.compression import without_compression
from shardwire.sources.source import Source


class UnreadableError(Exception):
    """Why a file that should be a model cannot be read."""


@dataclass(eq=False)
class ModelFile:
    number: int  # its place among all the files met
    path: str
    source: Source
    own_name: str = ""  # without its folder. `path` may be a label.
    label: str | None = None
    is_named: bool = False  # given outright, rather than met in a folder or by a pattern
    folder: str = ""  # the one given, that it was found under
    obstacle: Exception | None = None  # It is a folder or an archive that cannot be listed, or a link that is broken.
    same_as: "ModelFile | None" = None  # for a link, or its target: the one that is read

    kind: str | None = None
    status: str = "ok"
    detail: str | None = None
    is_unread: bool = False  # a model, skipped for want of its framework or because of its form
    may_pass: bool = False  # It failed for a reason outside of it, such as a lack of memory.
    sequence: int = 0  # when it was written, among the files of its folder, if its format can tell
    notes: dict[str, Any] = field(default_factory=dict)  # from one step of its format to a later one
    # Other files of its model, by what they are for. They are skipped, and its format's reader opens them.
    companions: "dict[str, ModelFile]" = field(default_factory=dict)
    parts: "list[ModelFile]" = field(default_factory=list)  # If it holds several models, these stand in for it.

    def __post_init__(self) -> None:
        self.own_name = self.own_name or os.path.basename(self.path)

    @cached_property
    def suffix(self) -> str:
        """In lower case, and without that of a compression."""
        return os.path.splitext(self.name)[1]

    @cached_property
    def name(self) -> str:
        return without_compression(self.own_name).lower()

    @property
    def relative_path(self) -> str:
        """Within the folder that was given."""
        return without_compression(self.path[len(self.folder) :].lstrip(os.sep).replace(os.sep, "/"))

    def split(self, count: int) -> "list[ModelFile]":
        """One for each model that it holds. They share its number."""
        if count > 1:
            paths = (f"{self.path}#{place + 1}" for place in range(count))
            self.parts = [replace(self, path=path, notes=dict(self.notes), companions={}, parts=[]) for path in paths]
        return self.parts or [self]

    def skip(self, detail: str) -> None:
        self.status, self.detail = "skipped", detail

    def fail(self, detail: str) -> None:
        self.status, self.detail = "error", detail


def with_parts(files: Iterable[ModelFile]) -> list[ModelFile]:
    """A file that holds several models gives way to its parts."""
    return [part for file in files for part in file.parts or [file]]
