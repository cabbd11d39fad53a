"""An enum's numbers as text, and back. A number that has no name stands as its digits."""

import difflib
import re

import numpy as np

from shardwire.columns import Strings
from shardwire.columns.arrays import Array, take
from shardwire.columns.distinct import distinct_values
from shardwire.schema import EnumSchema

_DIGITS = re.compile(r"-?[0-9]{1,10}")


def names_of(enum: EnumSchema, numbers: Array) -> Strings:
    own_names = {number: name for name, number in reversed(list(enum.numbers.items()))}
    firsts, codes = distinct_values(numbers)
    distinct = Strings.from_list(own_names.get(number, str(number)) for number in numbers[firsts].tolist())
    names: Strings = take(distinct, codes)
    return names


def numbers_of(enum: EnumSchema, names: Strings, present: Array | None, path: str) -> Array:
    codes, distinct = names.factorize()
    numbers = [_number_of(enum, name) for name in distinct]
    is_unknown = np.array([number is None for number in numbers], bool)[codes]
    if present is not None:
        is_unknown &= present
    if is_unknown.any():
        index = int(is_unknown.argmax())
        close = difflib.get_close_matches(str(names[index]).upper(), enum.numbers, 1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"{path}: {names[index]!r}, at index {index}, is not a name in {enum.name}{hint}")
    return np.array([number or 0 for number in numbers], np.int64)[codes]


def _number_of(enum: EnumSchema, name: str | bytes) -> int | None:
    if not isinstance(name, str):
        return None
    return int(name) if _DIGITS.fullmatch(name) else enum.numbers.get(name)
