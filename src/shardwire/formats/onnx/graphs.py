"""All nodes of some ONNX models in one table, with their names resolved.

A value is a name in the scope that defines it. Values are numbered in order of first mention.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import (
    NO_ROW,
    Array,
    first_rows,
    offsets_of,
    positions_in_groups,
    positions_in_lists,
    take_or,
)
from shardwire.columns.distinct import distinct_rows, distinct_values
from shardwire.columns.inner import as_ragged, owners_of, sum_by_list, take
from shardwire.columns.records import concatenate
from shardwire.formats.models import ACTIVATION, OUTPUT, PARAMETER
from shardwire.formats.onnx.scopes import NO_SCOPE, NO_TYPE, Declarations, declarations_in, levels_of
from shardwire.frames import UNKNOWN, as_binary, text_column
from shardwire.sharding.sizes import Shapes


def node_names(nodes: Records, positions: Array) -> pl.Series:
    """A node without a name is called by its operator and its position in its graph."""
    names = text_column(nodes, "name")
    is_unnamed = names == ""
    if not is_unnamed.any():
        return names
    made_up = text_column(nodes, "op_type") + "#" + pl.Series(positions, dtype=pl.Int64).cast(pl.String)
    return made_up.zip_with(is_unnamed, names)


class _Mentions(NamedTuple):
    name: Strings
    scope: Array
    defines: Array

    @classmethod
    def in_lists(cls, names: Ragged[Strings], scope: Array, defines: bool) -> "_Mentions":
        return cls(names.values, scope[names.parents], np.full(len(names.values), defines))


class Graphs:
    def __init__(self, models: Records, symbols: Mapping[str, int]) -> None:
        self._levels = levels_of(models)
        scope_file = np.concatenate([level.file for level in self._levels])
        scope_parent = np.concatenate([level.parent for level in self._levels])
        self.outermost_scope = _outermost(scope_parent)

        # By node, by a node's entry for a configuration, and by spec.
        node_lists = [level.bodies.lists("node") for level in self._levels]
        self.nodes: Records = concatenate([lists.values.without("attribute") for lists in node_lists])
        self._node_offsets = offsets_of(np.concatenate([lists.lengths for lists in node_lists]))
        node_scope = owners_of(self._node_offsets)
        self.node_scope = node_scope
        self.node_file = scope_file[node_scope]
        self.entries = self.nodes.lists("device_configurations")
        self.entry_node = self.entries.parents
        self.specs = self.entries.values.lists("sharding_spec")
        self.spec_entry = self.specs.parents
        self.spec_node = self.entry_node[self.spec_entry]

        # By mention of a name.
        declared = declarations_in(self._levels, symbols)
        inputs, outputs = self.nodes.lists("input"), self.nodes.lists("output")
        functions = models.lists("functions").values
        formal_inputs, formal_outputs = functions.lists("input"), functions.lists("output")
        function_scope = self.function_scope = len(models) + np.arange(len(functions))
        parts = {
            "declared": _Mentions(declared.name, declared.scope, declared.defines),
            "outputs": _Mentions.in_lists(outputs, node_scope, defines=True),
            "inputs": _Mentions.in_lists(inputs, node_scope, defines=False),
            "specs": _Mentions(
                self.specs.values["tensor_name"], node_scope[self.spec_node], np.zeros(len(self.spec_node), bool)
            ),
            "formal_inputs": _Mentions.in_lists(formal_inputs, function_scope, defines=False),
            "formal_outputs": _Mentions.in_lists(formal_outputs, function_scope, defines=False),
        }
        mentions = _Mentions(*map(concatenate, zip(*parts.values(), strict=True)))
        self._first_mention, value_of_mention = _resolve(mentions, scope_parent, self.outermost_scope)
        self._mentioned_names = mentions.name
        part_ends = np.cumsum([len(part.name) for part in parts.values()])
        values = dict(zip(parts, np.split(value_of_mention, part_ends[:-1]), strict=True))
        self.spec_value = values["specs"]
        self.inputs = as_ragged(values["inputs"], inputs.offsets)
        self.outputs = as_ragged(values["outputs"], outputs.offsets)
        self.formal_inputs = as_ragged(values["formal_inputs"], formal_inputs.offsets)
        self.formal_outputs = as_ragged(values["formal_outputs"], formal_outputs.offsets)

        # By value.
        self.value_count = len(self._first_mention)
        self.value_scope = mentions.scope[self._first_mention]
        self.value_file = scope_file[self.value_scope]
        self.role = np.full(self.value_count, ACTIVATION)
        np.minimum.at(self.role, values["declared"], declared.role)  # An input with an initializer is a weight.
        self.index = self._indices(declared, values["declared"])
        typed = first_rows(values["declared"], self.value_count, among=declared.elem_type != NO_TYPE)
        self.elem_type = take_or(declared.elem_type, typed, NO_TYPE)
        self.bits = take_or(declared.bits, typed, UNKNOWN)
        self._shapes = Shapes.joined([declared.shapes, Shapes.unknown(1)])
        shaped = first_rows(values["declared"], self.value_count, among=declared.shapes.has_rank)
        self._shape_row = np.where(shaped == NO_ROW, len(declared.name), shaped)

    def _indices(self, declared: Declarations, value: Array) -> Array:
        """The number of each parameter and output. Weights take no parameter's number, but any output takes one."""
        index = np.full(self.value_count, UNKNOWN)
        for role in (PARAMETER, OUTPUT):
            has_role = self.role[value] == role
            rows = np.flatnonzero((declared.role == role) & (has_role | (role == OUTPUT)))
            position = positions_in_groups(declared.scope[rows])
            is_own = has_role[rows]
            index[value[rows[is_own]][::-1]] = position[is_own][::-1]  # Of two listings, the first counts.
        return index

    def names(self, values: Array) -> Strings:
        names: Strings = take(self._mentioned_names, self._first_mention[values])
        return names

    def shapes(self, values: Array) -> Shapes:
        return self._shapes.take(self._shape_row[values])

    def shape_classes(self, values: Array) -> Array:
        """Equal numbers for equal shapes."""
        _, class_of_row = distinct_rows(self._shapes.as_bytes())
        classes: Array = class_of_row[self._shape_row[values]]
        return classes

    @cached_property
    def node_names(self) -> pl.Series:
        return node_names(self.nodes, positions_in_lists(self._node_offsets))

    def integer_attribute(self, name: str) -> Array:
        """By node; 0 where it is not set."""
        by_level = []
        for level in self._levels:
            attributes = level.bodies.lists("node").values.lists("attribute")
            chosen = np.where(attributes.values["name"] == name, attributes.values["i"], 0)
            by_level.append(sum_by_list(chosen, attributes.offsets))
        return np.concatenate(by_level)

    def attributes(self) -> pl.DataFrame:
        """Each attribute's `node` and `name`, and the `reference` that it makes to one of its function's, if any."""
        by_level = [level.bodies.lists("node").values.lists("attribute") for level in self._levels]
        named: Records = concatenate([lists.values.only("name", "ref_attr_name") for lists in by_level])
        node = owners_of(offsets_of(np.concatenate([lists.lengths for lists in by_level])))
        name, reference = as_binary(named["name"]), as_binary(named["ref_attr_name"])
        return pl.DataFrame({"node": node, "name": name, "reference": reference})

    def input_symbols(self) -> tuple[Array, Strings]:
        """Each symbolic size in the shapes of the main graphs' inputs, with its file."""
        inputs = self._levels[0].bodies.lists("input")
        dims = inputs.values["type"]["tensor_type"]["shape"].lists("dim")
        rows = np.flatnonzero(dims.values.present("dim_param"))
        return inputs.parents[dims.parents[rows]], take(dims.values["dim_param"], rows)


def _outermost(parent: Array) -> Array:
    """By scope: the main graph or the function that it lies in."""
    root = np.arange(len(parent))
    while (is_nested := parent[root] != NO_SCOPE).any():
        root = np.where(is_nested, parent[root], root)
    return root


def _resolve(mentions: _Mentions, parent: Array, root: Array) -> tuple[Array, Array]:
    """The first mention of each value, and each mention's value. `parent` and `root` go by scope."""
    firsts, name = distinct_rows(mentions.name, salts=root[mentions.scope])
    if (parent == NO_SCOPE).all():
        return firsts, name

    # A mention moves outwards until it reaches a scope that defines its name.
    name_count, scope = len(firsts), mentions.scope.copy()
    defined = np.unique((scope * name_count + name)[mentions.defines])
    moving = np.flatnonzero(parent[scope] != NO_SCOPE)
    while len(moving):
        has_arrived = np.isin(scope[moving] * name_count + name[moving], defined)
        moving = moving[~has_arrived & (parent[scope[moving]] != NO_SCOPE)]
        scope[moving] = parent[scope[moving]]
    return distinct_values(scope, name)
