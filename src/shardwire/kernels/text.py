"""Finds the parts of HLO text. It checks that they are well formed, and leaves their meaning to the caller.

A place is an offset into the text, and a span is two of them. The text ends with a line break and a zero, and every
loop stops at a zero, so nothing is read past the end. A fault is returned as the complement of its place.
"""

from shardwire.kernels.jit import helper, inline, kernel
from shardwire.kernels.machine import copy
from shardwire.kernels.structs import Bytes, Int32s, Int64s, Struct, view

# The spans of a row. One for each of the caller's keys follows them.
MARK, NAME, SHAPE, OPCODE, OPERANDS, FIRST_KEY = range(6)

_BREAK, _SPACE, _COMMA, _EQUALS, _PERCENT = b"\n ,=%"
_QUOTE, _APOSTROPHE, _BACKSLASH, _SLASH, _STAR = b"\"'\\/*"
_OPEN_BRACE, _CLOSE_BRACE, _OPEN_PARENTHESIS, _CLOSE_PARENTHESIS, _OPEN_BRACKET, _CLOSE_BRACKET = b"{}()[]"
_MINUS, _DOT, _UNDERSCORE, _ZERO, _LOWER_A, _LOWER_Z = b"-._0az"
_LOWER_N, _LOWER_R, _LOWER_T, _RETURN, _TAB = b"nrt\r\t"
_LOWER_CASE = 0x20
_MOST_DIGITS = 18


class Keys(Struct):
    """The attributes to find."""

    names: Bytes
    offsets: Int64s
    count: int


@inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inline
def _is_in_name(byte: int) -> bool:
    is_letter = _LOWER_A <= (byte | _LOWER_CASE) <= _LOWER_Z
    return is_letter or _is_digit(byte) or byte == _DOT or byte == _MINUS or byte == _UNDERSCORE


@inline
def _end_of_name(text: Bytes, place: int) -> int:
    while _is_in_name(text[place]):
        place += 1
    return place


@helper
def _end_of_comment(text: Bytes, place: int) -> int:
    """The same place, if no comment begins there."""
    if text[place + 1] == _SLASH:
        while text[place] != _BREAK and text[place] != 0:
            place += 1
    elif text[place + 1] == _STAR:
        place += 2
        while text[place] != 0 and not (text[place] == _STAR and text[place + 1] == _SLASH):
            place += 1
        place += 2 * (text[place] != 0)
    return place


@helper
def _next_word(text: Bytes, place: int) -> int:
    while True:
        while 0 < text[place] <= _SPACE:
            place += 1
        if text[place] != _SLASH:
            return place
        after = _end_of_comment(text, place)
        if after == place:
            return place
        place = after


@inline
def _end_of_string(text: Bytes, start: int) -> int:
    place = start + 1
    while text[place] != text[start]:
        if text[place] == 0:
            return ~start
        place += 1 + (text[place] == _BACKSLASH and text[place + 1] != 0)
    return place + 1


@helper
def _end_of_value(text: Bytes, start: int, is_word: bool) -> int:
    """Outside of strings and brackets, it ends at a comma, line break or closing bracket. A word ends at a space."""
    place, depth = start, 0
    while True:
        byte = text[place]
        if byte == _QUOTE or byte == _APOSTROPHE:
            place = _end_of_string(text, place)
            if place < 0:
                return place
            continue
        if byte == _OPEN_BRACE or byte == _OPEN_PARENTHESIS or byte == _OPEN_BRACKET:
            depth += 1
        elif byte == _CLOSE_BRACE or byte == _CLOSE_PARENTHESIS or byte == _CLOSE_BRACKET:
            if depth == 0:
                return place
            depth -= 1
        elif byte == _SLASH:
            place = max(place, _end_of_comment(text, place) - 1)
        elif byte <= _COMMA:
            if byte == 0:
                return ~start
            if depth == 0 and (byte == _COMMA or byte == _BREAK or (is_word and byte <= _SPACE)):
                return place
        place += 1


@inline
def _note(spans: Int32s, which: int, start: int, stop: int) -> None:
    spans[2 * which] = start
    spans[2 * which + 1] = stop


