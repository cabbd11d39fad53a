"""Reads the signature of StableHLO's `@main`, and its constants, into a serialized `HloModuleProto`."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardwire.formats.xla import containers
from shardwire.formats.xla.assignment_containers import HOST
from shardwire.formats.xla.containers import HloInstructionProto, HloModuleProto
from shardwire.formats.xla.text.heading import MESHES, default_assignment
from shardwire.formats.xla.text.modules import pasted_text
from shardwire.formats.xla.text.named import shardy_attribute
from shardwire.formats.xla.text.shapes import ShapeParser
from shardwire.formats.xla.text.shardings import parse_sharding
from shardwire.protos.xla import LayoutProto, OpMetadata, OpSharding, PrimitiveType, ShapeProto, ShardingType
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile, UnreadableError

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_MODULE = re.compile(rf"(?m)^[ \t]*module(?: @({_STRING}|[\w.$-]+))?(?: attributes (\{{.*\}}))? \{{[ \t]*$")
_MAIN = re.compile(r"func\.func (?:public )?@main\(")
_MESH = re.compile(r"sdy\.mesh (@[\w.$-]+) = <([^<>]*)>")
_PUNCTUATION = re.compile(rf"{_STRING}|->|<=|[][(){{}}<>,]")
_VALUE = re.compile(r"\s*(?:%(\S+):\s*)?(?:tensor<((?:[0-9?]+x)*)(complex<\w+>|\w+)|!stablehlo\.(token))")
_NAME = re.compile(rf"loc\((?:({_STRING})|(#\w+))\)\s*$")
_NAMED_LOCATION = re.compile(rf"(?m)^\s*(#\w+) = loc\(({_STRING})\)")
_SHARDING = re.compile(rf"mhlo\.sharding = ({_STRING})|#sdy\.sharding<(?:mesh<[^<>]*>)?[^<>]*>")
_CONSTANT = re.compile(r'%(\S+) = \w+\.constant dense(?:_resource<|<["\[])[^\n>]*+> : (tensor<[^\n ]*>)')  # no splat
_TYPE_NAMES = {"i1": "pred", "complex<f32>": "c64", "complex<f64>": "c128"}


class _Value(NamedTuple):
    node: str
    name: str
    shape: ShapeProto
    sharding: OpSharding | None
    text: str


def signatures_from_text(file: ModelFile, contents: Contents) -> list[bytes]:
    text = pasted_text(contents)
    headings = list(_MODULE.finditer(text))
    if "stablehlo" not in text and "mhlo" not in text and "sdy." not in text:
        return []
    if not headings:
        raise UnreadableError("the text has no whole `module` line: it is cut short, or in MLIR's generic form")
    names = {key: _unquoted(name) for key, name in _NAMED_LOCATION.findall(text)}
    modules = []
    for heading, stop in zip(headings, [*(each.start() for each in headings[1:]), len(text)], strict=True):
        try:
            modules.append(_serialized_module(heading, text[heading.start() : stop], names))
        except (ValueError, OverflowError) as error:
            raise UnreadableError(f"line {text.count(chr(10), 0, heading.start()) + 1}: {error}") from None
    return modules


def _serialized_module(heading: re.Match[str], text: str, names: dict[str, str]) -> bytes:
    bare = re.sub(_STRING, "", text)
    if not (main := _MAIN.search(text)) or bare.count("{") > bare.count("}"):
        raise ValueError("the module that begins here has no @main or does not end: the text is cut short")
    meshes = dict(_MESH.findall(text, 0, main.start()))
    read = functools.partial(_value, ShapeParser(), functools.cache(lambda found: _sharding(found, meshes)), names)
    *argument_texts, rest = _items(text[main.end() :])
    arguments, results = list(map(read, argument_texts)), list(map(read, _result_texts(rest)))

    instructions = [
        HloInstructionProto(
            name=value.node,
            opcode="parameter",
            parameter_number=number,
            shape=value.shape,
            sharding=value.sharding,
            metadata=OpMetadata(op_name=value.name),
        )
        for number, value in enumerate(arguments)
    ]
    constants = [
        HloInstructionProto(name=name, opcode="constant", shape=read(kind).shape)
        for name, kind in _CONSTANT.findall(text)
    ]
    shardings = [value.sharding or OpSharding(type=ShardingType.UNKNOWN) for value in results]
    root = HloInstructionProto(
        name="result",
        opcode="tuple",
        id=1,
        shape=ShapeProto(element_type=PrimitiveType.TUPLE, tuple_shapes=[value.shape for value in results]),
        sharding=OpSharding(type=ShardingType.TUPLE, tuple_shardings=shardings),
    )
    module = HloModuleProto(
        name=_unquoted(heading[1] or "main"),
        computations=[
            containers.HloComputationProto(name="main", instructions=[*instructions, *constants, root], root_id=1)
        ],
        frontend_attributes=containers.FrontendAttributes(
            map=[containers.Attribute(key=MESHES, value=" ".join(f"#sdy.mesh<{each}>" for each in meshes.values()))]
        ),
    )
    _add_donations(module, arguments)
    partitions, replicas = [_number(f"mhlo.num_{what}", heading[2] or "") for what in ("partitions", "replicas")]
    return module.encode() + (default_assignment(partitions, replicas or 1) if partitions else b"")


def _items(text: str) -> Iterator[str]:
    """Of a list whose opening bracket was just before the text; and last, what follows the list."""
    depth = start = 0
    for token in _PUNCTUATION.finditer(text):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        if depth < 0 or (depth == 0 and token[0] == ","):
            if item := text[start : token.start()].strip():
                yield item
            start = token.end()
        if depth < 0:
            yield text[start:]
            return
    raise ValueError("the signature of @main does not end: the text is cut short")


def _result_texts(rest: str) -> list[str]:
    if not (arrow := re.match(r"\s*->\s*(\(?)", rest)):
        return []
    return list(_items(rest[arrow.end() :]))[:-1] if arrow[1] else [rest[arrow.end() :].partition(" ")[0]]


def _value(shapes: ShapeParser, sharding_of: Callable[[str], OpSharding], names: dict[str, str], text: str) -> _Value:
    if not (found := _VALUE.match(text)):
        raise ValueError(f"@main has {text[:60]!r}, which is no tensor")
    node, sizes, kind, token = found.groups()
    kind = token or _TYPE_NAMES.get(kind) or re.sub(r"^ui", "u", re.sub(r"^s?i", "s", kind.lower()))
    shape = shapes.parse(f"{kind}[{(sizes or '').rstrip('x').replace('x', ',')}]")
    if re.search(r'mhlo\.memory_kind = "\w*host"', text):
        layout = LayoutProto(memory_space=HOST)
        shape = ShapeProto(element_type=shape.element_type, dimensions=shape.dimensions, layout=layout)
    location, sharding = _NAME.search(text), _SHARDING.search(text)
    name = "" if location is None else _unquoted(location[1]) if location[1] else names.get(location[2], "")
    return _Value(node or "", name, shape, sharding_of(sharding[0]) if sharding else None, text)


def _sharding(text: str, meshes: dict[str, str]) -> OpSharding:
    if text.startswith("#sdy"):
        return shardy_attribute(text, meshes)
    value = _unquoted(text.partition(" = ")[2])
    return parse_sharding(value) if value else OpSharding(type=ShardingType.REPLICATED)


def _add_donations(module: HloModuleProto, arguments: list[_Value]) -> None:
    module.input_output_alias, module.buffer_donor = (
        containers.HloInputOutputAliasProto(),
        containers.HloBufferDonorProto(),
    )
    for number, value in enumerate(arguments):
        if (output := _number("tf.aliasing_output", value.text)) is not None:
            alias = containers.Alias(output_shape_index=[output], parameter_number=number)
            module.input_output_alias.entries.append(alias)
        elif "jax.buffer_donor = true" in value.text:
            module.buffer_donor.entries.append(containers.Donor(parameter_number=number))


def _number(key: str, attributes: str) -> int | None:
    found = re.search(rf"{re.escape(key)} = ([0-9]+)", attributes)
    return int(found[1]) if found else None


def _unquoted(text: str) -> str:
    """MLIR writes a byte that needs an escape as two hex digits."""
    if not text.startswith('"'):
        return text
    escape = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))")
    plain = escape.sub(lambda found: found[2] or bytes.fromhex(found[1].decode()), text[1:-1].encode(errors="replace"))
    return plain.decode(errors="replace")
