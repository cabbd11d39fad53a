"""Has XLA dump the loss of a language model, with and without a slip in its sharding rules.

    python dump.py before
    python dump.py after

It needs JAX, and only compiles: no weight is allocated, and the eight devices are virtual.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_traceback_in_locations_limit", 0)  # Keeps the paths of source files out of the dump.

VOCABULARY, WIDTH, HIDDEN, LAYERS = 32_000, 2048, 8192, 2

# The first pattern that matches a weight's name places it, and the rest are replicated.
RULES = {"embed": P("model", "data"), "up": P("data", "model"), "down": P("model", "data")}
VERSIONS = {
    "before": RULES | {"lm_head": P("data", "model")},  # The weight is called `head`, so this matches nothing.
    "after": RULES | {"head": P("data", "model")},
}


def loss(params, tokens):
    x = params["embed"][tokens[:, :-1]]
    for layer in params["layers"]:
        x += jax.nn.relu((x * layer["norm"]) @ layer["up"]) @ layer["down"]
    scores = jax.nn.log_softmax(x @ params["head"])
    return -(scores * jax.nn.one_hot(tokens[:, 1:], VOCABULARY)).sum(-1).mean()


def main(version):
    mesh = jax.make_mesh((2, 4), ("data", "model"), (AxisType.Auto,) * 2)

    def weight(name, *shape):
        spec = next((spec for pattern, spec in VERSIONS[version].items() if re.search(pattern, name)), P())
        return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, spec))

    layer = {"norm": weight("norm", WIDTH), "up": weight("up", WIDTH, HIDDEN), "down": weight("down", HIDDEN, WIDTH)}
    params = {
        "embed": weight("embed", VOCABULARY, WIDTH),
        "layers": [layer] * LAYERS,
        "head": weight("head", WIDTH, VOCABULARY),
    }
    tokens = jax.ShapeDtypeStruct((8, 129), jnp.int32, sharding=NamedSharding(mesh, P("data")))
    with tempfile.TemporaryDirectory() as dump:
        jax.jit(loss).lower(params, tokens).compile({"xla_dump_to": dump, "xla_dump_hlo_as_proto": True})
        folder = Path(__file__).parent / version
        folder.mkdir(exist_ok=True)
        for path in Path(dump).glob("*_optimizations.hlo.pb"):
            shutil.copy(path, folder)


if __name__ == "__main__":
    main(sys.argv[1])
