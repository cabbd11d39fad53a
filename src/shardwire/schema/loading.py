"""Types by name, from a descriptor set or a `.proto` file."""

import difflib
import graphlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardwire.extras import require
from shardwire.files import PathLike, open_binary, shown_path
from shardwire.schema.descriptors import pool_of, schema_of
from shardwire.schema.model import Schema
from shardwire.text import printable

_NAMES_SHOWN = 12
_OWN_FILES = "google/protobuf/"  # These come with Google's library.


def load_schema(name: str, descriptors: PathLike | bytes) -> Schema:
    if not isinstance(descriptors, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError(f"descriptors must be a path or bytes, not {type(descriptors).__name__}")
    source = shown_path(descriptors) if isinstance(descriptors, str | os.PathLike) else "the descriptor set"
    try:
        files = _with_imports(_files_in(_descriptor_set(descriptors)))
        _check_declared(name.removeprefix("."), files)
        pool = pool_of(tuple(file.SerializeToString() for file in files))
        return schema_of(pool.FindMessageTypeByName(name.removeprefix(".")))
    except (ValueError, TypeError, KeyError) as error:  # Google's library refuses a file with any of them.
        raise ValueError(printable(f"{source}: {error}")) from None


def _descriptor_set(descriptors: Any) -> bytes:
    if not isinstance(descriptors, str | os.PathLike):
        return bytes(descriptors)
    if os.fspath(descriptors).lower().endswith(".proto"):
        return _compiled(Path(descriptors))
    with open_binary(descriptors) as file:
        return bytes(file.read())


def _compiled(path: Path) -> bytes:
    """In a process of its own, as protoc prints its errors. An import is looked for beside the file, then above it."""
    require("grpc_tools")
    path.open("rb").close()  # A missing file is an `OSError`, as elsewhere.
    folder = path.absolute().parent
    includes = [f"-I{Path(*['..'] * levels)}" for levels in range(len(folder.resolve().parts))]
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "descriptors")
        arguments = [*includes, "--include_imports", f"-o{result}", os.path.join(".", path.name)]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="backslashreplace")
        if done.returncode:
            advice = " For imports from elsewhere, give a descriptor set." if "not found" in done.stderr else ""
            raise ValueError(f"protoc refuses it: {' '.join(done.stderr.splitlines()[:3])}{advice}")
        return result.read_bytes()


def _files_in(data: bytes) -> dict[str, Any]:
    try:
        files = require("google.protobuf.descriptor_pb2").FileDescriptorSet.FromString(data).file
    except require("google.protobuf.message").DecodeError:
        files = []
    if not files or not all(file.name for file in files):
        raise ValueError("it is no descriptor set: write one with protoc --include_imports -o, or give a .proto file")
    return {file.name: file for file in files}


def _with_imports(files: dict[str, Any]) -> list[Any]:
    """Each after those that it imports."""
    queue = list(files.values())
    for file in queue:
        for name in file.dependency:
            if name not in files:
                files[name] = _own_file(name, file.name)
                queue.append(files[name])
    order = graphlib.TopologicalSorter({name: file.dependency for name, file in files.items()})
    return [files[name] for name in order.static_order()]


def _own_file(name: str, importer: str) -> Any:
    try:
        if (
            name.startswith(_OWN_FILES)
            and (stem := name.removeprefix(_OWN_FILES).removesuffix(".proto")).isidentifier()
        ):
            data = require(f"google.protobuf.{stem}_pb2").DESCRIPTOR.serialized_pb
            return require("google.protobuf.descriptor_pb2").FileDescriptorProto.FromString(data)
    except ImportError:
        pass
    raise ValueError(f"{importer} imports {name}, which is not in the set: write it with protoc --include_imports -o")


def _check_declared(name: str, files: list[Any]) -> None:
    names = [each for file in reversed(files) for each in _names_of(file.package, file.message_type)]
    if name in names:
        return
    close = [each for each in names if each.endswith(f".{name}")] or difflib.get_close_matches(name, names, 1)
    listed = ", ".join(names[:_NAMES_SHOWN] + ["…"] * (len(names) > _NAMES_SHOWN)) or "none"
    raise ValueError(
        f"there is no message type {name}; " + (f"did you mean {close[0]}?" if close else f"it has {listed}")
    )


def _names_of(scope: str, messages: Any) -> Iterator[str]:
    for message in messages:
        name = f"{scope}.{message.name}" if scope else message.name
        if not message.options.map_entry:
            yield name
        yield from _names_of(name, message.nested_type)
