"""A file that was met, and what became of it."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from shardwire.sources.source import Source


class UnreadableError(Exception):
    """Why a file that should be a model cannot be read."""


@dataclass
class ModelFile:
    number: int  # its place among all the files met
    path: str
    source: Source
    is_named: bool = False  # given outright, rather than met in a folder or by a pattern
    folder: str = ""  # the one given, that it was found under
    obstacle: OSError | None = None  # It is a folder that cannot be listed, or a link that cannot be followed.
    same_as: "ModelFile | None" = None  # for a link, or its target: the one that is read

    kind: str | None = None
    status: str = "ok"
    detail: str | None = None
    needs_install: bool = False  # a model, skipped for want of its framework
    may_pass: bool = False  # It failed for a reason outside of it, such as a lack of memory.
    sequence: int = 0  # when it was written, among the files of its folder, if its format can tell
    notes: dict[str, int] = field(default_factory=dict)  # from one step of its format to a later one

    @cached_property
    def suffix(self) -> str:
        """In lower case, and without `.gz`."""
        return os.path.splitext(self.name)[1]

    @cached_property
    def name(self) -> str:
        return os.path.basename(self.path).lower().removesuffix(".gz")

    @property
    def relative_path(self) -> str:
        """Within the folder that was given."""
        return self.path[len(self.folder) :].lstrip(os.sep).replace(os.sep, "/").removesuffix(".gz")

    def skip(self, detail: str) -> None:
        self.status, self.detail = "skipped", detail

    def fail(self, detail: str) -> None:
        self.status, self.detail = "error", detail
