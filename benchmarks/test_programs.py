"""XLA programs: text against jaxlib's parser, and memory against a loop over upb."""

import json
import math
import re
import shutil
from collections import Counter

import numpy as np
import pytest

import shardwire as sw
from benchmarks.conftest import FIGURES, seconds
from benchmarks.test_models import peak_megabytes
from shardwire.formats.xla.dtypes import XLA_TYPES
from tests.support.programs import PROGRAMS
from tests.support.upb import needs_corpus, official

pytestmark = needs_corpus
ALLOC, FREE, SHARE_WITH = range(3)
HOST = 5
BITS = XLA_TYPES.bits(np.arange(40)).tolist()
RINGS = {
    **dict.fromkeys(["all-gather", "all-to-all"], lambda size, count: size * (count - 1) // count),
    "all-reduce": lambda size, count: 2 * size * (count - 1) // count,
    "reduce-scatter": lambda size, count: size * (count - 1),
    "collective-permute": lambda size, count: size,
}


def grown_text(megabytes):
    """A real step whose computations are repeated under other names. jaxlib 0.10 reads its own version's text."""
    text = (PROGRAMS / "gpu_jax0.10_2d_scan/compiled.txt").read_text()
    start, stop = text.index("\n%"), text.index("\nENTRY")
    template = re.sub(r"%(?=[\w.-]+[ ,)}\n])", "%@", text[start:stop])
    copies = [template.replace("%@", f"%c{number}_") for number in range(int(megabytes * 1e6 / len(template)))]
    return "".join([text[:start], *copies, text[start:]])


def tables(path):
    inventory = sw.scan(path)
    return inventory.tensors(), inventory.summary(), inventory.collectives()


@pytest.mark.parametrize("megabytes", [0, 10, 100])
def test_compiled_text(race, tmp_path, megabytes):
    parse = pytest.importorskip("jaxlib.xla_client").hlo.hlo_module_from_text
    path = tmp_path / "compiled.txt"
    path.write_text(grown_text(megabytes))
    case = f"{path.stat().st_size / 1e6:.1f} MB"
    race("text to tables; jaxlib's parse alone", case, lambda: tables(path), lambda: parse(path.read_text()), rounds=3)


@pytest.mark.parametrize("megabytes", [100, 1000])
def test_growth_with_the_text(tmp_path, megabytes):
    path = tmp_path / "compiled.txt"
    path.write_text(grown_text(megabytes))
    peak = peak_megabytes(f"sw.scan({str(path)!r}).summary()")
    FIGURES.append(f"{path.stat().st_size / 1e6:.0f} MB of text: {seconds(lambda: tables(path)):.1f} s, {peak:.0f} MB")
    path.unlink()


def alive_at_peak(assignment, buffers, on_host):
    roots, counts, names, in_use, peak, alive = {}, Counter(), {}, 0, 0, {}
    for trace in assignment.heap_simulator_traces:
        for event in trace.events:
            if event.kind == SHARE_WITH:
                roots[event.buffer_id] = roots.get(event.share_with_canonical_id, event.share_with_canonical_id)
            if (root := roots.get(event.buffer_id, event.buffer_id)) in on_host:
                continue
            counts[root] += -1 if event.kind == FREE else 1
            if event.kind == FREE and counts[root] == 0:
                in_use -= buffers[root].size
                del names[root]
            elif event.kind != FREE and counts[root] == 1:
                in_use += buffers[root].size
                names[root] = event.buffer_id
                if in_use > peak:
                    peak, alive = in_use, dict(names)
    return [(buffers[name], buffers[root].size) for root, name in alive.items()]


def memory_by_hand(proto):
    """The sums and the buffers. It leaves out the weights and the mesh, which `summary()` also has."""
    assignment, frames = proto.buffer_assignment, proto.hlo_module.stack_frame_index
    instructions = {each.id: each for body in proto.hlo_module.computations for each in body.instructions}
    buffers = {each.id: each for each in assignment.logical_buffers}
    sums, alive, on_host = Counter(), [], set()
    for each in assignment.buffer_allocations:
        if each.color == HOST:
            on_host.update(part.logical_buffer_id for part in each.assigned)
        elif not each.is_thread_local:
            kind = each.is_entry_computation_parameter, each.is_constant, each.maybe_live_out
            sums[kind] += each.size
            if any(kind):
                largest = max((buffers[part.logical_buffer_id] for part in each.assigned), key=lambda one: one.size)
                alive.append((largest, largest.size))
    rows = []
    for buffer, size in alive + alive_at_peak(assignment, buffers, on_host):
        instruction = instructions[buffer.defined_at.instruction_id]
        shape, source = instruction.shape, None
        for place in buffer.defined_at.shape_index:
            shape = shape.tuple_shapes[place]
        if 0 < (frame := instruction.metadata.stack_frame_id) <= len(frames.stack_frames):
            location = frames.file_locations[frames.stack_frames[frame - 1].file_location_id - 1]
            source = f"{frames.file_names[location.file_name_id - 1]}:{location.line}"
        rows.append(
            (size, instruction.name, shape.element_type, list(shape.dimensions), instruction.metadata.op_name, source)
        )
    return sums, sorted(rows, key=lambda row: -row[0])


def size_of(shape):
    if shape.tuple_shapes:
        return sum(map(size_of, shape.tuple_shapes))
    return math.prod(shape.dimensions) * (shape.layout.element_size_in_bits or BITS[shape.element_type]) // 8


def group_size(instruction):
    if instruction.HasField("mesh_axes_replica_group_list"):
        groups = instruction.mesh_axes_replica_group_list
        return math.prod(axis.sub_axis_info.size or groups.mesh.axes[axis.mesh_axis_index].size for axis in groups.axes)
    listed = instruction.replica_groups or instruction.collective_device_list.replica_groups
    return instruction.iota_collective_device_list.num_devices_per_group or (
        len(listed[0].replica_ids) if listed else 1
    )


def sent_by_hand(bodies, body):
    """In one run of the computation; NaN if the data decides."""
    sent = 0
    for each in bodies[body].instructions:
        opcode = each.opcode
        if formula := RINGS.get(opcode.removesuffix("-start")):
            has_operands = opcode in ("all-gather-start", "collective-permute-start")
            sent += formula(size_of(each.shape.tuple_shapes[1] if has_operands else each.shape), group_size(each))
        elif opcode != "async-done":
            for place, callee in enumerate(each.called_computation_ids):
                if inner := sent_by_hand(bodies, callee):
                    trips = opcode == "while" and json.loads(each.backend_config or "{}").get("known_trip_count")
                    sent += inner * (1 if opcode != "while" else int(trips["n"]) + place if trips else math.nan)
    return sent


def by_hand(proto):
    module = proto.hlo_module
    return *memory_by_hand(proto), sent_by_hand(
        {each.id: each for each in module.computations}, module.entry_computation_id
    )


def test_summary_and_buffers(race, tmp_path):
    originals, cls = sorted(PROGRAMS.glob("*/dump/*after_optimizations.hlo.pb")), official("xla.HloProto")
    paths = [
        shutil.copyfile(originals[number % len(originals)], tmp_path / f"{number:03}.hlo.pb") for number in range(200)
    ]

    def ours():
        inventory = sw.scan(tmp_path)
        return inventory.summary(), inventory.buffers()

    def peer():
        return [by_hand(cls.FromString(path.read_bytes())) for path in paths]

    assert ours()[0]["peak_bytes"].to_list() == [sum(row[0] for row in rows) for _, rows, _ in peer()]
    agree = [own == sent for own, (_, _, sent) in zip(ours()[0]["sent_bytes"], peer(), strict=True) if own is not None]
    assert sum(agree) > 0.9 * len(agree)  # Today's descriptors lack the groups of JAX 0.8.
    race("summary and buffers; a loop over upb", "200 programs", ours, peer, rounds=5)
