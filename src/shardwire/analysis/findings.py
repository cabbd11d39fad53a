"""Runs the checks. Each yields some problems, and a table that says where each of their rows lies."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from shardwire.analysis import clustering, onnx_checks
from shardwire.analysis.onnx_checks import Check
from shardwire.analysis.onnx_operators import check_operators
from shardwire.analysis.splits import Splits
from shardwire.placement.problems import Problems
from shardwire.placement.rules import SEVERITIES
from shardwire.sources.clusters import ClusterModels
from shardwire.sources.hlo_reader import HloModels
from shardwire.sources.models import Models, PlacedModels
from shardwire.sources.onnx_reader import OnnxModels


def _tensor_places(models: PlacedModels) -> pl.DataFrame:
    return models.tensors.select("file_id", "configuration", "node", "tensor")


def check_sizes(models: PlacedModels) -> Iterator[Check]:
    geometry, problems = models.geometry, Problems()
    tensor, cut = np.nonzero(geometry.is_uneven)
    length, shards, step = (matrix[tensor, cut] for matrix in (geometry.lengths, geometry.shards, geometry.steps))
    values = {
        "axis": geometry.layouts.axis[geometry.layout[tensor], cut],
        "length": length,
        "shards": shards,
        "step": step,
    }
    empty = shards + length // -step
    message = (
        "axis {axis} of length {length} in {shards} shards leaves {empty} empty; use fewer shards, or pad the axis"
    )
    problems.add("empty-shard", empty > 0, message, tensor, empty=empty, **values)
    message = "axis {axis} of length {length} does not divide by {shards}, so pieces of {step} are assumed; pad it"
    problems.add("uneven-split", np.ones(len(tensor), bool), message, tensor, **values)
    yield problems, _tensor_places(models)


def check_hlo(models: HloModels) -> Iterator[Check]:
    places, of_tensors, of_files = _tensor_places(models), Problems(), Problems()
    yield models.geometry.layouts.problems, places.with_columns(row=models.geometry.layout)
    of_tensors.add(
        "tuple-metadata", models.has_tuple_metadata, "a tuple sharding must have no metadata; move it to the elements"
    )
    yield of_tensors, places
    message = "the device assignment repeats a device or does not match its own counts, so it is ignored; dump it again"
    of_files.add("device-assignment", models.has_bad_assignment, message)
    yield of_files, models.configurations.select("file_id")
    splits = Splits.of(models)
    yield splits.problems, splits.table.select("file_id", "node")


CHECKS: list[tuple[type[Models], Callable[[Any], Iterator[Check]]]] = [
    (OnnxModels, onnx_checks.check_models),
    (OnnxModels, onnx_checks.check_configurations),
    (OnnxModels, onnx_checks.check_nodes),
    (OnnxModels, onnx_checks.check_specs),
    (OnnxModels, check_operators),
    (HloModels, check_hlo),
    (PlacedModels, check_sizes),
    (ClusterModels, clustering.check),
]


def findings(models: Models) -> pl.DataFrame:
    tables = []
    for kind, check in CHECKS:
        for problems, places in check(models) if isinstance(models, kind) else ():
            # Several places may share a row of problems, as tensors share a layout.
            places = places if "row" in places.columns else places.with_columns(row=np.arange(len(places)))
            tables.append(places.join(problems.table(), on="row", maintain_order="left_right"))
    table = pl.concat(tables, how="diagonal_relaxed")
    return table.with_columns(severity=pl.col("rule").replace_strict(SEVERITIES, return_dtype=pl.String))
