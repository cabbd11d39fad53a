"""How a batch shows itself. Only the first rows are looked at, and only the start of each."""

from typing import Any

import numpy as np

from shardwire.columns import Ragged, Records, Strings
from shardwire.columns.arrays import Array
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema
from shardwire.text import counted, html_table, start_of

_ROWS, _FIELDS, _ITEMS, _WIDTH = 5, 24, 8, 72


def _title(records: Records, bad_rows: Array, present: Array | None) -> str:
    """The gaps of a masked column are among the `bad_rows`, but nothing is wrong with them."""
    words = [f"Batch of {len(records):,} {records.selection.schema.name}"]
    if bad := len(bad_rows) if present is None else int(present[bad_rows].sum()):
        words.append(f"{bad:,} bad")
    if records.selection.is_partial:
        words.append("selected fields only")
    return ", ".join(words)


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


def _cells(records: Records, field: FieldSchema, bad_rows: Array, present: Array | None) -> list[str]:
    cells = [_cell(records, field, row) or "None" for row in range(min(len(records), _ROWS))]
    for row in bad_rows[: np.searchsorted(bad_rows, _ROWS)].tolist():
        cells[row] = "<bad row>" if present is None or present[row] else "None"
    return cells


def _more(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')}"] if count > 0 else []


def _more_fields(records: Records, shown: list[FieldSchema]) -> list[str]:
    declared = set(records.selection.fields) - {UNKNOWN_FIELDS.name}
    return _more(len(declared) - len(shown), "field")


def text_of_batch(records: Records, bad_rows: Array, present: Array | None) -> str:
    fields = _shown_fields(records)
    name_width = max((len(field.name) for field in fields), default=0)
    kind_width = max((len(_kind(field)) for field in fields), default=0)
    lines = [_title(records, bad_rows, present)]
    for field in fields:
        cells = _cells(records, field, bad_rows, present)
        if len(records) > _ROWS:
            cells.append("…")
        values = start_of(", ".join(cells), _WIDTH)
        lines.append(f"{field.name:{name_width}}  {_kind(field):{kind_width}}  {values}".rstrip())
    return "\n  ".join(lines + _more_fields(records, fields))


def html_of_batch(records: Records, bad_rows: Array, present: Array | None) -> str:
    fields = _shown_fields(records)
    heading = ["", *(f"{field.name}: {_kind(field)}" for field in fields)]
    columns = ([start_of(cell, _WIDTH) for cell in _cells(records, field, bad_rows, present)] for field in fields)
    rows = zip(range(min(len(records), _ROWS)), *columns, strict=True)
    left_out = _more(len(records) - _ROWS, "row") + _more_fields(records, fields)
    return html_table(_title(records, bad_rows, present), heading, rows, ", ".join(left_out))
