"""Collects every message of one type from model files."""

import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from shardwire.analysis.messages.walk import Level, declared_type, numbered, walk, whole_formats
from shardwire.analysis.scanning import find_models
from shardwire.batch.core import Batch
from shardwire.batch.functions import concat, decode, encode
from shardwire.columns import Records
from shardwire.columns.arrays import Array, positions_in_lists
from shardwire.formats.declarations import Labels
from shardwire.formats.loading import load_groups
from shardwire.formats.registry import format_of_kind
from shardwire.schema import schema_of
from shardwire.sources.file import with_parts
from shardwire.sources.finding import Paths
from shardwire.text import path_text, printable

_WHERE = {"file": pl.String, "node": pl.String, "configuration": pl.String, "scope": pl.String}


class _Found(NamedTuple):
    records: Records
    where: pl.DataFrame  # with `order`, each row's place in its file


def extract(
    message_type: Any, paths: Paths, on_error: Literal["raise", "skip"] = "raise"
) -> tuple[Batch, pl.DataFrame]:
    """Finds a type wherever it sits in ONNX models, HLO protos and TensorFlow summaries.

    Returns the messages in file order, and a table of each one's `file`, `node`, `configuration` and `scope`.
    A message inside another of the same type stays inside it. A broken model is a `ValueError`, or
    with `on_error="skip"` is named in a warning.
    """
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    wanted = schema_of(message_type)
    target = declared_type(wanted.name)
    files = find_models(paths)
    found: list[_Found] = []
    for group in load_groups(files, whole_formats()):
        names = pl.Series([path_text(file.path) for file in group.files])
        where = pl.DataFrame({"number": [file.number for file in group.files], "file": names})
        where = where.with_columns(pl.lit(None, pl.String).alias(name) for name in _WHERE if name != "file")
        where = where.with_row_index("model")  # The programs of one profile share its number.
        labels = format_of_kind(group.files[0].kind).labels
        found += _collect(walk(group.rows, target), where, np.zeros(len(where), np.int64), labels)
    files = with_parts(files)
    if broken := [printable(f"{path_text(file.path)}: {file.detail}") for file in files if file.status == "error"]:
        if on_error == "raise":
            raise ValueError(broken[0])
        warnings.warn("skipped broken files:\n" + "\n".join(broken), stacklevel=2)
    if not found:
        return decode(message_type, []), pl.DataFrame(schema=_WHERE)
    where = pl.concat(part.where for part in found).with_row_index().sort("number", "model", "order")
    batch = concat(Batch(part.records) for part in found)[where["index"].to_numpy()]
    return batch if wanted is target else decode(message_type, encode(batch)), where.select(*_WHERE)


def _collect(level: Level, where: pl.DataFrame, order: Array, labels: Labels | None) -> Iterator[_Found]:
    if level.is_target:
        yield _Found(level.records, where.select(*_WHERE, "number", "model", order=order))
    for branch, inner_order in numbered(level, order):
        inner = where[branch.lists.parents]
        if labels:
            positions = positions_in_lists(branch.lists.offsets)
            inner = inner.with_columns(**labels(branch.field.name, branch.level.records, positions))
        yield from _collect(branch.level, inner, inner_order, labels)
