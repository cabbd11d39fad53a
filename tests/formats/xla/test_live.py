"""JAX's own objects, against JAX's own answers. It runs apart, since JAX's threads do not survive a fork."""

import importlib.util
import os
import subprocess
import sys

import pytest

SCRIPT = """
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import shardwire as sw

mesh = Mesh(np.array(jax.devices()[::-1]).reshape(2, 4), ("data", "model"))


def array(shape, *spec):
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, P(*spec)))


def step(params, x):
    gradient = jax.grad(lambda p: jnp.sum(jnp.tanh(x @ p["w"])))(params)
    return {"w": params["w"] - gradient["w"]}


lowered = jax.jit(step, donate_argnums=0).lower({"w": array((64, 128), None, "model")}, array((8, 64), "data"))
compiled = lowered.compile()
for given in (lowered, compiled):
    found = sw.scan(given).tensors().filter(role="parameter").select("tensor", "spec", "copied_over").rows()
    assert found == [("params['w']", "P(None, 'model')", ["data"]), ("x", "P('data', None)", ["model"])], found
assert sw.scan(lowered.as_text(dialect="hlo")).summary()["weight_bytes"][0] == 4 * (64 * 32 + 4 * 64)

summary, analysis = sw.scan({"step": compiled}).summary().row(0, named=True), compiled.memory_analysis()
for name in ("argument", "output", "alias", "temp"):
    assert summary[f"{name}_bytes"] == getattr(analysis, f"{name}_size_in_bytes"), name
assert (summary["file"], summary["mesh"], summary["sent_bytes"]) == ("step", "data=2,model=4", 4 * 64 * 32), summary


class OnGpu:
    \"\"\"There the analysis has no buffer assignment.\"\"\"

    __module__ = "jax.stages"

    def __getattr__(self, name):
        return getattr(compiled, name)

    def memory_analysis(self):
        return type("Stats", (), {name: getattr(analysis, name) for name in dir(analysis) if name.endswith("_bytes")})


bare = sw.scan([OnGpu()]).summary().row(0, named=True)
assert (bare["constant_bytes"], bare["total_bytes"]) == (None, summary["total_bytes"] - summary["constant_bytes"]), bare

for spec in (P(("model", "data")), P(None, "model"), P()):
    sharding = NamedSharding(mesh, spec)
    slices = sharding.devices_indices_map((16, 8))
    expected = [[part.start or 0 for part in slices[device]] for device in mesh.devices.flat]
    for given in (sharding, str(sharding), spec):
        placement = sw.place(given, (16, 8), mesh=mesh if given is spec else None)
        assert placement.shards()["start"].to_list() == expected
"""


@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="jax is not installed")
def test_live_objects():
    flags = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "XLA_FLAGS": "--xla_force_host_platform_device_count=8"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | flags, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
