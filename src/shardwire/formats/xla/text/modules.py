"""Reads HLO text into serialized `HloModuleProto`s, so that all queries see one form of a module."""

import ast
import re
from collections.abc import Iterator

import numpy as np

from shardwire.codec.encoding import encode_records
from shardwire.columns.arrays import NO_ROW, Array, offsets_of
from shardwire.columns.inner import as_ragged, as_strings, last_where
from shardwire.formats.xla.text.heading import Heading, default_assignment, read_heading
from shardwire.formats.xla.text.instructions import (
    KEYS,
    check_operands,
    is_more_than_arithmetic,
    records_with,
    serialized_instructions,
)
from shardwire.formats.xla.text.shapes import ShapeParser
from shardwire.formats.xla.text.spans import Rows, Text
from shardwire.message import Message, field, repeated
from shardwire.sources.contents import Contents, without_preamble
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.text import counted

_KEYWORD = b"HloModule"
_BEGINNING = re.compile(rb"[ \t]*HloModule[ \t]+(?=[\w%])")
_MORE_COMPUTATIONS = re.compile(rb"\s*(?:ENTRY\s|%)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class _Computation(Message, name="shardwire.HloComputation", proto3=True, container=True):
    """An `HloComputationProto` whose instructions are already serialized."""

    name: str = field(1, "string")
    instructions: list[bytes] = repeated(2, "bytes")
    id: int = field(5, "int64")
    root_id: int = field(6, "int64")


class _Module(Message, name="shardwire.HloModule", proto3=True, container=True):
    computations: list[_Computation] = repeated(3, _Computation)


def pasted_text(contents: Contents) -> str:
    """Without a terminal's colours, and without the quotes and escapes of a notebook's cell."""
    text = contents.text()
    if contents.head.text.startswith(("'", '"')):
        try:
            text = str(ast.literal_eval(without_preamble(text).strip()))
        except (SyntaxError, ValueError):
            raise UnreadableError("the text is a Python string that is cut short: print it, and save that") from None
    return _COLOUR.sub("", text) if "\x1b" in text else text


def modules_from_text(file: ModelFile, contents: Contents) -> list[bytes]:
    data = pasted_text(contents).encode(errors="replace")
    starts = list(_module_starts(data))
    if not starts:
        raise UnreadableError("the text has no line that begins with HloModule: it is cut short, or not HLO")
    modules, lines_before = [], data.count(b"\n", 0, starts[0])
    for start, stop in zip(starts, [*starts[1:], len(data)], strict=True):
        modules.append(_serialized_module(Text(memoryview(data)[start:stop], lines_before), bool(file.companions)))
        lines_before += data.count(b"\n", start, stop) if stop < len(data) else 0
    return modules


def _module_starts(data: bytes) -> Iterator[int]:
    found = data.find(_KEYWORD)
    while found >= 0:
        line_start = data.rfind(b"\n", 0, found) + 1
        if _BEGINNING.match(data, line_start):
            yield line_start
        line_end = data.find(b"\n", found)
        found = data.find(_KEYWORD, line_end) if line_end >= 0 else -1


def _serialized_module(text: Text, has_companions: bool) -> bytes:
    shapes = ShapeParser()
    beginning = _BEGINNING.match(text.data)
    heading = read_heading(text, beginning.end() if beginning else 0, shapes)
    rows, end = Rows.of_computations(text, heading.end, KEYS)
    opcode, marks = text.strings(rows["opcode"]), text.strings(rows["mark"])
    is_opening, is_root, is_entry = opcode.lengths == 0, marks == "ROOT", marks == "ENTRY"
    is_stray = rows.has("mark") & ~np.where(is_opening, is_entry, is_root)
    if is_stray.any():
        raise text.malformed(int(rows["mark"][is_stray.argmax(), 0]))
    if not is_entry.any() or _MORE_COMPUTATIONS.match(text.data, end):
        raise text.malformed(end)
    if is_entry.sum() > 1:
        raise text.error(int(rows["mark"][is_entry][1, 0]), "a second ENTRY: two programs are mixed in this text")
    is_last = np.append(is_opening[1:], True)
    if (is_empty := is_opening & is_last).any():
        raise text.error(int(rows["name"][is_empty.argmax(), 0]), "the computation has no instructions")
    check_operands(text, rows, opcode)

    # By row. Only a buffer assignment refers to the arithmetic within other computations.
    computation = np.cumsum(is_opening) - 1
    entry = int(computation[is_entry.argmax()])
    in_entry = computation == entry
    _check_parameters(text, rows["operands"][in_entry & (opcode == "parameter")], heading, rows["name"][is_entry])
    is_kept = ~is_opening & (
        has_companions | in_entry | is_root | is_last | is_more_than_arithmetic(text, rows, opcode)
    )

    # By computation.
    names = text.strings(rows["name"][is_opening])
    offsets = offsets_of(np.bincount(computation[is_kept]))
    marked_root = last_where(is_root[is_kept], offsets)
    rows.spans = rows.spans.compress(is_kept, axis=0)
    instructions = serialized_instructions(text, rows, names, shapes)
    computations = records_with(
        _Computation,
        len(names),
        name=names,
        id=np.arange(1, len(names) + 1),
        root_id=np.where(marked_root == NO_ROW, offsets[1:], marked_root + 1),
        instructions=as_ragged(as_strings(instructions.data, instructions.offsets, False), offsets),
    )
    body = encode_records(records_with(_Module, 1, computations=as_ragged(computations, np.array([0, len(names)]))))

    module = heading.module
    module.entry_computation_name, module.entry_computation_id = names[entry].decode(), entry + 1
    try:
        parts: list[bytes | memoryview] = [module.encode(), heading.source_tables, body.data.data]
    except ValueError as error:
        raise text.error(0, str(error)) from None
    return b"".join([*parts, _devices_of(heading.partitions, heading.replicas)])


def _check_parameters(text: Text, numbers: Array, heading: Heading, entry_name: Array) -> None:
    """`numbers` and `entry_name` are spans."""
    signature = heading.module.host_program_shape
    declared = len(signature.parameters) if signature else len(numbers)
    if not np.array_equal(np.sort(text.numbers(numbers)), np.arange(declared)):
        cause = f"the entry must have each of {counted(declared, 'parameter')} once, from 0 on: lines are missing"
        raise text.error(int(entry_name[0, 0]), cause)


def _devices_of(partitions: int | None, replicas: int | None) -> bytes:
    """A module that does not count its partitions may still be meant for many."""
    if (partitions or 1) == 1 and (replicas or 1) == 1:
        return b""
    return default_assignment(partitions or 1, replicas or 1)
