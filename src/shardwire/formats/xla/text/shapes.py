"""Parses shapes, such as `(f32[8,<=4]{1,0:T(8,128)S(5)}, token[])`."""

import re

from shardwire.protos.xla import LayoutProto, PrimitiveType, ShapeProto, SplitConfigProto, TileProto

_TOKEN = re.compile(r"/\*.*?\*/|\w+\[[^\]]*\](?:\{(?:[^{}]|\{[^{}]*\})*+\})?|b\(|[^\s,]")
_ARRAY = re.compile(r"(\w+)\[([-0-9,<=?\s]*)\](?:\{([0-9,\s]*)(?::(.*))?\})?")
_LAYOUT_PART = re.compile(r"P\(.*\)|([A-Z]+)((?:\([^()]*\))+)")  # A physical shape is passed over.
_COMMENT = re.compile(r"/\*.*?\*/")
_NUMBER = re.compile(r"-?[0-9]+")
_TYPES = {kind.name.lower(): kind.value for kind in PrimitiveType} | {"opaque": PrimitiveType.OPAQUE_TYPE.value}
_UNBOUNDED = -(1 << 63)
_DEEPEST = 64


def numbers_in(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


class ShapeParser:
    """A module repeats a few arrays many times, so each is parsed once."""

    def __init__(self) -> None:
        self._arrays: dict[str, ShapeProto] = {}

    def parse(self, text: str) -> ShapeProto:
        open_tuples: list[tuple[int, list[ShapeProto]]] = [(0, [])]
        for token in _TOKEN.findall(text):
            if token in ("(", "b(") and len(open_tuples) < _DEEPEST:
                open_tuples.append((PrimitiveType.TUPLE if token == "(" else PrimitiveType.BUFFER, []))
            elif token == ")" and len(open_tuples) > 1:
                kind, elements = open_tuples.pop()
                open_tuples[-1][1].append(ShapeProto(element_type=kind, tuple_shapes=elements))
            elif not token.startswith("/*"):
                if token not in self._arrays:
                    self._arrays[token] = _array(token)
                open_tuples[-1][1].append(self._arrays[token])
        if len(open_tuples) > 1 or len(open_tuples[0][1]) != 1:
            raise ValueError(f"{text[:60]!r} is not a shape")
        return open_tuples[0][1][0]


def _array(text: str) -> ShapeProto:
    """A type that is newer than we are has no size, which the gates do not pass."""
    if not (match := _ARRAY.fullmatch(_COMMENT.sub("", text))):
        raise ValueError(f"{text[:60]!r} is not a shape")
    kind, sizes, order, details = match.groups()
    shape = ShapeProto(
        element_type=_TYPES.get(kind, max(PrimitiveType) + 1),
        dimensions=numbers_in(sizes.replace("?", str(_UNBOUNDED))),
    )
    if order is not None:
        shape.layout = _layout(order, details or "")
    return shape


def _layout(order: str, details: str) -> LayoutProto:
    layout = LayoutProto(minor_to_major=numbers_in(order))
    for letter, groups in _LAYOUT_PART.findall(details):
        lists = [numbers_in(group) for group in groups.replace("*", str(_UNBOUNDED)).split(")(")]
        if letter == "T":
            layout.tiles = [TileProto(dimensions=sizes) for sizes in lists]
        elif letter == "E":
            (layout.element_size_in_bits,) = lists[0]
        elif letter == "S":
            (layout.memory_space,) = lists[0]
        elif letter == "SC":
            layout.split_configs = [SplitConfigProto(dimension=first, split_indices=rest) for first, *rest in lists]
    return layout
