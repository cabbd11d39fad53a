"""Changes the columns at some paths, and nothing else."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from shardwire.batch.building import (
    build_column,
    checked_oneofs,
    comes_through_arrow,
    flat_column,
    singular_messages,
    stored_lists,
)
from shardwire.batch.forms import Given, Lists
from shardwire.batch.paths import Place
from shardwire.codec.inputs import arrow_chunks, pandas_objects
from shardwire.columns import MaskedStrings, Ragged, Records, Stored, Strings
from shardwire.columns.arrays import Array, frozen, lengths_of, offsets_of, take
from shardwire.columns.inner import as_ragged
from shardwire.columns.records import spread
from shardwire.columns.strings import ByteRows
from shardwire.schema import FieldSchema

# By path: the new column, with a row for each parent of its `Place`; or None to clear the field.
Edits = Mapping[str, Stored | None]


class Edited(NamedTuple):
    records: Records
    present: Array | None


def replaced(place: Place, path: str, column: Any, valid: Array, keeps_gaps: bool) -> Stored | None:
    """Checks a column that is to take a path's place. `valid` goes by batch row."""
    if column is None:
        return None
    hides_gaps = _hides_gaps(column)
    column = _with_every_member(place, path, column)
    stored = build_column(place.parents.selection, place.field, _by_parent(place, path, column), path)
    if len(stored.values) != len(place.parents):
        raise ValueError(f"{path} has {len(stored.values)} rows, but the other columns have {len(place.parents)}")
    return _with_old_gaps(place, path, stored, valid) if hides_gaps and keeps_gaps else stored


def _with_every_member(place: Place, path: str, column: Any) -> Any:
    """Refuses structs that would drop a field unasked, as those from a batch of chosen fields do."""
    if not place.field.is_message or not comes_through_arrow(column) or pandas_objects(column) is not None:
        return column
    import pyarrow as pa

    from shardwire.batch.arrow_in import first_lost_path

    column = pa.chunked_array(arrow_chunks(column))  # A stream can be read only once.
    if lost := first_lost_path(place.parents.lists(place.field.name).values, column.type):
        raise ValueError(
            f"{path}: the new column has no member for {path}.{lost}, whose values would be lost. "
            f"Change the members by their own paths, or clear {path}.{lost} first"
        )
    return column


def _hides_gaps(column: Any) -> bool:
    values = column.values if isinstance(column, Ragged | Lists) else column
    if isinstance(values, Given):  # a batch
        return values is not column and values.present is None
    return isinstance(values, np.ndarray | ByteRows) and not isinstance(values, np.ma.MaskedArray | MaskedStrings)


def _by_parent(place: Place, path: str, column: Any) -> Any:
    """The values at a path inside a list take the places of the old. They may come flat, or as a list for each row."""
    if place.offsets is None:
        return column
    if comes_through_arrow(column):
        from shardwire.batch.arrow_columns import read_nested

        column = read_nested(place.field, column, path)
    if isinstance(column, list) and column and isinstance(column[0], list | np.ndarray):
        column = Lists(list(chain.from_iterable(column)), offsets_of(lengths_of(column)))
    old = place.parents.get(place.field).values
    if isinstance(column, Ragged | Lists):
        if not np.array_equal(column.offsets, old.offsets[place.offsets] if place.field.repeated else place.offsets):
            outer = path.rpartition(".")[0]
            raise ValueError(f"{path}: the lists must keep their lengths; replace {outer} to change them")
        column = column.values
    return Lists(column, old.offsets) if place.field.repeated else column


