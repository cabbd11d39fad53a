"""The graphs, subgraphs and functions of ONNX models, and the names that each of them declares."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array
from shardwire.columns.records import concatenate
from shardwire.formats.models import ACTIVATION, OUTPUT, PARAMETER, WEIGHT
from shardwire.formats.onnx.axes import bound_sizes
from shardwire.formats.onnx.constants import attribute_weights
from shardwire.formats.onnx.tensor_types import TensorTypes, dense_types, sparse_types
from shardwire.sharding.sizes import Shapes

NO_SCOPE = -1
NO_TYPE = 0


class Level(NamedTuple):
    """The graphs, or the functions, at one path in the models. Each of these bodies is a scope."""

    bodies: Records
    scope: Array
    file: Array
    parent: Array  # the scope around it, whose names it sees


def levels_of(models: Records) -> list[Level]:
    """The main graphs come first, so that each has its file's number as its scope. The functions follow them."""
    levels: list[Level] = []

    def add(bodies: Records, file: Array, parent: Array) -> None:
        if len(bodies) or not levels:
            first_scope = sum(len(level.scope) for level in levels)
            levels.append(Level(bodies, first_scope + np.arange(len(bodies)), file, parent))

    def add_subgraphs(attributes: Ragged[Records], scope: Array, file: Array) -> None:
        for name in ("g", "graphs"):
            if name in attributes.values.columns:
                graphs = attributes.values.lists(name)
                owner = attributes.parents[graphs.parents]
                add(graphs.values, file[owner], scope[owner])

    add(models["graph"], np.arange(len(models)), np.full(len(models), NO_SCOPE))
    functions = models.lists("functions")
    add(functions.values, functions.parents, np.full(len(functions.values), NO_SCOPE))
    training = models.lists("training_info")
    for name in ("initialization", "algorithm"):
        graphs = training.values.lists(name)
        file = training.parents[graphs.parents]
        add(graphs.values, file, parent=file)
    for level in levels:  # grows as it goes
        nodes = level.bodies.lists("node")
        add_subgraphs(nodes.values.lists("attribute"), level.scope[nodes.parents], level.file[nodes.parents])
        if "attribute_proto" in level.bodies.columns:
            add_subgraphs(level.bodies.lists("attribute_proto"), level.scope, level.file)
    return levels


class Declarations(NamedTuple):
    """Names that scopes list, with what they say of them."""

    scope: Array
    name: Strings
    role: Array
    defines: Array  # It makes a new value, and does not just describe one.
    elem_type: Array
    bits: Array
    shapes: Shapes

    @classmethod
    def of(cls, scope: Array, name: Strings, role: int, defines: bool, types: TensorTypes) -> "Declarations":
        return cls(scope, name, np.full(len(scope), role), np.full(len(scope), defines), *types)


def declarations_in(levels: list[Level], symbols: Mapping[str, int]) -> Declarations:
    """Within each level, in order of trust."""
    parts = [part for level in levels for part in _declarations(level, symbols, is_main=level is levels[0])]
    *columns, shapes = zip(*parts, strict=True)
    scope, name, role, defines, elem_type, bits = map(concatenate, columns)
    return Declarations(scope, name, role, defines, elem_type, bits, Shapes.joined(shapes))


def _declarations(level: Level, symbols: Mapping[str, int], is_main: bool) -> Iterator[Declarations]:
    bodies = level.bodies
    if "initializer" in bodies.columns:
        dense = bodies.lists("initializer")
        yield Declarations.of(level.scope[dense.parents], dense.values["name"], WEIGHT, True, dense_types(dense.values))
    if "sparse_initializer" in bodies.columns:
        sparse = bodies.lists("sparse_initializer")
        names = sparse.values["values"]["name"]
        yield Declarations.of(level.scope[sparse.parents], names, WEIGHT, True, sparse_types(sparse.values))
    if "input" in bodies.columns or is_main:  # so that there is at least one part
        yield _listed(level, "input", PARAMETER if is_main else ACTIVATION, symbols)
    for body, names, types in attribute_weights(bodies):
        yield Declarations.of(level.scope[body], names, WEIGHT, True, types)
    if "output" in bodies.columns:
        yield _listed(level, "output", OUTPUT if is_main else ACTIVATION, symbols)
    if "value_info" in bodies.columns:
        yield _listed(level, "value_info", ACTIVATION, symbols)


def _listed(level: Level, field: str, role: int, symbols: Mapping[str, int]) -> Declarations:
    lists = level.bodies.lists(field)
    if isinstance(lists.values, Strings):  # A function's inputs and outputs are bare names.
        names = lists.values
        types = TensorTypes.of(np.full(len(names), NO_TYPE, np.int32), Shapes.unknown(len(names)))
    else:
        names = lists.values["name"]
        types = TensorTypes.of(*_types(lists.values["type"], symbols))
    return Declarations.of(level.scope[lists.parents], names, role, field == "input", types)


def _types(types: Records, symbols: Mapping[str, int]) -> tuple[Array, Shapes]:
    elem_type, shapes = _tensor_types(types["tensor_type"], symbols)
    if "sparse_tensor_type" not in types.columns:
        return elem_type, shapes
    sparse_elem_type, sparse_shapes = _tensor_types(types["sparse_tensor_type"], symbols)
    is_sparse = types.present("sparse_tensor_type")
    return np.where(is_sparse, sparse_elem_type, elem_type), shapes.replaced_where(is_sparse, sparse_shapes)


def _tensor_types(tensors: Records, symbols: Mapping[str, int]) -> tuple[Array, Shapes]:
    dims = tensors["shape"].lists("dim")
    sizes = bound_sizes(dims.values, symbols)
    return tensors["elem_type"], Shapes.of(sizes, dims.offsets, has_rank=tensors.present("shape"))
