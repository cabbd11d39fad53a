"""Sorts the files of a dump folder into programs. Of each, one file is read, and some others are its companions."""

import contextlib
import re
from itertools import pairwise
from typing import NamedTuple

from shardwire.compression import without_compression
from shardwire.formats.declarations import Options
from shardwire.formats.loading import failing
from shardwire.sources.contents import opened
from shardwire.sources.file import ModelFile

# What a companion is for.
ORIGIN = "shardings and names"
ALLOCATIONS = "allocations"
LIVE_RANGES = "live ranges"
IS_COMPILED = "is compiled"  # among a file's notes, if only its name may tell

_FIRST, _PASS, _OTHER, _COMPILED = range(4)
_PHASES_IN_ORDER = [
    (_FIRST, r"before_optimizations"),
    (_PASS, r"\d{4,}\.[^.]+\.(?:after_.+\.)?before_.+"),
    (_OTHER, r"after_spmd_partitioner"),
    (_COMPILED, r"(?:sm_\d+\.\w*_|\w+_)?after_optimizations"),
    (_COMPILED, r"after_optimizations_before_buffer_assignment"),
    (_COMPILED, r"after_optimizations_after_buffer_assignment"),
    (_COMPILED, r"after_codegen\w*"),
]
_ANY_PHASE = "|".join(f"(?P<phase{place}>{phase})" for place, (_, phase) in enumerate(_PHASES_IN_ORDER))
_NAME = re.compile(
    rf"(?P<process>\d+\.)?module_(?P<number>\d+)\.(?:(?P<module>.+?)\.)??(?P<phase>{_ANY_PHASE}|\w+)"
    r"(?P<end>\.hlo\.pb|\.txt|-buffer-assignment\.txt|-live-range\.txt)"
)
_SNAPSHOT = re.compile(r"module_(?P<module>.+)\.execution_\d+\.hlo_snapshot\.pb")
_ROLES = {"-buffer-assignment.txt": ALLOCATIONS, "-live-range.txt": LIVE_RANGES}
_CHANGELIST = re.compile(r"\.cl_\d+$")
_LONGEST_NAME = 512
_ONE_RUN = 30  # seconds, at most, between the text and the proto of one phase
_INPUTS = re.compile(r"(?P<folder>.*)module_(?P<number>\d+)\.(?P<module>[^/]+)/module\.mlir")


class _Dump(NamedTuple):
    file: ModelFile
    stem: tuple[str, str, str]  # its folder, its process and its module
    number: int
    stage: int
    order: tuple[int, int, str]  # of its phase, within the stage
    end: str


def choose_files(files: list[ModelFile], options: Options) -> None:
    programs: dict[tuple[tuple[str, str, str], int], list[_Dump]] = {}
    for dump in filter(None, map(_parsed, files)):
        dump.file.sequence = dump.number  # Names sort in this order only up to 9999.
        if dump.stage == _COMPILED and dump.end == ".txt":
            dump.file.notes[IS_COMPILED] = True
        if dump.file.status == "ok":
            programs.setdefault((dump.stem, dump.number), []).append(dump)
    if options.phases == "last":
        _skip_inputs(files, {(folder, number) for (folder, _, _), number in programs})
    _join_renumbered(programs)
    for dumps in programs.values():
        _choose_among(dumps, options)
    if options.phases == "last":
        _skip_snapshots(files, {(folder, module) for (folder, _, module), _ in programs})


def unwanted(options: Options) -> str:
    return f"its module's name does not match {options.modules}"


def _parsed(file: ModelFile) -> _Dump | None:
    name = without_compression(file.own_name)
    if len(name) > _LONGEST_NAME or not (match := _NAME.fullmatch(name)):
        return None
    known = [place for place in range(len(_PHASES_IN_ORDER)) if match[f"phase{place}"]]
    stage = _PHASES_IN_ORDER[known[0]][0] if known else _OTHER
    step = int(match["phase"].partition(".")[0]) if stage == _PASS else 0
    order = known[0] if known else len(_PHASES_IN_ORDER), step, match["phase"]
    stem = _folder_of(file), match["process"] or "", _CHANGELIST.sub("", match["module"] or "")
    return _Dump(file, stem, int(match["number"]), stage, order, match["end"])


