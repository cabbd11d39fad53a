"""The codec on every file of the corpus, by its producer's own descriptors."""

import importlib
from enum import IntEnum

import pytest

import shardwire as sw
from shardwire.protos import onnx, tensorflow, xla
from shardwire.schema import schema_of
from tests.support.upb import CORPUS, assert_agrees, needs_corpus, official

pytestmark = needs_corpus

ROOTS = {
    ".onnx": "onnx.ModelProto",
    ".hlo.pb": "xla.HloProto",
    "hlo_module.pb": "xla.HloModuleProto",
    ".summary.pb": "tensorflow.XlaAutoClusteringSummary",
    ".activity.pb": "tensorflow.XlaAutoClusteringActivity",
}
FEATURES = "number kind repeated packed tracks_presence required checks_utf8 oneof default closed_enum".split()
MODULES = [importlib.import_module(f"shardwire.protos.{name}") for name in ("_activity", "_hlo", "_onnx_model")]
CLASSES = {
    cls for module in (onnx, xla, tensorflow, *MODULES) for cls in vars(module).values() if isinstance(cls, type)
}
DECLARED = sorted((cls for cls in CLASSES if hasattr(cls, "__schema__")), key=lambda cls: cls.type_name)


@pytest.mark.parametrize("cls", DECLARED, ids=lambda cls: cls.type_name)
def test_declaration_matches_the_descriptor(cls):
    ours, theirs = schema_of(cls), schema_of(official(cls.type_name))
    assert ours.is_container or list(ours.fields) == list(theirs.fields)
    for name, field in ours.fields.items():
        other = theirs.fields[name]
        for key in FEATURES:
            assert getattr(field, key) == getattr(other, key), (name, key)
        assert not field.is_message or field.message.name == other.message.name
        assert [rival.name for rival in ours.rivals(field)] == [rival.name for rival in theirs.rivals(other)]
        assert ours.is_container or not field.is_message or not field.message.is_container


def test_enums_match_the_descriptors():
    fields = [field for cls in DECLARED for field in official(cls.type_name).DESCRIPTOR.fields if field.enum_type]
    known = [{value.name: value.number for value in field.enum_type.values} for field in fields]
    enums = [cls for cls in CLASSES if issubclass(cls, IntEnum) and cls is not IntEnum]
    assert len(enums) > 5
    for cls in enums:
        assert {member.name: member.value for member in cls} in known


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
    batch, where = sw.extract(cls, CORPUS)
    assert len(expected) == len(batch) > 0
    for payload, row, (file, data, node, configuration) in zip(sw.encode(batch), where.rows(), expected, strict=True):
        assert (payload, row[0], row[2]) == (data, file, configuration)
        assert row[1] == node or (node == "" and "#" in row[1])
