"""Reads one XLA sharding, in any of its encodings. Devices are counted and checked, but not yet listed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from shardwire.columns.arrays import Array
from shardwire.placement import layouts
from shardwire.placement.rules import MAX_DEVICES
from shardwire.protos.xla import AxisRefProto, MeshProto, NamedShardingProto, OpSharding, ShardingType


class ShardingError(ValueError):
    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


@dataclass
class Tiling:
    kind: int
    tiles: Sequence[int] | None = None  # along each axis of the tensor; None fits any rank
    count: int | None = None  # of devices; None for all that there are
    copies: int | None = None  # None for one on every device
    devices: Callable[[], Array] | None = None  # in tile order, with the devices of one tile together
    highest: int = -1  # device number
    warnings: list[tuple[str, str]] = field(default_factory=list)


def _require(condition: object, rule: str, message: str) -> None:
    if not condition:
        raise ShardingError(rule, message)


def _device_count(sizes: Sequence[int], what: str, rule: str) -> int:
    _require(all(size > 0 for size in sizes), rule, f"the {what} {_shown(sizes)} must all be positive")
    count = 1
    for size in sizes:
        count *= size
        if count > MAX_DEVICES:
            message = f"the {what} {_shown(sizes)} make more than {MAX_DEVICES:,} devices, which is the limit"
            raise ShardingError("too-many-devices", message)
    return count


def _shown(numbers: Sequence[int]) -> str:
    return f"[{','.join(map(str, numbers[:16]))}{',…' * (len(numbers) > 16)}]"


def read_tiling(sharding: OpSharding) -> Tiling:
    """Raises `ShardingError` for what XLA would reject."""
    if sharding.named_sharding is not None:  # `type` then reads as replicated, and means nothing.
        return _named(sharding.named_sharding)
    match sharding.type:
        case ShardingType.REPLICATED:
            return Tiling(layouts.REPLICATED)
        case ShardingType.MANUAL | ShardingType.UNREDUCED:
            return Tiling(layouts.MANUAL if sharding.type == ShardingType.MANUAL else layouts.UNREDUCED, copies=1)
        case ShardingType.UNKNOWN:
            return Tiling(layouts.UNANNOTATED)
        case ShardingType.MAXIMAL:
            return _single(sharding.tile_assignment_devices)
        case ShardingType.OTHER:
            return _tiled(sharding)
        case ShardingType.TUPLE:
            raise ShardingError(
                "tuple-mismatch", "a tuple sharding stands where one array's belongs; give that element's"
            )
    raise ShardingError("malformed-sharding", f"the sharding has the unknown type {sharding.type}")


def _single(devices: Sequence[int]) -> Tiling:
    _require(len(devices) == 1, "malformed-sharding", f"a maximal sharding names one device, not {len(devices)}")
    _require(devices[0] >= 0, "device-out-of-range", f"device {devices[0]} is negative; number devices from 0")
    return Tiling(layouts.SINGLE, None, 1, 1, lambda: np.array(devices), devices[0])


def _transposed(order: Callable[[], Array], sizes: Sequence[int], permutation: Sequence[int]) -> Array:
    kept = {axis: place for place, axis in enumerate(axis for axis, size in enumerate(sizes) if size > 1)}
    return (
        order().reshape([sizes[axis] for axis in kept]).transpose([kept[a] for a in permutation if a in kept]).ravel()
    )


def _iota(sizes: Sequence[int], permutation: Sequence[int], count: int, grid: Sequence[int]) -> Callable[[], Array]:
    given = _device_count(sizes, "iota's sizes", "bad-iota")
    message = f"{_shown(grid)} needs {count} devices, but the iota {_shown(sizes)} has {given}; make them agree"
    _require(given == count, "device-count-mismatch", message)
    message = f"T{_shown(permutation)} must name each of the iota's {len(sizes)} axes once"
    _require(sorted(permutation) == list(range(len(sizes))), "bad-iota", message)
    return lambda: _transposed(lambda: np.arange(count), sizes, permutation)


def _listed(ids: Sequence[int], count: int, grid: Sequence[int]) -> Array:
    message = f"{_shown(grid)} needs {count} devices, but {len(ids)} are listed; make them agree"
    _require(len(ids) == count, "device-count-mismatch", message)
    devices = np.array(ids, np.int64)
    ordered = np.sort(devices)
    _require(ordered[0] >= 0, "device-out-of-range", f"device {ordered[0]} is negative; number devices from 0")
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    _require(not len(repeats), "tile-device-repeated", f"device {repeats[:1].sum()} is listed twice; list each once")
    return devices


def _kind(tiles: Sequence[int], manual: int, unreduced: int) -> int:
    if manual > 1 or unreduced > 1:
        return layouts.MANUAL if manual > 1 else layouts.UNREDUCED
    return layouts.SPLIT if math.prod(tiles) > 1 else layouts.REPLICATED


def _tiled(sharding: OpSharding) -> Tiling:
    grid, rule = sharding.tile_assignment_dimensions, "malformed-sharding"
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
        order = _iota(sharding.iota_reshape_dims, sharding.iota_transpose_perm, count, grid)
        return Tiling(kind, grid[:rank], count, copies, order, count - 1)
    devices = _listed(sharding.tile_assignment_devices, count, grid)
    if count == 1:
        return _single(sharding.tile_assignment_devices)
    return Tiling(kind, grid[:rank], count, copies, lambda: devices, int(devices.max()))


def mesh_size(mesh: MeshProto) -> int:
    return _device_count([axis.size for axis in mesh.axes], "mesh's sizes", "bad-mesh")


def _mesh_order(mesh: MeshProto, count: int) -> Callable[[], Array]:
    sizes, iota = [axis.size for axis in mesh.axes], mesh.iota_transform
    _require(
        len({axis.name for axis in mesh.axes}) == len(sizes), "bad-mesh", "two mesh axes have one name; rename one"
    )
    if iota is not None:
        _require(not mesh.device_ids, "bad-mesh", "the mesh has both device_ids and an iota; keep one")
        return _iota(iota.reshape_dims, iota.transpose_perm, count, sizes)
    if not mesh.device_ids:
        return lambda: np.arange(count)
    devices = _listed(mesh.device_ids, count, sizes)
    _require(
        devices.max() < count, "device-out-of-range", f"device {devices.max()} does not exist in a mesh of {count}"
    )
    return lambda: devices


def axis_span(mesh: MeshProto, reference: AxisRefProto) -> tuple[int, int, int]:
    """A mesh axis, and the products of its factors before the part referred to and up to its end."""
    index, part = reference.mesh_axis_index, reference.sub_axis_info
    _require(0 <= index < len(mesh.axes), "bad-mesh", f"axis {index} does not exist in a mesh of {len(mesh.axes)} axes")
    size = mesh.axes[index].size
    if part is None:
        return index, 1, size
    fits = part.pre_size >= 1 and 1 < part.size < size and size % (part.pre_size * part.size) == 0
    _require(fits, "bad-mesh", f"({part.pre_size}){part.size} is not a proper part of a mesh axis of size {size}")
    return index, part.pre_size, part.pre_size * part.size


def _named(named: NamedShardingProto) -> Tiling:
    mesh = named.mesh or MeshProto()
    lists = [*(dim.axes for dim in named.dim_shardings), named.manual_axes, named.unreduced_axes, named.replicated_axes]
    count = mesh_size(mesh)
    spans = [[axis_span(mesh, reference) for reference in references] for references in lists]
    if not mesh.axes:
        return _single(mesh.device_ids) if mesh.device_ids else Tiling(layouts.REPLICATED)
    order = _mesh_order(mesh, count)

    # Cut the mesh's axes at the ends of every part. Each reference is then one factor, or none.
    used = [span for references in spans for span in references]
    marks = {(index, mark) for index, axis in enumerate(mesh.axes) for mark in (1, axis.size)}
    marks |= {(index, mark) for index, *ends in used for mark in ends}
    factors = [(a, low, high) for (a, low), (b, high) in pairwise(sorted(marks)) if a == b]
    is_clean = all(high % low == 0 for _, low, high in factors) and len(set(used)) == len(used)
    is_clean = is_clean and all(span in factors for span in used if span[1] != span[2])
    _require(is_clean, "bad-mesh", "two references to the mesh overlap; use each part of an axis once")
    *tiles, manual, unreduced, _ = (math.prod(high // low for _, low, high in references) for references in spans)
    permutation = [factors.index(span) for references in spans[:-1] for span in references if span[1] != span[2]]
    permutation += [place for place in range(len(factors)) if place not in permutation]
    copies = count // math.prod([*tiles, manual, unreduced])

    def devices() -> Array:
        ordered = _transposed(order, [high // low for _, low, high in factors], permutation)
        return np.sort(ordered.reshape(-1, copies)).ravel()

    tiling = Tiling(
        _kind(tiles, manual, unreduced), tiles if math.prod(tiles) > 1 else None, count, copies, devices, count - 1
    )
    if any(a[0] == b[0] and a[2] == b[1] for references in spans for a, b in pairwise(references)):
        tiling.warnings.append(("sub-axes-not-merged", "neighbouring parts of one mesh axis must be written as one"))
    return tiling
