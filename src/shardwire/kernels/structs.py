"""Named fields over raw memory, shared by Python and kernels.

In Python a `Struct` is a ctypes structure. In a kernel it is a pointer, as in C: `events[i].row`
steps to a neighbour and reads a field. Every number reads as int64 whatever its stored width, so
unsigned arithmetic never slips into floats. Nothing here checks bounds.
"""

import ctypes
import inspect
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

Int32 = Annotated[int, 32]
BYTE, WORD = ir.IntType(8), ir.IntType(64)

if TYPE_CHECKING:
    _CtypesMeta = type
else:
    _CtypesMeta = type(ctypes.Structure)


class _Layout(_CtypesMeta):
    """Lays out the annotated fields: `Int32`, or 64 bits for a number or a pointer."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        kinds = {key: kind for key, kind in inspect.get_annotations(cls).items() if key[0] != "_"}
        cls._kinds = kinds
        cls._fields_ = [(key, ctypes.c_int32 if kind is Int32 else ctypes.c_int64) for key, kind in kinds.items()]


class Struct(ctypes.Structure, metaclass=_Layout):  # type: ignore[metaclass]
    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Self: ...
        @classmethod
        def from_address(cls, address: int) -> Self: ...


def array_of(structs: Sequence[Struct]) -> Any:
    """Copies structs of one kind side by side."""
    kind: Any = type(structs[0])
    return (kind * len(structs))(*structs)


def offset_of(layout: type[Struct], name: str) -> int:
    return int(getattr(layout, name).offset)


class _Numbers(ctypes.Structure, metaclass=_Layout):  # type: ignore[metaclass]
    _bits: ClassVar[int]

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> int: ...
        def __setitem__(self, index: int, value: int) -> None: ...


class Bytes(_Numbers):
    """Unsigned bytes."""

    _bits = 8


class Int32s(_Numbers):
    _bits = 32


class Int64s(_Numbers):
    _bits = 64


class _Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, layout: Any) -> None:
        self.layout = layout
        super().__init__(f"{layout.__name__}*")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None

    def field_type(self, name: str) -> Any:
        kind = self.layout._kinds[name]
        return _Pointer(kind) if isinstance(kind, _Layout) else types.int64


@register_model(_Pointer)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer: Any) -> None:
        super().__init__(manager, pointer, BYTE.as_pointer())


@typeof_impl.register(_Layout)
def _type_of_layout(layout: Any, context: Any) -> Any:
    return types.TypeRef(_Pointer(layout))


@lower_cast(types.Integer, _Pointer)
def _from_address(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return builder.inttoptr(context.cast(builder, value, source, types.int64), BYTE.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
        return pointer.field_type(name) if name in pointer.layout._kinds else None


def _cell(builder: Any, pointer: Any, offset: Any, bits: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), ir.IntType(bits).as_pointer())


def _field_cell(builder: Any, kind: _Pointer, pointer: Any, name: str) -> Any:
    field = getattr(kind.layout, name)
    return _cell(builder, pointer, WORD(field.offset), 8 * field.size)


def _read(builder: Any, cell: Any) -> Any:
    value = builder.load(cell, align=1)
    return builder.zext(value, WORD) if value.type == BYTE else builder.sext(value, WORD)


@lower_getattr_generic(_Pointer)
def _get_field(context: Any, builder: Any, kind: _Pointer, pointer: Any, name: str) -> Any:
    value = _read(builder, _field_cell(builder, kind, pointer, name))
    return context.cast(builder, value, types.int64, kind.field_type(name))


@lower_setattr_generic(_Pointer)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    (kind, given), (pointer, value) = signature.args, args
    is_pointer = isinstance(given, _Pointer)
    number = builder.ptrtoint(value, WORD) if is_pointer else context.cast(builder, value, given, types.int64)
    cell = _field_cell(builder, kind, pointer, name)
    builder.store(builder.trunc(number, cell.type.pointee), cell, align=1)


def _item_cell(builder: Any, kind: _Pointer, pointer: Any, index: Any) -> Any:
    bits = kind.layout._bits
    return _cell(builder, pointer, builder.mul(index, WORD(bits // 8)), bits)


@type_callable(operator.getitem)
def _type_of_item(context: Any) -> Any:
    def typer(kind: Any, index: Any) -> Any:
        if not isinstance(kind, _Pointer):
            return None
        return (types.int64 if issubclass(kind.layout, _Numbers) else kind)(kind, types.int64)

    return typer


@lower_builtin(operator.getitem, _Pointer, types.int64)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, (pointer, index) = signature.args[0], args
    if issubclass(kind.layout, _Numbers):
        return _read(builder, _item_cell(builder, kind, pointer, index))
    return builder.gep(pointer, [builder.mul(index, WORD(ctypes.sizeof(kind.layout)))])


@type_callable(operator.setitem)
def _type_of_assignment(context: Any) -> Any:
    return lambda kind, index, value: types.void(kind, types.int64, types.int64) if isinstance(kind, _Pointer) else None


@lower_builtin(operator.setitem, _Pointer, types.int64, types.int64)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    cell = _item_cell(builder, signature.args[0], args[0], args[1])
    builder.store(builder.trunc(args[2], cell.type.pointee), cell, align=1)
    return context.get_dummy_value()


def pointer_type(layout: type) -> Any:
    return _Pointer(layout)


Target = TypeVar("Target")

if TYPE_CHECKING:

    def view(layout: type[Target], address: int) -> Target: ...
    def address_of(pointer: object) -> int: ...

else:

    @intrinsic
    def view(typing, layout, address):
        """The memory at an address, as a `layout`."""
        pointer = layout.instance_type
        return pointer(layout, pointer), lambda context, builder, signature, args: args[1]

    @intrinsic
    def address_of(typing, pointer):
        return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], WORD)
