"""Seeded random messages, written at the level of the wire so that every legal form occurs."""

import struct

from google.protobuf.descriptor import FieldDescriptor as F

_FIXED = {
    F.TYPE_FIXED32: 4,
    F.TYPE_SFIXED32: 4,
    F.TYPE_FLOAT: 4,
    F.TYPE_FIXED64: 8,
    F.TYPE_SFIXED64: 8,
    F.TYPE_DOUBLE: 8,
}
_TEXTS = ["", "a", "b", "weight", "é€😀", "x" * 31, "y" * 70, "ü" * 90]


def varint(value, padding=0):
    value &= 2**64 - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)] + [0] * padding
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def tag(number, wire):
    return varint(number << 3 | wire)


def delimited(number, contents):
    return tag(number, 2) + varint(len(contents)) + contents


def frames(payloads):
    return b"".join(varint(len(payload)) + payload for payload in payloads)


def _number(rng, field, odd):
    if field.type in _FIXED:
        size = _FIXED[field.type]
        tidy = struct.pack("<f" if size == 4 else "<d", rng.choice([0.0, -0.0, 1.5, float("inf")]))
        return rng.choice([tidy, rng.randbytes(size)])
    if field.type == F.TYPE_ENUM and rng.random() < 0.8:
        return varint(rng.choice(field.enum_type.values).number)
    value = rng.choice([0, 1, -1, rng.getrandbits(7), rng.getrandbits(14), rng.getrandbits(rng.randint(1, 64))])
    return varint(value, rng.randint(0, 10 - len(varint(value))) if rng.random() < odd else 0)


def _occurrences(rng, field, depth, odd):
    count = rng.choice([1, 1, 2, 3]) if field.is_repeated or rng.random() < odd else 1
    if field.message_type:
        bodies = [message(rng, field.message_type, depth - 1, odd) for _ in range(count)]
        if field.type == F.TYPE_GROUP:
            return [tag(field.number, 3) + body + tag(field.number, 4) for body in bodies]
        return [delimited(field.number, body) for body in bodies]
    if field.type in (F.TYPE_STRING, F.TYPE_BYTES):
        texts = [rng.randbytes(3) if rng.random() < odd / 20 else rng.choice(_TEXTS).encode() for _ in range(count)]
        return [delimited(field.number, text) for text in texts]
    wire = {4: 5, 8: 1}.get(_FIXED.get(field.type), 0)
    if not field.is_repeated:
        return [tag(field.number, wire) + _number(rng, field, odd) for _ in range(count)]
    runs = []
    for _ in range(count if rng.random() < odd else 1):
        numbers = [_number(rng, field, odd) for _ in range(rng.choice([0, 1, 2, 3, 9, 20]))]
        is_packed = field.is_packed != (rng.random() < odd)
        runs += (
            [delimited(field.number, b"".join(numbers))]
            if is_packed
            else [tag(field.number, wire) + n for n in numbers]
        )
    return runs


def _stranger(rng, descriptor):
    number = rng.choice([19, 99, 2**29 - 2, *descriptor.fields_by_number][:6])
    nested = tag(number, 3) + tag(1, 0) + b"\x05" + tag(number, 4)
    plain = [tag(number, 0) + varint(300), tag(number, 1) + bytes(8), delimited(number, b""), tag(number, 5) + bytes(4)]
    return rng.choice([nested, *plain])


def message(rng, descriptor, depth=3, odd=0.2):
    """`odd` is the rate of what no ordinary writer does: repeats, padding, disorder, unknown fields."""
    fields = sorted(descriptor.fields, key=lambda field: field.number)
    rate = min(0.7, 6 / max(len(fields), 1))
    chosen = [field for field in fields if rng.random() < rate and (depth > 0 or not field.message_type)]
    parts = [part for field in chosen for part in _occurrences(rng, field, depth, odd)]
    if rng.random() < odd:
        parts.insert(rng.randint(0, len(parts)), _stranger(rng, descriptor))
    if rng.random() < odd:
        rng.shuffle(parts)
    return b"".join(parts)


def mutated(rng, data, donors=(b"\x80" * 11,)):
    """One to three small changes."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randint(0, len(data))
        match rng.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 4)]
            case 2:
                data[at:at] = rng.randbytes(rng.randint(1, 3))
            case 3:
                data[at : at + 1] = bytes([rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])])
            case 4:
                donor = rng.choice(donors)
                start = rng.randint(0, len(donor))
                data[at:at] = donor[start : start + rng.randint(1, 40)]
            case _ if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def number(field, value):
    return tag(field, 0) + varint(value)


def nested(field, *parts):
    return delimited(field, b"".join(part.encode() if isinstance(part, str) else part for part in parts))
