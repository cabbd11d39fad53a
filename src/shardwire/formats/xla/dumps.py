"""Chooses among the many dumps that XLA writes of one module."""

import os
import re

from shardwire.formats.declarations import Options
from shardwire.sources.file import ModelFile

_DUMP_NAME = re.compile(
    r"(?P<module>(?:\d+\.)?module_(?P<number>\d+)\.[^.]+)\.(?:.*\.)??"
    r"(?:(?P<first>before_optimizations)|(?P<step>\d{4,})\.[^.]+\.after_.*|(?P<last>[^.]*after_optimizations))"
    r"\.(?P<form>hlo\.pb|txt)(?:\.gz)?"
)


HAS_OTHER_PHASES = "has other phases"  # among a file's notes
_LAST_STEP = 1 << 62


def choose_phases(files: list[ModelFile], options: Options) -> None:
    """Skips the text beside a proto and, unless all phases are wanted, the earlier ones."""
    dumps: dict[tuple[object, ...], list[tuple[tuple[bool, int], ModelFile]]] = {}
    for file in files:
        if not (match := _DUMP_NAME.fullmatch(os.path.basename(file.path))):
            continue
        file.sequence = int(match["number"])  # Names sort in this order only up to 9999.
        step = -1 if match["first"] else int(match["step"] or _LAST_STEP)
        # Text leaves out what a partitioned module knows of its shardings, so there the first phase is best.
        rank = (True, step) if match["form"] == "hlo.pb" else (False, -step)
        module = os.path.dirname(file.path), match["module"], step if options.phases == "all" else None
        if file.status == "ok":
            dumps.setdefault(module, []).append((rank, file))
    for ranked in dumps.values():
        _, best = max(ranked, key=lambda pair: pair[0])
        for _, file in ranked:
            if file is not best and not file.is_named:
                file.kind = "hlo"
                file.skip(f"the same module as {os.path.basename(best.path)}")
                best.notes[HAS_OTHER_PHASES] = True
