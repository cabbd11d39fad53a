"""What an importer, and a type checker, see of the package."""

import enum
import functools
import importlib
import inspect
import os
import pydoc
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import shardwire as sw

PUBLIC = """
    Batch DecodeError EncodeError Inventory Message Payloads Placement Ragged Strings baseline concat decode
    device_lists diff encode export extract iter_delimited message_type place read_delimited
    remap_devices rewrite scan write_delimited
""".split()
TYPES = {
    "onnx": "DeviceConfigurationProto NodeDeviceConfigurationProto ShardingSpecProto ShardedDimProto",
    "xla": "SplitConfigProto OpSharding ShapeProto LayoutProto",
    "tensorflow": "Cluster OpAndCount XlaAutoClusteringSummary",
}
TYPED_USE = """\
import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from shardwire.protos.tensorflow import Cluster
from shardwire.protos.xla import OpSharding

spec = ShardingSpecProto(tensor_name="w", device=[0])
axis: int = ShardingSpecProto.decode(b"").sharded_dim[0].axis
op: str = Cluster().op_histogram[0].op
inner: list[OpSharding] = OpSharding().tuple_shardings
batch: sw.Batch = sw.decode(ShardingSpecProto, [spec.encode()])
spec.devices  # attr-defined
spec.tensor_name = 1  # assignment
ShardingSpecProto(name="w")  # call-arg
Cluster(size="large")  # arg-type
OpSharding().named_sharding.mesh  # union-attr
sw.no_such_name  # attr-defined
"""


def python(*arguments, folder):
    environment = {**os.environ, "PYTHONPATH": str(Path(sw.__file__).parents[1])}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder, env=environment)


def test_every_public_name_resolves():
    assert sorted(sw.__all__) == sorted(PUBLIC)
    assert [getattr(sw, name).__name__ for name in PUBLIC] == PUBLIC
    assert set(PUBLIC) <= set(dir(sw))
    assert not hasattr(sw, "no_such_name")


@pytest.mark.parametrize("name", TYPES)
def test_a_module_of_types_holds_all_that_they_reach(name):
    module = importlib.import_module(f"shardwire.protos.{name}")
    for cls in (getattr(module, each) for each in TYPES[name].split()):
        assert issubclass(cls, sw.Message)
        for schema in cls.__schema__.reachable:
            assert getattr(module, schema.short_name).type_name == schema.name


def test_importing_loads_no_dependency(tmp_path):
    code = "import sys, shardwire; print({'numba', 'numpy', 'polars', 'pyarrow'} & set(sys.modules))"
    assert python("-c", code, folder=tmp_path).stdout == "set()\n"


def test_mypy_sees_the_fields_of_the_built_in_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(TYPED_USE)
    result = python("-m", "mypy", "--strict", "use.py", folder=tmp_path)
    found = re.findall(r"^use\.py:(\d+): error: .*\[([a-z-]+)\]$", result.stdout, re.MULTILINE)
    lines = enumerate(TYPED_USE.splitlines(), 1)
    assert found == [(str(number), line.partition("# ")[2]) for number, line in lines if "#" in line], result.stdout


@pytest.mark.parametrize("name", ["", ".protos.onnx", ".protos.xla", ".protos.tensorflow", ".message"])
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(f"shardwire{name}")
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    public = {key: getattr(module, key) for key in getattr(module, "__all__", own) if not key.startswith("_")}
    for key, cls in list(public.items()):
        members = inspect.getmembers(cls) if inspect.isclass(cls) and not issubclass(cls, enum.Enum) else []
        public |= {f"{key}.{member}": value for member, value in members if not member.startswith("_")}
    kinds = type, property, functools.cached_property, types.FunctionType, types.MethodType
    assert [key for key, value in public.items() if isinstance(value, kinds) and not value.__doc__] == []


def test_help_lists_the_fields_of_a_message():
    text = pydoc.render_doc(
        importlib.import_module("shardwire.protos.onnx").ShardingSpecProto, renderer=pydoc.plaintext
    )
    assert re.search(r"tensor_name: \w+ = 1\n.* device: .*int.* = 2\n", text) and "ShardedDimProto" in text
