"""Parses a sharding in XLA's text form, as people paste it: quoted, or in the middle of a line of HLO."""

import html
import re
from collections.abc import Callable
from typing import TypeVar

from shardwire.protos import xla
from shardwire.protos.xla import OpSharding, ShardingType

Item = TypeVar("Item")

_LOOKALIKES = str.maketrans("‘’“”", "''\"\"", "\ufeff\u200b")
_DECORATION = re.compile(r"(?m)^>[> ]*|\\(?=[][_<{}])|\x1b\[[0-9;]*m")  # a reply's quoting, Markdown's escapes, colours
_TOKEN = re.compile(r"""-?[0-9]+|\w+|<=|'[^']*'|"(?:[^"\\]|\\.)*+"?|\S""")
_WORDS = "devices|replicated|maximal|manual|unknown|unreduced|mesh|single_device"
# HLO's and MLIR's attribute, or how JAX prints a GSPMDSharding.
_ATTRIBUTE = re.compile(rf"""(?:(?<![\w])sharding\s*=\s*(?:\\?["'])?|Sharding\()(?=\{{[\s{{]*(?:{_WORDS}))""")
_PLAIN_TYPES = ("replicated", "manual", "unknown", "unreduced")


def parse_sharding(text: str) -> OpSharding:
    text = _DECORATION.sub("", html.unescape(text).translate(_LOOKALIKES)).replace("≤", "<=").replace("\\u003c", "<")
    if attribute := _ATTRIBUTE.search(text):
        return _Parser(text[attribute.end() :]).sharding()
    bare = re.sub(r"^```\w*\s*\n", "", text.strip()).strip("`\"' \t\r\n,.;")
    parser = _Parser(bare if bare.startswith("{") else f"{{{bare}}}")
    sharding = parser.sharding()
    parser.expect("")
    return sharding


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._advance()

    def _advance(self) -> None:
        match = next(self._tokens, None)
        self._token, self._position = (match.group(), match.start()) if match else ("", len(self._text))

    def _fail(self, expected: str) -> ValueError:
        found = repr(self._text[self._position : self._position + 24]) if self._token else "the end"
        return ValueError(f"not an XLA sharding such as {{devices=[2,4]<=[8]}}: expected {expected}, but found {found}")

    def _accept(self, token: str) -> bool:
        is_next = self._token == token
        if is_next:
            self._advance()
        return is_next

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self._accept(token):
                raise self._fail(repr(token) if token else "the end")

    def _choice(self, *words: str) -> str:
        for word in words:
            if self._accept(word):
                return word
        raise self._fail(" or ".join(words))

    def _number(self) -> int:
        if not re.fullmatch(r"-?[0-9]{1,19}", token := self._token) or abs(int(token)) >= 2**63:
            raise self._fail("a number of at most 63 bits" if token.isdigit() else "a number")
        self._advance()
        return int(token)

    def _name(self) -> str:
        if len(token := self._token) < 2 or token[0] + token[-1] not in ("''", '""'):
            raise self._fail("an axis name in quotes")
        self._advance()
        return token[1:-1]

    def _items(self, read: Callable[[], Item]) -> list[Item]:
        items = [read()]
        while self._accept(","):
            items.append(read())
        return items

    def _list(self, brackets: str, read: Callable[[], Item]) -> list[Item]:
        self.expect(brackets[0])
        items = [] if self._token == brackets[1] else self._items(read)
        self.expect(brackets[1])
        return items

    def _iota(self) -> tuple[list[int], list[int]]:
        sizes = self._list("[]", self._number)
        return sizes, self._list("()", self._number) if self._accept("T") else list(range(len(sizes)))

    def _skip_metadata(self) -> None:
        self.expect("=", "{")
        depth = 1
        while depth and self._token:
            depth += (self._token == "{") - (self._token == "}")
            self._advance()

    def sharding(self) -> OpSharding:
        self.expect("{")
        if self._token == "{":
            raise ValueError("this is a tuple of shardings: give one of its elements")
        word = self._choice("devices", "maximal", "mesh", "single_device", "maximal_mesh", *_PLAIN_TYPES)
        if word == "devices":
            sharding = self._tiled()
        elif word == "maximal":
            self.expect("device", "=")
            sharding = OpSharding(type=ShardingType.MAXIMAL, tile_assignment_devices=[self._number()])
        elif word == "mesh":
            sharding = OpSharding(named_sharding=self._named())
        elif word in _PLAIN_TYPES:
            sharding = OpSharding(type=ShardingType[word.upper()])
        else:
            self.expect("[", "device_id", "=")
            sharding = OpSharding(
                named_sharding=xla.NamedShardingProto(mesh=xla.MeshProto(device_ids=[self._number()]))
            )
            self.expect("]")
        while not self._accept("}"):  # What may still follow does not affect the placement.
            self._accept(",")
            if self._choice("'}'", "metadata", "shard_as", "shard_like") == "metadata":
                self._skip_metadata()
            else:
                self._number()
        return sharding

    def _tiled(self) -> OpSharding:
        self.expect("=")
        sharding = OpSharding(type=ShardingType.OTHER, tile_assignment_dimensions=self._list("[]", self._number))
        if self._accept("<="):
            sharding.iota_reshape_dims, sharding.iota_transpose_perm = self._iota()
        else:
            sharding.tile_assignment_devices = self._items(self._number)
        if self._accept("last_tile_dim_replicate"):
            sharding.replicate_on_last_tile_dim = True
        if self._accept("last_tile_dims"):
            self.expect("=")
            sharding.last_tile_dims = self._list("{}", lambda: ShardingType[self._choice(*_PLAIN_TYPES).upper()])
        return sharding

    def _mesh_axis(self) -> xla.MeshAxis:
        name = self._name()
        self.expect("=")
        return xla.MeshAxis(name=name, size=self._number())

    def _named(self) -> xla.NamedShardingProto:
        mesh = xla.MeshProto(axes=self._list("[]", self._mesh_axis))
        named = xla.NamedShardingProto(mesh=mesh)
        places = {axis.name: place for place, axis in enumerate(mesh.axes)}

        def reference() -> xla.AxisRefProto | None:
            if self._accept("?"):
                return None
            if self._token[1:-1] not in places:
                raise self._fail("an axis of the mesh")
            axis = xla.AxisRefProto(mesh_axis_index=places[self._name()])
            if self._accept(":"):
                self.expect("(")
                before = self._number()
                self.expect(")")
                axis.sub_axis_info = xla.SubAxis(pre_size=before, size=self._number())
            return axis

        def dimension() -> xla.DimensionSharding:
            axes = self._list("{}", reference)
            return xla.DimensionSharding(axes=[axis for axis in axes if axis], is_closed=all(axes))

        while self._accept(",") and self._token != "metadata":
            if self._token == "[":
                named.dim_shardings = self._list("[]", dimension)
            elif (word := self._choice("device_ids", "replicated", "manual", "unreduced")) == "device_ids":
                self._device_order(mesh)
            else:
                axes = (
                    []
                    if word == "replicated"
                    else [xla.AxisRefProto(mesh_axis_index=place) for place in places.values()]
                )
                if self._accept("="):
                    if self._token != "{":
                        named.reduction_op = xla.ReductionOpProto[self._choice("sum", "max", "min").upper()]
                    if self._token == "{":
                        axes = dimension().axes
                setattr(named, f"{word}_axes", axes)
        return named

    def _device_order(self, mesh: xla.MeshProto) -> None:
        self.expect("=", "(")
        if self._token == "[":
            sizes, permutation = self._iota()
            mesh.iota_transform = xla.IotaTransform(reshape_dims=sizes, transpose_perm=permutation)
        else:
            mesh.device_ids = self._items(self._number)
        self.expect(")")
