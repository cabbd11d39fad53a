"""Our types beside Google's, and payloads for them."""

import json
import random

import shardwire as sw
from shardwire.protos import onnx, tensorflow, xla
from tests.support import wire
from tests.support.upb import DATA, google

CASES = json.loads((DATA / "wire_cases.json").read_text())
BUILT_IN = {
    cls.type_name: cls
    for module in (onnx, xla, tensorflow)
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, sw.Message) and cls is not sw.Message
}
RANDOM_TYPES = [
    "onnx.NodeDeviceConfigurationProto",
    "xla.OpSharding",
    "tensorflow.XlaAutoClusteringSummary",
    "two.Everything",
    "two.Leaf",
    "three.Everything",
    "three.Leaf",
    "edition.Everything",
]


def types_of(name):
    return BUILT_IN.get(name) or sw.message_type(google(name)), google(name)


def random_payloads(name, count, odd=0.2, seed=0):
    rng = random.Random(f"{name} {odd} {seed}")
    return [wire.message(rng, google(name).DESCRIPTOR, odd=odd) for _ in range(count)]
