"""`shardwire decode`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import polars as pl

from shardwire.analysis.extract import extract
from shardwire.batch.core import Batch
from shardwire.batch.functions import concat, decode, encode
from shardwire.batch.streams import open_stream, read_delimited
from shardwire.cli import output
from shardwire.cli.framing import is_stream
from shardwire.cli.progress import progress
from shardwire.cli.status import FAILED
from shardwire.compression import DAMAGE
from shardwire.extras import require
from shardwire.formats.loading import recognizer_of
from shardwire.formats.registry import FORMATS
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.message import Message
from shardwire.protos import onnx, tensorflow, xla
from shardwire.schema import Selection, schema_of
from shardwire.sources.contents import Head
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.source import LocalFile
from shardwire.text import path_text, printable

_SHOWN_ROWS = 40
_SAMPLE = 1 << 20


def run_decode(
    type_name: str,
    files: tuple[str, ...],
    delimited: bool | None,
    fields: str | None,
    explode: str | None,
    descriptors: str | None,
    shows_all: bool,
    form: str,
) -> int:
    kind = _built_in(type_name) if descriptors is None else _from_descriptors(type_name, descriptors)
    paths = None if fields is None else [name.strip() for name in fields.split(",")]
    try:
        Selection.of(schema_of(kind), paths)
        if explode:
            decode(kind, [], paths).explode(explode)
    except KeyError as error:
        raise click.UsageError(error.args[0]) from None
    batches, places = [decode(kind, [], paths)], [pl.DataFrame(schema={"file": pl.String, "row": pl.Int64})]
    faults: list[tuple[str, str]] = []
    with progress("Reading") as track:
        for path in track(files, len(files)):
            try:
                batch = _read(kind, path, delimited, paths)
                batch[batch.valid].to_arrow()
            except (ValueError, *DAMAGE) as error:
                faults.append((path, str(error)))
                continue
            faults += [(path, str(fault) if fault.place else fault.detail) for fault in batch.errors]
            batches.append(batch)
            places.append(pl.select(file=pl.lit(path_text(path)), row=pl.int_range(len(batch))))
    for path, cause in faults:
        output.remark(f"{path}: {cause.removeprefix(f'{path}: ')}")
    joined, where = concat(batches), pl.concat(places)
    if explode:
        table = joined.explode(explode)
        where, table = where[table["row"]], table.drop("row")
    else:
        where, table = where.filter(joined.valid), joined[joined.valid].to_polars()
    where = where.rename({name: f"_{name}" for name in where.columns if name in table.columns})
    if form == "table":  # Wide types have many fields that are never set.
        table = table.select(name for name in table.columns if explode or joined.has(name).any())
        where = where.drop(where.columns[: len(files) == 1])  # One file needs no naming.
    output.print_table(where.hstack(table), form, None if shows_all else _SHOWN_ROWS)
    return FAILED if faults else 0


def _built_in(name: str) -> Any:
    found = [cls for module in (onnx, xla, tensorflow) for cls in vars(module).values() if isinstance(cls, type)]
    classes = [cls for cls in found if issubclass(cls, Message) and cls is not Message]
    for cls in classes:
        if name in (cls.type_name, cls.__name__, f"{cls.type_name.partition('.')[0]}.{cls.__name__}"):
            return cls
    names = ", ".join(cls.__name__ for cls in classes)
    raise click.UsageError(f"no built-in type {printable(name)}: give --descriptors, or one of {names}")


def _from_descriptors(name: str, path: str) -> Any:
    pool = require("google.protobuf.descriptor_pool").DescriptorPool()
    try:
        for file in (
            require("google.protobuf.descriptor_pb2").FileDescriptorSet.FromString(Path(path).read_bytes()).file
        ):
            pool.Add(file)
        return pool.FindMessageTypeByName(name)
    except (KeyError, TypeError, require("google.protobuf.message").DecodeError) as error:
        hint = "write it with protoc --include_imports -o, and give the type's full name"
        raise click.UsageError(printable(f"cannot find {name} in {path} ({error}): {hint}")) from None


def _read(kind: Any, path: str, delimited: bool | None, fields: list[str] | None) -> Batch:
    with _opened(path) as file:
        head = Head(file)
        if delimited is None:
            if Path(path).is_file() and _is_model(kind, path, head):
                return decode(kind, encode(extract(kind, [path])[0]), fields)
            is_whole = not head.reach(_SAMPLE)
            delimited = is_stream(kind, bytes(head.data), is_whole)
        if delimited and path != "-" and Path(path).is_file():
            return read_delimited(kind, path, fields, "mask")
        head.reach(sys.maxsize if delimited else MAX_MESSAGE_SIZE + 1)
    if head.damage:
        raise ValueError(f"the compressed data is damaged: {head.damage}")
    return read_delimited(kind, head.data, fields, "mask") if delimited else decode(kind, [head.data], fields, "mask")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    if path == "-":
        yield sys.stdin.buffer
        return
    with open_stream(path) as (file, _):
        yield file


def _is_model(kind: Any, path: str, head: Head) -> bool:
    """Whether the type sits somewhere inside what the file holds."""
    try:
        encoding = recognizer_of(FORMATS).encoding_of(ModelFile(0, path, LocalFile(path), is_named=True), head)
    except UnreadableError as error:
        raise ValueError(str(error)) from None
    if encoding is None or encoding.load or encoding.message is kind:
        return False
    return schema_of(kind) in encoding.selection.schema.reachable
