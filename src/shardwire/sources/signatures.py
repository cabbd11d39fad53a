"""Tells protobuf files apart by walking their first tags.

Protobuf has no magic number, and many files parse as a type that they are not. So a signature lists the fields that a
writer starts with, down to one that settles it.
"""

import enum
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from shardwire.sources.contents import Head

_CHECKED_TEXT = 1 << 16  # Of a longer text, only so much is held against its pattern.
_LONGEST_TEXT = 1 << 31  # protobuf's own limit
_MOST_FIELDS = 1 << 16
_LONGEST_VARINT = 10
_VARINT, _LENGTH = 0, 2  # wire types


class Expected(NamedTuple):
    """A field that a file of some kind may start with. With nothing but defaults, it may hold anything short."""

    numbers: range | None = None  # It is a varint among these.
    text: re.Pattern[bytes] | None = None
    fields: "Mapping[int, Expected] | None" = None  # It is a message.
    after: int | None = None  # the number of a field that must have come before it
    repeats: bool = False  # Writers give any other field once.
    settles: bool = False  # To meet it is to know the kind. For a message: to find no end to the walk inside it.
    settling_text: bytes | None = None  # It settles the kind only with this text.


Signature = Mapping[int, Expected]
ANYTHING = Expected()
COUNT = Expected(numbers=range(1 << 64))
NAME = Expected(text=re.compile(rb"[\t\n\r\x20-\xff]*"))
# To step over a field is to read it, so a long one must at least start as text does.
FREE_TEXT = Expected(text=re.compile(rb"(?s).{0,%d}|[^\0]*" % (_CHECKED_TEXT - 1)))


class _Verdict(enum.Enum):
    MATCH = enum.auto()
    MISMATCH = enum.auto()
    UNSETTLED = enum.auto()  # The message ended, as expected but with no field that settles it.
    CUT = enum.auto()  # The file ended, or had more fields than are worth walking. All were as expected.


def has_signature(head: Head, signature: Signature) -> bool:
    return _Walk(head).message(signature, math.inf) is _Verdict.MATCH


class _Walk:
    def __init__(self, head: Head) -> None:
        self._head = head
        self._position = 0
        self._fields_left = _MOST_FIELDS

    def _varint(self) -> int | None:
        """None at the end of the file. One that is too long gets a value that fits nothing."""
        data, position = self._head.data, self._position
        if position < len(data) and data[position] < 0x80:
            self._position += 1
            return data[position]
        value = 0
        for index in range(_LONGEST_VARINT):
            if not self._head.reach(self._position + 1):
                return None
            byte = self._head.data[self._position]
            self._position += 1
            value |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                return value
        return 1 << 70

    def message(self, signature: Signature, end: float) -> _Verdict:
        seen: set[int | None] = {None}
        while self._position < end:
            self._fields_left -= 1
            if self._fields_left < 0 or (tag := self._varint()) is None:
                return _Verdict.CUT
            number = tag >> 3
            expected = signature.get(number)
            if expected is None or expected.after not in seen or (number in seen and not expected.repeats):
                return _Verdict.MISMATCH
            verdict = self._field(expected, tag & 7, end)
            if verdict is not _Verdict.UNSETTLED:
                return verdict
            seen.add(number)
        return _Verdict.UNSETTLED if self._position == end else _Verdict.MISMATCH

    def _field(self, expected: Expected, wire: int, end: float) -> _Verdict:
        needs_length = expected.text is not None or expected.fields is not None
        is_right_type = (wire == _VARINT and not needs_length) or (wire == _LENGTH and expected.numbers is None)
        if not is_right_type:
            return _Verdict.MISMATCH
        if (value := self._varint()) is None:
            return _Verdict.CUT
        start = self._position
        stop = start + value if wire == _LENGTH else start
        if stop > end or (expected.numbers is not None and value not in expected.numbers):
            return _Verdict.MISMATCH
        if expected.fields is not None:
            verdict = self.message(expected.fields, stop)
            is_cut_inside = verdict is _Verdict.CUT and self._position > start
            return _Verdict.MATCH if is_cut_inside and expected.settles else verdict
        self._position = stop
        if expected.text is not None:
            return self._text(expected, expected.text, start, stop)
        if expected.settles:
            return _Verdict.MATCH
        return _Verdict.UNSETTLED if stop - start <= _CHECKED_TEXT else _Verdict.MISMATCH

    def _text(self, expected: Expected, pattern: re.Pattern[bytes], start: int, stop: int) -> _Verdict:
        if stop - start > _LONGEST_TEXT:
            return _Verdict.MISMATCH
        checked_stop = min(stop, start + _CHECKED_TEXT)
        if not self._head.reach(checked_stop):
            return _Verdict.CUT
        text = bytes(self._head.data[start:checked_stop])
        if not pattern.fullmatch(text):
            return _Verdict.MISMATCH
        return _Verdict.MATCH if expected.settles or text == expected.settling_text else _Verdict.UNSETTLED
