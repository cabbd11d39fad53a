"""The parts of a buffer assignment that are read."""

from enum import IntEnum

from shardwire.message import Message, field, repeated

HOST = 5  # as a color, and as a layout's memory space


class Location(Message, name="xla.LogicalBufferProto.Location", proto3=True, container=True):
    instruction_name: str = field(2, "string")
    shape_index: list[int] = repeated(3, "int64")
    instruction_id: int = field(4, "int64")


class LogicalBufferProto(Message, name="xla.LogicalBufferProto", proto3=True, container=True):
    id: int = field(1, "int64")
    size: int = field(2, "int64")
    defined_at: Location | None = field(3, Location)


class Assigned(Message, name="xla.BufferAllocationProto.Assigned", proto3=True, container=True):
    logical_buffer_id: int = field(1, "int64")


class BufferAllocationProto(Message, name="xla.BufferAllocationProto", proto3=True, container=True):
    size: int = field(2, "int64")
    is_thread_local: bool = field(3, "bool")
    is_entry_computation_parameter: bool = field(5, "bool")
    parameter_number: int = field(6, "int64")
    maybe_live_out: bool = field(7, "bool")
    color: int = field(8, "int64")
    assigned: list[Assigned] = repeated(9, Assigned)
    parameter_shape_index: list[int] = repeated(10, "int64")
    is_constant: bool = field(12, "bool")


class EventKind(IntEnum):
    ALLOC = 0
    FREE = 1
    SHARE_WITH = 2


class Event(Message, name="xla.HeapSimulatorTrace.Event", proto3=True, container=True):
    kind: int = field(1, EventKind)
    buffer_id: int = field(2, "int64")
    share_with_canonical_id: int = field(5, "int64")


class HeapSimulatorTrace(Message, name="xla.HeapSimulatorTrace", proto3=True, container=True):
    events: list[Event] = repeated(1, Event)


class BufferAssignmentProto(Message, name="xla.BufferAssignmentProto", proto3=True, container=True):
    logical_buffers: list[LogicalBufferProto] = repeated(1, LogicalBufferProto)
    buffer_allocations: list[BufferAllocationProto] = repeated(3, BufferAllocationProto)
    heap_simulator_traces: list[HeapSimulatorTrace] = repeated(4, HeapSimulatorTrace)
