"""Reads ONNX models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, ranges
from shardwire.columns.distinct import distinct_rows, distinct_values, pair_keys
from shardwire.columns.records import concatenate
from shardwire.placement.from_onnx import layouts_of_specs
from shardwire.placement.geometry import Geometry
from shardwire.placement.layouts import INVALID
from shardwire.placement.onnx_devices import DeviceLists
from shardwire.placement.rules import MAX_DEVICES
from shardwire.placement.sizes import UNKNOWN, Shapes, as_series
from shardwire.sources.dtypes import ONNX_TYPES
from shardwire.sources.loading import Group
from shardwire.sources.models import ACTIVATION, NO_CONFIGURATION, ROLES, PlacedModels
from shardwire.sources.names import as_text, labels, path_text, text_column
from shardwire.sources.onnx_graphs import Graphs

_MAX_IMPLIED = 1 << 24


@dataclass
class OnnxModels(PlacedModels):
    records: Records
    graphs: Graphs
    symbols: Mapping[str, int]
    entry_conf: Array  # by NodeDeviceConfigurationProto
    spec_geometry: Geometry  # by spec, as it would be if its configuration and tensor exist
    is_on_node: Array  # by spec

    @property
    def spec_conf(self) -> Array:
        conf: Array = self.entry_conf[self.graphs.spec_entry]
        return conf

    @property
    def is_usable(self) -> Array:
        """By spec: it is valid, and its devices are known."""
        is_held = self.spec_geometry.layouts.holder_count[self.spec_geometry.layout] > 0
        usable: Array = is_held & self.is_on_node & (self.spec_conf != NO_CONFIGURATION)
        return usable


def read_onnx(group: Group, symbols: Mapping[str, int]) -> OnnxModels:
    models = group.batch._records
    graphs = Graphs(models, symbols)
    configurations, entry_conf = _configurations(models, graphs)
    if (is_vast := _implied_rows(graphs, configurations, len(models)) > _MAX_IMPLIED).any():
        detail = f"its configurations and groups multiply out to more than {_MAX_IMPLIED:,} rows, which is the limit"
        return read_onnx(group.keeping(~is_vast, detail), symbols)
    conf = entry_conf[graphs.spec_entry]
    device_counts = np.append(configurations["partitions"].fill_null(UNKNOWN).to_numpy(), UNKNOWN)[conf]
    geometry = _spec_geometry(graphs, device_counts, symbols)
    is_on_node = _is_on_node(graphs)
    tensors, placed = _tensors(graphs, configurations, conf, geometry, is_on_node & (conf != NO_CONFIGURATION))
    declared = models.lists("configuration")
    most = Ragged._trusted(declared.values["num_devices"], declared.offsets).max().filled(0)
    summary = pl.DataFrame(
        {
            "module": pl.Series([path_text(file.relative_path) for file in group.files], dtype=pl.String),
            "phase": pl.repeat("global", len(models), eager=True),
            "num_devices": as_series(np.where(most > 0, most, UNKNOWN)),
        }
    )
    return OnnxModels(
        group.files, summary, configurations, tensors, placed, models, graphs, symbols, entry_conf, geometry, is_on_node
    )


def _implied_rows(graphs: Graphs, configurations: pl.DataFrame, count: int) -> Array:
    """By file, the rows that it does not spell out: devices, further configurations, and groups listed again."""
    file, devices = configurations["file_id"].to_numpy(), configurations["partitions"].fill_null(0).to_numpy()
    items = np.bincount(graphs.node_file, minlength=count) + np.bincount(graphs.key_file, minlength=count)
    rows: Array = np.bincount(file, devices, count) + (np.bincount(file, minlength=count) - 1) * items
    specs = graphs.specs.values
    groups = specs.lists("index_to_device_group_map")
    most = int(groups.values.lists("value").lengths.max(initial=0)) * len(specs.lists("device").values)
    if most + rows.max(initial=0) > _MAX_IMPLIED:  # Only then is it worth looking up each entry's group.
        lists = DeviceLists.of(specs)
        extra = lists.counts - lists.entries.lengths - np.diff(lists.members.offsets[lists.keys.offsets])
        rows += np.bincount(graphs.node_file[graphs.spec_node], extra.clip(0) * (lists.counts <= MAX_DEVICES), count)
    return rows


def _configurations(models: Records, graphs: Graphs) -> tuple[pl.DataFrame, Array]:
    """The table, in which a model without any has one with no name; and the row that each node's entry names."""
    declared = models.lists("configuration")
    names = concatenate([declared.values["name"], graphs.entries.values["configuration_id"]])
    firsts, sets = distinct_rows(names, np.append(declared.parents, graphs.node_file[graphs.entry_node]))
    rows, bare = firsts[firsts < len(declared.values)], np.flatnonzero(declared.lengths == 0)
    file = np.append(declared.parents[rows], bare)
    counts = np.append(declared.values["num_devices"][rows], np.zeros(len(bare), np.int64))
    table = pl.DataFrame(
        {
            "file_id": file,
            "configuration": text_column(declared.values, "name").gather(rows).extend_constant(None, len(bare)),
            "partitions": as_series(np.where((counts > 0) & (counts <= MAX_DEVICES), counts, UNKNOWN)),
        }
    )
    order = np.argsort(file, kind="stable")
    conf = np.full(len(firsts), NO_CONFIGURATION)
    conf[: len(rows)] = np.argsort(order)[: len(rows)]
    return table[order], conf[sets[len(declared.values) :]]