def _with_old_gaps(place: Place, path: str, stored: Stored, valid: Array) -> Stored:
    """Where the field was absent it stays so, if the new column has its default there."""
    is_gap = ~place.is_set()
    if not is_gap.any():
        return stored
    field = place.field
    new = Records(place.parents.selection, len(is_gap), {field.name: stored})
    is_invented = is_gap & ~_is_default(field, new.read(field))
    if place.offsets is None:
        is_invented &= valid  # A bad row stays empty, whatever is put there.
    if is_invented.any():
        raise ValueError(
            f"{path} is absent in row {place.row_of(int(is_invented.argmax()))}, but the new column has a value there. "
            'Use update to change the values that are set, or pass absent="set" to set every entry'
        )
    kept = ~is_gap
    values = spread(take(stored.values, np.flatnonzero(kept)), kept)
    return Stored(values, None if stored.present is None else frozen(stored.present & kept))


def _is_default(field: FieldSchema, column: Any) -> Array:
    if isinstance(column, Ragged):
        return np.asarray(column.lengths == 0)
    if isinstance(column, Records):
        return ~_has_any(column, column.columns)
    if isinstance(column, Strings):
        return np.asarray(column == field.default)
    default = column.dtype.type(field.default)
    return np.asarray(np.isnan(column) if np.isnan(default) else column == default)


def _has_any(records: Records, names: Iterable[str]) -> Array:
    has_any = np.zeros(len(records), bool)
    for name in names:
        has_any |= records.present(name)
    return has_any


def updated(place: Place, path: str, function: Callable[[Any], Any]) -> Stored:
    """`function` takes the flat values that are set, as they are stored, and gives as many."""
    field, selection = place.field, place.parents.selection
    column = place.parents.read(field)
    is_set = place.is_set()
    if field.repeated:
        new = _as_many(place, path, function(column.values), len(column.values))
        return stored_lists(field, as_ragged(new, column.offsets), path)
    old = column if is_set.all() else take(column, np.flatnonzero(is_set))
    new = _as_many(place, path, function(old), len(old))
    return build_column(selection, field, Given(spread(new, is_set), is_set), path)


def _as_many(place: Place, path: str, column: Any, count: int) -> Any:
    selection, field = place.parents.selection, place.field
    if np.isscalar(column) or column is None or getattr(column, "ndim", 1) == 0:
        raise TypeError(f"{path}: the function must return one value for each that it is given, not {column!r}")
    if comes_through_arrow(column):
        from shardwire.batch.arrow_columns import read_flat

        column = read_flat(field, _with_every_member(place, path, column), path)
    values, present = flat_column(selection, field, column, path)
    if len(values) != count:
        raise ValueError(f"{path}: the function was given {count} values, but returned {len(values)}")
    if present is not None and not present.all():
        raise ValueError(
            f"{path}: the function returned a gap at index {present.argmin()}; use replace to clear values"
        )
    return values


def apply_edits(records: Records, present: Array | None, edits: Edits, prefix: str = "") -> Edited:
    """`present` tells which of the records are there. A blank one that gets a value is there from then on."""
    columns = dict(records.columns)
    inner_edits: dict[str, dict[str, Stored | None]] = {}
    for path, stored in edits.items():
        name, _, rest = path.partition(".")
        if rest and name in edits:
            raise ValueError(f"{prefix}{name} and {prefix}{path} overlap: change one at a time")
        if rest:
            inner_edits.setdefault(name, {})[rest] = stored
        elif stored is None:
            columns.pop(name, None)
        else:
            columns[name] = stored
    for name, inner in inner_edits.items():
        columns[name] = _edited_within(records, name, inner, f"{prefix}{name}.")
    edited = checked_oneofs(Records(records.selection, len(records), columns), prefix)
    if present is not None:
        present = present | _has_any(edited, {path.partition(".")[0] for path in edits})
    return Edited(edited, present)


def _edited_within(records: Records, name: str, edits: Edits, prefix: str) -> Stored:
    field = records.selection.field(name)
    if not field.repeated:
        children, present = apply_edits(records.read(field), records.has(field), edits, prefix)
        assert present is not None
        return singular_messages(children, present)
    lists = records.lists(name)
    edited = as_ragged(apply_edits(lists.values, None, edits, prefix).records, lists.offsets)
    return stored_lists(field, edited, prefix.removesuffix(".")) if "key" in edits else Stored(edited)
