"""Our declarations of ONNX's, XLA's and TensorFlow's types, against their producers'."""

import functools
from enum import IntEnum

import onnx
import pytest

from shardwire.formats.tensorflow import containers
from shardwire.protos import xla
from shardwire.schema import schema_of
from tests.support import definitions
from tests.support.upb import CORPUS, google, needs_corpus, official

FEATURES = "number repeated packed tracks_presence required checks_utf8 oneof default closed_enum".split()
RETIRED = "xla.CollectiveDeviceListProto", "iota_replica_group_list"  # Dumps of JAX 0.8 show its number.
DECLARED = pytest.mark.parametrize("ours", definitions.declared_schemas(), ids=lambda schema: schema.name)


def assert_declared_as(ours, theirs, kind_of):
    assert ours.is_container or list(ours.fields) == list(theirs.fields)
    for name, field in ours.fields.items():
        if (ours.name, name) == RETIRED:
            continue
        other = theirs.fields[name]
        assert kind_of(field) == other.kind, name
        for key in ["number"] if theirs.is_map_entry else FEATURES:  # We read a map's entries as a plain list.
            assert getattr(field, key) == getattr(other, key), (name, key)
        assert not field.is_message or field.message.name.replace(".", "_") == other.message.name.replace(".", "_")
        assert [each.name for each in ours.siblings(field)] == [each.name for each in theirs.siblings(other)]
        assert ours.is_container or not field.is_message or not field.message.is_container


@DECLARED
def test_a_declaration_matches_the_stored_definition(ours):
    package, *path = ours.name.split(".")
    theirs = functools.reduce(getattr, path, onnx) if package == "onnx" else google(ours.name)
    assert_declared_as(ours, schema_of(theirs), lambda field: field.kind.replace("enum", "int32"))


def test_enums_match_the_stored_definitions():
    members = [*vars(xla).values(), *vars(containers).values()]
    enums = [cls for cls in members if isinstance(cls, type) and issubclass(cls, IntEnum) and cls is not IntEnum]
    assert len(enums) > 5
    for cls in enums:
        assert {member.name: member.value for member in cls} in definitions.stored()["enums"].values()


@needs_corpus
@DECLARED
def test_a_declaration_matches_the_descriptor(ours):
    assert_declared_as(ours, schema_of(official(ours.name)), lambda field: field.kind)


@needs_corpus
def test_the_stored_definitions_are_the_descriptors():
    assert definitions.stored() == definitions.extract(CORPUS.parent / "descriptors")
