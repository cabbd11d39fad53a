"""Compiles a selection of a type into the kernels' tables."""

import ctypes
import operator

import numpy as np

from shardwire.columns.arrays import Array, address
from shardwire.kernels import tables
from shardwire.kernels.structs import array_of
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema, Selection

_WIRE_AND_FORM = {
    kind: (wire, form)
    for wire, form, kinds in [
        (tables.VARINT, tables.SIGNED, "int32 int64 enum"),
        (tables.VARINT, tables.UNSIGNED, "uint32 uint64"),
        (tables.VARINT, tables.ZIGZAG, "sint32 sint64"),
        (tables.VARINT, tables.BOOL, "bool"),
        (tables.FIXED32, tables.SIGNED, "sfixed32"),
        (tables.FIXED32, tables.UNSIGNED, "fixed32"),
        (tables.FIXED32, tables.FLOAT, "float"),
        (tables.FIXED64, tables.SIGNED, "sfixed64"),
        (tables.FIXED64, tables.UNSIGNED, "fixed64"),
        (tables.FIXED64, tables.FLOAT, "double"),
        (tables.LENGTH, tables.TEXT, "string"),
        (tables.LENGTH, tables.BYTES, "bytes"),
        (tables.LENGTH, tables.UNKNOWN, "unknown"),
        (tables.LENGTH, tables.MESSAGE, "message"),
        (tables.GROUP_START, tables.MESSAGE, "group"),
    ]
    for kind in kinds.split()
}
_NUMBER = operator.attrgetter("number")


def varint(value: int) -> bytes:
    """For tags and single length prefixes."""
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


class Plan:
    """Every type that a selection reaches. Field 0 and type 0 stand for the root messages."""

    def __init__(self, root: Selection) -> None:
        self.selections = [root]  # by type
        self.fields = [FieldSchema("", 0, "message", repeated=True, find_message=lambda: root.schema)]
        self.children: list[Selection | None] = [root]  # by field
        self.field_index: dict[tuple[Selection, str], int] = {}
        self.places: list[dict[str, int]] = []  # by type
        self._arrays: list[Array] = []
        self._type_index = {root: 0}
        fields = [tables.Field(form=tables.MESSAGE, repeated=True)]
        types = []
        for selection in self.selections:  # grows as it goes
            schema = selection.schema
            members = sorted([*schema.fields.values(), *schema.text_extensions, UNKNOWN_FIELDS], key=_NUMBER)
            self.places.append({field.name: place for place, field in enumerate(members)})
            types.append(self._type(selection, members, len(fields)))
            fields += [self._field(selection, members, field) for field in members]
        self._types = array_of(types)
        self._fields = array_of(fields)
        self.types_address = ctypes.addressof(self._types)
        self.fields_address = ctypes.addressof(self._fields)

    @classmethod
    def of(cls, selection: Selection) -> "Plan":
        if selection.plan is None:
            selection.plan = cls(selection)
        plan: Plan = selection.plan
        return plan

    def _keep(self, array: Array) -> int:
        self._arrays.append(array)
        return address(array)

    def _type(self, selection: Selection, members: list[FieldSchema], first_field: int) -> tables.Type:
        by_number = np.full(tables.DIRECT_NUMBERS, tables.NONE, np.int32)
        for place, field in enumerate(members):
            if field.number < tables.DIRECT_NUMBERS:
                by_number[field.number] = place
        return tables.Type(
            first_field=first_field,
            field_count=len(members),
            by_number=self._keep(by_number),
            is_map_entry=selection.schema.is_map_entry,
        )

    def _field(self, selection: Selection, members: list[FieldSchema], field: FieldSchema) -> tables.Field:
        is_extension = field in selection.schema.text_extensions
        is_selected = (UNKNOWN_FIELDS if is_extension else field).name in selection.fields
        child = selection.child(field) if field.is_message and is_selected else None
        if child is not None and child not in self._type_index:
            self._type_index[child] = len(self.selections)
            self.selections.append(child)
        self.field_index[selection, field.name] = len(self.fields)
        self.fields.append(field)
        self.children.append(child)
        wire, form = _WIRE_AND_FORM[field.kind]
        tag = varint(field.number << 3 | wire)
        oneof = selection.schema.oneofs.get(field.oneof or "", [field])
        later = oneof[oneof.index(field) + 1 :]
        return tables.Field(
            number=field.number,
            wire=wire,
            tag=int.from_bytes(tag, "little"),
            tag_size=len(tag),
            form=form,
            width=field.dtype.itemsize,
            repeated=field.repeated,
            packed=field.packed,
            tracks_presence=field.tracks_presence,
            required=field.required,
            checks_utf8=field.checks_utf8,
            skipped=not is_selected,
            next_in_oneof=members.index(later[0]) if later else tables.NONE,
            leads_oneof=bool(later) and field is oneof[0],
            is_map=field.is_map,
            is_extension=is_extension,
            child=tables.NONE if child is None else self._type_index[child],
            enum_values=self._keep(np.array(field.closed_enum, np.int64)) if field.closed_enum else 0,
            enum_size=len(field.closed_enum),
            small_enum_values=sum(1 << value for value in field.closed_enum if 0 <= value < tables.SMALL_ENUMS),
        )
