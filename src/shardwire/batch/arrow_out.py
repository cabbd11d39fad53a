"""A whole batch as a table of Arrow's, with its bad rows and its choice of fields."""

import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardwire.batch.exporter import Exporter, Trail, nesting_limit
from shardwire.batch.style import Style
from shardwire.batch.validity import ALL_VALID, Validity
from shardwire.columns import Records
from shardwire.columns.arrays import Array
from shardwire.columns.to_arrow import bitmap_of
from shardwire.schema import UNKNOWN_FIELDS, FieldSchema

FIELDS_KEY = b"shardwire.fields"  # in the metadata of a table that holds only some fields
ERROR_COLUMN = "_error"


def to_table(records: Records, validity: Validity, style: Style, has_gaps: bool = False) -> pa.Table:
    selection, has_bad_rows = records.selection, len(validity.bad_rows) > 0
    valid = validity.mask(len(records)) if has_bad_rows else None
    columns = Exporter(style, nesting_limit(selection)).columns(records, valid, Trail())
    may_have_bad_rows = has_bad_rows if style.unknown == "auto" else validity is not ALL_VALID
    if may_have_bad_rows and (has_gaps or not shows_bad_rows(selection.fields.values())):
        columns[ERROR_COLUMN] = _error_texts(validity, len(records))
    table = pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])
    paths = selection.paths
    return table if paths is None else table.replace_schema_metadata({FIELDS_KEY: json.dumps(sorted(paths))})


def to_structs(records: Records, valid: Array) -> pa.Array:
    """The rows as one array, which is null where they are not valid."""
    return Exporter(Style(), nesting_limit(records.selection)).structs(records, valid, Trail())


def table_as_structs(table: pa.Table, present: Array | None) -> pa.Array:
    """Unlike a table, an array can say that a whole message is absent."""
    children = [column.chunk(0) for column in table.columns]
    return pa.Array.from_buffers(pa.struct(table.schema), table.num_rows, [bitmap_of(present)], children=children)


def shows_bad_rows(fields: Iterable[FieldSchema]) -> bool:
    """Whether a row of nulls in these fields' columns differs from an empty message."""
    return any(not field.tracks_presence and field is not UNKNOWN_FIELDS for field in fields)


def _error_texts(validity: Validity, length: int) -> pa.Array:
    texts = np.full(length, None, object)
    texts[validity.bad_rows] = [error.detail for error in validity.errors]
    return pa.array(texts, pa.large_string())
