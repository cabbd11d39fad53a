"""Parses a sharding in XLA's text form, as people paste it: quoted, or in the middle of a line of HLO.

Replica groups are here too, since they spell meshes and iotas alike.
"""

import html
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from shardwire.formats.xla.containers import IotaReplicaGroupListProto, MeshAxesReplicaGroupListProto, ReplicaGroup
from shardwire.protos import xla
from shardwire.protos.xla import OpSharding, ShardingType

Item = TypeVar("Item")

_LOOKALIKES = str.maketrans("‘’“”", "''\"\"", "\ufeff\u200b")
_DECORATION = re.compile(r"(?m)^>[> ]*|\\(?=[][_<{}])|\x1b\[[0-9;]*m")  # a reply's quoting, Markdown's escapes, colours
_COMMENT = re.compile(r"/\*.*?\*/")
_TOKEN = re.compile(r"""/\*.*?\*/|-?[0-9]+|\w+|<=|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"?|\S""")
_WORDS = "devices|replicated|maximal|manual|unknown|unreduced|mesh|single_device"
# HLO's and MLIR's attribute, or how JAX prints a GSPMDSharding.
_ATTRIBUTE = re.compile(rf"""(?:(?<![\w])sharding\s*=\s*(?:\\?["'])?|Sharding\()(?=\{{[\s{{]*(?:{_WORDS}))""")
_ANY_SHARDING = re.compile(r"(?<!_dims=)\{\s*(?:devices\s*=|maximal device|mesh\[|(?:replicated|manual|unknown)\s*\})")
_TUPLE = re.compile(r"\s*\{\s*\{")
_PLAIN_TYPES = ("replicated", "manual", "unknown", "unreduced")


def as_typed(text: str) -> str:
    """Without what web pages, mail and terminals do to it."""
    return _DECORATION.sub("", html.unescape(text).translate(_LOOKALIKES)).replace("≤", "<=").replace("\\u003c", "<")


def refuse_several(count: int) -> None:
    if count > 1:
        raise ValueError(f"the text holds {count} shardings: give one of them")


def parse_attribute(text: str) -> OpSharding:
    """As it stands in a module, where it may be a tuple."""
    parser = _Parser(text)
    sharding = parser.sharding(may_be_tuple=True)
    parser.expect("")
    return sharding


def parse_groups(text: str) -> dict[str, Any]:
    """The value of `replica_groups`, as a field of an instruction."""
    return _Parser(text, "a list of replica groups").groups()


def parse_sharding(text: str) -> OpSharding:
    text = _COMMENT.sub("", text)
    attribute = _ATTRIBUTE.search(text)
    if not _TUPLE.match(text, attribute.end() if attribute else 0):
        refuse_several(len(_ANY_SHARDING.findall(text)))
    if attribute:
        return _Parser(text[attribute.end() :]).sharding()
    bare = re.sub(r"^```\w*\s*\n", "", text.strip()).strip("`\"' \t\r\n,.;")
    parser = _Parser(bare if bare.startswith("{") else f"{{{bare}}}")
    sharding = parser.sharding()
    parser.expect("")
    return sharding


