"""Finds the mesh of a program, wherever its version of JAX left the names."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from shardwire.codec.encoding import encode_records
from shardwire.columns.distinct import distinct_rows, distinct_values
from shardwire.columns.inner import take
from shardwire.formats.xla.leaves import Leaves
from shardwire.formats.xla.modules import Modules
from shardwire.formats.xla.text.heading import MESHES
from shardwire.formats.xla.tiling import Tiling
from shardwire.message.base import bridge_of
from shardwire.protos.xla import MeshProto
from shardwire.sharding.mesh import Mesh

_MADE_UP = re.compile(r"_?axis_\d+")  # for one list of groups or tiles
_SHARDY_MESH = re.compile(r"#sdy\.mesh<\[([^\]]*)\]")
_SHARDY_AXIS = re.compile(r'"([^"\\]*)\\?"=([0-9]{1,9})')


def mesh_of(message: MeshProto | None) -> Mesh | None:
    return _checked({axis.name: axis.size for axis in message.axes}) if message else None


def _checked(axes: dict[str, int]) -> Mesh | None:
    try:
        return Mesh.of(axes) if axes and not all(map(_MADE_UP.fullmatch, axes)) else None
    except ValueError:
        return None


def meshes_in(modules: Modules, leaves: Leaves) -> list[list[Mesh]]:
    """By module, with the most telling first."""
    found: list[list[Mesh]] = [[] for _ in range(len(modules))]
    for module, mesh in chain(_of_shardings(leaves), _of_attributes(modules), _of_groups(modules)):
        if mesh is not None:
            found[module].append(mesh)
    return found


def _of_shardings(leaves: Leaves) -> Iterator[tuple[int, Mesh | None]]:
    meshes = [mesh_of(each.mesh) if isinstance(each, Tiling) else None for each in leaves.parsed]
    firsts, _ = distinct_values(leaves.module, leaves.parsed_of_leaf)
    for module, parsed in zip(leaves.module[firsts].tolist(), leaves.parsed_of_leaf[firsts].tolist(), strict=True):
        yield module, meshes[parsed]


def _of_attributes(modules: Modules) -> Iterator[tuple[int, Mesh | None]]:
    attributes = modules.records["frontend_attributes"].lists("map")
    rows = np.flatnonzero(attributes.values["key"] == MESHES)
    for module, text in zip(attributes.parents[rows], take(attributes.values["value"], rows), strict=True):
        for axes in _SHARDY_MESH.findall(text):
            yield module, _checked({name: int(size) for name, size in _SHARDY_AXIS.findall(axes)})


def _of_groups(modules: Modules) -> Iterator[tuple[int, Mesh | None]]:
    groups = modules.instructions.lists("mesh_axes_replica_group_list")
    module = modules.module_of(np.flatnonzero(groups.lengths))
    meshes = groups.values["mesh"].only("axes")
    serialized = encode_records(meshes)
    firsts, mesh_of_row = distinct_rows(serialized)
    distinct = list(map(mesh_of, bridge_of(meshes.selection).to_messages(take(meshes, firsts))))
    for row in distinct_values(module, mesh_of_row)[0]:
        yield module[row], distinct[mesh_of_row[row]]
