"""Chooses among the many dumps that XLA writes of one module."""

import os
import re
from collections.abc import Callable

from shardwire.sources.finding import ModelFile, Paths, find_files

_DUMP_NAME = re.compile(
    r"(?P<module>(?:\d+\.)?module_(?P<number>\d+)\.[^.]+)\.(?:.*\.)??"
    r"(?:(?P<first>before_optimizations)|(?P<step>\d{4,})\.[^.]+\.after_.*|(?P<last>[^.]*after_optimizations))"
    r"\.(?P<form>hlo\.pb|txt)(?:\.gz)?"
)


def survey(paths: Paths, phases: str, ignore: Callable[[str], bool] | None = None) -> list[ModelFile]:
    files = find_files(paths, ignore)
    _choose_phases(files, phases)
    return files


def dump_number(file: ModelFile) -> int:
    """XLA numbers modules as it compiles them. Names sort that way only up to 9999."""
    match = _DUMP_NAME.fullmatch(os.path.basename(file.path))
    return int(match["number"]) if match else 0


def _choose_phases(files: list[ModelFile], phases: str) -> None:
    """Skips the text beside a proto and, for "last", the earlier phases."""
    if phases not in ("last", "all"):
        raise ValueError(f"phases must be 'last' or 'all', not {phases!r}")
    rivals: dict[tuple[object, ...], list[tuple[tuple[object, ...], ModelFile]]] = {}
    for file in files:
        match = _DUMP_NAME.fullmatch(os.path.basename(file.path))
        if match and file.status == "ok":
            step = -1 if match["first"] else int(match["step"] or 1 << 62)
            # Text leaves out what a partitioned module knows of its shardings, so there the first phase is best.
            rank = (True, step) if match["form"] == "hlo.pb" else (False, -step)
            key = (os.path.dirname(file.path), match["module"], step if phases == "all" else None)
            rivals.setdefault(key, []).append((rank, file))
    for group in rivals.values():
        best = max(group, key=lambda pair: pair[0])[1]
        for _, file in group:
            if file is not best and not file.is_named:
                file.kind, best.has_other_phases = "hlo", True
                file.skip(f"the same module as {os.path.basename(best.path)}")
