"""The `Batch`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from shardwire.batch import comparing, display, editing, paths
from shardwire.batch.building import build_records
from shardwire.batch.forks import require_polars_threads
from shardwire.batch.forms import Given, Lists
from shardwire.batch.style import Enums, Style, Unknown
from shardwire.batch.validity import ABSENT, ALL_VALID, Validity
from shardwire.codec.errors import DecodeError
from shardwire.columns import MaskedStrings, Ragged, Records
from shardwire.columns.arrays import Array, Rows, masked_numbers, row_number, selected_rows
from shardwire.columns.inner import as_ragged, take
from shardwire.columns.loops import compressed
from shardwire.columns.records import concatenate, spread
from shardwire.extras import require
from shardwire.message.base import Message, bridge_of, class_of
from shardwire.schema import UNKNOWN_FIELDS, Selection, schema_of

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

_ROWS_AT_A_TIME = 4096


class Batch:
    """Messages of one type, as immutable columns.

    `batch["field"]` or `batch["dotted.path"]` gives a column, `batch[3]` a message, and a slice,
    mask or integer array another batch.
    """

    __slots__ = ("_present", "_records", "_validity")

    def __init__(self, records: Records, validity: Validity = ALL_VALID, present: Array | None = None) -> None:
        if not isinstance(records, Records):
            raise TypeError("a Batch comes from decode, Batch.from_columns, from_messages or from_arrow")
        self._records = records
        self._validity = validity
        self._present = present  # for the column of a singular message: the rows that have it

    @classmethod
    def from_columns(cls, message_type: Any, columns: Mapping[str, Any]) -> "Batch":
        """Checks and copies arrays, lists and columns. `None`, masked and omitted values are absent."""
        return cls(build_records(Selection.of(schema_of(message_type)), _given(columns)))

    @classmethod
    def from_messages(cls, messages: Iterable[Any], message_type: Any = None) -> "Batch":
        """The type is needed only if there may be no messages."""
        messages = list(messages)
        if message_type is None and not messages:
            raise ValueError("there is no message to take the type from: pass message_type")
        if message_type is None and not isinstance(messages[0], Message):
            raise TypeError(f"row 0 is a {type(messages[0]).__name__}, not a shardwire message: decode its bytes")
        return cls(bridge_of(schema_of(message_type or type(messages[0]))).from_messages(messages))

    @classmethod
    def from_arrow(cls, message_type: Any, table: Any, missing: Literal["absent"] | None = None) -> "Batch":
        """From what `to_arrow` gives, or any table of that shape: Arrow, polars or pandas.

        If the table lacks a field's column, `encode` refuses the batch, unless you pass `missing="absent"`.
        """
        from shardwire.batch.arrow_in import read_table

        return cls(*read_table(schema_of(message_type), table, missing))

    def update(self, functions: Mapping[str, Callable[[Any], Any]]) -> "Batch":
        """Calls each function with the flat values that are set at its path, and stores what it returns.

        Nothing else changes: what was absent stays absent.

        >>> from shardwire.protos.onnx import NodeDeviceConfigurationProto
        >>> batch = Batch.from_columns(NodeDeviceConfigurationProto, {"pipeline_stage": [0, None, 2]})
        >>> batch.update({"pipeline_stage": lambda stages: stages + 1}).masked("pipeline_stage").tolist()
        [1, None, 3]
        """
        if not hasattr(functions, "items"):
            raise TypeError(f"update takes a dict from path to function, not {type(functions).__name__}")
        edits = {
            path: editing.updated(self._place(path), path, _on_records(path, function))
            for path, function in functions.items()
        }
        return self._edited(edits)

    def replace(self, columns: Mapping[str, Any], absent: Literal["set"] | None = None) -> "Batch":
        """A batch with some columns or dotted paths exchanged, checked as in `from_columns`.

        Lists, masked arrays and Arrow say where they have gaps. A plain array, `Strings` or `Ragged` cannot, so it
        must have the default wherever the field is absent, and leaves it absent. `absent="set"` sets every entry.
        """
        if absent not in (None, "set"):
            raise ValueError(f"absent must be None or 'set', not {absent!r}")
        edits = {
            path: editing.replaced(self._place(path), path, column, ~self._is_bad(), keeps_gaps=absent is None)
            for path, column in _given(columns).items()
        }
        return self._edited(edits)

    def masked(self, path: str) -> Any:
        """The column at a path, masked where the field or a parent is absent. `replace` takes it back.

        Numbers come as a masked array, text as `Strings` whose gaps list as `None`, and messages as a batch whose
        gaps are not `valid`.
        """
        place = self._place(path)
        field, column = place.field, _public_column(place.parents, place.field)
        if field.repeated:
            return place.by_row(column)
        is_absent = ~place.is_set()
        if field.is_number:
            return place.by_row(masked_numbers(column, is_absent))
        if not field.is_message:
            return place.by_row(MaskedStrings.of(column, is_absent))
        gaps = Validity.of_rows(np.flatnonzero(is_absent), lambda _: DecodeError(ABSENT, field.message.name))
        return place.by_row(Batch(column._records, gaps, ~is_absent))

    def _present_rows(self) -> Array:
        return np.ones(len(self), bool) if self._present is None else self._present

    def _is_bad(self) -> Array:
        """The gaps of a masked column are not valid either, but nothing is wrong with them."""
        return ~self.valid & self._present_rows()

    def _place(self, path: str) -> paths.Place:
        return paths.Place.of(self._records, path, self.valid & self._present_rows())

    def _edited(self, edits: editing.Edits) -> "Batch":
        records, present = editing.apply_edits(self._records, self._present, edits)
        return Batch(records, self._validity, present)

    @property
    def type(self) -> type[Any]:
        """The class of one row."""
        return class_of(self._records.selection.schema)

    @property
    def type_name(self) -> str:
        """The type's full protobuf name."""
        return self._records.selection.schema.name

    @property
    def fields(self) -> list[str]:
        """In order of field number."""
        return [name for name, field in self._records.selection.fields.items() if field is not UNKNOWN_FIELDS]

    @property
    def valid(self) -> Array:
        """False for the rows that `on_error="mask"` left empty."""
        return self._validity.mask(len(self))

    @property
    def errors(self) -> list[DecodeError]:
        """One for each bad row, lowest first."""
        return list(self._validity.errors)

    @property
    def nbytes(self) -> int:
        """The bytes that the columns take."""
        return self._records.nbytes

    def __len__(self) -> int:
        return self._records.length

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    @overload
    def __getitem__(self, key: slice | Array | Sequence[int]) -> "Batch": ...
    @overload
    def __getitem__(self, key: str | int) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return paths.along(self._records, key, _public_column)
        row = row_number(key, len(self))
        if row is None:
            return self._rows(selected_rows(key, len(self)))
        return self._rows(slice(row, row + 1)).to_messages()[0]

    def has(self, path: str) -> Any:
        """Where a field is set: an array, or a `Ragged` of them if the path crosses a list."""
        return paths.along(self._records, path, Records.has)

    def _rows(self, rows: Rows) -> "Batch":
        present = None if self._present is None else self._present[rows]
        return Batch(take(self._records, rows), self._validity.take(rows), present)

    def to_messages(self) -> list[Any]:
        """A bad row is `None`."""
        messages = bridge_of(self._records.selection).to_messages(self._records)
        for row in self._validity.bad_rows.tolist():
            messages[row] = None
        return messages

    to_list = to_messages

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _ROWS_AT_A_TIME):
            yield from self[first : first + _ROWS_AT_A_TIME].to_messages()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Batch):
            return NotImplemented
        if self._records.selection is not other._records.selection or len(self) != len(other):
            return False
        if not np.array_equal(self._validity.bad_rows, other._validity.bad_rows):
            return False
        return comparing.are_equal(self._good_records(), other._good_records())

    __hash__ = None  # type: ignore[assignment]

    def _good_records(self) -> Records:
        records: Records = compressed(self._records, self.valid) if len(self._validity.bad_rows) else self._records
        return records

    def _equal_rows(self, other: Any) -> Array:
        """With one message, or with a batch that is as long. A row that is not valid on either side is masked."""
        theirs = Batch.from_messages([other]) if isinstance(other, Message) else other
        if not isinstance(theirs, Batch) or theirs._records.selection is not self._records.selection:
            raise TypeError(f"messages of {self.type_name} compare only with the same type and fields")
        _, codes = comparing.distinct_records(concatenate([self._records, theirs._records]), None)
        equal, is_gap = codes[: len(self)] == codes[len(self) :], ~(self.valid & theirs.valid)
        return np.ma.MaskedArray(equal, is_gap) if is_gap.any() else equal

    def factorize(self) -> tuple[Array, "Batch"]:
        """A code for each row, and the distinct messages in order of first appearance: `distinct[codes] == batch`."""
        is_whole = self._present is None and not len(self._validity.bad_rows)
        salts = None if is_whole else 2 * self._present_rows() + self.valid
        records = self._records if is_whole else spread(self._good_records(), self.valid)
        firsts, codes = comparing.distinct_records(records, salts)
        return codes, self._rows(firsts)

    def _masked_among(self, name: str, rows: Array, has_row: Array) -> Any:
        """A field of some rows, in the places where `has_row` is true, with gaps between them."""
        return Batch(spread(take(self._records.only(name), rows), has_row), present=has_row).masked(name)

    def explode(
        self, path: str, index: bool = False, enums: Enums = "numbers", well_known: bool = False
    ) -> "pl.DataFrame":
        """One row per element at `path`, with the singular fields of its ancestors beside it.

        With `index`, each list on the path adds a column `<its path>.index`: the position in that list.
        """
        from shardwire.batch.explode import explode

        require_polars_threads()
        return explode(self._records, self.valid, path, index, Style("drop", enums, well_known))

    def to_arrow(self, unknown: Unknown = "auto", enums: Enums = "numbers", well_known: bool = False) -> "pa.Table":
        """Unknown fields leave as `_unknown` columns: where there are any, always or never.

        `enums="names"` gives text. With `well_known`, a `Timestamp`, a `Duration` and a map are Arrow's own, and a
        wrapper is its value or null. `from_arrow` takes every form.
        """
        from shardwire.batch.arrow_out import to_table

        has_gaps = self._present is not None and not self._present.all()
        return to_table(self._records, self._validity, Style(unknown, enums, well_known), has_gaps)

    def _to_structs(self) -> "pa.Array":
        from shardwire.batch.arrow_out import to_structs

        return to_structs(self._records, self.valid & self._present_rows())

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        from shardwire.batch.arrow_out import table_as_structs, to_table

        bad_rows = self._validity.among(self._present_rows())  # A gap is a null here, and needs no cause.
        table = to_table(self._records, bad_rows, Style())
        return table_as_structs(table, self._present).__arrow_c_array__(requested_schema)

    def to_polars(
        self, unknown: Unknown = "auto", enums: Enums = "numbers", well_known: bool = False
    ) -> "pl.DataFrame":
        """As `to_arrow`, for polars."""
        import polars as pl

        require_polars_threads()
        return pl.DataFrame(self.to_arrow(unknown, enums, well_known))

    def to_pandas(
        self, unknown: Unknown = "auto", enums: Enums = "numbers", well_known: bool = False
    ) -> "pd.DataFrame":
        """As `to_arrow`, for pandas. Columns are backed by Arrow, so an integer with gaps stays an integer."""
        return self.to_arrow(unknown, enums, well_known).to_pandas(types_mapper=require("pandas").ArrowDtype)

    def __repr__(self) -> str:
        return display.text_of_batch(self._records, self._validity.bad_rows, self._present)

    def _repr_html_(self) -> str:
        return display.html_of_batch(self._records, self._validity.bad_rows, self._present)


