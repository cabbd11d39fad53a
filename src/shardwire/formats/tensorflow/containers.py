"""What TensorFlow hands to a listener of XLA's activity."""

from enum import IntEnum

from shardwire.message import Message, field
from shardwire.protos.tensorflow import XlaAutoClusteringSummary


class GlobalJitLevel(IntEnum):
    OFF = -1
    DEFAULT = 0
    ON_1 = 1
    ON_2 = 2


class XlaAutoClusteringActivity(Message, name="tensorflow.XlaAutoClusteringActivity", proto3=True, container=True):
    global_jit_level: int = field(1, GlobalJitLevel)
    cpu_global_jit_enabled: bool = field(2, "bool")
    summary: XlaAutoClusteringSummary | None = field(3, XlaAutoClusteringSummary)
