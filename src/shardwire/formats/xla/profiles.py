"""The programs that the profiler keeps in an `XSpace`."""

from shardwire.batch.functions import decode
from shardwire.message import Message, field, repeated
from shardwire.schema import Selection, schema_of
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile, UnreadableError


class _Stat(Message, name="tensorflow.profiler.XStat", proto3=True, container=True):
    metadata_id: int = field(1, "int64")
    bytes_value: bytes = field(6, "bytes")


class _Metadata(Message, name="tensorflow.profiler.XEventMetadata", proto3=True, container=True):
    """Of an event or of a stat."""

    name: bytes = field(2, "bytes")
    stats: list[_Stat] = repeated(5, _Stat)


class _Entry(Message, name="tensorflow.profiler.XPlane.MetadataEntry", proto3=True, container=True):
    key: int = field(1, "int64")
    value: _Metadata | None = field(2, _Metadata)


class _Plane(Message, name="tensorflow.profiler.XPlane", proto3=True, container=True):
    name: bytes = field(2, "bytes")
    event_metadata: list[_Entry] = repeated(4, _Entry)
    stat_metadata: list[_Entry] = repeated(5, _Entry)


class _Space(Message, name="tensorflow.profiler.XSpace", proto3=True, container=True):
    planes: list[_Plane] = repeated(1, _Plane)


def programs_in_profile(file: ModelFile, contents: Contents) -> list[bytes]:
    """Serialized `HloProto`s, in the order of their keys: that of a map's entries changes from file to file."""
    space = decode(_Space, [contents.message(Selection.of(schema_of(_Space)))], on_error="mask")
    for error in space.errors:
        raise UnreadableError(error.detail)
    planes = space["planes"].values
    programs: list[tuple[int, bytes]] = []
    for plane in planes[planes["name"] == b"/host:metadata"].to_messages():
        keys = {entry.key for entry in plane.stat_metadata if entry.value and entry.value.name == b"Hlo Proto"}
        events = [entry for entry in plane.event_metadata if entry.value]
        programs += [
            (each.key, stat.bytes_value) for each in events for stat in each.value.stats if stat.metadata_id in keys
        ]
    if not programs:
        file.skip("the profile holds no program: record it with enable_hlo_proto=True, or dump with --xla_dump_to")
    return [program for _, program in sorted(programs)]