def records_of(batch: Batch) -> Records:
    """The columns behind a batch, for the rest of shardwire."""
    return batch._records


def with_records(batch: Batch, records: Records) -> Batch:
    """The same rows, with other values where they have any."""
    return Batch(records, batch._validity, batch._present)


def type_name_of(batch: Batch) -> str:
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, not {type(batch).__name__}")
    return batch.type_name


def _public_column(records: Records, field: Any) -> Any:
    column = records.read(field)
    if not field.is_message:
        return column
    if field.repeated:
        return as_ragged(Batch(column.values), column.offsets)
    return Batch(column, present=records.has(field))


def _given(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Unwraps the batches among columns that a user hands in."""
    if not hasattr(columns, "items"):
        raise TypeError(f"columns must be a dict from field name to column, not {type(columns).__name__}")
    return {name: _unwrapped(name, column) for name, column in columns.items()}


def _unwrapped(name: str, column: Any) -> Any:
    if isinstance(column, Ragged) and isinstance(column.values, Batch):
        return Lists(_unwrapped(name, column.values), column.offsets)
    if not isinstance(column, Batch):
        return column
    if (is_bad := column._is_bad()).any():
        raise ValueError(f"{name}: row {is_bad.argmax()} of the batch is bad; keep batch[batch.valid]")
    return Given(column._records, column._present)


def _on_records(path: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A user's function deals in batches, where the editor deals in records."""
    if not callable(function):
        raise TypeError(f"{path}: update takes a function, not {type(function).__name__}; use replace for a column")
    return lambda values: _unwrapped(path, function(Batch(values) if isinstance(values, Records) else values))
