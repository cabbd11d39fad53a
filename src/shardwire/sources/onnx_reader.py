"""Reads ONNX models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from shardwire.codec.encoding import encode_records
from shardwire.columns import Ragged, Records
from shardwire.columns.arrays import Array, offsets_of, ranges
from shardwire.columns.distinct import distinct_rows, distinct_values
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
from shardwire.sources.onnx_calls import MAX_CALL_DEPTH, Calls, follow_calls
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
    calls: Calls
    passed_specs: pl.DataFrame  # `spec` within a function, and the `key` of a caller's tensor that it places
    passed_layout: Array  # by row of `passed_specs`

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
    calls = follow_calls(graphs, models.lists("functions"))
    if (is_vast := calls.is_vast | (_passed_spec_counts(graphs, calls, len(models)) > _MAX_IMPLIED)).any():
        detail = f"its calls nest deeper than {MAX_CALL_DEPTH} or multiply out to more than {_MAX_IMPLIED:,} rows"
        return read_onnx(group.keeping(~is_vast, f"{detail}, which are the limits"), symbols)
    conf = entry_conf[graphs.spec_entry]
    device_counts = np.append(configurations["partitions"].fill_null(UNKNOWN).to_numpy(), UNKNOWN)[conf]
    is_on_node = _is_on_node(graphs)

    # A spec places the tensor that it names and, within a function, each caller's tensor that takes that name.
    own_count = len(graphs.spec_key)
    passed_specs = _passed_specs(graphs, calls, is_on_node)
    spec = np.append(np.arange(own_count), passed_specs["spec"].to_numpy())
    key = np.append(graphs.spec_key, passed_specs["key"].to_numpy())
    geometry = _spec_geometry(graphs, spec, key, device_counts[spec], symbols)
    applies = is_on_node & (conf != NO_CONFIGURATION)
    tensors, placed = _tensors(graphs, configurations, spec, key, conf[spec], geometry, applies[spec])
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
        files=group.files,
        summary=summary,
        configurations=configurations,
        tensors=tensors,
        geometry=placed,
        records=models,
        graphs=graphs,
        symbols=symbols,
        entry_conf=entry_conf,
        spec_geometry=geometry.take(np.arange(own_count)) if len(passed_specs) else geometry,
        is_on_node=is_on_node,
        calls=calls,
        passed_specs=passed_specs,
        passed_layout=geometry.layout[own_count:],
    )


def _passed_spec_counts(graphs: Graphs, calls: Calls, file_count: int) -> Array:
    formal = calls.passed["formal"].to_numpy()
    specs = np.bincount(graphs.spec_key, minlength=graphs.key_count)[formal] if len(formal) else formal
    return np.bincount(graphs.key_file[formal], specs, file_count)


def _passed_specs(graphs: Graphs, calls: Calls, is_on_node: Array) -> pl.DataFrame:
    if calls.passed.is_empty():
        return pl.DataFrame(schema={"spec": pl.Int64, "key": pl.Int64})
    specs = pl.DataFrame({"spec": np.arange(len(is_on_node)), "formal": graphs.spec_key}).filter(is_on_node)
    return specs.join(calls.passed, on="formal", maintain_order="left_right").select("spec", "key")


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


def _spec_geometry(
    graphs: Graphs, spec: Array, keys: Array, device_counts: Array, symbols: Mapping[str, int]
) -> Geometry:
    """The last two layouts are for tensors without a spec, and for specs that apply to nothing."""
    specs = graphs.specs.values.without("tensor_name")
    _, contents = distinct_rows(encode_records(specs))
    firsts, layout = distinct_values(contents[spec], graphs.shape_sets(keys), device_counts)
    distinct = concatenate([specs._take(spec[firsts]), Records(specs.selection, 2, {})])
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
    graphs: Graphs,
    configurations: pl.DataFrame,
    spec: Array,
    spec_key: Array,
    conf: Array,
    geometry: Geometry,
    applies: Array,
) -> tuple[pl.DataFrame, Geometry]:
    """A row for each distinct placement, and for each weight, parameter and output that has none."""
    layouts = geometry.layouts
    layout = np.where(applies, geometry.layout, len(layouts) - 1)
    # Entries that name no configuration stay apart by what they do name.
    named = distinct_rows(graphs.entries.values["configuration_id"])[1][graphs.spec_entry[spec]]
    specs = distinct_values(spec_key, named, layouts.fingerprints(layout))[0]

    conf_counts = np.bincount(configurations["file_id"].to_numpy())
    listed = np.flatnonzero(graphs.role != ACTIVATION)
    counts = conf_counts[graphs.key_file[listed]]
    bare_key = np.repeat(listed, counts)
    bare_conf = ranges(offsets_of(conf_counts)[graphs.key_file[listed]], counts, offsets_of(counts))
    is_listed = (graphs.role[spec_key[specs]] != ACTIVATION) & (conf[specs] != NO_CONFIGURATION)
    placed = (spec_key[specs] * len(configurations) + conf[specs])[is_listed]
    is_bare = ~_is_among(bare_key * len(configurations) + bare_conf, placed)
    bare_key, bare_conf = bare_key[is_bare], bare_conf[is_bare]

    key, confs = np.append(spec_key[specs], bare_key), np.append(conf[specs], bare_conf)
    order = np.lexsort((key, graphs.role[key], np.where(confs < 0, len(configurations), confs), graphs.key_file[key]))
    key, confs = key[order], confs[order]
    ids = text_column(graphs.entries.values, "configuration_id").gather(graphs.spec_entry[spec[specs]])
    table = pl.DataFrame(
        {
            "file_id": graphs.key_file[key],
            "conf": confs,
            "configuration": pl.concat([ids, configurations["configuration"].gather(bare_conf)]).gather(order),
            "key": key,
            "node": graphs.node_names.gather(graphs.spec_node[spec[specs]])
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
