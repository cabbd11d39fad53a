"""Random schemas, and payloads for them: proto2, proto3 and editions, with maps, oneofs, groups and recursion."""

import random
import struct
from dataclasses import dataclass, replace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support.wire import varint as plain_varint

F, Features = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FeatureSet
SCALARS = sorted(set(F.Type.values()) - {F.TYPE_GROUP, F.TYPE_MESSAGE, F.TYPE_ENUM})
KEYS = sorted(set(SCALARS) - {F.TYPE_DOUBLE, F.TYPE_FLOAT, F.TYPE_BYTES})
WIRE_TYPES = {
    **dict.fromkeys([F.TYPE_DOUBLE, F.TYPE_FIXED64, F.TYPE_SFIXED64], 1),
    **dict.fromkeys([F.TYPE_STRING, F.TYPE_BYTES, F.TYPE_MESSAGE], 2),
    **dict.fromkeys([F.TYPE_FLOAT, F.TYPE_FIXED32, F.TYPE_SFIXED32], 5),
    F.TYPE_GROUP: 3,
}
DEFAULTS = {
    F.TYPE_BOOL: "true",
    F.TYPE_STRING: "dé",
    F.TYPE_BYTES: r"x\000y",
    F.TYPE_DOUBLE: "-inf",
    F.TYPE_FLOAT: "1.5",
}


class SchemaMaker:
    def __init__(self, r):
        self.r, self.syntax = r, r.choice(["proto2", "proto3", "editions"])
        self.file = descriptor_pb2.FileDescriptorProto(name="r.proto", package="r", syntax=self.syntax)
        if self.syntax == "editions":
            self.file.edition = descriptor_pb2.EDITION_2023
        self.closed = [self.add_enum(index) for index in range(3)]
        count, recursive = r.choice([1, 1, 2, 3, 5]), r.random() < 0.5
        for index in range(count):
            self.add_message(index, range(0 if recursive else index + 1, count))

    def root(self):
        pool = descriptor_pool.DescriptorPool()
        pool.Add(self.file)
        return message_factory.GetMessageClass(pool.FindMessageTypeByName("r.M0"))

    def add_enum(self, index):
        r, enum = self.r, self.file.enum_type.add(name=f"E{index}")
        closed = self.syntax == "proto2" or (self.syntax == "editions" and r.random() < 0.5)
        if closed and self.syntax == "editions":
            enum.options.features.enum_type = Features.CLOSED
        values = [r.choice([0, 5, -3]) if closed and index else 0]  # A map's enum must start at 0.
        for _ in range(r.choice([0, 2, 8, 100])):
            values.append(r.choice([r.randrange(10), r.randrange(-5, 300), r.randrange(-(2**31), 2**31), 63, 64, -1]))
        for place, value in enumerate(dict.fromkeys(values)):
            enum.value.add(name=f"E{index}_{place}", number=value)
        return closed

    def field_numbers(self, count):
        r, spread, numbers = self.r, self.r.choice(["dense", "mixed", "high"]), set()
        while len(numbers) < count:
            high = [r.randrange(2040, 2056), r.randrange(1, 2**29), 2**29 - 1, 2**18, 2**25]
            low = [r.randrange(1, 16), r.randrange(1, 2 * count + 20)]
            number = len(numbers) + 1 if spread == "dense" else r.choice(high + low * (spread == "mixed"))
            if not 19000 <= number < 20000:
                numbers.add(number)
        return r.sample(sorted(numbers), count)

    def set_type(self, field, targets, share_of_messages, in_map=False):
        chance = self.r.random()
        if chance < share_of_messages and targets:
            field.type, field.type_name = F.TYPE_MESSAGE, f".r.M{self.r.choice(targets)}"
        elif chance > 0.88:
            field.type, field.type_name = F.TYPE_ENUM, f".r.E{0 if in_map else self.r.randrange(3)}"
        else:
            field.type = self.r.choice([*SCALARS, F.TYPE_STRING, F.TYPE_STRING, F.TYPE_INT32, F.TYPE_INT64])

    def add_message(self, index, targets):
        r, message = self.r, self.file.message_type.add(name=f"M{index}")
        count = r.choice([1, 2, 3, 5, 8, 14, 20, *([0] if index else [70, 300])])
        share, members_left = 0.25 if count < 50 else 0.02, 0
        for number in self.field_numbers(count):
            field = message.field.add(name=f"f{number}", number=number, label=F.LABEL_OPTIONAL)
            if not members_left and r.random() < 0.08:
                members_left = r.randint(1, 5)
                message.oneof_decl.add(name=f"o{number}")
            if members_left:
                members_left, field.oneof_index = members_left - 1, len(message.oneof_decl) - 1
            elif r.random() < 0.08:
                entry = message.nested_type.add(name=f"F{number}Entry", options={"map_entry": True})
                entry.field.add(name="key", number=1, label=F.LABEL_OPTIONAL, type=r.choice(KEYS))
                self.set_type(entry.field.add(name="value", number=2, label=F.LABEL_OPTIONAL), targets, share, True)
                field.label, field.type = F.LABEL_REPEATED, F.TYPE_MESSAGE
                field.type_name = f".r.M{index}.{entry.name}"
                continue
            elif r.random() < 0.35:
                field.label = F.LABEL_REPEATED
            self.set_type(field, targets, share)
            self.vary(field)
        for field in message.field:  # Their oneofs must come after the real ones.
            if field.proto3_optional:
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field.name}")

    def vary(self, field):
        r, syntax, editions = self.r, self.syntax, self.syntax == "editions"
        if field.label == F.LABEL_REPEATED and WIRE_TYPES.get(field.type) != 2 and r.random() < 0.5:
            if editions:
                field.options.features.repeated_field_encoding = Features.EXPANDED
            else:
                field.options.packed = syntax == "proto2"
        if field.type == F.TYPE_MESSAGE:
            if editions and r.random() < 0.3:
                field.options.features.message_encoding = Features.DELIMITED
            elif syntax == "proto2" and r.random() < 0.3:
                field.type = F.TYPE_GROUP
            return
        if field.type == F.TYPE_STRING and editions and r.random() < 0.3:
            field.options.features.utf8_validation = Features.NONE
        if field.label == F.LABEL_OPTIONAL:
            alone, is_enum = not field.HasField("oneof_index"), field.type == F.TYPE_ENUM
            if syntax == "proto3":
                field.proto3_optional = alone and r.random() < 0.3
            elif editions and alone and r.random() < 0.4 and not (is_enum and self.closed[int(field.type_name[-1])]):
                field.options.features.field_presence = Features.IMPLICIT
            elif not is_enum and r.random() < 0.3:
                field.default_value = DEFAULTS.get(field.type, "7")


