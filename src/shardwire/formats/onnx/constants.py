"""The weights that ONNX keeps in attributes, and not among a graph's initializers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.columns.inner import as_ragged, as_strings
from shardwire.formats.onnx.tensor_types import FLOAT, INT64, STRING, TensorTypes, dense_types, sparse_types
from shardwire.frames import as_binary

STANDARD_DOMAINS = ["", "ai.onnx"]
# Up to these sizes, an unknown operator's attribute is taken for a setting, such as `pads` or `mode`.
_LONGEST_SETTING_LIST = 16
_LONGEST_SETTING_TEXT = 256


class Weights(NamedTuple):
    body: Array  # the graph or function that has it
    name: Strings
    types: TensorTypes


class _Values(NamedTuple):
    attribute: Array
    types: TensorTypes
    position: Array | None = None  # in a list of tensors


def qualified(owners: pl.Series, attributes: pl.Series) -> pl.Series:
    """The name of the weight in an attribute. All three are binary."""
    return owners + pl.Series([b":"]) + attributes


def are_constants(nodes: Records) -> Array:
    is_constant: Array = nodes["domain"].isin(STANDARD_DOMAINS) & (nodes["op_type"] == "Constant")
    return is_constant


def attribute_weights(bodies: Records) -> Iterator[Weights]:
    """A `Constant` node's weight has the name of its output. Any other is called `output:attribute`."""
    yield from _weights_on_nodes(bodies.lists("node"))
    if "attribute_proto" in bodies.columns:  # a function's defaults
        defaults = bodies.lists("attribute_proto")
        attributes = defaults.values
        for values in [*_tensors(attributes), *_lists(attributes, _look_like_data(attributes))]:
            function = defaults.parents[values.attribute]
            yield Weights(function, _names(bodies["name"][function], attributes, values), values.types)


def _weights_on_nodes(node_lists: Ragged[Records]) -> Iterator[Weights]:
    nodes = node_lists.values
    attribute_lists = nodes.lists("attribute")
    attributes, node_of = attribute_lists.values, attribute_lists.parents
    if not len(attributes):
        return

    # By node.
    outputs = nodes.lists("output")
    is_standard = nodes["domain"].isin(STANDARD_DOMAINS)
    is_constant = are_constants(nodes)
    is_fill_value = is_standard & (nodes["op_type"] == "ConstantOfShape")
    keeps_tables = (nodes["domain"] == "ai.onnx.ml") | (is_standard & (nodes["op_type"] == "TfIdfVectorizer"))
    may_have_weights = (outputs.lengths > 0) & ~is_fill_value

    # By attribute. One that refers to the caller's attribute holds nothing itself.
    is_constants_own = is_constant[node_of] & (attributes["ref_attr_name"].lengths == 0)
    is_table = keeps_tables[node_of] & _are_lists(attributes, longer_than=0)
    is_data = is_table | (~is_standard[node_of] & _look_like_data(attributes))

    for values in [*_tensors(attributes), *_lists(attributes, is_data), *_plain_values(attributes, is_constants_own)]:
        node = node_of[values.attribute]
        has_outputs_name = is_constant[node] & (values.position is None)
        for is_own in (True, False):
            rows = np.flatnonzero(may_have_weights[node] & (has_outputs_name == is_own))
            if len(rows):
                output = outputs.values[outputs.offsets[node[rows]]]
                chosen = _rows_of(values, rows)
                name = output if is_own else _names(output, attributes, chosen)
                yield Weights(node_lists.parents[node[rows]], name, chosen.types)


def _rows_of(values: _Values, rows: Array) -> _Values:
    position = None if values.position is None else values.position[rows]
    return _Values(values.attribute[rows], values.types.take(rows), position)


def _are_lists(attributes: Records, longer_than: int) -> Array:
    lengths = [attributes.lists(name).lengths for name in ("floats", "ints", "strings")]
    is_longer: Array = np.maximum.reduce(lengths) > longer_than
    return is_longer


def _look_like_data(attributes: Records) -> Array:
    has_floats = attributes.lists("floats").lengths > 0
    has_long_text = attributes["s"].lengths > _LONGEST_SETTING_TEXT
    is_data: Array = has_floats | has_long_text | _are_lists(attributes, longer_than=_LONGEST_SETTING_LIST)
    return is_data


def _tensors(attributes: Records) -> Iterator[_Values]:
    forms = {"t": dense_types, "tensors": dense_types, "sparse_tensor": sparse_types, "sparse_tensors": sparse_types}
    for name, types_of in forms.items():
        if name in attributes.columns:
            tensors: Ragged[Records] = attributes.lists(name)
            position = positions_in_lists(tensors.offsets) if attributes.selection.field(name).repeated else None
            yield _Values(tensors.parents, types_of(tensors.values), position)


def _lists(attributes: Records, is_data: Array) -> Iterator[_Values]:
    """The lists of numbers and of strings, and the single strings, among the attributes that hold data."""
    for name in ("floats", "ints", "strings", "s"):
        if name in attributes.columns and len(rows := np.flatnonzero(is_data & attributes.present(name))):
            yield _Values(rows, _types_in(attributes, name, rows))


def _plain_values(attributes: Records, is_constants_own: Array) -> Iterator[_Values]:
    """`value_float`, `value_ints` and their like."""
    candidates = np.flatnonzero(is_constants_own)
    names = attributes["name"][candidates]
    if (names == "value").all():
        return
    fields = {"float": "f", "floats": "floats", "int": "i", "ints": "ints", "string": "s", "strings": "strings"}
    for kind, name in fields.items():
        rows = candidates[names == f"value_{kind}"]
        yield _Values(rows, _types_in(attributes, name, rows))


def _types_in(attributes: Records, name: str, rows: Array) -> TensorTypes:
    """Of what some attributes hold in one of their fields."""
    if name in ("f", "i"):
        return TensorTypes.of_scalars(FLOAT if name == "f" else INT64, len(rows))
    if name == "s":
        one_each = as_ragged(attributes["s"], np.arange(len(attributes) + 1))
        return TensorTypes.of_scalars(STRING, len(attributes)).holding(one_each).take(rows)
    lists = attributes.lists(name)
    if name == "strings":
        return TensorTypes.of_vectors(STRING, lists.lengths).holding(lists).take(rows)
    return TensorTypes.of_vectors(FLOAT if name == "floats" else INT64, lists.lengths[rows])


def _names(owners: Strings, attributes: Records, values: _Values) -> Strings:
    names = qualified(as_binary(owners), as_binary(attributes["name"][values.attribute]))
    if values.position is not None:
        names = qualified(names, pl.Series(values.position).cast(pl.String).cast(pl.Binary))
    offsets = offsets_of(names.bin.size().to_numpy())
    data = names.rechunk().to_arrow().cast(pa.large_binary()).buffers()[2]
    return as_strings(np.frombuffer(data or b"", np.uint8, offsets[-1]), offsets, is_text=True)
