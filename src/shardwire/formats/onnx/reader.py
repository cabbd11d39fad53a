"""Reads ONNX models: their configurations, and what each spec does to each tensor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from shardwire.codec.encoding import encode_records
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, ranges, take_or
from shardwire.columns.distinct import distinct_rows, distinct_values, is_among
from shardwire.columns.inner import max_by_list, take
from shardwire.columns.records import concatenate
from shardwire.formats.declarations import Group, Options
from shardwire.formats.models import ACTIVATION, NO_CONFIGURATION, PlacedModels
from shardwire.formats.onnx.calls import MAX_CALL_DEPTH, Calls, follow_calls
from shardwire.formats.onnx.devices import DeviceLists
from shardwire.formats.onnx.dtypes import ONNX_TYPES
from shardwire.formats.onnx.graphs import Graphs
from shardwire.formats.onnx.specs import read_specs
from shardwire.frames import UNKNOWN, as_array, as_series, as_text, text_column
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.rules import MAX_DEVICES
from shardwire.sharding.shardings import INVALID
from shardwire.sharding.sizes import Shapes

_MAX_IMPLIED = 1 << 24
_NO_SPEC, _APPLIES_TO_NOTHING = _RESERVED_SHARDINGS = range(2)


class AppliedSpecs(NamedTuple):
    """A spec places the value that it names and, within a function, each caller's tensor that takes that name.

    The first rows are the specs themselves, in order.
    """

    spec: Array
    value: Array


@dataclass(kw_only=True)
class OnnxModels(PlacedModels):
    records: Records
    graphs: Graphs
    calls: Calls
    symbols: Mapping[str, int]
    entry_configuration: Array  # by NodeDeviceConfigurationProto
    is_on_node: Array  # by spec: its node has the tensor that it names
    applied: AppliedSpecs
    applied_geometry: Geometry  # as it would be if the spec's configuration and tensor exist

    @property
    def spec_configuration(self) -> Array:
        configuration: Array = self.entry_configuration[self.graphs.spec_entry]
        return configuration

    @property
    def is_usable(self) -> Array:
        """By spec: it is valid, and its devices are known."""
        has_devices = self.applied_geometry.shard_count[: len(self.is_on_node)] > 0
        is_usable: Array = has_devices & self.is_on_node & (self.spec_configuration != NO_CONFIGURATION)
        return is_usable

    def compared_shapes(self, rows: Array) -> Shapes:
        """As declared. Sizes that only a spec gives would seem to change when it is dropped."""
        return self.graphs.shapes(self.tensors["value_id"].to_numpy()[rows])


def read_onnx(group: Group, options: Options) -> OnnxModels:
    models: Records = group.rows
    graphs = Graphs(models, options.dims)
    configurations, entry_configuration = _configurations(models, graphs)
    if (is_vast := _implied_rows(graphs, configurations, len(models)) > _MAX_IMPLIED).any():
        detail = f"its configurations and groups multiply out to more than {_MAX_IMPLIED:,} rows, which is the limit"
        return read_onnx(group.keeping(~is_vast, detail), options)
    calls = follow_calls(graphs, models.lists("functions"))
    if (is_vast := calls.is_vast | (_passed_spec_counts(graphs, calls, len(models)) > _MAX_IMPLIED)).any():
        detail = f"its calls nest deeper than {MAX_CALL_DEPTH} or multiply out to more than {_MAX_IMPLIED:,} rows"
        return read_onnx(group.keeping(~is_vast, f"{detail}, which are the limits"), options)

    # By applied spec.
    is_on_node = _is_on_node(graphs)
    applied = _applied_specs(graphs, calls, is_on_node)
    configuration = entry_configuration[graphs.spec_entry[applied.spec]]
    device_counts = take_or(as_array(configurations["partitions"]), configuration, UNKNOWN)
    applied_geometry = _geometry(graphs, applied, device_counts, options.dims)
    takes_effect = is_on_node[applied.spec] & (configuration != NO_CONFIGURATION)

    tensors, geometry = _tensors(graphs, configurations, applied, configuration, applied_geometry, takes_effect)
    return OnnxModels(
        files=group.files,
        overview=_overview(models),
        configurations=configurations,
        tensors=tensors,
        geometry=geometry,
        records=models,
        graphs=graphs,
        calls=calls,
        symbols=options.dims,
        entry_configuration=entry_configuration,
        is_on_node=is_on_node,
        applied=applied,
        applied_geometry=applied_geometry,
    )


def _overview(models: Records) -> pl.DataFrame:
    declared = models.lists("configuration")
    most_devices = max_by_list(declared.values["num_devices"], declared.offsets)
    num_devices = as_series(np.where(most_devices > 0, most_devices, UNKNOWN))
    return pl.DataFrame({"num_devices": num_devices}).with_columns(phase=pl.lit("global"))


def _configurations(models: Records, graphs: Graphs) -> tuple[pl.DataFrame, Array]:
    """The table, in which a model without any has one with no name; and the row that each node's entry names."""
    declared = models.lists("configuration")
    declared_count = len(declared.values)

    # Names are told apart within each file, the declared ones first.
    names = concatenate([declared.values["name"], graphs.entries.values["configuration_id"]])
    file_of_name = np.append(declared.parents, graphs.node_file[graphs.entry_node])
    firsts, name_class = distinct_rows(names, salts=file_of_name)
    kept = firsts[firsts < declared_count]  # Of two declarations of one name, the first counts.

    # By row of the table.
    files_without = np.flatnonzero(declared.lengths == 0)
    file = np.append(declared.parents[kept], files_without)
    name = text_column(declared.values, "name").gather(kept).extend_constant(None, len(files_without))
    devices = np.append(declared.values["num_devices"][kept], np.zeros(len(files_without), np.int64))
    partitions = as_series(np.where((devices > 0) & (devices <= MAX_DEVICES), devices, UNKNOWN))
    order = np.argsort(file, kind="stable")
    table = pl.DataFrame({"file_id": file, "configuration": name, "partitions": partitions})[order]

    row_of_class = np.full(len(firsts), NO_CONFIGURATION)
    row_of_class[: len(kept)] = np.argsort(order)[: len(kept)]
    return table, row_of_class[name_class[declared_count:]]