def varint(value, padding=0):
    return plain_varint(value, min(padding, 10 - len(plain_varint(value))))


def framed(data):
    return varint(len(data)) + data


@dataclass
class Style:
    """How one producer writes. `odd` is the rate of what is legal but rare."""

    r: random.Random
    presence: float
    share_of_fields: float
    salt: int
    repeats: list
    odd: float
    other_packing: float
    shuffled: bool
    bad_text: float
    lengths: list
    alphabet: str
    bits: list

    @classmethod
    def random(cls, r):
        choices = [
            [1, 1, 0.9, 0.5, 0.1],
            [1, 1, 0.5, 0.1],
            range(99),
            [[1], [0, 1, 2], [0, 1, 3, 8, 9], [2, 17, 40]],
            [0, 0, 0, 0.02, 0.3],
            [0, 0, 1, 0.3],
            [False] * 4 + [True],
            [0, 0, 0, 0, 0.01],
            [[0, 1, 3], [8, 15, 16, 17], [31, 32, 33, 0], [127, 128, 5]],
            ["abc", "aé€😀\0"],
            [[1, 3, 7], [7, 14, 21, 28], [28, 29, 32, 35], [64], [1, 7, 14, 32, 63, 64]],
        ]
        return cls(r, *map(r.choice, choices))

    def value(self, field):
        r, wire = self.r, WIRE_TYPES.get(field.type, 0)
        if wire in (1, 5):
            form = "<d" if wire == 1 else "<f"
            plain = [struct.pack(form, number) for number in (0.0, -0.0, r.random())]
            return r.choice([*plain, r.randbytes(struct.calcsize(form))])
        if wire == 2:
            length, is_binary = r.choice(self.lengths), field.type == F.TYPE_BYTES or r.random() < self.bad_text
            return framed(r.randbytes(length) if is_binary else "".join(r.choices(self.alphabet, k=length)).encode())
        if field.type in (F.TYPE_ENUM, F.TYPE_BOOL) and r.random() > self.odd:
            number = r.choice(field.enum_type.values).number if field.enum_type else r.randrange(2)
        else:
            number = r.getrandbits(r.choice(self.bits))
        return varint(number, r.randrange(9) if r.random() < self.odd / 3 else 0)

    def message(self, descriptor, budget, depth=0):
        """`budget` is an iterator with an item for each nested message that may still be written."""
        r, parts = self.r, []
        for field in sorted(descriptor.fields, key=lambda field: field.number):
            if r.random() > self.presence or hash((field.number, self.salt)) % 100 > 100 * self.share_of_fields:
                continue
            count = r.choice(self.repeats) if field.is_repeated else 1 + (r.random() < self.odd) * r.randrange(3)
            wire, key = WIRE_TYPES.get(field.type, 0), field.number << 3
            if field.message_type:
                is_map = field.message_type.GetOptions().map_entry
                style = replace(self, presence=0.95, share_of_fields=1) if is_map else self
                for _ in zip(range(min(count, 12) * (depth <= 12)), budget, strict=False):
                    body = style.message(field.message_type, budget, depth + 1)
                    parts.append(varint(key | wire) + (body + varint(key | 4) if wire == 3 else framed(body)))
            elif field.is_repeated and wire != 2 and field.is_packed != (r.random() < self.other_packing):
                for _ in range(1 + (r.random() < self.odd)):
                    parts.append(varint(key | 2) + framed(b"".join(self.value(field) for _ in range(count))))
            else:
                parts += [varint(key | wire) + self.value(field) for _ in range(count)]
        if r.random() < self.odd / 2:  # An unknown field, or a known one of another wire type.
            key = r.choice([*(field.number for field in descriptor.fields), r.randrange(1, 2**29), 3, 17]) << 3
            bodies = {0: b"\x85\x01", 1: bytes(8), 2: b"\x02\x08\x01", 3: b"\x08\x01" + varint(key | 4), 5: b"abcd"}
            wire = r.choice(list(bodies))
            parts.insert(r.randint(0, len(parts)), varint(key | wire) + bodies[wire])
        if self.shuffled:
            r.shuffle(parts)
        return b"".join(parts)
