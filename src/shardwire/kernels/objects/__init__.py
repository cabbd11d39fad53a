"""Columns to message objects (`make`) and back (`read`), through CPython's C API. No wire format here."""

from shardwire.kernels.structs import Int64s, Struct


class Bindings(Struct):
    """The Python objects that go with a plan. Whoever builds this keeps them alive."""

    names: Int64s  # by field: its attribute's name
    classes: Int64s  # by type
    places: Int64s  # by type: a dict from attribute name to the field's place
    is_partial: Int64s  # by type: some fields were not selected
    is_flat: Int64s  # by type: every field is one number or string
    partial_name: int
    new_object: int  # object.__new__
    none: int
    true: int
    false: int
    int_type: int
    float_type: int
    str_type: int
    bytes_type: int
    list_type: int
    dict_type: int
