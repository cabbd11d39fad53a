"""What a module's heading says of its parameters and outputs: their layouts, and which share a buffer."""

from typing import NamedTuple

import numpy as np

from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import NO_ROW, Array, positions_in_groups, take_or
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import take
from shardwire.columns.records import concatenate
from shardwire.formats.models import OUTPUT, PARAMETER
from shardwire.formats.xla.assignment_containers import HOST
from shardwire.formats.xla.leaves import Leaves
from shardwire.formats.xla.modules import Modules
from shardwire.formats.xla.shapes import at_indices, bits_of, dims_of, leaves_of, padded_elements
from shardwire.sharding.sizes import in_bytes


class Layouts(NamedTuple):
    """By leaf."""

    bits: Array
    is_on_host: Array
    has_tiles: Array
    padded_bytes: Array  # on one device


def read_layouts(modules: Modules, leaves: Leaves) -> Layouts:
    """The instructions lack memory spaces and packing until late in compilation, but the entry's layout has them."""
    signature = modules.records["host_program_shape"]
    declared, keys = [], []
    for role, name in ((PARAMETER, "parameters"), (OUTPUT, "result")):
        shapes = signature.lists(name)
        arrays = leaves_of(shapes.values)
        module = shapes.parents[arrays.parents]
        declared.append(arrays.values)
        keys.append((module, np.full(len(module), role), positions_in_groups(module), arrays.values["element_type"]))
    own_keys = *leaves.keys, leaves.arrays["element_type"]
    row = rows_matching(own_keys, list(map(np.concatenate, zip(*keys, strict=True))))
    own = np.arange(len(row))
    arrays = take(concatenate([leaves.arrays, *declared]), np.where(row == NO_ROW, own, len(own) + row))

    layouts, own_layouts = arrays["layout"], leaves.arrays["layout"]
    bits = np.where(layouts["element_size_in_bits"] > 0, bits_of(arrays), bits_of(leaves.arrays))
    return Layouts(
        bits=bits,
        is_on_host=(layouts["memory_space"] == HOST) | ((row == NO_ROW) & (own_layouts["memory_space"] == HOST)),
        has_tiles=layouts.present("tiles"),
        padded_bytes=in_bytes(padded_elements(dims_of(leaves.arrays).dims, layouts), bits),
    )


class Donations(NamedTuple):
    """By leaf."""

    reuses: Array  # for an output: the leaf of the parameter whose buffer it takes, or `NO_ROW`
    is_donated: Array


def read_donations(modules: Modules, leaves: Leaves) -> Donations:
    def leaves_at(role: int, instruction: Array, indices: Ragged[Array]) -> Array:
        leaf = at_indices(modules.shapes, instruction, indices).leaf
        return rows_matching(
            (np.full(len(leaf), role), instruction, leaf), (leaves.role, leaves.instruction, leaves.leaf)
        )

    def parameters_in(entries: Ragged[Records]) -> Array:
        instruction = modules.parameter_rows(entries.parents, entries.values["parameter_number"])
        return leaves_at(PARAMETER, instruction, entries.values.lists("parameter_shape_index"))

    aliases, donors = (modules.records[name].lists("entries") for name in ("input_output_alias", "buffer_donor"))
    root = take_or(modules.roots, rows_matching([aliases.parents], [modules.module_of(modules.roots)]), NO_ROW)
    output, parameter = leaves_at(OUTPUT, root, aliases.values.lists("output_shape_index")), parameters_in(aliases)
    reuses = np.full(len(leaves.leaf), NO_ROW)
    reuses[output[output != NO_ROW]] = parameter[output != NO_ROW]
    return Donations(reuses, np.isin(np.arange(len(reuses)), np.append(parameter, parameters_in(donors))))
