"""Moves message objects through the kernels."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from shardwire.codec import pipeline
from shardwire.codec.decoding import Faults
from shardwire.codec.encoding import check_size
from shardwire.codec.inputs import input_of
from shardwire.codec.plan import Plan
from shardwire.codec.tree import Tree, assemble
from shardwire.codec.workspace import Workspace, borrow
from shardwire.columns import Records
from shardwire.columns.arrays import address
from shardwire.kernels import tables
from shardwire.kernels.decode.block import decode_block
from shardwire.kernels.decode.load import load_list
from shardwire.kernels.encode.block import encode_block
from shardwire.kernels.objects import Bindings
from shardwire.kernels.objects.make import make_objects
from shardwire.kernels.objects.read import RefusedError, read_objects
from shardwire.message.values import PARTIAL, cleaned, type_text
from shardwire.schema import Schema

_MESSAGES_PER_BLOCK = 2048
_BYTES, _NONE = id(bytes), id(None)


class Bridge:
    """A plan, with the classes and attribute names that go with it."""

    def __init__(self, plan: Plan, class_of: Callable[[Schema], type]) -> None:
        self.plan = plan
        self._schema = plan.selections[0].schema
        self._objects: dict[str, Any] = {
            "names": [sys.intern(field.name) for field in plan.fields],
            "classes": [class_of(selection.schema) for selection in plan.selections],
            "places": plan.places,
        }
        self._arrays = {name: np.array(list(map(id, items)), np.int64) for name, items in self._objects.items()}
        self._arrays["is_partial"] = np.array([selection.is_partial for selection in plan.selections], np.int64)
        self._arrays["is_flat"] = np.array([_is_flat(selection.schema) for selection in plan.selections], np.int64)
        constants = {"partial_name": PARTIAL, "new_object": object.__new__, "none": None, "true": True, "false": False}
        constants |= {f"{kind.__name__}_type": kind for kind in (int, float, str, bytes, list, dict)}
        self._objects |= constants
        self._bindings = Bindings(
            **{name: address(array) for name, array in self._arrays.items()},
            **{name: id(constant) for name, constant in constants.items()},
        )
        self.address = ctypes.addressof(self._bindings)

    def decode(self, data: Any) -> Any:
        payloads, made = [data], list[Any]()
        workspace = borrow(self.plan)
        job = workspace.address
        try:
            if data is None or not load_list(job, pipeline.BLOCK_SIZE, id(payloads), 0, 1, _BYTES, _NONE):
                _check_bytes(data)
                input_of(payloads).load(workspace, pipeline.BLOCK_SIZE)
            if workspace.run(decode_block, job):
                error = Faults.of(self.plan, None, 0, workspace).error(0)
                raise error.moved(0, f"not a valid {self._schema.short_name}")
            table = workspace.table
            make_objects(job, self.address, table.start, (table.next - table.start) // tables.COLUMN_SIZE, id(made))
        finally:
            workspace.give_back()
        return made[0][0]

    def encode(self, message: Any, packed: bool, framed: bool, check_required: bool = True) -> bytes:
        workspace = borrow(self.plan)
        try:
            largest = workspace.run(self._encode, workspace, [message], packed, framed, check_required)
            if largest > tables.MAX_MESSAGE_SIZE:
                check_size(largest, "the message")
            result = tables.Column.from_address(workspace.table.next - tables.COLUMN_SIZE)
            return ctypes.string_at(result.data, result.count)
        finally:
            workspace.give_back()

    def _encode(self, workspace: Workspace, messages: list[Any], packed: bool, framed: bool, required: bool) -> int:
        size = self.read(workspace, messages, required)
        return encode_block(workspace.address, workspace.table.start, size, 0, 1, packed, framed)

    def read(self, workspace: Workspace, messages: list[Any], check_required: bool, first: int | None = None) -> int:
        try:
            return read_objects(workspace.address, self.address, id(messages), check_required)
        except RefusedError:
            pass
        for index, message in enumerate(messages):
            path = self._schema.short_name if first is None else f"row {first + index}: {self._schema.short_name}"
            if getattr(type(message), "__schema__", None) is not self._schema:
                raise TypeError(f"{path} was expected, not {type_text(message, self._schema)}")
            messages[index] = cleaned(message, check_required, path)
        return read_objects(workspace.address, self.address, id(messages), check_required)

    def to_messages(self, records: Records) -> list[Any]:
        tree, made = Tree(records), list[Any]()
        workspace = borrow(self.plan)
        try:
            make_objects(workspace.address, self.address, tree.address, tree.size, id(made))
        finally:
            workspace.give_back()
        messages: list[Any] = made[0]
        return messages

    def from_messages(self, messages: list[Any]) -> Records:
        return assemble(self.plan, pipeline.run(_Reading(self, messages), 1))


def _is_flat(schema: Schema) -> bool:
    return not any(field.repeated or field.is_message for field in schema.fields.values())


def _check_bytes(data: Any) -> None:
    try:
        memoryview(data)
    except TypeError:
        raise TypeError(f"a message is decoded from bytes, not from {type(data).__name__}") from None


class _Reading(pipeline.Task):
    def __init__(self, bridge: Bridge, messages: list[Any]) -> None:
        self.plan = bridge.plan
        self._bridge = bridge
        self._messages = messages
        self._claimed = 0

    def claim(self, workspace: Workspace, size: int) -> int:
        first, total = self._claimed, len(self._messages)
        self._claimed = min(first + _MESSAGES_PER_BLOCK, total)
        self.is_done, self.progress = self._claimed == total, self._claimed / max(total, 1)
        return first

    def process(self, workspace: Workspace, claimed: Any) -> int:
        block = self._messages[claimed : claimed + _MESSAGES_PER_BLOCK]
        return workspace.run(self._bridge.read, workspace, block, False, claimed)
