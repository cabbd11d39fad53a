"""Payloads to `Records`, and the errors of the bad rows."""

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwire.codec import pipeline
from shardwire.codec.errors import DecodeError, describe
from shardwire.codec.inputs import Input
from shardwire.codec.plan import Plan
from shardwire.codec.tree import assemble
from shardwire.codec.workspace import Workspace
from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.kernels import tables
from shardwire.kernels.decode.block import decode_block
from shardwire.schema import Selection

_FAULT, _COLUMN = np.dtype(tables.Fault), np.dtype(tables.Column)


class Faults(NamedTuple):
    """The bad rows of one block. They become errors only if somebody looks."""

    plan: Plan
    source: Input
    first_row: int
    faults: Array
    columns: Array

    @classmethod
    def of(cls, plan: Plan, source: Input, first_row: int, workspace: Workspace) -> "Faults":
        faults = ctypes.string_at(workspace.faults.start, workspace.faults.next - workspace.faults.start)
        columns = ctypes.string_at(workspace.table.start, workspace.job.root * tables.COLUMN_SIZE)
        return cls(plan, source, first_row, np.frombuffer(faults, _FAULT), np.frombuffer(columns, _COLUMN))

    @property
    def rows(self) -> Array:
        rows: Array = self.faults["row"] + self.first_row
        return rows

    def errors(self) -> Iterator[DecodeError]:
        """Lowest row first."""
        for record in self.faults[np.argsort(self.faults["row"])].tolist():
            fault = tables.Fault(*record)
            fields, index = [fault.field], fault.column
            while index != tables.NONE:
                fields.append(self.columns["field"][index])
                index = self.columns["parent"][index]
            if fields[0] == fields[1] and not self.plan.fields[fields[0]].is_message:  # in a list of strings
                del fields[0]
            path = ".".join(self.plan.fields[field].name for field in reversed(fields) if field > 0)
            type_name = self.plan.selections[0].schema.name
            error = DecodeError(describe(fault), type_name, self.first_row + fault.row, fault.offset, path)
            yield self.source.place(error)


class _Decoding(pipeline.Task):
    def __init__(self, plan: Plan, source: Input, masks: bool) -> None:
        self.plan = plan
        self.faults: list[Faults] = []
        self._source = source
        self._masks = masks

    def claim(self, workspace: Workspace, size: int) -> int:
        source = self._source
        first_row = source.rows
        source.load(workspace, size)
        self.is_done, self.progress = source.is_done, source.progress
        return first_row

    def process(self, workspace: Workspace, claimed: object) -> int:
        return workspace.run(decode_block, workspace.address)

    def accept(self, workspace: Workspace, claimed: object, outcome: int) -> None:
        if outcome:
            assert isinstance(claimed, int)
            self.faults.append(Faults.of(self.plan, self._source, claimed, workspace))
            if not self._masks:
                raise next(self.faults[0].errors())


def decode_records(
    selection: Selection, source: Input, on_error: str = "raise", threads: int | None = None
) -> tuple[Records, list[Faults]]:
    if on_error not in ("raise", "mask"):
        raise ValueError(f"on_error must be 'raise' or 'mask', not {on_error!r}")
    task = _Decoding(Plan.of(selection), source, on_error == "mask")
    return assemble(task.plan, pipeline.run(task, threads)), task.faults
