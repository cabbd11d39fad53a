"""What every reader makes of a group of files. Analyses are queries on these tables."""

from dataclasses import dataclass, field

import polars as pl

from shardwire.placement.geometry import Geometry
from shardwire.sources.finding import ModelFile

ROLES = ("weight", "parameter", "output", "activation")
WEIGHT, PARAMETER, OUTPUT, ACTIVATION = range(len(ROLES))
NO_CONFIGURATION = -1


@dataclass
class Models:
    """In every table, `file_id` is a place in `files`."""

    files: list[ModelFile]
    summary: pl.DataFrame  # by file: module, phase, num_devices


@dataclass
class PlacedModels(Models):
    """Models that have tensors."""

    # `file_id`, `configuration`, and `partitions` (null if not known). A row's number is its `conf`.
    configurations: pl.DataFrame
    # `file_id`, `conf`, `configuration`, `key` (the same for all placements of one tensor), `node`, `tensor`,
    # `role`, `index`, `leaf` (its place in a tuple) and `dtype`. In order of file, and aligned with `geometry`.
    tensors: pl.DataFrame
    geometry: Geometry
    # `conf`, `partition`, `device`, for the configurations that tell. A partition has a device for each replica.
    assignment: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame(schema=dict.fromkeys(["conf", "partition", "device"], pl.Int64)),
        kw_only=True,
    )