def _folder_of(file: ModelFile) -> str:
    """A file that has a label in place of its path stands alone."""
    return file.path.replace(file.own_name, "") if file.own_name in file.path else file.path


def _join_renumbered(programs: dict[tuple[tuple[str, str, str], int], list[_Dump]]) -> None:
    """On a TPU a module's number can rise between its phases."""
    for earlier, later in pairwise(sorted(programs)):
        is_unfinished = all(dump.stage != _COMPILED for dump in programs[earlier])
        if earlier[0] == later[0] and is_unfinished and all(dump.stage != _FIRST for dump in programs[later]):
            programs[later] += programs.pop(earlier)


def _choose_among(dumps: list[_Dump], options: Options) -> None:
    name = dumps[0].stem[2]
    if name and not options.wants(name):
        for dump in dumps:
            dump.file.skip(unwanted(options))
        return
    if not all(dump.file.is_named for dump in dumps):  # One that is named beside its folder is read alone.
        dumps = [dump for dump in dumps if not dump.file.is_named]
    is_sure = options.phases == "last" and any(dump.stage == _COMPILED and dump.end not in _ROLES for dump in dumps)
    modules = [dump for dump in dumps if dump.end not in _ROLES and (is_sure or _holds_a_module(dump))]
    modules.sort(key=lambda dump: (dump.stage, dump.order, _preference(dump, dumps)))
    by_phase = {(dump.stage, dump.order) if options.phases == "all" else None: dump for dump in modules}
    for dump in modules:
        read = by_phase[(dump.stage, dump.order) if options.phases == "all" else None]
        if dump is not read:
            _leave_out(dump, read)
    for read in by_phase.values():
        offers = {_ROLES[dump.end]: dump for dump in dumps if dump.end in _ROLES and read.stage == _COMPILED}
        firsts = [dump for dump in modules if dump.stage == _FIRST]
        if firsts and options.phases == "last" and read.stage != _FIRST:
            offers[ORIGIN] = firsts[-1]
        for role, dump in offers.items():
            _leave_out(dump, read)
            read.file.companions[role] = dump.file


def _preference(dump: _Dump, dumps: list[_Dump]) -> int:
    return 0 if dump.end == ".txt" else -1 if _is_left_over(dump, dumps) else 1


def _is_left_over(proto: _Dump, dumps: list[_Dump]) -> bool:
    """A later run that dumps only text leaves the protos of the earlier one."""
    texts = [dump.file for dump in dumps if dump.order == proto.order and dump.end == ".txt"]
    with contextlib.suppress(OSError):
        return any(text.source.status().modified > proto.file.source.status().modified + _ONE_RUN for text in texts)
    return False


def _holds_a_module(dump: _Dump) -> bool:
    """A text of a phase that we do not know may as well be a list of thunks or of options."""
    if dump.order[0] < len(_PHASES_IN_ORDER) or dump.end != ".txt":
        return True
    with failing(dump.file), opened(dump.file) as contents:
        return contents is not None and contents.head.text.startswith("HloModule")
    return False


def _leave_out(dump: _Dump, read: _Dump) -> None:
    dump.file.kind = None if dump.end in _ROLES else "hlo"
    dump.file.skip(f"not used: the same module as {read.file.own_name}")


def mark_used(file: ModelFile, role: str) -> None:
    file.companions[role].skip(f"used for its {role}: the same module as {file.own_name}")


def _skip_inputs(files: list[ModelFile], programs: set[tuple[str, int]]) -> None:
    """JAX also dumps the StableHLO that it hands to XLA, into a folder named after the module."""
    for file in files:
        match = _INPUTS.fullmatch(without_compression(file.path)) if file.name == "module.mlir" else None
        if match and file.status == "ok" and (match["folder"], int(match["number"])) in programs:
            file.kind = "stablehlo"
            file.skip(f"not used: the module {match['module']} as it was before compilation")


def _skip_snapshots(files: list[ModelFile], seen: set[tuple[str, str]]) -> None:
    """There is one for each run, with one more copy of the module."""
    for file in files:
        if file.status == "ok" and (match := _SNAPSHOT.fullmatch(without_compression(file.own_name))):
            program = _folder_of(file), match["module"]
            if program in seen:
                file.kind = "hlo"
                file.skip(f"not used: one more copy of the module {match['module']}")
            seen.add(program)