def _spec_geometry(graphs: Graphs, device_counts: Array, symbols: Mapping[str, int]) -> Geometry:
    """The last two layouts are for tensors without a spec, and for specs that apply to nothing."""
    specs, keys = graphs.specs.values.without("tensor_name"), graphs.spec_key
    firsts, layout = distinct_rows(encode_records(specs), pair_keys(graphs.shape_sets(keys), device_counts))
    distinct = concatenate([specs._take(firsts), Records(specs.selection, 2, {})])
    shapes = Shapes.joined([graphs.shapes(keys[firsts]), Shapes.unknown(2)])
    layouts, shapes = layouts_of_specs(distinct, shapes, np.append(device_counts[firsts], [UNKNOWN] * 2), symbols)
    layouts.kind[-1] = INVALID
    return Geometry(layouts, layout, shapes.take(layout), ONNX_TYPES.bits(graphs.elem_type[keys]))


def _is_among(wanted: Array, known: Array) -> Array:
    """`np.isin` for numbers from 0 up, without its hashing."""
    ordered = np.sort(np.append(known, -1))
    is_found: Array = ordered[np.searchsorted(ordered, wanted, "right") - 1] == wanted
    return is_found


def _is_on_node(graphs: Graphs) -> Array:
    is_annotated = graphs.entries.lengths > 0
    ends = [(lists.parents, lists.values) for lists in (graphs.inputs, graphs.outputs)]
    pairs = np.concatenate([(node * graphs.key_count + key)[is_annotated[node]] for node, key in ends])
    is_found = _is_among(graphs.spec_node * graphs.key_count + graphs.spec_key, pairs)
    is_found &= graphs.specs.values["tensor_name"].lengths > 0
    return is_found


def _tensors(
    graphs: Graphs, configurations: pl.DataFrame, conf: Array, geometry: Geometry, applies: Array
) -> tuple[pl.DataFrame, Geometry]:
    """A row for each distinct placement, and for each weight, parameter and output that has none."""
    layouts = geometry.layouts
    layout = np.where(applies, geometry.layout, len(layouts) - 1)
    # Entries that name no configuration stay apart by what they do name.
    named = distinct_rows(graphs.entries.values["configuration_id"])[1][graphs.spec_entry]
    specs = distinct_values(graphs.spec_key, named, layouts.fingerprints(layout))[0]

    conf_counts = np.bincount(configurations["file_id"].to_numpy())
    listed = np.flatnonzero(graphs.role != ACTIVATION)
    counts = conf_counts[graphs.key_file[listed]]
    bare_key = np.repeat(listed, counts)
    bare_conf = ranges(offsets_of(conf_counts)[graphs.key_file[listed]], counts, offsets_of(counts))
    is_listed = (graphs.role[graphs.spec_key[specs]] != ACTIVATION) & (conf[specs] != NO_CONFIGURATION)
    placed = (graphs.spec_key[specs] * len(configurations) + conf[specs])[is_listed]
    is_bare = ~_is_among(bare_key * len(configurations) + bare_conf, placed)
    bare_key, bare_conf = bare_key[is_bare], bare_conf[is_bare]

    key, confs = np.append(graphs.spec_key[specs], bare_key), np.append(conf[specs], bare_conf)
    order = np.lexsort((key, graphs.role[key], np.where(confs < 0, len(configurations), confs), graphs.key_file[key]))
    key, confs = key[order], confs[order]
    ids = text_column(graphs.entries.values, "configuration_id").gather(graphs.spec_entry[specs])
    table = pl.DataFrame(
        {
            "file_id": graphs.key_file[key],
            "conf": confs,
            "configuration": pl.concat([ids, configurations["configuration"].gather(bare_conf)]).gather(order),
            "key": key,
            "node": graphs.node_names.gather(graphs.spec_node[specs])
            .extend_constant(None, len(bare_key))
            .gather(order),
            "tensor": as_text(graphs.names(key)),
            "role": labels(ROLES, graphs.role[key]),
            "index": as_series(graphs.index[key]),
            "leaf": np.zeros(len(key), np.int64),
            "dtype": ONNX_TYPES.name(graphs.elem_type[key]),
        }
    )
    shapes = Shapes.joined([geometry.shapes.take(specs), graphs.shapes(bare_key)]).take(order)
    layout = np.append(layout[specs], np.full(len(bare_key), len(layouts) - 2))[order]
    return table, Geometry(layouts, layout, shapes, ONNX_TYPES.bits(graphs.elem_type[key]))
