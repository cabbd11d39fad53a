"""How a batch shows itself. Only the first rows are looked at, and only the start of each."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shardwire.columns import Ragged, Records, Strings
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema
from shardwire.text import counted, html_table, start_of

if TYPE_CHECKING:
    from shardwire.batch.core import Batch

_ROWS, _FIELDS, _ITEMS, _WIDTH = 5, 24, 8, 72


def _title(batch: "Batch") -> str:
    bad = int(batch._is_bad().sum()) if len(batch._validity.bad_rows) else 0
    notes = [f"{bad:,} bad"] * bool(bad) + ["selected fields only"] * batch._records.selection.is_partial
    return ", ".join([f"Batch of {len(batch):,} {batch.type_name}", *notes])


def _kind(field: FieldSchema) -> str:
    name = field.message.short_name if field.is_message else field.kind
    return f"[{name}]" if field.repeated else name


def _shown_fields(records: Records) -> list[FieldSchema]:
    """If there are many, those that occur come first."""
    fields = [f for f in records.selection.fields.values() if f is not UNKNOWN_FIELDS or f.name in records.columns]
    return sorted(fields, key=lambda f: f.name not in records.columns)[:_FIELDS] if len(fields) > _FIELDS else fields


def _cell(records: Records, field: FieldSchema, row: int, depth: int = 0) -> str:
    """Empty for what is absent."""
    if field.name not in records.columns:
        return "[]" if field.repeated else "" if field.tracks_presence else repr(field.default)
    values, present = records.columns[field.name]
    if not isinstance(values, Ragged):
        return _item(values, row, depth) if present is None or present[row] else ""
    first, stop = values.offsets[row : row + 2].tolist()
    items = [_item(values.values, index, depth) for index in range(first, min(stop, first + _ITEMS))]
    return f"[{', '.join(items + ['…'] * (stop - first > _ITEMS))}]" if field.repeated else "".join(items)


def _item(values: Any, index: int, depth: int) -> str:
    if isinstance(values, np.ndarray):
        return repr(values[index].item())
    if isinstance(values, Strings):
        start, stop = values.offsets[index : index + 2].tolist()
        data = values.data[start : min(stop, start + 4 * _WIDTH)].tobytes()
        return repr(data.decode(errors="replace") if values.is_text else data)
    if depth > 1:
        return "{…}"
    cells = ((f.name, _cell(values, f, index, depth + 1)) for f in _shown_fields(values) if _is_set(values, f, index))
    return "{" + ", ".join(f"{name}={cell}" for name, cell in cells) + "}"


def _is_set(records: Records, field: FieldSchema, row: int) -> bool:
    if field.name not in records.columns:
        return False
    values, present = records.columns[field.name]
    if present is not None or isinstance(values, np.ndarray):
        return bool((values if present is None else present)[row])
    return bool(values.offsets[row + 1] > values.offsets[row])


def _cells(batch: "Batch", field: FieldSchema) -> list[str]:
    bad_rows = batch._validity.bad_rows
    cells = [_cell(batch._records, field, row) or "None" for row in range(min(len(batch), _ROWS))]
    for row in bad_rows[: np.searchsorted(bad_rows, _ROWS)].tolist():
        cells[row] = "<bad row>" if batch._present is None or batch._present[row] else "None"
    return cells


def _more(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')}"] if count > 0 else []


def as_text(batch: "Batch") -> str:
    fields = _shown_fields(batch._records)
    names, kinds = (max(map(len, texts), default=0) for texts in ([f.name for f in fields], list(map(_kind, fields))))
    more = ["…"] * (len(batch) > _ROWS)
    lines = [
        f"{f.name:{names}}  {_kind(f):{kinds}}  {start_of(', '.join(_cells(batch, f) + more), _WIDTH)}" for f in fields
    ]
    return "\n  ".join([_title(batch), *map(str.rstrip, lines), *_more(len(batch.fields) - len(fields), "field")])


def as_html(batch: "Batch") -> str:
    fields = _shown_fields(batch._records)
    columns = ([start_of(cell, _WIDTH) for cell in _cells(batch, field)] for field in fields)
    rows = zip(range(min(len(batch), _ROWS)), *columns, strict=True)
    left_out = _more(len(batch) - _ROWS, "row") + _more(len(batch.fields) - len(fields), "field")
    return html_table(_title(batch), ["", *(f"{f.name}: {_kind(f)}" for f in fields)], rows, ", ".join(left_out))
