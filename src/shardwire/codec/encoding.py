"""`Records` to payloads."""

import ctypes
from typing import Any

import numpy as np

from shardwire.codec import pipeline
from shardwire.codec.errors import EncodeError
from shardwire.codec.tree import Tree
from shardwire.codec.workspace import Workspace
from shardwire.columns import Payloads, Records
from shardwire.columns.inner import as_payloads
from shardwire.kernels.encode.block import encode_block
from shardwire.kernels.tables import MAX_MESSAGE_SIZE

_COLUMN_BYTES_PER_WIRE_BYTE = 4  # typically


def check_size(size: int, place: str) -> None:
    if size > MAX_MESSAGE_SIZE:
        raise EncodeError(f"{place} takes {size:,} bytes, more than the limit of 2 GiB")


class _Encoding(pipeline.Task):
    def __init__(self, records: Records, packed: bool, framed: bool, check_required: bool) -> None:
        self._tree = Tree(records, check_required)
        self.plan = self._tree.plan
        self._options = bool(packed), framed
        self._total = len(records)
        self._size = records.nbytes
        self._row_size = 2 + self._size / _COLUMN_BYTES_PER_WIRE_BYTE / max(self._total, 1)
        self._claimed = 0

    def claim(self, workspace: Workspace, size: int) -> tuple[int, int]:
        first, rows = self._claimed, min(1 + int(size / self._row_size), self._total - self._claimed)
        self._claimed += rows
        self.is_done, self.progress = self._claimed == self._total, self._claimed / max(self._total, 1)
        return first, rows

    def input_size(self) -> int:
        return self._size // _COLUMN_BYTES_PER_WIRE_BYTE

    def process(self, workspace: Workspace, claimed: Any) -> int:
        tree = self._tree
        return workspace.run(encode_block, workspace.address, tree.address, tree.size, *claimed, *self._options)

    def accept(self, workspace: Workspace, claimed: Any, outcome: int) -> None:
        if outcome > MAX_MESSAGE_SIZE:
            result = workspace.root()
            ends = np.frombuffer(ctypes.string_at(result.offsets, 8 * (result.rows + 1)), np.int64)
            check_size(outcome, f"row {claimed[0] + np.diff(ends).argmax()}")


def encode_records(
    records: Records,
    *,
    packed: bool = False,
    framed: bool = False,
    check_required: bool = True,
    threads: int | None = None,
) -> Payloads:
    """With `framed`, each payload starts with its length."""
    ((*_, offsets, data),) = pipeline.run(_Encoding(records, packed, framed, check_required), threads)
    return as_payloads(data, offsets)
