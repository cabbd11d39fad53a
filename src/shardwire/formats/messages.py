"""The calls that take a format's own sharding messages, and hand them to that format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardwire.batch.core import Batch, records_of, type_name_of
from shardwire.columns import Ragged
from shardwire.columns.arrays import Array
from shardwire.formats.onnx.devices import spec_devices
from shardwire.formats.onnx.specs import read_specs
from shardwire.formats.xla.devices import sharding_devices
from shardwire.formats.xla.meshes import mesh_of
from shardwire.formats.xla.shardings import single_sharding
from shardwire.formats.xla.text.named import read_sharding_text
from shardwire.protos.onnx import ShardingSpecProto
from shardwire.protos.xla import OpSharding
from shardwire.sharding.mesh import Mesh
from shardwire.sharding.shardings import Shardings
from shardwire.sharding.sizes import Shapes


def device_lists(batch: Batch) -> Ragged[Array]:
    """The real devices of each `ShardingSpecProto` or `OpSharding`, in tile order.

    Groups, iotas and meshes are expanded. A sharding that names no device gives an empty row.

    >>> import shardwire as sw
    >>> iota = {"iota_reshape_dims": [2, 2], "iota_transpose_perm": [1, 0]}
    >>> sharding = OpSharding(type=3, tile_assignment_dimensions=[4], **iota)
    >>> device_lists(sw.Batch.from_messages([sharding, OpSharding()])).to_list()
    [[0, 2, 1, 3], []]
    """
    if type_name_of(batch) == OpSharding.type_name:
        return sharding_devices(records_of(batch))
    if batch.type_name == ShardingSpecProto.type_name:
        return spec_devices(records_of(batch))
    raise TypeError(f"device_lists takes a batch of ShardingSpecProto or OpSharding, not of {batch.type_name}")


def read_sharding(sharding: Any, shape: Shapes, device_count: int, mesh: Mapping[str, int] | None) -> Shardings:
    """One row, for one shape. The count may be unknown."""
    message = _as_message(sharding, int(shape.ranks[0]), mesh)
    if isinstance(message, OpSharding):
        return single_sharding(message, int(shape.ranks[0]), device_count)
    shardings, _ = read_specs(records_of(Batch.from_messages([message])), shape, np.array([device_count]), {})
    return shardings


def _as_message(sharding: Any, rank: int, mesh: Mapping[str, int] | None) -> OpSharding | ShardingSpecProto:
    if isinstance(sharding, str) or type(sharding).__name__ in ("NamedSharding", "PartitionSpec", "P"):
        return read_sharding_text(str(sharding), rank, mesh)
    if isinstance(sharding, OpSharding | ShardingSpecProto):
        return sharding
    sharding = sharding.to_proto() if hasattr(sharding, "to_proto") else sharding  # JAX's HloSharding
    kinds: Mapping[str, type[OpSharding | ShardingSpecProto]] = {
        kind.__name__: kind for kind in (OpSharding, ShardingSpecProto)
    }
    if type(sharding).__name__ not in kinds:
        raise TypeError(
            f"place takes an OpSharding, a ShardingSpecProto, a NamedSharding or text, not {type(sharding).__name__}"
        )
    serialize = getattr(sharding, "SerializeToString", None) or sharding.encode
    return kinds[type(sharding).__name__].decode(serialize())


def mesh_named_by(sharding: Any, rank: int, mesh: Mapping[str, int] | None) -> Mesh | None:
    """The mesh that was given, or else the sharding's own."""
    if mesh is not None:
        return Mesh.of(mesh)
    message = _as_message(sharding, rank, mesh)
    return mesh_of(message.named_sharding.mesh) if isinstance(message, OpSharding) and message.named_sharding else None
