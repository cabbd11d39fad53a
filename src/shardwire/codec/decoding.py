"""Payloads to `Records`, and the errors of the bad rows."""

import ctypes
from typing import Literal, NamedTuple

import numpy as np

from shardwire.codec import pipeline
from shardwire.codec.errors import DecodeError, Stream, describe
from shardwire.codec.inputs import Input
from shardwire.codec.plan import Plan
from shardwire.codec.tree import assemble
from shardwire.codec.workspace import Workspace
from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.kernels import tables
from shardwire.kernels.decode.block import decode_block
from shardwire.kernels.decode.load import step_over_headers
from shardwire.schema import Selection

Header = Literal["confluent"] | None

_FAULT, _COLUMN = np.dtype(tables.Fault), np.dtype(tables.Column)


class Faults(NamedTuple):
    """The bad rows of one block. They become errors only if somebody looks, and hold nothing of the input."""

    plan: Plan
    stream: Stream | None
    first_row: int
    faults: Array  # lowest row first
    columns: Array

    @classmethod
    def of(cls, plan: Plan, stream: Stream | None, first_row: int, workspace: Workspace) -> "Faults":
        fault_bytes = ctypes.string_at(workspace.faults.start, workspace.faults.next - workspace.faults.start)
        column_bytes = ctypes.string_at(workspace.table.start, workspace.job.root * tables.COLUMN_SIZE)
        faults = np.frombuffer(fault_bytes, _FAULT)
        return cls(plan, stream, first_row, faults[np.argsort(faults["row"])], np.frombuffer(column_bytes, _COLUMN))

    @property
    def rows(self) -> Array:
        rows: Array = self.faults["row"] + self.first_row
        return rows

    def error(self, index: int) -> DecodeError:
        fault = tables.Fault(*self.faults[index].tolist())
        row = self.first_row + fault.row
        place = self.stream.place(row) if self.stream else ""
        type_name = self.plan.selections[0].schema.name
        return DecodeError(describe(fault), type_name, row, fault.offset, self._path(fault), place)

    def _path(self, fault: tables.Fault) -> str:
        fields, column = [fault.field], fault.column
        while column != tables.NONE:
            fields.append(self.columns["field"][column])
            column = self.columns["parent"][column]
        if fields[0] == fields[1] and not self.plan.fields[fields[0]].is_message:  # in a list of strings
            del fields[0]
        return ".".join(self.plan.fields[field].name for field in reversed(fields) if field > 0)


class _Decoding(pipeline.Task):
    def __init__(self, plan: Plan, source: Input, masks: bool, has_headers: bool) -> None:
        self.plan = plan
        self.faults: list[Faults] = []
        self._source = source
        self._masks = masks
        self._has_headers = has_headers

    def claim(self, workspace: Workspace, size: int) -> int:
        source = self._source
        first_row = source.rows
        source.load(workspace, size)
        if self._has_headers:
            step_over_headers(workspace.address)
        self.is_done, self.progress = source.is_done, source.progress
        return first_row

    def input_size(self) -> int:
        return self._source.size()

    def process(self, workspace: Workspace, claimed: object) -> int:
        return workspace.run(decode_block, workspace.address)

    def accept(self, workspace: Workspace, claimed: object, outcome: int) -> None:
        if outcome:
            assert isinstance(claimed, int)
            self.faults.append(Faults.of(self.plan, self._source.stream, claimed, workspace))
            if not self._masks:
                raise self.faults[0].error(0)


def decode_records(
    selection: Selection, source: Input, on_error: str = "raise", threads: int | None = None, header: Header = None
) -> tuple[Records, list[Faults]]:
    if on_error not in ("raise", "mask"):
        raise ValueError(f"on_error must be 'raise' or 'mask', not {on_error!r}")
    if header not in (None, "confluent"):
        raise ValueError(f"header must be None or 'confluent', not {header!r}")
    task = _Decoding(Plan.of(selection), source, on_error == "mask", header is not None)
    try:
        return assemble(task.plan, pipeline.run(task, threads)), task.faults
    finally:
        source.release()
