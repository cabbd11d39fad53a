"""Serializes the instructions that the kernels found in a text.

A message is the same as its fields' bytes joined in any order. So what differs from row to row is encoded as columns,
and what repeats, such as a shape, is parsed once for each distinct text.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from shardwire.codec.encoding import encode_records
from shardwire.codec.errors import EncodeError
from shardwire.columns import Payloads, Ragged, Records, Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.distinct import distinct_rows
from shardwire.columns.inner import arrow_strings, as_payloads, as_ragged, take
from shardwire.columns.memory import zeros
from shardwire.columns.records import Stored
from shardwire.formats.xla import containers, opcodes
from shardwire.formats.xla.containers import HloInstructionProto
from shardwire.formats.xla.opcodes import SEND_PAIRS
from shardwire.formats.xla.text.heading import as_int32
from shardwire.formats.xla.text.shapes import ShapeParser, numbers_in
from shardwire.formats.xla.text.shardings import parse_attribute, parse_groups
from shardwire.formats.xla.text.spans import Rows, Text
from shardwire.frames import as_text
from shardwire.protos.xla import OpMetadata
from shardwire.schema import Selection, schema_of

# A `while` lists its body before its condition.
_CALLS = ["body", "condition", "calls", "to_apply", "true_computation", "false_computation"]
_CALLS += ["branch_computations", "called_computations"]
_FLAGS = ["use_global_device_ids", "is_host_transfer"]
_OTHERS = ["sharding", "metadata", "channel_id", "replica_groups", "device_ids", "source_target_pairs"]
KEYS = [*_CALLS, *_FLAGS, *_OTHERS, "backend_config", "frontend_attributes"]

_SEND_PAIRS = re.compile(rf'{SEND_PAIRS}="?(\{{[0-9,{{}} ]*\}})')


def records_with(message: type, length: int, **columns: Any) -> Records:
    """Unchecked: each column must have its field's type."""
    return Records(Selection.of(schema_of(message)), length, {name: Stored(each) for name, each in columns.items()})


def serialized_instructions(text: Text, rows: Rows, computations: Strings, shapes: ShapeParser) -> Payloads:
    """An instruction's id is its row, and a computation's is its place in `computations`, both counted from 1."""
    opcode = text.strings(rows["opcode"])
    is_loop, is_send = opcode == "while", opcode == "send"
    is_parameter = opcode == "parameter"
    number = np.where(is_parameter, text.numbers(rows["operands"] * is_parameter[:, None]), 0)
    if (number < 0).any():
        raise text.error(int(rows["name"][number.argmin(), 0]), "the parameter has no number")
    names = text.strings(rows["name"])
    columns = records_with(
        HloInstructionProto,
        len(rows),
        id=np.arange(1, len(rows) + 1),
        parameter_number=number,
        channel_id=np.maximum(text.numbers(rows["channel_id"]), 0),
        metadata=_metadata(text, rows),
        called_computation_ids=_callees(text, rows, computations),
        backend_config=text.strings(rows["backend_config"] * is_loop[:, None]),
        **{flag: _is_true(text, rows[flag]) for flag in _FLAGS},
    )

    groups = rows["replica_groups"].copy()  # A mesh's order of devices follows a comma, like an attribute of its own.
    groups[:, 1] = np.maximum(groups[:, 1], rows["device_ids"][:, 1] * rows.has("replica_groups"))
    parts = [  # nearly in the order of the fields' numbers, which decodes fastest
        arrow_strings(encode_records(records_with(HloInstructionProto, len(rows), name=names, opcode=opcode))),
        _parsed(text, rows["shape"], lambda shape: {"shape": shapes.parse(shape)}),
        arrow_strings(encode_records(columns)),
        _parsed(text, rows["sharding"], lambda sharding: {"sharding": parse_attribute(sharding)}),
        _parsed(text, groups, parse_groups),
        _parsed(text, rows["source_target_pairs"], _pairs),
        _parsed(text, rows["frontend_attributes"] * is_send[:, None], _send_pairs),
    ]
    import pyarrow.compute as pc  # which is slow to import

    given = [part for part in parts if part is not None]
    nothing = as_payloads(zeros(0, np.uint8), zeros(len(given[0]) + 1, np.int64))
    joined = pc.binary_join_element_wise(*given, arrow_strings(nothing))
    _, offsets, data = joined.buffers()
    return as_payloads(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64, len(joined) + 1))


