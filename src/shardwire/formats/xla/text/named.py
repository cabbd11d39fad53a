"""Shardings in JAX's and Shardy's words. Each is respelled in XLA's form for a mesh, and parsed as that."""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardwire.formats.xla.text.shardings import as_typed, parse_sharding, refuse_several
from shardwire.protos.xla import DimensionSharding, OpSharding

_NAME = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_SPEC = re.compile(rf"\b(?:P|PartitionSpec)\(((?:{_NAME}|[^()'\"]|\((?:{_NAME}|[^()'\"])*+\))*+)\)")
_JAX_MESH = re.compile(rf"Mesh\(((?:\s*{_NAME}:\s*[0-9]+,?)*+)")
_SHARDY = re.compile(r"#sdy\.sharding<\s*(?:(@[\w.$-]+)|mesh<([^<>]*)>)([^<>]*)>")
_PRIORITY = re.compile(r"(?<=\})p[0-9]+")
_DEVICE_IDS = re.compile(r"device_ids\s*=\s*\[([^\]]*)\]")
_NO_MESH = "the sharding names axes but not their sizes: give the mesh too, as mesh={'data': 2} or --mesh data=2"


def read_sharding_text(text: str, rank: int, mesh: Mapping[str, int] | None) -> OpSharding:
    """In any of the forms."""
    text = as_typed(text)
    specs, attributes = _SPEC.findall(text), _SHARDY.findall(text.replace('\\"', '"'))
    refuse_several(len(specs) + len(attributes))
    if specs:
        printed_mesh = _JAX_MESH.search(text)
        return _from_spec(specs[0], rank, _literal(f"{{{printed_mesh[1]}}}") if printed_mesh else mesh)
    if attributes and "sharding={" not in text:
        _, own_mesh, rest = attributes[0]
        return shardy_sharding(own_mesh or _axes_text(mesh), rest)
    return parse_sharding(text)


def shardy_attribute(text: str, meshes: Mapping[str, str]) -> OpSharding:
    """`meshes` has the text within each mesh's angle brackets, by its `@name`."""
    if not (found := _SHARDY.search(text)) or (found[1] and found[1] not in meshes):
        raise ValueError(f"{text[:60]!r} is not a sharding on a mesh of the module")
    return shardy_sharding(meshes[found[1]] if found[1] else found[2], found[3])


def shardy_sharding(mesh: str, rest: str) -> OpSharding:
    mesh = _DEVICE_IDS.sub(r"device_ids=(\1)", mesh)
    return parse_sharding(f"{{mesh{mesh}{_PRIORITY.sub('', rest)}}}")


def _from_spec(arguments: str, rank: int, mesh: Mapping[str, int] | None) -> OpSharding:
    entries, _, unreduced = re.sub(r",?\s*\breduced=[^}]*\}\)?", "", arguments).partition("unreduced=")
    by_axis = _literal(f"[{entries.replace('UNCONSTRAINED', 'None')}]")
    names = [entry if isinstance(entry, tuple | list) else [entry] * bool(entry) for entry in by_axis]
    for name in (str(name) for entry in names for name in entry):
        if mesh is not None and name not in mesh:
            raise ValueError(f"the mesh has no axis {name!r}; it has {', '.join(mesh)}")
    dimensions = map(_set_text, names)
    rest = f", [{', '.join(dimensions)}]"
    if unreduced:
        rest += f", unreduced={{{', '.join(re.findall(_NAME, unreduced))}}}"
    sharding = shardy_sharding(_axes_text(mesh), rest)
    if named := sharding.named_sharding:  # JAX leaves out the last axes if they are whole.
        named.dim_shardings += [DimensionSharding() for _ in range(rank - len(by_axis))]
    return sharding


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise ValueError(f"{text[1:-1][:60]!r} is not as JAX prints a mesh or a PartitionSpec") from None


def _set_text(names: Iterable[object]) -> str:
    return f"{{{', '.join(repr(str(name)) for name in names)}}}"


def _axes_text(mesh: Mapping[str, int] | None) -> str:
    if mesh is None:
        raise ValueError(_NO_MESH)
    return f"[{','.join(f'{name!r}={size}' for name, size in mesh.items())}]"