def _implied_rows(graphs: Graphs, configurations: pl.DataFrame, file_count: int) -> Array:
    """By file, the rows that it does not spell out: devices, further configurations, and groups listed again."""

    def by_file(file: Array, weights: Array | None = None) -> Array:
        return np.asarray(np.bincount(file, weights, file_count))

    configuration_file = configurations["file_id"].to_numpy()
    devices = by_file(configuration_file, configurations["partitions"].fill_null(0).to_numpy())
    nodes_and_values = by_file(graphs.node_file) + by_file(graphs.value_file)
    rows: Array = devices + (by_file(configuration_file) - 1) * nodes_and_values

    specs = graphs.specs.values
    largest_group = int(specs.lists("index_to_device_group_map").values.lists("value").lengths.max(initial=0))
    most_from_groups = largest_group * len(specs.lists("device").values)
    if most_from_groups + rows.max(initial=0) > _MAX_IMPLIED:  # Only then is it worth looking up each entry's group.
        lists = DeviceLists.of(specs)
        spelled_out = lists.entries.lengths + np.diff(lists.members.offsets[lists.keys.offsets])
        is_expanded = lists.counts <= MAX_DEVICES  # Larger ones are invalid.
        rows += by_file(graphs.node_file[graphs.spec_node], (lists.counts - spelled_out).clip(0) * is_expanded)
    return rows


def _passed_spec_counts(graphs: Graphs, calls: Calls, file_count: int) -> Array:
    formal = calls.passed["formal"].to_numpy()
    specs = np.bincount(graphs.spec_value, minlength=graphs.value_count)[formal] if len(formal) else formal
    return np.bincount(graphs.value_file[formal], specs, file_count)


def _is_on_node(graphs: Graphs) -> Array:
    def pairs(node: Array, value: Array) -> Array:
        return np.asarray(node * graphs.value_count + value)

    is_annotated = graphs.entries.lengths > 0
    ends = [(lists.parents, lists.values) for lists in (graphs.inputs, graphs.outputs)]
    known = np.concatenate([pairs(node, value)[is_annotated[node]] for node, value in ends])
    has_name = graphs.specs.values["tensor_name"].lengths > 0
    is_on_node: Array = is_among(pairs(graphs.spec_node, graphs.spec_value), known) & has_name
    return is_on_node


def _applied_specs(graphs: Graphs, calls: Calls, is_on_node: Array) -> AppliedSpecs:
    own = AppliedSpecs(np.arange(len(is_on_node)), graphs.spec_value)
    if calls.passed.is_empty():
        return own
    specs = pl.DataFrame({"spec": own.spec, "formal": own.value}).filter(is_on_node)
    passed = specs.join(calls.passed, on="formal", maintain_order="left_right")
    return AppliedSpecs(np.append(own.spec, passed["spec"]), np.append(own.value, passed["value"]))