@inline
def _key_number(text: Bytes, start: int, stop: int, keys: Keys) -> int:
    for key in range(keys.count):
        first = keys.offsets[key]
        if keys.offsets[key + 1] - first == stop - start:
            same = 0
            while same < stop - start and keys.names[first + same] == text[start + same]:
                same += 1
            if same == stop - start:
                return key
    return -1


@helper
def _read_attribute(text: Bytes, start: int, is_word: bool, keys: Keys, spans: Int32s) -> int:
    """`key=value`"""
    key_end = _end_of_name(text, start)
    equals = _next_word(text, key_end)
    if key_end == start or text[equals] != _EQUALS:
        return ~start
    value = _next_word(text, equals + 1)
    stop = _end_of_value(text, value, is_word)
    key = _key_number(text, start, key_end, keys)
    if key >= 0 and stop >= 0:
        _note(spans, FIRST_KEY + key, value, stop)
    return stop


@helper
def _read_attributes(text: Bytes, place: int, keys: Keys, spans: Int32s) -> int:
    """Each follows a comma."""
    while place >= 0:
        place = _next_word(text, place)
        if text[place] != _COMMA:
            break
        place = _read_attribute(text, _next_word(text, place + 1), False, keys, spans)
    return place


@helper
def _read_name(text: Bytes, place: int, spans: Int32s) -> int:
    """With the word before it, if there is one: ROOT, ENTRY or HloModule."""
    for _ in range(2):
        start = place + (text[place] == _PERCENT)
        stop = _end_of_name(text, start)
        if stop == start:
            return ~place
        _note(spans, MARK, spans[2 * NAME], spans[2 * NAME + 1])
        _note(spans, NAME, start, stop)
        place = _next_word(text, stop)
        if not (_is_in_name(text[place]) or text[place] == _PERCENT):
            break
    return place


@helper
def _read_instruction(text: Bytes, start: int, keys: Keys, spans: Int32s) -> int:
    """`[ROOT] name = shape opcode(operands), key=value, ...`"""
    equals = _read_name(text, start, spans)
    if equals < 0 or text[equals] != _EQUALS:
        return ~start
    shape = _next_word(text, equals + 1)
    shape_end = _end_of_value(text, shape, True)
    if shape_end <= shape:
        return ~start
    opcode = _next_word(text, shape_end)
    opcode_end = _end_of_name(text, opcode)
    if opcode_end == opcode or text[opcode_end] != _OPEN_PARENTHESIS:
        return ~start
    operands_end = _end_of_value(text, opcode_end, True)
    if operands_end < 0 or text[operands_end - 1] != _CLOSE_PARENTHESIS:
        return ~start
    _note(spans, SHAPE, shape, shape_end)
    _note(spans, OPCODE, opcode, opcode_end)
    _note(spans, OPERANDS, opcode_end + 1, operands_end - 1)
    return _read_attributes(text, operands_end, keys, spans)


@helper
def _read_opening(text: Bytes, start: int, spans: Int32s) -> int:
    """`[ENTRY] name [(parameters) -> shape] {`"""
    place = _read_name(text, start, spans)
    if place >= 0 and text[place] == _OPEN_PARENTHESIS:
        for _ in range(3):  # the parameters, the arrow and the shape
            place = _end_of_value(text, place, True)
            if place < 0:
                return ~start
            place = _next_word(text, place)
    return place + 1 if place >= 0 and text[place] == _OPEN_BRACE else ~start


@kernel
def read_heading(text: int, start: int, keys: int, spans: int) -> int:
    """`HloModule name, key=value, ...`, from the name on. Returns where it ends."""
    stop = _end_of_value(view(Bytes, text), start, True)
    _note(view(Int32s, spans), NAME, start, stop)
    return _read_attributes(view(Bytes, text), stop, view(Keys, keys), view(Int32s, spans))


