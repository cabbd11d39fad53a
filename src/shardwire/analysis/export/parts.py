"""Deals files into parts.

A file stays in its part, under its number, for as long as it exists. So a new or changed file touches no other part,
and `tensor_id`, which is made from that number, stays unique.
"""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import shardwire
from shardwire.formats.declarations import Options
from shardwire.sources.file import ModelFile
from shardwire.sources.source import LocalFile

_PART_FILES = 256
_PART_BYTES = 1 << 26

Members = dict[str, int]  # each file's path, and its number


class Part(NamedTuple):
    name: str
    files: list[ModelFile]  # in order of number
    digest: str  # of all that its rows depend on


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def deal(files: list[ModelFile], old: Mapping[str, Members], request: str, options: Options) -> list[Part]:
    """`old` has the parts that exist, by name. There is at least one part, so that every table has its columns."""
    unassigned = {file.path: file for file in files}
    obstacles = tuple(os.path.join(file.path, "") for file in files if file.obstacle)
    groups: dict[str, list[ModelFile]] = {}
    for name, members in old.items():
        for path, number in members.items():
            file = unassigned.pop(path, None)
            if file is None and path.startswith(obstacles):  # It is out of sight, which is not gone.
                file = ModelFile(number, path, LocalFile(os.path.abspath(path)))
            if file is not None:
                file.number = number
                groups.setdefault(name, []).append(file)

    used_numbers = {file.number for group in groups.values() for file in group}
    free_numbers = (number for number in itertools.count() if number not in used_numbers)
    for file, number in zip(unassigned.values(), free_numbers, strict=False):
        file.number = number
    names = (f"part-{index:06}-{request}.parquet" for index in itertools.count())
    free_names = (name for name in names if name not in groups)
    for group in _in_groups(list(unassigned.values())):
        groups[next(free_names)] = group
    groups = _with_companions(groups)
    if not groups:
        groups[next(free_names)] = []

    settings = shardwire.__version__, options
    return [Part(name, group, digest_of((settings, list(map(_stamp, group))))) for name, group in groups.items()]


def _with_companions(groups: dict[str, list[ModelFile]]) -> dict[str, list[ModelFile]]:
    """A companion goes into the part of the file that it is read with."""
    files = [(name, file) for name, group in groups.items() for file in group]
    homes = {companion: name for name, file in files for companion in file.companions.values()}
    joined: dict[str, list[ModelFile]] = {name: [] for name in groups}
    for name, file in files:
        joined[homes.get(file, name)].append(file)
    return {name: sorted(group, key=lambda file: file.number) for name, group in joined.items() if group}


def _in_groups(files: list[ModelFile]) -> Iterator[list[ModelFile]]:
    group: list[ModelFile] = []
    size = 0
    for file in files:
        group.append(file)
        if file.status == "ok":
            with contextlib.suppress(OSError):  # Reading it will tell why.
                size += file.source.status().size
        if len(group) >= _PART_FILES or size >= _PART_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stamp(file: ModelFile) -> tuple[object, ...]:
    stamp = file.number, file.path, file.folder, file.is_named, file.status, file.detail, bool(file.obstacle)
    try:
        status = file.source.status()
    except OSError:
        return stamp
    return *stamp, status.size, status.version, file.notes
