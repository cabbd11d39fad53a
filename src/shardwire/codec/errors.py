"""What can go wrong on the wire, in words."""

import weakref
from typing import Any, NamedTuple

from shardwire.kernels import tables

_CAUSES = {
    tables.NULL_ROW: "the payload is null",
    tables.TOO_LARGE: "the message is larger than the limit of 2 GiB",
    tables.CUT_SHORT: "the message ends inside a field",
    tables.LENGTH_OVERRUN: "a field declares {declared} bytes, but only {available} are left",
    tables.LONG_VARINT: "a varint is longer than 10 bytes",
    tables.BAD_TAG: "a tag has no field number between 1 and 2^29 - 1",
    tables.BAD_WIRE_TYPE: "a tag has wire type 6 or 7, which do not exist",
    tables.BAD_LENGTH: "a length is not under 2 GiB in at most 5 bytes",
    tables.STRAY_GROUP_END: "a group's end marker matches no open group",
    tables.OPEN_GROUP: "a group is never closed",
    tables.TOO_DEEP: f"messages are nested deeper than the limit of {tables.MAX_DEPTH} levels",
    tables.PARTIAL_ELEMENT: "a packed list ends inside an element",
    tables.BAD_UTF8: "a string is not valid UTF-8",
    tables.BAD_HEADER: "the payload lacks Confluent's header: a zero byte, a schema id and message indexes",
}


# polars raises an error anew from its text alone, with lines added. This is how the new one finds its details.
_ERRORS_BY_TEXT: "weakref.WeakValueDictionary[str, DecodeError]" = weakref.WeakValueDictionary()


class Stream(NamedTuple):
    """Where the rows of a batch lay in a stream."""

    name: str
    first_frame: int

    def place(self, row: int) -> str:
        frame = f"frame {self.first_frame + row}"
        return f"{self.name}: {frame}" if self.name else frame


def describe(fault: tables.Fault) -> str:
    return _CAUSES[fault.cause].format(declared=fault.declared, available=fault.available)


class DecodeError(ValueError):
    """A payload is not a valid message.

    `offset` counts bytes within that message, and `path` is the dotted name of the field.
    """

    def __init__(self, cause: str, type_name: str = "", row: int = 0, offset: int = 0, path: str = "", place: str = ""):
        self.cause = cause
        self.type_name = type_name
        self.row = row
        self.offset = offset
        self.path = path
        self.place = place  # such as a file and frame; by default the row
        if type_name:
            super().__init__(f"{place or f'row {row}'}: {self.detail}")
            return
        super().__init__(cause)
        if original := _ERRORS_BY_TEXT.get(cause.partition("\n")[0]):
            vars(self).update(vars(original))

    def __str__(self) -> str:
        text = super().__str__()
        _ERRORS_BY_TEXT[text.partition("\n")[0]] = self
        return text

    @property
    def detail(self) -> str:
        """The message, without the row."""
        names = self.path.split(".")
        path = ".".join([*names[:4], "…", *names[-4:]]) if len(names) > 16 else self.path
        return f"{self.cause} (at offset {self.offset}, in {'.'.join(filter(None, [self.type_name, path]))})"

    def moved(self, row: int, place: str | None = None) -> "DecodeError":
        """The same error, for another row number."""
        return DecodeError(self.cause, self.type_name, row, self.offset, self.path, place or self.place)

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodeError, (self.cause, self.type_name, self.row, self.offset, self.path, self.place)


class EncodeError(ValueError):
    """Messages cannot be written. For a buffer that is too small, `required` and `remaining` are set."""

    required: int | None = None
    remaining: int | None = None
