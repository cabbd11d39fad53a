"""Decoding, encoding and joining batches."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, Literal

from shardwire.batch.core import Batch
from shardwire.batch.validity import Validity
from shardwire.codec.decoding import Header, decode_records
from shardwire.codec.encoding import encode_records
from shardwire.codec.errors import EncodeError
from shardwire.codec.inputs import input_of
from shardwire.columns import Payloads, Records
from shardwire.columns.records import concatenate
from shardwire.message.values import OTHER_DESCRIPTOR, PARTIAL_REASON
from shardwire.schema import Selection, schema_of

OnError = Literal["raise", "mask"]


def decode(
    message_type: Any,
    payloads: Any,
    fields: Iterable[str] | None = None,
    on_error: OnError = "raise",
    threads: int | None = None,
    header: Header = None,
) -> Batch:
    """Decodes serialized messages of one type into columns.

    `payloads` is an iterable of bytes-like objects, `Payloads`, or a binary column of Arrow, polars
    or pandas. `fields` lists the dotted paths to keep; the rest is stepped over unchecked. With
    `on_error="mask"` a bad row stays in place, empty, instead of raising `DecodeError`.
    `header="confluent"` steps over what Confluent's serializers put before each of Kafka's records.

    >>> from shardwire.protos.xla import SplitConfigProto
    >>> decode(SplitConfigProto, [b"\\x12\\x02\\x04\\x08", b""])["split_indices"].to_list()
    [[4, 8], []]
    """
    selection = Selection.of(schema_of(message_type), fields)
    records, faults = decode_records(selection, input_of(payloads), on_error, threads, header)
    return Batch(records, Validity.of_faults(faults, on_error))


def encode(batch: Batch, packed: bool = False, threads: int | None = None) -> Payloads:
    """Serializes every row. With `packed`, lists of numbers are packed even where the type says otherwise."""
    return encode_records(whole_records(batch), packed=packed, threads=threads)


def whole_records(batch: Batch) -> Records:
    """A batch's columns, if writing them would lose nothing."""
    if not isinstance(batch, Batch):
        raise TypeError(f"expected a Batch, not {type(batch).__name__}: see Batch.from_messages, or message.encode()")
    if batch._records.selection.is_partial:
        raise EncodeError(f"the batch {PARTIAL_REASON}")
    if len(batch._validity.bad_rows):
        row = batch._validity.bad_rows[0]
        raise EncodeError(f"row {row} is bad, and would pass for an empty message: encode batch[batch.valid]")
    return batch._records


def concat(batches: Iterable[Batch]) -> Batch:
    """Joins batches of one type and one choice of fields."""
    parts = list(batches)
    if not parts:
        raise ValueError("concat needs at least one batch")
    for number, part in enumerate(parts):
        if not isinstance(part, Batch):
            raise TypeError(f"concat takes batches, but item {number} is a {type(part).__name__}")
        selection, first = part._records.selection, parts[0]._records.selection
        if selection.schema is not first.schema:
            other = OTHER_DESCRIPTOR if part.type_name == parts[0].type_name else f"another type, {part.type_name}"
            raise TypeError(f"batch 0 holds {parts[0].type_name}, but batch {number} holds {other}")
        if selection is not first:
            raise ValueError(f"batch {number} was decoded with other fields than batch 0")
    starts = list(accumulate(map(len, parts[:-1]), initial=0))
    validity = Validity.joined([part._validity for part in parts], starts)
    has_gaps = any(part._present is not None for part in parts)
    present = concatenate([part._present_rows() for part in parts]) if has_gaps else None
    return Batch(concatenate([part._records for part in parts]), validity, present)
