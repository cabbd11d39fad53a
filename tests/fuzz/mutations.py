"""Changes that keep more of an input intact than those of `wire.mutated`, and so get further."""

import functools
import re

from google.protobuf.descriptor import FieldDescriptor as F

from shardwire.schema import schema_of
from tests.support import wire

NUMBERS = [*range(-2, 10), *range(5), 16, 17, 64, 1000, 2**22 + 1, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1]
NUMBERS.append(-(2**63))
_ODD_TEXTS = [*" \t\n\r\0\\\"'{}[](),:/=<-é٣²\u00a0\ufeff\u2028\U0001f600", "\x1b[0m", "9" * 30, "007", "1e3"]


def read_varint(data, at):
    """Its value and its end. An `IndexError` if it has none."""
    value = shift = 0
    while data[at] >= 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


@functools.lru_cache(1 << 14)
def _fields(data):
    """Where each leading field starts, where its tag ends, where its contents start if it has a length, and its end."""
    found, start = [], 0
    try:
        while start < len(data):
            tag, after_tag = read_varint(data, start)
            contents = None
            if tag & 7 == 2:
                size, contents = read_varint(data, after_tag)
                end = contents + size
            else:
                end = read_varint(data, after_tag)[1] if tag & 7 == 0 else after_tag + {1: 8, 5: 4}.get(tag & 7, 0)
            if end > len(data):
                break
            found.append((start, after_tag, contents, end))
            start = end
    except IndexError:
        pass
    return found


def in_one_field(rng, data, donors):
    """Changes a field at any depth, and corrects the lengths around it."""
    if not (fields := _fields(data)):
        return wire.mutated(rng, data, donors)
    start, after_tag, contents, end = rng.choice(fields)
    choice = rng.random()
    if contents is not None and choice < 0.7:
        inner = (in_one_field if choice < 0.5 else wire.mutated)(rng, data[contents:end], donors)
        return data[:after_tag] + wire.varint(len(inner)) + inner + data[end:]
    if data[start] & 7 == 0 and choice < 0.6:
        return data[:after_tag] + wire.varint(rng.choice(NUMBERS), rng.randrange(2)) + data[end:]
    place = rng.choice(fields)[rng.choice([0, 3])]
    match rng.randrange(4):
        case 0:
            return data[:start] + data[end:]
        case 1:
            return data[:start] + bytes([data[start] & 0x87 | rng.randrange(16) << 3]) + data[start + 1 :]
        case _:
            return data[:place] + data[start:end] * rng.choice([1, 1, 2, 9]) + data[place:]


def on_the_wire(rng, data, donors):
    return (wire.mutated if rng.random() < 0.4 else in_one_field)(rng, data, donors)


def change_a_value(rng, root, our_type, texts):
    """Sets, adds, repeats or drops one value in one of Google's messages, among the fields that we declare."""
    message, schema = root, schema_of(our_type)
    while True:
        present = [field for field, _ in message.ListFields() if field.name in schema.fields]
        branches = [field for field in present if field.message_type]
        if not branches or rng.random() < (0.03 if message is root else 0.15):
            break
        field = rng.choices(branches, [len(getattr(message, f.name)) if f.is_repeated else 3 for f in branches])[0]
        message, schema = getattr(message, field.name), schema.fields[field.name].message
        message = rng.choice(message) if field.is_repeated else message
    declared = [field for field in message.DESCRIPTOR.fields if field.name in schema.fields]
    if declared:
        _change(rng, message, rng.choice(present if present and rng.random() < 0.7 else declared), texts)


def _change(rng, message, field, texts):
    held = getattr(message, field.name)
    if rng.random() < 0.15:
        message.ClearField(field.name)
    elif field.is_repeated and held and rng.random() < 0.3:
        del held[rng.randrange(len(held))]
    elif field.is_repeated and field.message_type:
        held.append(rng.choice(held)) if held and rng.random() < 0.8 else held.add()
    elif field.message_type:
        held.SetInParent()
    elif not field.is_repeated:
        setattr(message, field.name, _value(rng, field, texts))
    elif held and rng.random() < 0.7:
        held[rng.randrange(len(held))] = _value(rng, field, texts)
    else:
        held.append(_value(rng, field, texts))


def _value(rng, field, texts):
    if field.type in (F.TYPE_STRING, F.TYPE_BYTES):
        return rng.choice(texts) if field.type == F.TYPE_STRING else b"\xff"
    number = rng.choice(NUMBERS)
    if field.type == F.TYPE_BOOL:
        return bool(number % 2)
    return number if field.type == F.TYPE_INT64 else min(max(number, -(2**31)), 2**31 - 1)


def in_text(rng, text, donors):
    """One to three changes to words, numbers and signs."""
    tokens = _tokens(text).copy()
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(tokens) + 1)
        numbers = [place for place, token in enumerate(tokens) if token.isdigit()]
        match rng.randrange(8):
            case 0:
                del tokens[at : rng.choice([at + 1, at + 2, at + 6, None])]
            case 1:
                tokens[at : at + rng.randrange(2)] = [rng.choice(_ODD_TEXTS)]
            case 2:
                donor = _tokens(rng.choice(donors))
                start = rng.randrange(len(donor))
                tokens[at:at] = donor[start : start + rng.randint(1, 12)]
            case 3:
                tokens[at:at] = tokens[at : at + rng.randint(1, 6)] * rng.choice([1, 1, 70])
            case 4 if numbers:
                one, other = rng.choice(numbers), rng.choice(numbers)
                tokens[one], tokens[other] = tokens[other], tokens[one]
            case _ if numbers:
                tokens[rng.choice(numbers)] = str(rng.choice(NUMBERS + _ODD_TEXTS[-12:]))
    return "".join(tokens)


@functools.lru_cache(1 << 10)
def _tokens(text):
    return re.findall(r"(?s)[0-9]+|\w+|.", text)
