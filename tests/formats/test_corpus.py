"""`scan` against the answers of JAX, XLA, ONNX and TensorFlow."""

import json
import math

import numpy as np
import onnx
import polars as pl
import pytest

import shardwire as sw
from shardwire.protos.xla import PrimitiveType
from tests.support.upb import CORPUS, needs_corpus, official

pytestmark = needs_corpus
CASES = sorted(path.parent for path in CORPUS.glob("xla/*/truth.json"))
WIDTHS = {"F32": 4, "S32": 4, "U32": 4, "BF16": 2, "PRED": 1}


def modules_of(case):
    return sorted([*case.glob("*.hlo.pb"), *case.glob("*.hlo_module.pb")])


def test_the_corpus_is_whole():
    assert len(CASES) == 12


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_phase_equals_jax(case):
    truth = json.loads((case / "truth.json").read_text())
    inventory = sw.scan(case, phases="all")
    files = inventory.files().filter(status="ok")
    assert files["file"].to_list() == list(map(str, modules_of(case)))
    assert set(files["num_devices"]) == {truth["num_devices"]}
    for path, phase in files.select("file", "phase").rows():
        assert (phase == "partitioned") == any(
            word in path for word in ("compiled", "after_optimizations", "after_spmd-partitioning")
        )
        devices = range(truth["num_devices"]) if "lowered" in path else truth["device_ids"]
        for role in ["parameter", "output"][: 1 + (phase == "partitioned")]:
            table = inventory.tensors().filter(file=path, role=role)
            expected = [(t["index"], t["dtype"], t["global_shape"], t["shard_shape"]) for t in truth[f"{role}s"]]
            assert table.select("index", "dtype", "shape", "shard_shape").rows() == expected
            assert inventory.shards(table).select("partition", "device", "start", "stop").rows() == [
                (partition, devices[partition], [low for low, _ in box], [high for _, high in box])
                for tensor in truth[f"{role}s"]
                for partition, box in enumerate(tensor["slices"])
            ]
        held = sum(
            math.prod(t["shard_shape"]) * (2 if t["dtype"] == "bfloat16" else np.dtype(t["dtype"]).itemsize)
            for t in truth["parameters"]
        )
        assert inventory.memory().filter(file=path).drop("file", "configuration", "host_bytes").rows() == [
            (d, held, 0, 0) for d in sorted(devices)
        ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_diff_finds_no_change_in_the_parameters(case):
    first, *others = modules_of(case)
    for other in others:
        assert set(sw.diff(first, other)["role"]) <= {"output"}
    assert sw.diff(case, case).is_empty()


def group_size(instruction):
    match instruction.WhichOneof("replica_group_list"):
        case "iota_collective_device_list":
            return instruction.iota_collective_device_list.num_devices_per_group
        case "mesh_axes_replica_group_list":
            groups = instruction.mesh_axes_replica_group_list
            return math.prod(
                axis.sub_axis_info.size or groups.mesh.axes[axis.mesh_axis_index].size for axis in groups.axes
            )
    groups = [*instruction.collective_device_list.replica_groups, *instruction.replica_groups]
    return len(groups[0].replica_ids) if groups else None


def size_of(shape):
    if shape.element_type == PrimitiveType.TUPLE:
        return sum(map(size_of, shape.tuple_shapes))
    return math.prod(shape.dimensions) * WIDTHS[PrimitiveType(shape.element_type).name]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_collectives_equal_a_walk(case):
    for path in [case / "compiled.hlo_module.pb", *case.glob("*after_optimizations.hlo.pb")]:
        data = path.read_bytes()
        module = (
            official("xla.HloModuleProto").FromString(data)
            if "compiled" in path.name
            else official("xla.HloProto").FromString(data).hlo_module
        )
        expected = [
            (each.name, each.opcode, each.metadata.op_name or None, group_size(each), size_of(each.shape))
            for computation in module.computations
            for each in computation.instructions
            if each.opcode.startswith(("all-", "collective-", "reduce-scatter"))
        ]
        assert expected and sw.scan(path).collectives()[:, 1:6].rows() == expected


@pytest.mark.parametrize("path", sorted(CORPUS.glob("onnx/*.onnx")), ids=lambda path: path.stem)
def test_every_onnx_spec(path):
    truth = json.loads(path.with_suffix(".truth.json").read_text())
    symbols = {"batch": 6, "batch_size": 6, "sequence_length": 10, "M": 4, "N": 6}
    inventory = sw.scan(path, dims=symbols)
    found = (
        inventory.tensors()
        .join(inventory.shards(), on="tensor_id")
        .group_by("configuration", "tensor", "tensor_id")
        .agg("partition", "start", "stop")
    )
    pieces = {(conf, name, repr(sorted(zip(*boxes, strict=True), key=repr))) for conf, name, _, *boxes in found.rows()}
    holders = {(conf, name, frozenset(partitions)) for conf, name, _, partitions, _, _ in found.rows()}
    invalid = set(inventory.tensors().filter(placement="invalid").select("configuration", "tensor").rows())
    assert bool(invalid) == ("inlined" in path.name)
    for entry in truth["node_configurations"]:
        for spec in entry["specs"]:
            place = entry["configuration_id"], spec["tensor_name"]
            cells = [dict(spec["groups"]).get(device, [device]) for device in spec["device"]]
            if place in invalid:
                continue
            assert (*place, frozenset(device for cell in cells for device in cell)) in holders
            shape = [symbols.get(size, size) for size in spec["shape"] or ()]
            if spec["shape"] is not None and all(isinstance(size, int) for size in shape):
                assert (*place, repr(sorted(boxes_of(spec, cells, shape), key=repr))) in pieces
    if "data_per_device" in truth:
        data = np.array([[1, 2], [3, 4]])
        first = inventory.shards(inventory.tensors().filter(pl.col("placement") != "unannotated").head(1))
        assert [
            data[tuple(map(slice, start, stop))].tolist() for start, stop in first.select("start", "stop").rows()
        ] == truth["data_per_device"]


def boxes_of(spec, cells, shape):
    counts = [dim["simple_sharding"][0]["num_shards"] for dim in spec["sharded_dim"]]
    for number, cell in enumerate(cells):
        start, stop = [0] * len(shape), list(shape)
        for dim, count, index in zip(
            spec["sharded_dim"], counts, np.unravel_index(number, counts) if counts else (), strict=True
        ):
            size = shape[dim["axis"]]
            start[dim["axis"]], stop[dim["axis"]] = (min(int(i) * -(-size // count), size) for i in (index, index + 1))
        yield from ((device, start, stop) for device in cell)


def test_weights_equal_the_initializers_and_constants():
    path = CORPUS / "onnx/minilm.onnx"
    weights = sw.scan(path).tensors().filter(role="weight", configuration="tp4").unique("tensor")
    graph = onnx.load(path, load_external_data=False).graph
    expected = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    expected |= {node.output[0]: list(node.attribute[0].t.dims) for node in graph.node if node.op_type == "Constant"}
    assert dict(weights.select("tensor", "shape").rows()) == expected


@pytest.mark.parametrize("folder", sorted(CORPUS.glob("tf/*")), ids=lambda folder: folder.name)
def test_tensorflow_logs_and_protos_give_the_same_clusters(folder):
    summaries = [entry["activity"]["summary"] for entry in json.loads((folder / "truth.json").read_text())]
    expected = [(c["name"], c["size"], c["op_histogram"]) for summary in summaries for c in summary["clusters"]]
    for pattern in ("*.log", "*.summary.pb", "*.activity.pb"):
        inventory = sw.scan(folder / pattern)
        assert inventory.clusters().select("name", "size", "op_histogram").rows() == expected
        remaining = iter(
            (len(s["clusters"]), s["clustered_node_count"], s["unclustered_node_count"], s["unclustered_op_histogram"])
            for s in summaries
        )
        assert all(row in remaining for row in inventory.clustering().drop("file", "graph").rows())


def test_only_the_inlined_model_gives_errors():
    findings = sw.scan(CORPUS, phases="all").findings()
    errors = findings.filter(severity="error")
    assert set(errors.select("file", "rule").rows()) == {
        (str(CORPUS / "onnx/control_flow_inlined.onnx"), "tensor-not-on-node")
    }
    assert len(errors) == 10
    assert findings.filter(rule="elementwise-mismatch")["file"].to_list() == [
        str(CORPUS / "onnx/proposal0007_invalid_add.onnx")
    ]
