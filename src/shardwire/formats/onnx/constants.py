"""The weights that ONNX keeps in attributes, and not among a graph's initializers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.inner import as_payloads
from shardwire.sharding.sizes import Shapes

STANDARD_DOMAINS = ["", "ai.onnx"]
_FLOAT, _INT64, _STRING = 1, 7, 8  # element types


class Weights(NamedTuple):
    body: Array  # the graph or function that has it
    name: Strings
    elem_type: Array
    shapes: Shapes


class _Values(NamedTuple):
    attribute: Array
    elem_type: Array
    shapes: Shapes


def dense_type(tensors: Records) -> tuple[Array, Shapes]:
    dims = tensors.lists("dims")
    return tensors["data_type"], Shapes.of(dims.values, dims.offsets)


def sparse_type(tensors: Records) -> tuple[Array, Shapes]:
    dims = tensors.lists("dims")
    return tensors["values"]["data_type"], Shapes.of(dims.values, dims.offsets)


def attribute_weights(bodies: Records) -> Iterator[Weights]:
    """A `Constant` node's weight has the name of its output. Any other is called `output:attribute`."""
    node_lists = bodies.lists("node")
    nodes = node_lists.values
    attribute_lists = nodes.lists("attribute")
    attributes, node_of = attribute_lists.values, attribute_lists.parents
    if len(attributes):
        is_standard = nodes["domain"].isin(STANDARD_DOMAINS)
        is_constant = is_standard & (nodes["op_type"] == "Constant")
        is_fill_value = is_standard & (nodes["op_type"] == "ConstantOfShape")
        outputs = nodes.lists("output")
        for attribute, elem_type, shapes in [*_tensors(attributes), *_plain_values(attributes, is_constant[node_of])]:
            node = node_of[attribute]
            has_name = (outputs.lengths[node] > 0) & ~is_fill_value[node]
            for is_own in (True, False):
                rows = np.flatnonzero(has_name & (is_constant[node] == is_own))
                if len(rows):
                    name = outputs.values[outputs.offsets[node[rows]]]
                    name = name if is_own else _qualified(name, attributes["name"][attribute[rows]])
                    yield Weights(node_lists.parents[node[rows]], name, elem_type[rows], shapes.take(rows))
    if "attribute_proto" in bodies.columns:  # a function's defaults
        defaults = bodies.lists("attribute_proto")
        for attribute, elem_type, shapes in _tensors(defaults.values):
            function = defaults.parents[attribute]
            name = _qualified(bodies["name"][function], defaults.values["name"][attribute])
            yield Weights(function, name, elem_type, shapes)


def _tensors(attributes: Records) -> Iterator[_Values]:
    for name, type_of in (("t", dense_type), ("sparse_tensor", sparse_type)):
        if name in attributes.columns:
            tensors: Ragged[Records] = attributes.lists(name)
            yield _Values(tensors.parents, *type_of(tensors.values))


def _plain_values(attributes: Records, is_on_constant: Array) -> Iterator[_Values]:
    """`value_float`, `value_ints` and their like. One that refers to the caller's attribute holds nothing itself."""
    candidates = np.flatnonzero(is_on_constant & (attributes["ref_attr_name"].lengths == 0))
    names = attributes["name"][candidates]
    if (names == "value").all():
        return
    for kind, elem_type in (("float", _FLOAT), ("int", _INT64), ("string", _STRING)):
        scalars = candidates[names == f"value_{kind}"]
        no_dims = Shapes.of(np.zeros(0, np.int64), np.zeros(len(scalars) + 1, np.int64))
        yield _Values(scalars, np.full(len(scalars), elem_type, np.int32), no_dims)

        vectors = candidates[names == f"value_{kind}s"]
        lengths = np.full(len(vectors), -1) if kind == "string" else attributes.lists(f"{kind}s").lengths[vectors]
        one_dim = Shapes.of(lengths, np.arange(len(vectors) + 1))
        yield _Values(vectors, np.full(len(vectors), elem_type, np.int32), one_dim)


def _qualified(owners: Strings, attributes: Strings) -> Strings:
    parts = [pa.array(as_payloads(names.data, names.offsets)) for names in (owners, attributes)]
    joined = pc.binary_join_element_wise(*parts, pa.scalar(b":", pa.large_binary()))
    offsets = offsets_of(owners.lengths + 1 + attributes.lengths)
    return Strings(np.frombuffer(joined.buffers()[2], np.uint8, offsets[-1]), offsets, is_text=True)