def _geometry(graphs: Graphs, applied: AppliedSpecs, device_counts: Array, symbols: Mapping[str, int]) -> Geometry:
    """A row for each applied spec. Its shardings start with the `_RESERVED_SHARDINGS`."""
    specs = graphs.specs.values.without("tensor_name")
    # Two specs share a sharding if their bytes, their tensors' shapes and their device counts agree.
    _, spec_class = distinct_rows(encode_records(specs))
    firsts, distinct = distinct_values(spec_class[applied.spec], graphs.shape_classes(applied.value), device_counts)

    reserved = len(_RESERVED_SHARDINGS)  # read from empty specs
    shardings, shapes = read_specs(
        specs=concatenate([Records(specs.selection, reserved, {}), take(specs, applied.spec[firsts])]),
        shapes=Shapes.joined([Shapes.unknown(reserved), graphs.shapes(applied.value[firsts])]),
        device_counts=np.append([UNKNOWN] * reserved, device_counts[firsts]),
        symbols=symbols,
    )
    shardings.kind[_APPLIES_TO_NOTHING] = INVALID
    sharding = reserved + distinct
    return Geometry(shardings, sharding, shapes.take(sharding), graphs.bits[applied.value])


def _tensors(
    graphs: Graphs,
    configurations: pl.DataFrame,
    applied: AppliedSpecs,
    applied_configuration: Array,
    geometry: Geometry,
    takes_effect: Array,
) -> tuple[pl.DataFrame, Geometry]:
    """A row for each distinct placement, and for each weight, parameter and output that has none."""
    # By applied spec. Entries that name no configuration stay apart by what they do name.
    sharding = np.where(takes_effect, geometry.sharding, _APPLIES_TO_NOTHING)
    entry = graphs.spec_entry[applied.spec]
    _, named_class = distinct_rows(graphs.entries.values["configuration_id"])
    placed, _ = distinct_values(applied.value, named_class[entry], geometry.shardings.fingerprints(sharding))
    bare_value, bare_configuration = _unannotated(
        graphs, configurations, applied.value[placed], applied_configuration[placed]
    )

    # By row: the placed ones, and then the unannotated.
    value = np.append(applied.value[placed], bare_value)
    configuration = np.append(applied_configuration[placed], bare_configuration)
    configuration_name = pl.concat(
        [
            text_column(graphs.entries.values, "configuration_id").gather(entry[placed]),
            configurations["configuration"].gather(bare_configuration),
        ]
    )
    node = graphs.node_names.gather(graphs.entry_node[entry[placed]]).extend_constant(None, len(bare_value))
    shapes = Shapes.joined([geometry.shapes.take(placed), graphs.shapes(bare_value)])
    sharding = np.append(sharding[placed], np.full(len(bare_value), _NO_SPEC))

    unknown_last = np.where(configuration == NO_CONFIGURATION, len(configurations), configuration)
    order = np.lexsort((value, graphs.role[value], unknown_last, graphs.value_file[value]))
    value = value[order]
    columns = {
        "file_id": graphs.value_file[value],
        "configuration_id": configuration[order],
        "configuration": configuration_name.gather(order),
        "value_id": value,
        "node": node.gather(order),
        "tensor": as_text(graphs.names(value)),
        "role": graphs.role[value],
        "index": as_series(graphs.index[value]),
        "leaf": np.zeros(len(value), np.int64),
        "dtype": ONNX_TYPES.name(graphs.elem_type[value]),
    }
    bits = graphs.bits[value]
    return pl.DataFrame(columns), Geometry(geometry.shardings, sharding[order], shapes.take(order), bits)


def _unannotated(
    graphs: Graphs, configurations: pl.DataFrame, placed_value: Array, placed_configuration: Array
) -> tuple[Array, Array]:
    """Each weight, parameter and output, with each configuration of its model in which nothing places it."""
    listed = np.flatnonzero(graphs.role != ACTIVATION)
    file = graphs.value_file[listed]
    count_by_file = np.bincount(configurations["file_id"].to_numpy())
    counts = count_by_file[file]
    value = np.repeat(listed, counts)
    configuration = ranges(offsets_of(count_by_file)[file], offsets_of(counts))

    is_listed = (graphs.role[placed_value] != ACTIVATION) & (placed_configuration != NO_CONFIGURATION)
    placed_pairs = (placed_value * len(configurations) + placed_configuration)[is_listed]
    is_placed = is_among(value * len(configurations) + configuration, placed_pairs)
    return value[~is_placed], configuration[~is_placed]
