"""`shardwire decode`."""

import gzip
import sys
import zlib
from pathlib import Path
from typing import Any

import click
import polars as pl

from shardwire.batch.core import Batch
from shardwire.batch.functions import concat, decode, encode
from shardwire.batch.streams import read_delimited
from shardwire.cli import output
from shardwire.cli.main import FAILED
from shardwire.cli.progress import progress
from shardwire.extras import require
from shardwire.files import is_gzip
from shardwire.kernels.tables import MAX_MESSAGE_SIZE
from shardwire.message import Message
from shardwire.protos import onnx, tensorflow, xla
from shardwire.schema import Selection, schema_of
from shardwire.sources import kinds
from shardwire.sources.extract import extract
from shardwire.sources.finding import ModelFile
from shardwire.sources.names import path_text
from shardwire.text import printable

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
            except (ValueError, OSError, EOFError, zlib.error) as error:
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
        where, table = where.filter(joined.valid), joined.to_polars().filter(joined.valid)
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


def _contents(path: str, most: int) -> bytes:
    with gzip.open(path) if is_gzip(path) else open(path, "rb") as file:
        return file.read(most)


def _read(kind: Any, path: str, delimited: bool | None, fields: list[str] | None) -> Batch:
    is_file = path != "-" and Path(path).is_file()
    source: Any = path if is_file else sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    head = _contents(path, _SAMPLE) if is_file else source[:_SAMPLE]
    if delimited is None:
        if is_file and _is_model(kind, path, head):
            return decode(kind, encode(extract(kind, [path])[0]), fields)
        delimited = _is_stream(kind, head)
    if delimited:
        return read_delimited(kind, source, fields, "mask")
    whole = source if not is_file else head if len(head) < _SAMPLE else _contents(path, MAX_MESSAGE_SIZE + 1)
    return decode(kind, [whole], fields, "mask")


def _is_model(kind: Any, path: str, head: bytes) -> bool:
    """Whether the type sits somewhere inside what the file holds."""
    try:
        form = kinds.format_of(ModelFile(0, path, True), head[: kinds.HEAD_SIZE])
    except kinds.UnreadableError as error:
        raise ValueError(str(error)) from None
    return (
        form is not None
        and not form.is_text
        and form.root is not kind
        and schema_of(kind) in schema_of(form.root).reachable
    )


def _is_stream(kind: Any, head: bytes) -> bool:
    """Reads the start of a file both ways, and takes the one that makes more sense."""

    def sense(batch: Batch) -> int:
        return 0 if not batch.valid.any() else 1 if batch.has("_unknown").any() or batch.errors else 2

    as_stream = read_delimited(kind, head, on_error="mask")
    if len(head) == _SAMPLE:  # Both readings are cut, so only whole frames can speak.
        return len(as_stream) > 1 and bool(as_stream.valid[:-1].mean() > 0.5)
    stream, single = sense(as_stream), sense(decode(kind, [head], on_error="mask"))
    if not head or stream == single == 2:
        raise ValueError("it reads both as one message and as a stream: give --single or --delimited")
    return stream > single
