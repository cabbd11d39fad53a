"""Checks the options, and joins the reading to the writing."""

import os
import sys
from typing import Any

import click

from shardwire.batch.style import Enums, Style, Unknown
from shardwire.cli.decode.reading import Reader
from shardwire.cli.decode.tabulating import Tabulator
from shardwire.cli.decode.writing import FORM_OF_SUFFIX, print_parts, write_parts
from shardwire.cli.status import FAILED
from shardwire.codec.decoding import Header
from shardwire.codec.frames import Framing
from shardwire.compression import replacing_compressed, without_compression
from shardwire.message import Message, message_type
from shardwire.protos import onnx, tensorflow, xla
from shardwire.text import printable


def run_decode(
    type_name: str,
    files: tuple[str, ...],
    delimited: bool | None,
    framing: Framing | None,
    header: Header,
    fields: str | None,
    explode: str | None,
    descriptors: str | None,
    enums: Enums,
    well_known: bool,
    unknown: Unknown,
    shows_all: bool,
    form: str | None,
    to: str | None,
) -> int:
    if framing and delimited is False:
        raise click.UsageError("--framing is for streams, and cannot go with --single")
    if explode and unknown == "keep":
        raise click.UsageError("--explode gives no unknown fields, and cannot go with --unknown keep")
    to = None if to == "-" else to
    form = _checked_form(form, to)
    kind = _built_in(type_name) if descriptors is None else _loaded(type_name, descriptors)
    paths = None if fields is None else [name.strip() for name in fields.split(",")]
    reader = Reader(kind, paths, True if framing else delimited, framing or "varint", header)
    try:
        tabulator = Tabulator(reader, Style(unknown, enums, well_known), explode, form, names_files=len(files) > 1)
    except KeyError as error:
        raise click.UsageError(error.args[0]) from None
    parts = tabulator.parts(files)
    if form == "table":
        print_parts(parts, shows_all)
    elif to is None:
        write_parts(parts, form, sys.stdout.buffer)
    else:
        with replacing_compressed(to) as file:
            write_parts(parts, form, file)
            if tabulator.has_failed:
                raise ValueError(f"{to} is left as it was. To keep the good rows, redirect the output instead")
    return FAILED if tabulator.has_failed else 0


def _checked_form(form: str | None, to: str | None) -> str:
    if to is None and form == "parquet" and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal: give --to FILE")
    if to is None:
        return form or "table"
    form = form or FORM_OF_SUFFIX.get(os.path.splitext(without_compression(to))[1].lower(), "table")
    if form == "table":
        raise click.UsageError(f"give --to a name that ends in {', '.join(FORM_OF_SUFFIX)}, or such a --format")
    return form


def _built_in(name: str) -> Any:
    found = [cls for module in (onnx, xla, tensorflow) for cls in vars(module).values() if isinstance(cls, type)]
    classes = [cls for cls in found if issubclass(cls, Message) and cls is not Message]
    for cls in classes:
        if name in (cls.type_name, cls.__name__, f"{cls.type_name.partition('.')[0]}.{cls.__name__}"):
            return cls
    names = ", ".join(cls.__name__ for cls in classes)
    raise click.UsageError(f"no built-in type {printable(name)}: give --descriptors, or one of {names}")


def _loaded(name: str, descriptors: str) -> Any:
    try:
        return message_type(name, descriptors)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
