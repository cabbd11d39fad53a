"""Reads one XLA sharding, in any of its encodings. Devices are counted and checked, but not yet listed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.formats.xla.rules import XlaRule
from shardwire.protos.xla import AxisRefProto, MeshProto, NamedShardingProto, OpSharding, ShardingType
from shardwire.sharding.rules import MAX_DEVICES, CommonRule, Rule
from shardwire.sharding.shardings import MANUAL, REPLICATED, SINGLE, SPLIT, UNANNOTATED, UNREDUCED


class ShardingError(ValueError):
    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(message)
        self.rule = rule

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardingError, (self.rule, str(self))


@dataclass
class Tiling:
    kind: int
    tiles: Sequence[int] | None = None  # along each axis of the tensor; None fits any rank
    count: int | None = None  # of devices; None for all that there are
    copies: int | None = None  # None for one on every device
    devices: Callable[[], Array] | None = None  # in tile order, with the devices of one tile together
    highest: int = -1  # device number
    mesh: MeshProto | None = None
    warnings: list[tuple[Rule, str]] = field(default_factory=list)


def _require(condition: object, rule: Rule, message: str) -> None:
    if not condition:
        raise ShardingError(rule, message)


def _device_count(sizes: Sequence[int], what: str, rule: Rule) -> int:
    _require(all(size > 0 for size in sizes), rule, f"the {what} {_shown(sizes)} must all be positive")
    count = 1
    for size in sizes:
        count *= size
        if count > MAX_DEVICES:
            message = f"the {what} {_shown(sizes)} make more than {MAX_DEVICES:,} devices, which is the limit"
            raise ShardingError(CommonRule.TOO_MANY_DEVICES, message)
    return count


def _shown(numbers: Sequence[int]) -> str:
    return f"[{','.join(map(str, numbers[:16]))}{',…' * (len(numbers) > 16)}]"


def read_tiling(sharding: OpSharding) -> Tiling:
    """Raises `ShardingError` for what XLA would reject."""
    if sharding.named_sharding is not None:  # `type` then reads as replicated, and means nothing.
        return named_tiling(sharding.named_sharding)
    match sharding.type:
        case ShardingType.REPLICATED:
            return Tiling(REPLICATED)
        case ShardingType.MANUAL | ShardingType.UNREDUCED:
            return Tiling(MANUAL if sharding.type == ShardingType.MANUAL else UNREDUCED, copies=1)
        case ShardingType.UNKNOWN:
            return Tiling(UNANNOTATED)
        case ShardingType.MAXIMAL:
            return _single(sharding.tile_assignment_devices)
        case ShardingType.OTHER:
            return _tiled(sharding)
        case ShardingType.TUPLE:
            raise ShardingError(
                XlaRule.TUPLE_MISMATCH, "a tuple sharding stands where one array's belongs; give that element's"
            )
    raise ShardingError(XlaRule.MALFORMED_SHARDING, f"the sharding has the unknown type {sharding.type}")


def _single(devices: Sequence[int]) -> Tiling:
    _require(len(devices) == 1, XlaRule.MALFORMED_SHARDING, f"a maximal sharding names one device, not {len(devices)}")
    _require(devices[0] >= 0, CommonRule.DEVICE_OUT_OF_RANGE, f"device {devices[0]} is negative; number devices from 0")
    return Tiling(SINGLE, None, 1, 1, partial(np.array, devices), devices[0])


def _transposed(order: Callable[[], Array], sizes: Sequence[int], permutation: Sequence[int]) -> Array:
    kept = {axis: place for place, axis in enumerate(axis for axis, size in enumerate(sizes) if size > 1)}
    return (
        order().reshape([sizes[axis] for axis in kept]).transpose([kept[a] for a in permutation if a in kept]).ravel()
    )


def iota_order(
    sizes: Sequence[int], permutation: Sequence[int], count: int, grid: Sequence[int]
) -> Callable[[], Array]:
    given = _device_count(sizes, "iota's sizes", XlaRule.BAD_IOTA)
    message = f"{_shown(grid)} needs {count} devices, but the iota {_shown(sizes)} has {given}; make them agree"
    _require(given == count, CommonRule.DEVICE_COUNT_MISMATCH, message)
    message = f"T{_shown(permutation)} must name each of the iota's {len(sizes)} axes once"
    _require(sorted(permutation) == list(range(len(sizes))), XlaRule.BAD_IOTA, message)
    return partial(_transposed, partial(np.arange, count), sizes, permutation)


def _listed(ids: Sequence[int], count: int, grid: Sequence[int]) -> Array:
    message = f"{_shown(grid)} needs {count} devices, but {len(ids)} are listed; make them agree"
    _require(len(ids) == count, CommonRule.DEVICE_COUNT_MISMATCH, message)
    devices = np.array(ids, np.int64)
    ordered = np.sort(devices)
    _require(ordered[0] >= 0, CommonRule.DEVICE_OUT_OF_RANGE, f"device {ordered[0]} is negative; number devices from 0")
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    _require(
        not len(repeats), XlaRule.TILE_DEVICE_REPEATED, f"device {repeats[:1].sum()} is listed twice; list each once"
    )
    return devices


def _kind(tiles: Sequence[int], manual: int, unreduced: int) -> int:
    if manual > 1 or unreduced > 1:
        return MANUAL if manual > 1 else UNREDUCED
    return SPLIT if math.prod(tiles) > 1 else REPLICATED


def _tiled(sharding: OpSharding) -> Tiling:
    grid, rule = sharding.tile_assignment_dimensions, XlaRule.MALFORMED_SHARDING
    _require(grid, rule, "a tiled sharding needs tile_assignment_dimensions")
    count = _device_count(grid, "tile counts", rule)
    is_listed, is_iota = bool(sharding.tile_assignment_devices), bool(sharding.iota_reshape_dims)
    _require(is_listed != is_iota, rule, "a tiled sharding needs either a list of devices or an iota, and not both")
    subgroups = sharding.last_tile_dims
    if sharding.replicate_on_last_tile_dim:
        _require(not subgroups, rule, "replicate_on_last_tile_dim and last_tile_dims are both set; keep one")
        subgroups = [ShardingType.REPLICATED]
    rank = len(grid) - len(subgroups)
    _require(rank >= 0, rule, f"{len(subgroups)} subgroups do not fit the tile counts {_shown(grid)}")
    sizes: dict[int, int] = dict.fromkeys([ShardingType.REPLICATED, ShardingType.MANUAL, ShardingType.UNREDUCED], 1)
    for kind, size in zip(subgroups, grid[rank:], strict=True):
        _require(kind in sizes, rule, f"a subgroup is replicated, manual or unreduced, not of type {kind}")
        sizes[kind] *= size
    copies, manual, unreduced = sizes.values()
    kind = _kind(grid[:rank], manual, unreduced)
    if is_iota:
        order = iota_order(sharding.iota_reshape_dims, sharding.iota_transpose_perm, count, grid)
        return Tiling(kind, grid[:rank], count, copies, order, count - 1)
    devices = _listed(sharding.tile_assignment_devices, count, grid)
    if count == 1:
        return _single(sharding.tile_assignment_devices)
    return Tiling(kind, grid[:rank], count, copies, devices.copy, int(devices.max()))


def mesh_size(mesh: MeshProto) -> int:
    return _device_count([axis.size for axis in mesh.axes], "mesh's sizes", XlaRule.BAD_MESH)


def order_of_mesh(mesh: MeshProto, count: int) -> Callable[[], Array]:
    sizes, iota = [axis.size for axis in mesh.axes], mesh.iota_transform
    _require(
        len({axis.name for axis in mesh.axes}) == len(sizes),
        XlaRule.BAD_MESH,
        "two mesh axes have one name; rename one",
    )
    if iota is not None:
        _require(not mesh.device_ids, XlaRule.BAD_MESH, "the mesh has both device_ids and an iota; keep one")
        return iota_order(iota.reshape_dims, iota.transpose_perm, count, sizes)
    if not mesh.device_ids:
        return partial(np.arange, count)
    devices = _listed(mesh.device_ids, count, sizes)
    _require(
        devices.max() < count,
        CommonRule.DEVICE_OUT_OF_RANGE,
        f"device {devices.max()} does not exist in a mesh of {count}",
    )
    return devices.copy


class Span(NamedTuple):
    """A part of a mesh axis: the products of the axis's factors before the part, and up to its end."""

    axis: int
    low: int
    high: int

    @property
    def size(self) -> int:
        return self.high // self.low