def check_operands(text: Text, rows: Rows, opcode: Strings) -> None:
    """A text that has lost lines in its middle must not pass for a smaller program."""
    has_operands = ~opcode.isin(["parameter", "constant"])
    row, spans = text.operands(rows["operands"] * has_operands[:, None])
    firsts, distinct = distinct_rows(text.strings(np.concatenate([rows["name"], spans])))
    is_missing = firsts[distinct[len(rows) :]] >= len(rows)
    if is_missing.any():
        name = text.strings(spans[is_missing][:1])[0].decode()
        raise text.error(int(rows["name"][row[is_missing][0], 0]), f"{name} is not defined: lines are missing")


def is_more_than_arithmetic(text: Text, rows: Rows, opcode: Strings) -> Array:
    """Whether some table has a use for the instruction, even outside the entry and without a buffer assignment."""
    has_split_configs = b"SC(" in text.data
    is_wanted: Array = opcode.isin([*opcodes.WITH_STARTS, "constant"]) | has_split_configs
    for key in (*_CALLS, "sharding"):
        is_wanted |= rows.has(key)
    return is_wanted


def _is_true(text: Text, spans: Array) -> Array:
    first_letters = np.frombuffer(text.data, np.uint8)[spans[:, 0]]
    is_true: Array = (spans[:, 1] > spans[:, 0]) & (first_letters == ord("t"))
    return is_true


def _metadata(text: Text, rows: Rows) -> Ragged[Records]:
    fields = Rows.of_fields(text, rows["metadata"], ["op_name", "source_file", "source_line", "stack_frame_id"])
    metadata = records_with(
        OpMetadata,
        len(rows),
        **{name: text.strings(fields[name]) for name in ("op_name", "source_file")},
        **{name: as_int32(text.numbers(fields[name])) for name in ("source_line", "stack_frame_id")},
    )
    return as_ragged(metadata, np.arange(len(rows) + 1))


def _callees(text: Text, rows: Rows, computations: Strings) -> Ragged[Array]:
    caller, key = np.nonzero(np.column_stack([rows.has(name) for name in _CALLS]))
    spans = np.stack([rows[name][caller] for name in _CALLS])[key, np.arange(len(key))]
    calls = pl.DataFrame({"caller": caller, "name": as_text(text.strings(spans)).str.extract_all(r"[\w.-]+")})
    known = as_text(computations).to_frame("name").with_row_index("id", 1).unique("name", keep="last")
    calls = calls.explode("name", empty_as_null=False).join(known, "name", "left", maintain_order="left")
    for row, name, _ in calls.filter(pl.col("id").is_null()).head(1).rows():
        raise text.error(int(rows["name"][row, 0]), f"the computation {name} is missing: the text is cut short")
    counts = np.bincount(calls["caller"].to_numpy(), minlength=len(rows))
    return as_ragged(calls["id"].to_numpy().astype(np.int64), offsets_of(counts))


def _parsed(text: Text, spans: Array, parse: Callable[[str], dict[str, Any]]) -> Any:
    """By row, the serialized fields that `parse` makes of its span; or None if all spans are empty."""
    values = text.strings(spans)
    if not len(values.data):
        return None
    firsts, distinct_of_row = distinct_rows(values)
    serialized = []
    for row, value in zip(firsts, take(values, firsts), strict=True):
        try:
            serialized.append(HloInstructionProto(**parse(value.decode(errors="replace"))).encode() if value else b"")
        except (ValueError, OverflowError, EncodeError) as error:
            raise text.error(int(spans[row, 0]), str(error)) from None
    return arrow_strings(take(Payloads.from_list(serialized), distinct_of_row))


def _pairs(text: str) -> dict[str, Any]:
    ends = numbers_in(text)
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return {"source_target_pairs": [containers.SourceTarget(source=one, target=other) for one, other in pairs]}


def _send_pairs(text: str) -> dict[str, Any]:
    pairs = [containers.Attribute(key=SEND_PAIRS, value=value) for value in _SEND_PAIRS.findall(text)]
    return {"frontend_attributes": containers.FrontendAttributes(map=pairs)}
