"""JAX's `Lowered` and `Compiled`, as files in memory."""

from typing import Any

from shardwire.formats.xla.assignment_containers import HOST, BufferAllocationProto, BufferAssignmentProto
from shardwire.message import Message, field
from shardwire.sharding.mesh import Mesh
from shardwire.sources.file import ModelFile
from shardwire.sources.source import InMemory

# Among a file's notes.
MESH = "mesh"
LACKS_CONSTANTS = "lacks constants"  # Their allocations are not known.


class _HloProto(Message, name="shardwire.HloProto", proto3=True, container=True):
    """With its parts already serialized."""

    hlo_module: bytes = field(1, "bytes")
    buffer_assignment: bytes = field(3, "bytes")


def adopt(item: Any) -> ModelFile | None:
    if not any(kind.__module__.startswith("jax") for kind in type(item).__mro__):
        return None
    if hasattr(item, "runtime_executable"):
        return _compiled(item)
    if hasattr(item, "compile"):
        return ModelFile(0, "lowered", InMemory(item.as_text(debug_info=True).encode()))
    return None


def _compiled(compiled: Any) -> ModelFile:
    import jax

    module = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    notes: dict[str, Any] = {}
    analysis = compiled.memory_analysis()
    assignment = getattr(analysis, "serialized_buffer_assignment_proto", b"")
    if analysis is not None and not assignment:
        assignment, notes[LACKS_CONSTANTS] = _assignment_like(analysis).encode(), True
    shardings = jax.tree.leaves([compiled.input_shardings, compiled.output_shardings])
    if meshes := [each.mesh for each in shardings if isinstance(each, jax.sharding.NamedSharding)]:
        notes[MESH] = Mesh.of(meshes[0])
    data = _HloProto(hlo_module=module, buffer_assignment=assignment).encode()
    return ModelFile(0, "compiled", InMemory(data), "compiled.hlo.pb", notes=notes)


def _assignment_like(analysis: Any) -> BufferAssignmentProto:
    """Allocations that add up to JAX's figures."""
    allocations = []
    for prefix, color in (("", 0), ("host_", HOST)):
        argument, output, alias, temp = (
            getattr(analysis, f"{prefix}{what}_size_in_bytes") for what in ("argument", "output", "alias", "temp")
        )
        allocations += [
            BufferAllocationProto(size=argument - alias, color=color, is_entry_computation_parameter=True),
            BufferAllocationProto(size=alias, color=color, is_entry_computation_parameter=True, maybe_live_out=True),
            BufferAllocationProto(size=output - alias, color=color, maybe_live_out=True),
            BufferAllocationProto(size=temp, color=color),
        ]
    return BufferAssignmentProto(buffer_allocations=allocations)
