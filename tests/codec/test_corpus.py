"""The codec on every file of the corpus, by its producer's own descriptors."""

import pytest

import shardwire as sw
from shardwire.protos import onnx, tensorflow, xla
from tests.support.upb import CORPUS, assert_agrees, needs_corpus, official

pytestmark = needs_corpus

ROOTS = {
    ".onnx": "onnx.ModelProto",
    ".hlo.pb": "xla.HloProto",
    "hlo_module.pb": "xla.HloModuleProto",
    ".summary.pb": "tensorflow.XlaAutoClusteringSummary",
    ".activity.pb": "tensorflow.XlaAutoClusteringActivity",
}


@pytest.mark.parametrize("ending", ROOTS)
def test_every_proto_decodes_and_encodes_as_upb_does(ending):
    cls = official(ROOTS[ending])
    payloads = [path.read_bytes() for path in sorted(CORPUS.rglob(f"*{ending}"))]
    batch = assert_agrees(cls, cls, payloads)
    assert len(batch) > 3 and batch.valid.all()
    for payload, message in zip(payloads, batch, strict=True):
        assert cls.FromString(message.encode()) == cls.FromString(payload)


def walk(message, name, node=None, configuration=None):
    match message.DESCRIPTOR.full_name:
        case "onnx.NodeProto" | "xla.HloInstructionProto":
            node = message.name
        case "onnx.NodeDeviceConfigurationProto":
            configuration = message.configuration_id
        case "onnx.DeviceConfigurationProto":
            configuration = message.name
    if message.DESCRIPTOR.full_name == name:
        yield message.SerializeToString(), node, configuration
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for item in value if field.is_repeated else [value]:
                yield from walk(item, name, node, configuration)


@pytest.mark.parametrize(
    "cls",
    [
        onnx.NodeDeviceConfigurationProto,
        onnx.ShardingSpecProto,
        onnx.SimpleShardedDimProto,
        onnx.DeviceConfigurationProto,
        xla.OpSharding,
        xla.SplitConfigProto,
        xla.ShapeProto,
        xla.MeshProto,
        tensorflow.Cluster,
        tensorflow.OpAndCount,
        tensorflow.XlaAutoClusteringSummary,
    ],
    ids=lambda cls: cls.__name__,
)
def test_extract_finds_what_a_walk_does(cls):
    package = cls.type_name.split(".")[0]
    expected = [
        (str(path), *found)
        for path in sorted(CORPUS.rglob("*"))
        for ending, root in ROOTS.items()
        if path.name.endswith(ending) and root.startswith(package)
        for found in walk(official(root).FromString(path.read_bytes()), cls.type_name)
    ]
    batch, where = sw.extract(cls, [path for path in sorted(CORPUS.rglob("*")) if path.name.endswith(tuple(ROOTS))])
    assert len(expected) == len(batch) > 0
    for payload, row, (file, data, node, configuration) in zip(sw.encode(batch), where.rows(), expected, strict=True):
        assert (payload, row[0], row[2]) == (data, file, configuration)
        assert row[1] == node or (node == "" and "#" in row[1])
