"""Between the kernels' flat tree of columns and `Records`."""

import ctypes
from typing import Any

import numpy as np

from shardwire.codec.errors import EncodeError
from shardwire.codec.plan import Plan
from shardwire.codec.workspace import Workspace
from shardwire.columns import Ragged, Records, Stored, Strings
from shardwire.columns.arrays import Array, address, rows_holding
from shardwire.columns.inner import as_ragged, as_strings
from shardwire.kernels import tables
from shardwire.kernels.structs import array_of
from shardwire.schema import FieldSchema

# A column's index, its parent's, its field and item count, and its present, offsets and data arrays.
Node = tuple[int, int, int, int, Any, Any, Any]

_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)


def nodes_of_block(plan: Plan, workspace: Workspace) -> list[Node]:
    origin, root, fields = workspace.results.start, workspace.job.root, plan.fields
    memory = workspace.take_results()
    nodes: list[Node] = []
    for index, column in enumerate(workspace.columns(root), root):
        if column.discarded:
            continue
        field, count, present, offsets, data = column.field, column.count, column.present, column.offsets, column.data
        nodes.append(
            (
                index,
                column.parent,
                field,
                count,
                np.frombuffer(memory, _BOOL, column.rows, present - origin) if present else None,
                np.frombuffer(memory, _INT64, column.rows + 1, offsets - origin) if offsets else None,
                np.frombuffer(memory, fields[field].dtype, count, data - origin) if data else None,
            )
        )
    return nodes


def assemble(plan: Plan, nodes: list[Node]) -> Records:
    """Parents must come before their children."""
    children: dict[int, dict[str, Stored]] = {}
    values: Any = None
    for index, parent, field_index, count, present, offsets, data in reversed(nodes):
        field, selection = plan.fields[field_index], plan.children[field_index]
        if selection is not None:
            columns = children.get(index, {})
            if selection.schema.is_map_entry:
                columns = {name: Stored(stored.values) for name, stored in columns.items()}
            values = Records(selection, count, columns)
            if parent != tables.NONE:
                values = as_ragged(values, offsets)
        elif field.is_number:
            values = as_ragged(data, offsets) if field.repeated else data
        elif data is None:
            values = as_ragged(children[index][field.name].values, offsets)
        else:
            values = as_strings(data, offsets, field.kind == "string")
        children.setdefault(parent, {})[field.name] = Stored(values, present)
    root: Records = values
    return root


class Tree:
    """`Records`, as the kernels read them. Valid for as long as this object lives."""

    def __init__(self, records: Records, check_required: bool = False) -> None:
        self.plan = Plan.of(records.selection)
        self._check_required = check_required
        self._columns = [tables.Column(parent=tables.NONE, count=len(records))]
        self._contents: list[Any] = [records]
        self._held: list[Stored] = []
        for index, contents in enumerate(self._contents):  # grows as it goes
            column = self._columns[index]
            column.first_child = len(self._columns)
            if isinstance(contents, Records):
                self._add_fields(index, contents)
            elif isinstance(contents, Ragged):  # of strings
                self._add(index, column.field, Stored(contents.values))
            column.child_count = len(self._columns) - column.first_child
        self.size = len(self._columns)
        self._table = array_of(self._columns)
        self.address = ctypes.addressof(self._table)

    def _add_fields(self, parent: int, records: Records) -> None:
        if not records.length:
            return
        if self._columns[parent].depth > tables.MAX_DEPTH:
            raise EncodeError(f"messages are nested deeper than the limit of {tables.MAX_DEPTH} levels")
        is_entry = records.selection.schema.is_map_entry
        for name, field in records.selection.fields.items():
            if field.required and self._check_required:
                self._require(parent, field, records.has(field))
            if is_entry and field.is_message:  # Both halves of an entry are always written.
                stored = Stored(as_ragged(records.read(field), np.arange(records.length + 1)))
            elif name in records.columns or (is_entry and field.tracks_presence):
                stored = records.get(field)
            else:
                continue
            self._add(parent, self.plan.field_index[records.selection, name], stored)

    def _add(self, parent: int, field: int, stored: Stored) -> None:
        values, present = stored
        above = self._columns[parent]
        items = values.values if isinstance(values, Ragged) else values.data if isinstance(values, Strings) else values
        is_array = isinstance(items, np.ndarray)
        column = tables.Column(
            parent=parent,
            field=field,
            rows=above.count,
            count=len(items),
            width=items.itemsize if is_array else 1,
            present=0 if present is None else address(present),
            offsets=0 if values is items else address(values.offsets),
            data=address(items) if is_array else 0,
            depth=above.depth + 1,
        )
        self._columns.append(column)
        self._contents.append(items if isinstance(items, Records) else values if isinstance(items, Strings) else None)
        self._held.append(stored)

    def _require(self, index: int, field: FieldSchema, present: Array) -> None:
        if present.all():
            return
        row, names = int(present.argmin()), [field.name]
        while index:
            column = self._columns[index]
            row = int(rows_holding(self._held[index - 1].values.offsets, row))
            names.insert(0, self.plan.fields[column.field].name)
            index = column.parent
        raise EncodeError(f"row {row}: the required field {'.'.join(names)} is not set")
