"""What a format's reader makes of a group of files. Every table is a query on this."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import polars as pl

from shardwire.columns.arrays import Array
from shardwire.sharding.geometry import Geometry
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.sizes import Shapes
from shardwire.sources.file import ModelFile
from shardwire.text import path_text

ROLES = ("weight", "parameter", "output", "activation")
WEIGHT, PARAMETER, OUTPUT, ACTIVATION = range(len(ROLES))
NO_CONFIGURATION = -1


@dataclass(kw_only=True)
class Models:
    """In every table, `file_id` is a place in `files`."""

    files: list[ModelFile]
    # By file, any of `module`, `phase` and `num_devices`. A model without a module's name is called by its path.
    overview: pl.DataFrame = field(default_factory=pl.DataFrame)
    results: dict[str, Any] = field(default_factory=dict)  # of the queries that run `once`

    @property
    def kind(self) -> str | None:
        return self.files[0].kind


def _no_assignment() -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(["configuration_id", "partition", "device"], pl.Int64))


@dataclass(kw_only=True)
class PlacedModels(Models):
    """Models that have tensors."""

    # `file_id`, `configuration`, and `partitions` (null if not known). A row's number is its `configuration_id`.
    configurations: pl.DataFrame
    # A row for each placement, in order of file and aligned with `geometry`: `file_id`, `configuration_id`,
    # `configuration`, `value_id` (the same for all placements of one tensor), `node`, `tensor`, `role` (a place in
    # `ROLES`), `index`, `leaf` (its place in a tuple) and `dtype`. Optionally
    # `is_on_host`, and `reuses`, the row of the parameter whose buffer an output takes.
    tensors: pl.DataFrame
    geometry: Geometry
    # `configuration_id`, `partition` and `device`, where the file tells. A partition has a device for each replica.
    assignment: pl.DataFrame = field(default_factory=_no_assignment)
    meshes: list[Mesh | None] = field(default_factory=list)  # by configuration, if the format has them

    @property
    def is_on_host(self) -> Array:
        """By tensor."""
        if "is_on_host" not in self.tensors.columns:
            return np.zeros(len(self.tensors), bool)
        return self.tensors["is_on_host"].to_numpy()

    def pairing_key(self) -> pl.Expr:
        """Over `tensors`: text that is the same for a tensor in two versions of a model, or null if it has no name."""
        return pl.col("tensor")

    def compared_shapes(self, rows: Array) -> Shapes:
        """Of some rows of `tensors`, as `diff` compares them."""
        return self.geometry.shapes.take(rows)


SomeModels = TypeVar("SomeModels", bound=Models)
Result = TypeVar("Result")


def once(query: Callable[[SomeModels], Result]) -> Callable[[SomeModels], Result]:
    """Keeps a query's result with the models, for other queries that build on it."""
    name = f"{query.__module__}.{query.__qualname__}"

    @functools.wraps(query)
    def cached(models: SomeModels) -> Result:
        if name not in models.results:
            models.results[name] = query(models)
        result: Result = models.results[name]
        return result

    return cached


def overview_of(models: Models) -> pl.DataFrame:
    """What a reader knows of its files. The inventory adds the rest of the columns, and of the rows."""
    table = pl.DataFrame({"file_id": range(len(models.files))}).hstack(models.overview)
    if "module" in table.columns:
        return table
    return table.with_columns(module=pl.Series([path_text(file.relative_path) for file in models.files]))