class _Parser:
    def __init__(self, text: str, wanted: str = "an XLA sharding such as {devices=[2,4]<=[8]}") -> None:
        self._text = text
        self._wanted = wanted
        self._tokens = (token for token in _TOKEN.finditer(text) if not token[0].startswith("/*"))
        self._advance()

    def _advance(self) -> None:
        match = next(self._tokens, None)
        self._token, self._position = (match.group(), match.start()) if match else ("", len(self._text))

    def _fail(self, expected: str) -> ValueError:
        found = repr(self._text[self._position : self._position + 24]) if self._token else "the end"
        return ValueError(f"not {self._wanted}: expected {expected}, but found {found}")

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
        return _unquoted(token)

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

    def sharding(self, may_be_tuple: bool = False) -> OpSharding:
        self.expect("{")
        if self._token == "{" and not may_be_tuple:
            raise ValueError("this is a tuple of shardings: give one of its elements")
        if may_be_tuple and self._token in ("{", "}"):
            elements = self._items(self.sharding) if self._token == "{" else []
            self.expect("}")
            return OpSharding(type=ShardingType.TUPLE, tuple_shardings=elements)
        sharding = OpSharding()
        self._read_extras(sharding)
        self._read_placement(sharding)
        self._read_extras(sharding)
        self.expect("}")
        return sharding

    def _read_placement(self, sharding: OpSharding) -> None:
        word = self._choice("devices", "maximal", "mesh", "single_device", "maximal_mesh", *_PLAIN_TYPES)
        if word == "devices":
            self._read_tiles(sharding)
        elif word == "maximal":
            self.expect("device", "=")
            sharding.type, sharding.tile_assignment_devices = ShardingType.MAXIMAL, [self._number()]
        elif word == "mesh":
            sharding.named_sharding = self._named()
        elif word in _PLAIN_TYPES:
            sharding.type = ShardingType[word.upper()]
        else:
            self.expect("[", "device_id", "=")
            sharding.named_sharding = xla.NamedShardingProto(mesh=xla.MeshProto(device_ids=[self._number()]))
            self.expect("]")

    def _read_extras(self, sharding: OpSharding) -> None:
        """These may stand before the placement or after it, in any order."""
        while True:
            if self._accept("last_tile_dim_replicate"):
                sharding.replicate_on_last_tile_dim = True
            elif self._accept("last_tile_dims"):
                self.expect("=")
                sharding.last_tile_dims = self._list("{}", lambda: ShardingType[self._choice(*_PLAIN_TYPES).upper()])
            elif self._accept("metadata"):
                self._skip_metadata()
            elif self._accept("shard_as") or self._accept("shard_like"):
                self._number()
            elif not self._accept(","):
                return

    def _read_tiles(self, sharding: OpSharding) -> None:
        self.expect("=")
        sharding.type, sharding.tile_assignment_dimensions = ShardingType.OTHER, self._list("[]", self._number)
        if self._accept("<="):
            sharding.iota_reshape_dims, sharding.iota_transpose_perm = self._iota()
        else:
            sharding.tile_assignment_devices = self._items(self._number)

    def groups(self) -> dict[str, Any]:
        if self._token == "{":
            lists = self._list("{}", lambda: self._list("{}", self._number))
            return {"replica_groups": [ReplicaGroup(replica_ids=ids) for ids in lists]}
        if self._accept("mesh"):
            mesh = xla.MeshProto(axes=self._list("[]", self._mesh_axis))
            if self._accept(","):
                self.expect("device_ids")
                self._device_order(mesh)
            groups = MeshAxesReplicaGroupListProto(mesh=mesh, axes=self._dimension(mesh).axes)
            return {"mesh_axes_replica_group_list": groups}
        *counts, size = self._list("[]", self._number)
        self.expect("<=")
        sizes, permutation = self._iota()
        iota = IotaReplicaGroupListProto(
            num_replica_groups=math.prod(counts),
            num_devices_per_group=size,
            iota_reshape_dims=sizes,
            iota_transpose_perm=permutation,
        )
        return {"iota_collective_device_list": iota}

    def _mesh_axis(self) -> xla.MeshAxis:
        name = self._name()
        self.expect("=")
        return xla.MeshAxis(name=name, size=self._number())

    def _reference(self, places: dict[str, int]) -> xla.AxisRefProto | None:
        if self._accept("?"):
            return None
        if _unquoted(self._token) not in places:
            raise self._fail("an axis of the mesh")
        axis = xla.AxisRefProto(mesh_axis_index=places[self._name()])
        if self._accept(":"):
            self.expect("(")
            before = self._number()
            self.expect(")")
            axis.sub_axis_info = xla.SubAxis(pre_size=before, size=self._number())
        return axis

    def _dimension(self, mesh: xla.MeshProto) -> xla.DimensionSharding:
        places = {axis.name: place for place, axis in enumerate(mesh.axes)}
        axes = self._list("{}", lambda: self._reference(places))
        return xla.DimensionSharding(axes=[axis for axis in axes if axis], is_closed=all(axes))

    def _named(self) -> xla.NamedShardingProto:
        mesh = xla.MeshProto(axes=self._list("[]", self._mesh_axis))
        named = xla.NamedShardingProto(mesh=mesh)
        while self._accept(",") and self._token != "metadata":
            if self._token == "[":
                named.dim_shardings = self._list("[]", lambda: self._dimension(mesh))
            elif (word := self._choice("device_ids", "replicated", "manual", "unreduced")) == "device_ids":
                self._device_order(mesh)
            else:
                whole_mesh = [xla.AxisRefProto(mesh_axis_index=place) for place in range(len(mesh.axes))]
                axes = [] if word == "replicated" else whole_mesh
                if self._accept("="):
                    if self._token != "{":
                        named.reduction_op = xla.ReductionOpProto[self._choice("sum", "max", "min").upper()]
                    if self._token == "{":
                        axes = self._dimension(mesh).axes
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


def _unquoted(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1])
