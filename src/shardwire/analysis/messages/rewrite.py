"""Puts edited messages back into their model file."""

import contextlib
import os
from typing import Any

import numpy as np

from shardwire.analysis.messages.splicing import Splices, copy_spliced
from shardwire.analysis.messages.walk import Branch, Level, declared_type, numbered, walk
from shardwire.analysis.scanning import find_models
from shardwire.batch.core import Batch, records_of, type_name_of
from shardwire.batch.functions import decode, encode
from shardwire.codec.encoding import check_size, encode_records
from shardwire.codec.places import Places, as_varints, places_within
from shardwire.columns import Payloads, Records
from shardwire.columns.arrays import Array, offsets_of
from shardwire.columns.inner import as_payloads, as_strings, take
from shardwire.compression import replacing_compressed
from shardwire.files import PathLike, shown_path
from shardwire.formats.declarations import Group
from shardwire.formats.loading import failing, recognizer_of
from shardwire.formats.registry import FORMATS
from shardwire.schema import Selection, schema_of
from shardwire.sources.contents import Contents, opened
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.text import counted, printable


def rewrite(source: PathLike, target: PathLike, batch: Batch) -> None:
    """Copies a binary model file, with the batch's rows in place of the messages that `extract` finds in it.

    Every other byte is kept, as are those of a row that is unchanged, and weights are streamed. The target gets the
    whole model or stays as it was, and may be the source.
    """
    kind = declared_type(type_name_of(batch))
    payloads = encode(batch)
    if records_of(batch).selection.schema is not kind:  # from another descriptor, which may order or pack otherwise
        payloads = encode(decode(kind.message_class, payloads))
    file = _one_file(source)
    with replacing_compressed(target) as sink, contextlib.ExitStack() as cleanup:
        with failing(file):
            contents = cleanup.enter_context(opened(file))
            data, model = _read(file, contents)
        if file.status != "ok" or contents is None:
            raise ValueError(printable(f"{shown_path(source)}: {file.detail}"))
        level = walk(model, kind)
        if (count := int(level.finds_before[-1])) != len(payloads):
            counts = f"holds {count:,} of {kind.name}, but the batch has {counted(len(payloads), 'row')}"
            raise ValueError(printable(f"{shown_path(source)} {counts}"))
        splices = _Splicer(shown_path(source), data, payloads).splices(level)
        check_size(len(data) + int(splices.growth.sum()), "the new model")
        copy_spliced(contents.stream(), len(data), splices, sink)


def _one_file(source: PathLike) -> ModelFile:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"rewrite takes the path of one model file, not {type(source).__name__}")
    files = find_models(source)
    if len(files) != 1 or not files[0].is_named:
        raise ValueError(
            printable(f"{shown_path(source)}: rewrite takes one model file, and no folder, glob or archive")
        )
    return files[0]


def _read(file: ModelFile, contents: Contents | None) -> tuple[Any, Records]:
    """The file's bytes, without its weights, and what they decode to."""
    encoding = recognizer_of(FORMATS).encoding_of(file, contents.head) if contents else None
    if contents is None or encoding is None or encoding.load:
        raise UnreadableError("rewrite takes an ONNX model, an HLO module or a TensorFlow summary, as a binary proto")
    data = contents.message(Selection.of(schema_of(encoding.message)))
    model = decode(encoding.message, [data], on_error="mask")
    for error in model.errors:
        raise UnreadableError(error.detail)
    if encoding.sift:
        encoding.sift(Group(encoding, [file], records_of(model)))
    return data, records_of(model)


class _Splicer:
    """A singular message may occur several times, and a reader merges those into one row."""

    def __init__(self, name: str, data: Any, payloads: Payloads) -> None:
        self._name = name
        self._data = data
        self._payloads = payloads
        self._splices = [Splices(np.zeros(0, np.int64), np.zeros(0, np.int64), payloads[:0])]

    def splices(self, root: Level) -> Splices:
        first = np.zeros(1, np.int64)
        self._change(root, Places.of_whole(len(self._data)), rows=first, first_find=first)
        return Splices.in_order(self._splices)

    def _change(self, level: Level, places: Places, rows: Array, first_find: Array) -> Array:
        """Takes the row of each occurrence, and returns by how much its contents grow."""
        if level.is_target:
            return self._replace(level.records, places, rows, take(self._payloads, first_find))
        growth = np.zeros(len(rows), np.int64)
        for branch, inner_first_find in numbered(level, first_find):
            inner = places_within(self._data, places, level.records.selection, branch.field)
            inner_rows = self._rows_of(branch, rows[inner.holder])
            inner_growth = self._change(branch.level, inner, inner_rows, inner_first_find)
            np.add.at(growth, inner.holder, inner_growth + self._resize(inner, inner_growth))
        return growth

    def _rows_of(self, branch: Branch, holder_rows: Array) -> Array:
        occurrences, lengths = np.bincount(holder_rows, minlength=len(branch.lists)), branch.lists.lengths
        if not np.array_equal(occurrences if branch.field.repeated else occurrences > 0, lengths):
            raise ValueError(
                printable(
                    f"{self._name}: a later field overwrites some {branch.field.name}: load and save the model once"
                )
            )
        return np.arange(len(holder_rows)) if branch.field.repeated else branch.lists.offsets[holder_rows]

    def _replace(self, old: Records, places: Places, rows: Array, new: Payloads) -> Array:
        """A changed row goes where it last occurred, and its earlier occurrences are emptied."""
        is_changed = _as_bytes(encode_records(old, check_required=False)) != _as_bytes(new)
        changed = np.flatnonzero(is_changed[rows])
        is_last = np.append(rows[1:] != rows[:-1], True)[changed]
        kept = take(new, rows[changed[is_last]])
        contents = as_payloads(kept.data, kept.offsets[offsets_of(is_last)])
        return self._add(len(rows), changed, Splices(places.start[changed], places.end[changed], contents))

    def _resize(self, places: Places, growth: Array) -> Array:
        """Returns by how much each length itself grows."""
        resized = np.flatnonzero(growth)
        lengths = (places.end - places.start + growth)[resized]
        return self._add(
            len(growth), resized, Splices(places.length_start[resized], places.start[resized], as_varints(lengths))
        )

    def _add(self, count: int, occurrences: Array, splices: Splices) -> Array:
        self._splices.append(splices)
        growth = np.zeros(count, np.int64)
        growth[occurrences] = splices.growth
        return growth


def _as_bytes(payloads: Payloads) -> Any:
    return as_strings(payloads.data, payloads.offsets, is_text=False)