def axis_span(mesh: MeshProto, reference: AxisRefProto) -> Span:
    index, part = reference.mesh_axis_index, reference.sub_axis_info
    _require(
        0 <= index < len(mesh.axes), XlaRule.BAD_MESH, f"axis {index} does not exist in a mesh of {len(mesh.axes)} axes"
    )
    size = mesh.axes[index].size
    if part is None:
        return Span(index, 1, size)
    fits = part.pre_size >= 1 and 1 < part.size < size and size % (part.pre_size * part.size) == 0
    _require(fits, XlaRule.BAD_MESH, f"({part.pre_size}){part.size} is not a proper part of a mesh axis of size {size}")
    return Span(index, part.pre_size, part.pre_size * part.size)


def named_tiling(named: NamedShardingProto) -> Tiling:
    mesh = named.mesh or MeshProto()
    count = mesh_size(mesh)

    def spans_of(references: list[AxisRefProto]) -> list[Span]:
        return [axis_span(mesh, reference) for reference in references]

    by_dim = [spans_of(dim.axes) for dim in named.dim_shardings]
    manual, unreduced, replicated = map(spans_of, (named.manual_axes, named.unreduced_axes, named.replicated_axes))
    if not mesh.axes:
        return _single(mesh.device_ids) if mesh.device_ids else Tiling(REPLICATED)
    mesh_order = order_of_mesh(mesh, count)
    ordered = [span for spans in (*by_dim, manual, unreduced) for span in spans]
    factors = _factors(mesh, ordered + replicated)

    # The factors that are used come first, in order of use. The others make the copies.
    permutation = [factors.index(span) for span in ordered if span.size > 1]
    permutation += [place for place in range(len(factors)) if place not in permutation]
    order = partial(_transposed, mesh_order, [factor.size for factor in factors], permutation)
    tiles = list(map(_size_of, by_dim))
    copies = count // _size_of(ordered)
    tiling = Tiling(
        kind=_kind(tiles, _size_of(manual), _size_of(unreduced)),
        tiles=tiles if math.prod(tiles) > 1 else None,
        count=count,
        copies=copies,
        devices=partial(_with_copies_sorted, order, copies),
        highest=count - 1,
        mesh=mesh,
    )
    neighbours = (pair for spans in (*by_dim, manual, unreduced, replicated) for pair in pairwise(spans))
    if any(outer.axis == inner.axis and outer.high == inner.low for outer, inner in neighbours):
        message = "neighbouring parts of one mesh axis must be written as one"
        tiling.warnings.append((XlaRule.SUB_AXES_NOT_MERGED, message))
    return tiling


def _size_of(spans: list[Span]) -> int:
    return math.prod(span.size for span in spans)


def _factors(mesh: MeshProto, used: list[Span]) -> list[Span]:
    """The mesh's axes, cut at the ends of every part that is used. Each such part must then be one factor, or none."""
    marks = {(index, mark) for index, axis in enumerate(mesh.axes) for mark in (1, axis.size)}
    marks |= {(span.axis, mark) for span in used for mark in (span.low, span.high)}
    factors = [Span(axis, low, high) for (axis, low), (next_axis, high) in pairwise(sorted(marks)) if axis == next_axis]
    are_whole = all(factor.high % factor.low == 0 for factor in factors)
    are_apart = len(set(used)) == len(used) and all(span in factors for span in used if span.size > 1)
    _require(
        are_whole and are_apart, XlaRule.BAD_MESH, "two references to the mesh overlap; use each part of an axis once"
    )
    return factors


def _with_copies_sorted(order: Callable[[], Array], copies: int) -> Array:
    return np.sort(order().reshape(-1, copies)).ravel()
