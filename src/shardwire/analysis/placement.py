"""One sharding, applied to one shape."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from shardwire.batch.forks import require_polars_threads
from shardwire.columns import Ragged
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.inner import as_ragged
from shardwire.formats.messages import mesh_named_by, read_sharding
from shardwire.frames import UNKNOWN, as_series
from shardwire.sharding.geometry import Geometry, Shards
from shardwire.sharding.mesh import Mesh, in_mesh_words, mesh_axes
from shardwire.sharding.rules import MAX_DEVICES
from shardwire.sharding.shardings import INVALID, KINDS
from shardwire.sharding.sizes import Shapes, checked_size
from shardwire.sharding.wording import describe, partitions_text, slice_text
from shardwire.text import html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 16
_ONLY_TENSOR = np.zeros(1, np.int64)


def place(sharding: Any, shape: Sequence[int], num_devices: int | None = None, mesh: Any = None) -> "Placement":
    """Applies an `OpSharding`, a `ShardingSpecProto` or JAX's `NamedSharding`, or the text of one, to a global shape.

    `num_devices` is needed only to list the devices of a sharding that names none, such as `{replicated}`.
    `mesh`, a dict from name to size, is needed for a `PartitionSpec`.

    >>> place("{devices=[2,1]<=[2]}", (5, 4)).shards().rows()
    [(0, [0, 0], [3, 4]), (1, [3, 0], [5, 4])]
    """
    dims = [checked_size(size, "a size in the shape") for size in shape]
    shapes = Shapes.of(np.array(dims, np.int64), np.array([0, len(dims)]))
    count = UNKNOWN if num_devices is None else operator.index(num_devices)
    if num_devices is not None and not 1 <= count <= MAX_DEVICES:
        raise ValueError(f"num_devices must be between 1 and {MAX_DEVICES:,}, not {num_devices}")
    axes = None if mesh is None else mesh_axes(mesh)
    if axes is not None and num_devices is None:
        count = Mesh.of(axes).partitions
    shardings = read_sharding(sharding, shapes, count, axes)
    if shardings.kind[0] == INVALID:
        raise ValueError(shardings.problems.table().filter("is_fatal")["message"][0])
    geometry = Geometry(shardings, np.zeros(1, np.int64), shapes, np.array([UNKNOWN]))
    return Placement(geometry, mesh_named_by(sharding, len(dims), axes))


class Placement:
    """Which partition holds which slice of one tensor."""

    def __init__(self, geometry: Geometry, mesh: Mesh | None = None) -> None:
        self._geometry = geometry
        self._mesh = mesh

    @property
    def kind(self) -> str:
        """As in the `placement` column of `Inventory.tensors`."""
        return KINDS[self._geometry.kind[0]]

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """The global shape. What is not known is `None`."""
        return _as_tuple(self._geometry.shapes)

    @property
    def shard_shape(self) -> tuple[int | None, ...] | None:
        """Of the largest piece."""
        return _as_tuple(self._geometry.shard_shapes)

    @property
    def copies(self) -> int | None:
        """How many partitions hold each piece; the fewest, if that varies."""
        copies: int | None = as_series(self._geometry.shardings.copies[self._geometry.sharding])[0]
        return copies

    def shards(self) -> pl.DataFrame:
        """`partition`, `start` and `stop`, by partition. The partition is null if the sharding does not tell."""
        require_polars_threads()
        shards = self._geometry.shards(_ONLY_TENSOR)
        slices = self._geometry.slices(shards)
        columns = {
            "partition": as_series(shards.partition[slices.shard]),
            "start": slices.start.to_series(),
            "stop": slices.stop.to_series(),
        }
        return pl.DataFrame(columns).sort("partition", maintain_order=True)

    def _tiles(self, limit: int | None = None) -> tuple[Shards, Ragged[Array]]:
        """In the order of the grid: each tile, or the first few, and the partitions that hold it."""
        tensor, tile, partition = self._geometry.assignment(_ONLY_TENSOR)
        rows = np.flatnonzero(tile < (limit or MAX_DEVICES))
        by_tile = rows[np.argsort(tile[rows], kind="stable")]
        offsets = offsets_of(np.bincount(tile[rows]))
        firsts = by_tile[offsets[:-1]]
        tiles = self._geometry.shards_at(tensor[firsts], tile[firsts], partition[firsts])
        return tiles, as_ragged(partition[by_tile], offsets)

    def slices(self, limit: int | None = None) -> list[tuple[str, str]]:
        """Each piece and its partitions, in words: `("[0:4, 0:8]", "0-3")`. With a limit, only the first ones."""
        tiles, partitions = self._tiles(limit)
        if limit is not None:  # Each index of a fused axis's outer factors is a slice, and they can be billions.
            shortened = np.minimum(tiles.high, tiles.low + limit)
            tiles = tiles._replace(high=np.where(self._geometry.has_inner_factor[0], shortened, tiles.high))
        slices = self._geometry.slices(tiles)
        starts, stops = (ends.to_series()[:limit].to_list() for ends in (slices.start, slices.stop))
        most_runs = 8 if limit else MAX_DEVICES
        return [
            (slice_text(start, stop), partitions_text(self._geometry, partitions[tile], most_runs))
            for tile, start, stop in zip(slices.shard[:limit], starts, stops, strict=True)
        ]

    def plot(self, title: str | None = None) -> "Figure":
        """The grid of shards, labelled with their partitions. Needs the `plot` extra."""
        from shardwire.plot.grid import plot_grid

        if not self._geometry.is_placed[0]:
            raise ValueError(f"the tensor is {self.kind}, so it has no placement to draw")
        return plot_grid(self._geometry, *self._tiles(), title or self.title)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Placement):
            return NotImplemented
        return self.shape == other.shape and bool(self._geometry.identity().matches(other._geometry.identity())[0])

    __hash__ = None  # type: ignore[assignment]

    @property
    def description(self) -> str:
        """Such as `axis 0 in 2, 4 copies`; or with a mesh, `P('data', None), copied over model`."""
        geometry = self._geometry
        if self._mesh is not None:
            words = in_mesh_words(geometry.shardings, geometry.sharding[0], geometry.shapes.ranks[0], self._mesh)
            if words.spec:
                return f"{words.spec}, copied over {', '.join(words.copied_over)}" if words.copied_over else words.spec
        return describe(geometry)[0]

    @property
    def title(self) -> str:
        """The shape and the description."""
        return f"{slice_text(None, self.shape)}: {self.description}"

    def _shown(self) -> list[tuple[str, str]]:
        rows = self.slices(_SHOWN + 1)
        return [*rows[:_SHOWN], ("…", "")] if len(rows) > _SHOWN else rows

    def __repr__(self) -> str:
        rows = self._shown()
        width = max((len(piece) for piece, _ in rows), default=0)
        return "\n".join(
            [f"Placement of {self.title}", *(f"  {piece:{width}}  {held}".rstrip() for piece, held in rows)]
        )

    def _repr_html_(self) -> str:
        return html_table(f"Placement of {self.title}", ["slice", "partitions"], self._shown())


def _as_tuple(shapes: Shapes) -> tuple[int | None, ...] | None:
    (dims,) = shapes.to_series().to_list()
    return None if dims is None else tuple(dims)
