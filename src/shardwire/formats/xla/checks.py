"""What is wrong with XLA's modules."""

from collections.abc import Iterator

import polars as pl

from shardwire.formats.xla.reader import HloModels
from shardwire.formats.xla.rules import XlaRule
from shardwire.formats.xla.splits import read_splits
from shardwire.sharding.problems import Problems


def check_shardings(models: HloModels) -> Iterator[pl.DataFrame]:
    places = models.tensors.select("file_id", "configuration", "node", "tensor")
    yield models.geometry.shardings.problems.at(places, models.geometry.sharding)
    problems = Problems()
    message = "a tuple sharding must have no metadata; move it to the elements"
    problems.add(XlaRule.TUPLE_METADATA, models.has_tuple_metadata, message)
    yield problems.at(places)


def check_assignments(models: HloModels) -> Iterator[pl.DataFrame]:
    problems = Problems()
    message = "the device assignment repeats a device or does not match its own counts, so it is ignored; dump it again"
    problems.add(XlaRule.DEVICE_ASSIGNMENT, models.has_bad_assignment, message)
    yield problems.at(models.configurations.select("file_id"))


def check_splits(models: HloModels) -> Iterator[pl.DataFrame]:
    splits = read_splits(models)
    yield splits.problems.at(splits.table.select("file_id", "node"))
