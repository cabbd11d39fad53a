"""One sharding, applied to one shape."""

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from shardwire.batch.core import Batch
from shardwire.batch.forks import require_polars_threads
from shardwire.columns import Ragged
from shardwire.columns.arrays import Array, offsets_of
from shardwire.placement import layouts
from shardwire.placement.from_onnx import layouts_of_specs
from shardwire.placement.from_xla import Use, layouts_of_tilings
from shardwire.placement.geometry import Geometry, Pieces, is_same_placement
from shardwire.placement.rules import FATAL, MAX_DEVICES
from shardwire.placement.sizes import UNKNOWN, Shapes, as_series, checked_size
from shardwire.placement.tiling import read_tiling
from shardwire.placement.wording import describe, holders_text, slice_text
from shardwire.placement.xla_text import parse_sharding
from shardwire.protos.onnx import ShardingSpecProto
from shardwire.protos.xla import OpSharding
from shardwire.text import html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 16


def place(sharding: Any, shape: Sequence[int], num_devices: int | None = None) -> "Placement":
    """Applies an `OpSharding`, a `ShardingSpecProto` or XLA's text form to a tensor's global shape.

    `num_devices` is needed only to list the devices of a sharding that names none, such as `{replicated}`.

    >>> place("{devices=[2,1]<=[2]}", (5, 4)).shards().rows()
    [(0, [0, 0], [3, 4]), (1, [3, 0], [5, 4])]
    """
    dims = [checked_size(size, "a size in the shape") for size in shape]
    shapes = Shapes.of(np.array(dims, np.int64), np.array([0, len(dims)]))
    count = UNKNOWN if num_devices is None else operator.index(num_devices)
    if num_devices is not None and not 1 <= count <= MAX_DEVICES:
        raise ValueError(f"num_devices must be between 1 and {MAX_DEVICES:,}, not {num_devices}")
    sharding = _as_message(sharding)
    if isinstance(sharding, OpSharding):
        tiling = read_tiling(sharding)
        if num_devices is None and tiling.kind != layouts.SINGLE:
            count = tiling.count or UNKNOWN
        layout = layouts_of_tilings([Use(tiling, len(dims), count, num_devices is not None)])
    else:
        layout, _ = layouts_of_specs(Batch.from_messages([sharding])._records, shapes, np.array([count]), {})
    if layout.kind[0] == layouts.INVALID:
        raise ValueError(layout.problems.table().filter(pl.col("rule").is_in(FATAL))["message"][0])
    return Placement(Geometry(layout, np.zeros(1, np.int64), shapes, np.array([UNKNOWN])))


def _as_message(sharding: Any) -> OpSharding | ShardingSpecProto:
    if isinstance(sharding, str):
        return parse_sharding(sharding)
    if isinstance(sharding, OpSharding | ShardingSpecProto):
        return sharding
    sharding = sharding.to_proto() if hasattr(sharding, "to_proto") else sharding  # JAX's HloSharding
    kinds: Mapping[str, type[OpSharding | ShardingSpecProto]] = {
        kind.__name__: kind for kind in (OpSharding, ShardingSpecProto)
    }
    if type(sharding).__name__ not in kinds:
        raise TypeError(f"place takes an OpSharding, a ShardingSpecProto or XLA's text, not {type(sharding).__name__}")
    serialize = getattr(sharding, "SerializeToString", None) or sharding.encode
    return kinds[type(sharding).__name__].decode(serialize())


class Placement:
    """Which partition holds which slice of one tensor."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry

    @property
    def kind(self) -> str:
        """As in the `placement` column of `Inventory.tensors`."""
        return layouts.KINDS[self._geometry.kind[0]]

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        return _as_tuple(self._geometry.shapes)

    @property
    def shard_shape(self) -> tuple[int | None, ...] | None:
        """Of the largest piece."""
        return _as_tuple(self._geometry.shard_shapes)

    @property
    def copies(self) -> int | None:
        copies: int | None = as_series(self._geometry.layouts.copies[self._geometry.layout])[0]
        return copies

    def shards(self) -> pl.DataFrame:
        """`partition`, `start` and `stop`, by partition. The partition is null if the sharding does not tell."""
        require_polars_threads()
        pieces = self._geometry.pieces(np.zeros(1, np.int64))
        piece, start, stop, _ = self._geometry.ranges(pieces)
        columns = {
            "partition": as_series(pieces.partition[piece]),
            "start": start.to_series(),
            "stop": stop.to_series(),
        }
        return pl.DataFrame(columns).sort("partition", maintain_order=True)

    def _cells(self, limit: int | None = None) -> tuple[Pieces, Ragged[Array]]:
        """In the order of the grid: each distinct piece, or the first few, and the partitions that hold it."""
        tensor, cell, partition = self._geometry.holders(np.zeros(1, np.int64))
        rows = np.flatnonzero(cell < (limit or MAX_DEVICES))
        order, offsets = rows[np.argsort(cell[rows], kind="stable")], offsets_of(np.bincount(cell[rows]))
        firsts = order[offsets[:-1]]
        pieces = self._geometry.pieces_at(tensor[firsts], cell[firsts], partition[firsts])
        return pieces, Ragged._trusted(partition[order], offsets)

    def slices(self, limit: int | None = None) -> list[tuple[str, str]]:
        """Each piece and its partitions, in words: `("[0:4, 0:8]", "0-3")`. With a limit, only the first ones."""
        cells, holders = self._cells(limit)
        if limit is not None:  # Each index of a fused axis's leading factors is a slice, and they can be billions.
            form, row = self._geometry.layouts, self._geometry.layout[0]
            is_leading = np.append(form.is_cut[row, 1:] & (np.diff(form.axis[row]) == 0), False)[: cells.low.shape[1]]
            cells = cells._replace(high=np.where(is_leading, np.minimum(cells.high, cells.low + limit), cells.high))
        piece, start, stop, _ = self._geometry.ranges(cells)
        boxes = zip(piece[:limit], start.to_series()[:limit].to_list(), stop.to_series()[:limit].to_list(), strict=True)
        return [
            (slice_text(low, high), holders_text(self._geometry, holders[cell], 8 if limit else MAX_DEVICES))
            for cell, low, high in boxes
        ]

    def plot(self, title: str | None = None) -> "Figure":
        """The grid of shards, labelled with their partitions. Needs the `plot` extra."""
        from shardwire.plot.grid import plot_grid

        if not self._geometry.is_placed[0]:
            raise ValueError(f"the tensor is {self.kind}, so it has no placement to draw")
        return plot_grid(self._geometry, *self._cells(), title or self.title)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Placement):
            return NotImplemented
        return self.shape == other.shape and bool(
            is_same_placement(self._geometry.identity(), other._geometry.identity())[0]
        )

    __hash__ = None  # type: ignore[assignment]

    @property
    def description(self) -> str:
        """Such as `axis 0 in 2, 4 copies`."""
        return describe(self._geometry)[0]

    @property
    def title(self) -> str:
        return f"{slice_text(None, self.shape)}: {self.description}"

    def _shown(self) -> list[tuple[str, str]]:
        rows = self.slices(_SHOWN + 1)
        return rows[:_SHOWN] + [("…", "")] * (len(rows) > _SHOWN)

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
