"""Collects every message of one type from model files."""

import warnings
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from shardwire.analysis.scanning import find_models
from shardwire.batch.core import Batch
from shardwire.batch.functions import concat, decode, encode
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.formats.declarations import Format
from shardwire.formats.loading import load_groups
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.schema import Schema, schema_of
from shardwire.sources.file import ModelFile, UnreadableError, with_parts
from shardwire.sources.finding import Paths
from shardwire.text import path_text, printable

_WHERE = {"file": pl.String, "node": pl.String, "configuration": pl.String}


class _Found(NamedTuple):
    records: Records
    where: pl.DataFrame  # with `order`, each row's place in its file


def extract(
    message_type: Any, paths: Paths, on_error: Literal["raise", "skip"] = "raise"
) -> tuple[Batch, pl.DataFrame]:
    """Finds a type wherever it sits in ONNX models, HLO protos and TensorFlow summaries.

    Returns the messages in file order, and a table of each one's `file`, `node` and `configuration`.
    A message inside another of the same type stays inside it. A broken model is a `ValueError`, or
    with `on_error="skip"` is named in a warning.
    """
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    wanted = schema_of(message_type)
    target = _declared(wanted.name)
    files = find_models(paths)
    found: list[_Found] = []
    for group in load_groups(files, list(map(_for_extraction, FORMATS))):
        names = pl.Series([path_text(file.path) for file in group.files])
        where = pl.DataFrame({"number": [file.number for file in group.files], "file": names})
        where = where.with_columns(node=pl.lit(None, pl.String), configuration=pl.lit(None, pl.String))
        where = where.with_row_index("model")  # The programs of one profile share its number.
        collector = _Collector(target, format_of_kind(group.files[0].kind))
        zeros = np.zeros(len(where), np.int64)
        found += collector.collect(group.rows, where, order=zeros, positions=zeros)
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


def _for_extraction(original: Format) -> Format:
    """With its protos decoded whole, and its text passed over."""
    protos = [replace(each, fields=None) for each in original.encodings if each.signatures]
    texts = [replace(each, load=_refuse_if_named) for each in original.encodings if each.load and each.opening]
    return replace(original, encodings=protos + texts)


def _refuse_if_named(file: ModelFile, contents: object) -> list[bytes]:
    """No rows from a model that the user named would read as a model without annotations."""
    if file.is_named:
        raise UnreadableError("extract reads binary protos, and this model is text: save it as binary")
    return []


def _declared(name: str) -> Schema:
    roots = [schema_of(encoding.message) for each in FORMATS for encoding in each.encodings if encoding.message]
    public = {schema.name: schema for root in roots for schema in root.reachable if not schema.is_container}
    if name not in public:
        raise ValueError(
            f"extract does not know where {name} sits in model files; it finds {', '.join(sorted(public))}"
        )
    return public[name]


class _Collector:
    """Columns keep each path apart. Counting what lies below each row puts the finds back in file order."""

    def __init__(self, target: Schema, source: Format) -> None:
        self._labels = source.labels
        self._target = target
        self._totals: dict[int, Array] = {}

    def _branches(self, records: Records) -> list[Any]:
        fields = (
            field for field in records.selection.fields.values() if field.is_message and field.name in records.columns
        )
        leading = (
            field for field in fields if field.message is self._target or self._target in field.message.reachable
        )
        return [records.columns[field.name].values for field in leading]

    def _running_total(self, records: Records) -> Array:
        """The number of finds before each row."""
        if id(records) not in self._totals:
            counts = np.full(len(records), records.selection.schema is self._target, np.int64)
            for lists in [] if records.selection.schema is self._target else self._branches(records):
                counts += np.diff(self._running_total(lists.values)[lists.offsets])
            self._totals[id(records)] = offsets_of(counts)
        return self._totals[id(records)]

    def collect(self, records: Records, where: pl.DataFrame, order: Array, positions: Array) -> list[_Found]:
        if self._labels:
            where = where.with_columns(**self._labels(records, positions))
        if records.selection.schema is self._target:
            return [_Found(records, where.with_columns(order=order))]
        found = []
        for lists in self._branches(records):
            total, parents = self._running_total(lists.values), lists.parents
            if total[-1]:
                inner_order = (order - total[lists.offsets[:-1]])[parents] + total[:-1]
                found += self.collect(lists.values, where[parents], inner_order, positions_in_lists(lists.offsets))
                order = order + np.diff(total[lists.offsets])
        return found