@kernel
def read_computations(address: int, place: int, keys: int, rows: int, row_size: int, capacity: int) -> tuple[int, int]:
    """Fills a row for each computation, and for each of its instructions. The rows must be zero.

    Returns how many it filled, and the place of the first thing that is no computation.
    """
    text, count = view(Bytes, address), 0
    while count < capacity:
        opening = view(Int32s, rows + count * row_size)
        body = _read_opening(text, _next_word(text, place), opening)
        if body < 0:
            return count, ~body
        count += 1
        place = _next_word(text, body)
        while text[place] != _CLOSE_BRACE:
            if count == capacity:
                return count, ~place
            place = _read_instruction(text, place, view(Keys, keys), view(Int32s, rows + count * row_size))
            if place < 0:
                return count, place
            count += 1
        place = _read_attributes(text, place + 1, view(Keys, keys), opening)
        if place < 0:
            return count, place
    return count, ~place


@kernel
def read_fields(address: int, values: int, count: int, keys: int, rows: int, row_size: int) -> None:
    """Fills a row for each of the values, which are spans such as `{key=value key=value}`."""
    text, spans = view(Bytes, address), view(Int32s, values)
    for row in range(count):
        place, stop = spans[2 * row] + 1, spans[2 * row + 1] - 1
        while 0 <= place < stop:
            place = _next_word(text, place + (text[place] == _COMMA))
            place = _read_attribute(text, place, True, view(Keys, keys), view(Int32s, rows + row * row_size))


@kernel
def find_operands(address: int, values: int, count: int, owners: int, names: int) -> int:
    """The names in lists such as `%a, f32[8] b#1`, each with its list's number. Returns how many there are."""
    text, lists = view(Bytes, address), view(Int32s, values)
    found = 0
    for row in range(count):
        place, stop = lists[2 * row], lists[2 * row + 1]
        while 0 <= place < stop:
            word = _next_word(text, place)
            start = word + (text[word] == _PERCENT)
            end = _end_of_name(text, start)
            if start < end <= stop and text[end] != _OPEN_BRACKET and text[end] != _OPEN_PARENTHESIS:
                view(Int32s, owners)[found] = row
                _note(view(Int32s, names), found, start, end)
                found += 1
            place = _end_of_value(text, word, True)
            place += place >= 0
    return found


@kernel
def read_numbers(address: int, values: int, count: int, target: int) -> None:
    """The number in each span, or -1."""
    text, spans = view(Bytes, address), view(Int32s, values)
    for row in range(count):
        start, stop = spans[2 * row], spans[2 * row + 1]
        place, number = start, 0
        while place < stop and _is_digit(text[place]):
            number = 10 * number + text[place] - _ZERO
            place += 1
        is_number = 0 < place - start <= _MOST_DIGITS and _next_word(text, place) >= stop
        view(Int64s, target)[row] = number if is_number else -1


@inline
def _unescape(text: Bytes, place: int, stop: int, target: Bytes) -> int:
    """C's escapes, as XLA writes them. Returns the length."""
    length = 0
    while place < stop:
        byte = text[place]
        place += 1
        if byte == _BACKSLASH and place + 3 <= stop and _is_digit(text[place]):
            byte = 64 * (text[place] - _ZERO) + 8 * (text[place + 1] - _ZERO) + text[place + 2] - _ZERO
            place += 3
        elif byte == _BACKSLASH and place < stop:
            byte = text[place]
            byte = _BREAK if byte == _LOWER_N else _RETURN if byte == _LOWER_R else _TAB if byte == _LOWER_T else byte
            place += 1
        target[length] = byte
        length += 1
    return length


@kernel
def copy_spans(address: int, values: int, count: int, target: int, offsets: int) -> None:
    """Side by side. A string loses its quotes and escapes."""
    text, spans = view(Bytes, address), view(Int32s, values)
    filled = 0
    for row in range(count):
        start, stop = spans[2 * row], spans[2 * row + 1]
        if stop - start >= 2 and text[start] == _QUOTE:
            filled += _unescape(text, start + 1, stop - 1, view(Bytes, target + filled))
        else:
            copy(target + filled, address + start, stop - start)
            filled += stop - start
        view(Int64s, offsets)[row + 1] = filled
