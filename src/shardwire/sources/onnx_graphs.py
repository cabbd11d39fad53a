"""Flattens the graphs, subgraphs and functions of ONNX models, and resolves the names in them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.columns.distinct import distinct_rows, distinct_values
from shardwire.columns.records import concatenate
from shardwire.placement.from_onnx import bound_sizes
from shardwire.placement.sizes import UNKNOWN, Shapes
from shardwire.sources.models import ACTIVATION, OUTPUT, PARAMETER, WEIGHT
from shardwire.sources.names import node_names
from shardwire.sources.onnx_constants import attribute_weights, dense_type, sparse_type

NO_SCOPE = -1


class _Level(NamedTuple):
    """The graphs, or the functions, at one path. Each is a scope, numbered from `first`."""

    bodies: Records
    first: int
    file: Array
    parent: Array


def _levels(models: Records) -> list[_Level]:
    files = np.arange(len(models))
    levels: list[_Level] = []

    def add(bodies: Records, file: Array, parent: Array) -> None:
        if len(bodies) or not levels:
            levels.append(_Level(bodies, sum(len(level.file) for level in levels), file, parent))

    def add_subgraphs(attributes: Ragged[Records], scope: Array, file: Array) -> None:
        for name in ("g", "graphs"):
            if name in attributes.values.columns:
                graphs = attributes.values.lists(name)
                holder = attributes.parents[graphs.parents]
                add(graphs.values, file[holder], scope[holder])

    add(models["graph"], files, np.full(len(models), NO_SCOPE))  # so a file's main scope has the file's number
    functions, training = models.lists("functions"), models.lists("training_info")
    add(functions.values, functions.parents, np.full(len(functions.values), NO_SCOPE))
    for graphs in map(training.values.lists, ("initialization", "algorithm")):
        add(graphs.values, training.parents[graphs.parents], training.parents[graphs.parents])
    for bodies, first, file, _ in levels:  # grows as it goes
        nodes = bodies.lists("node")
        add_subgraphs(nodes.values.lists("attribute"), first + nodes.parents, file[nodes.parents])
        if "attribute_proto" in bodies.columns:
            add_subgraphs(bodies.lists("attribute_proto"), first + np.arange(len(bodies)), file)
    return levels


class _Declared(NamedTuple):
    """Names that a scope lists, with what it says of them."""

    scope: Array
    name: Strings
    role: Array
    defines: Array
    elem_type: Array
    shapes: Shapes


def _declarations(level: _Level, symbols: Mapping[str, int]) -> Iterator[_Declared]:
    """In order of trust."""
    is_function = "initializer" not in level.bodies.selection.fields
    roles = {"initializer": WEIGHT, "sparse_initializer": WEIGHT, "input": PARAMETER, "output": OUTPUT}
    for name in ("initializer", "sparse_initializer", "input", "node", "output", "value_info"):
        if name == "node":
            for body, names, elem_type, shapes in attribute_weights(level.bodies):
                role, defines = np.full(len(body), WEIGHT), np.ones(len(body), bool)
                yield _Declared(level.first + body, names, role, defines, elem_type, shapes)
            continue
        if name not in level.bodies.columns and (name != "input" or level.first):
            continue
        lists = level.bodies.lists(name)
        items, count = lists.values, len(lists.values)
        if roles.get(name) == WEIGHT:
            is_dense = name == "initializer"
            contents = (
                (items if is_dense else items["values"])["name"],
                *(dense_type if is_dense else sparse_type)(items),
            )
        elif is_function and name != "value_info":
            contents = items, np.zeros(count, np.int32), Shapes.unknown(count)
        else:
            contents = items["name"], *_types(items["type"], symbols)
        is_listed = level.first == 0 or roles.get(name) == WEIGHT
        role = np.full(count, roles.get(name, ACTIVATION) if is_listed else ACTIVATION)
        defines = np.full(count, name not in ("output", "value_info"))
        yield _Declared(level.first + lists.parents, contents[0], role, defines, *contents[1:])


def _types(types: Records, symbols: Mapping[str, int]) -> tuple[Array, Shapes]:
    def read(tensors: Records) -> tuple[Array, Shapes]:
        dims = tensors["shape"].lists("dim")
        return tensors["elem_type"], Shapes.of(
            bound_sizes(dims.values, symbols), dims.offsets, tensors.present("shape")
        )

    elem_type, shapes = read(types["tensor_type"])
    if "sparse_tensor_type" not in types.columns:
        return elem_type, shapes
    sparse_elem_type, sparse_shapes = read(types["sparse_tensor_type"])
    rows = np.arange(len(types)) + len(types) * types.present("sparse_tensor_type")
    return np.append(elem_type, sparse_elem_type)[rows], Shapes.joined([shapes, sparse_shapes]).take(rows)


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return Shapes.joined(parts) if isinstance(parts[0], Shapes) else concatenate(parts)


def first_rows(groups: Array, count: int, among: Array | None = None) -> Array:
    """For each group number below `count`, its first row (of those `among`), or -1."""
    rows = np.arange(len(groups)) if among is None else np.flatnonzero(among)
    firsts = np.full(count, len(groups))
    np.minimum.at(firsts, groups[rows], rows)
    return np.where(firsts < len(groups), firsts, -1)


class Graphs:
    """All nodes of some models in one table. A `key` numbers a tensor: a name, in the scope that defines it."""

    def __init__(self, models: Records, symbols: Mapping[str, int]) -> None:
        self._levels = levels = _levels(models)
        self._scope_parent = np.concatenate([level.parent for level in levels])
        scope_file = np.concatenate([level.file for level in levels])
        node_lists = [level.bodies.lists("node") for level in levels]
        self.nodes: Records = _joined([lists.values.without("attribute") for lists in node_lists])
        self._node_offsets = offsets_of(np.concatenate([lists.lengths for lists in node_lists]))
        node_scope = np.repeat(np.arange(len(scope_file)), np.diff(self._node_offsets))
        self.node_file = scope_file[node_scope]

        self.entries = self.nodes.lists("device_configurations")
        self.specs = self.entries.values.lists("sharding_spec")
        self.entry_node, self.spec_entry = self.entries.parents, self.specs.parents
        self.spec_node = self.entry_node[self.spec_entry]

        parts = [part for level in levels for part in _declarations(level, symbols)]
        declared = _Declared(*(_joined(list(column)) for column in zip(*parts, strict=True)))
        inputs, outputs = self.nodes.lists("input"), self.nodes.lists("output")
        names = [declared.name, outputs.values, inputs.values, self.specs.values["tensor_name"]]
        scopes = [declared.scope, node_scope[outputs.parents], node_scope[inputs.parents], node_scope[self.spec_node]]
        formal = [models.lists("functions").values.lists(name) for name in ("input", "output")]
        names += [lists.values for lists in formal]
        scopes += [len(models) + lists.parents for lists in formal]  # The functions' scopes follow the main graphs'.
        all_names, all_scopes = concatenate(names), np.concatenate(scopes)
        firsts, keys = self._resolve(all_names, all_scopes, np.append(declared.defines, np.ones(len(names[1]), bool)))
        ends = pairwise(accumulate(map(len, names), initial=0))
        declared_key, output_key, input_key, self.spec_key, *formal_keys = (keys[first:stop] for first, stop in ends)
        self.formal_inputs = Ragged._trusted(formal_keys[0], formal[0].offsets)
        self.formal_outputs = Ragged._trusted(formal_keys[1], formal[1].offsets)
        self.inputs, self.outputs = (
            Ragged._trusted(input_key, inputs.offsets),
            Ragged._trusted(output_key, outputs.offsets),
        )

        self.key_count = count = len(firsts)
        self._names, self._first_name = all_names, firsts
        self.key_file = scope_file[all_scopes[firsts]]
        self.role = np.full(count, ACTIVATION)
        np.minimum.at(self.role, declared_key, declared.role)
        self.index = np.full(count, UNKNOWN)
        for role in (PARAMETER, OUTPUT):
            rows = np.flatnonzero((declared.role == role) & ((role == OUTPUT) | (self.role[declared_key] == role)))
            places = positions_in_lists(offsets_of(np.bincount(declared.scope[rows])))
            is_own = self.role[declared_key[rows]] == role
            self.index[declared_key[rows[is_own]][::-1]] = places[is_own][::-1]
        self.elem_type = np.append(declared.elem_type, 0)[first_rows(declared_key, count, declared.elem_type != 0)]
        self._shapes = Shapes.joined([declared.shapes, Shapes.unknown(1)])
        self.shape_row = first_rows(declared_key, count, declared.shapes.has_rank) % len(self._shapes.has_rank)

    def _resolve(self, names: Strings, scope: Array, defines: Array) -> tuple[Array, Array]:
        """The first mention of each tensor, and each mention's key. `defines` covers the first mentions."""
        parent = self._scope_parent
        root = np.arange(len(parent))
        while (is_nested := parent[root] != NO_SCOPE).any():
            root = np.where(is_nested, parent[root], root)
        firsts, name = distinct_rows(names, root[scope])
        if (parent == NO_SCOPE).all():
            return firsts, name
        pairs = scope * len(firsts) + name
        defined = np.unique(pairs[: len(defines)][defines])
        rows = np.flatnonzero(parent[scope] != NO_SCOPE)
        while len(rows):
            rows = rows[~np.isin(pairs[rows], defined) & (parent[pairs[rows] // len(firsts)] != NO_SCOPE)]
            pairs[rows] = parent[pairs[rows] // len(firsts)] * len(firsts) + name[rows]
        return distinct_values(pairs)

    def names(self, keys: Array) -> Strings:
        names: Strings = self._names._take(self._first_name[keys])
        return names

    def shapes(self, keys: Array) -> Shapes:
        return self._shapes.take(self.shape_row[keys])

    def shape_sets(self, keys: Array) -> Array:
        """Equal numbers for equal shapes."""
        sets: Array = distinct_rows(self._shapes.as_bytes())[1][self.shape_row[keys]]
        return sets

    @cached_property
    def node_names(self) -> pl.Series:
        return node_names(self.nodes, positions_in_lists(self._node_offsets))

    def integer_attribute(self, name: str) -> Array:
        """By node; 0 where it is not set."""
        values = []
        for level in self._levels:
            attributes = level.bodies.lists("node").values.lists("attribute")
            chosen = np.where(attributes.values["name"] == name, attributes.values["i"], 0)
            values.append(Ragged._trusted(chosen, attributes.offsets).sum())
        return np.concatenate(values)

    def input_symbols(self) -> tuple[Array, Strings]:
        """Each symbolic size in the shapes of the main graphs' inputs, with its file."""
        inputs = self._levels[0].bodies.lists("input")
        dims = inputs.values["type"]["tensor_type"]["shape"].lists("dim")
        rows = np.flatnonzero(dims.values.present("dim_param"))
        return inputs.parents[dims.parents[rows]], dims.values["dim_param"]._take(rows)
