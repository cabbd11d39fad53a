"""The rules for ONNX's annotations. docs/checks.md explains each."""

from shardwire.sharding.rules import ERROR, FATAL, NOTE, WARNING, Rule


class OnnxRule(Rule):
    UNKNOWN_CONFIGURATION = "unknown-configuration", FATAL
    TENSOR_NOT_ON_NODE = "tensor-not-on-node", FATAL
    AXIS_OUT_OF_RANGE = "axis-out-of-range", FATAL
    AXIS_REPEATED = "axis-repeated", FATAL
    SHARD_COUNT = "shard-count", FATAL
    FUSED_SIZE_MISMATCH = "fused-size-mismatch", FATAL
    GROUP_KEY_REPEATED = "group-key-repeated", FATAL
    GROUP_EMPTY = "group-empty", FATAL

    IR_VERSION = "ir-version", ERROR
    CONFIGURATION_NAME = "configuration-name", ERROR
    CONFIGURATION_SIZE = "configuration-size", ERROR
    DEVICE_NAMES = "device-names", ERROR
    CONFIGURATION_REPEATED = "configuration-repeated", ERROR
    SPEC_REPEATED = "spec-repeated", ERROR
    DIM_VALUE_MISMATCH = "dim-value-mismatch", ERROR
    GROUP_UNUSED = "group-unused", ERROR
    GROUP_MEMBER_REPEATED = "group-member-repeated", ERROR

    STAGE_NEGATIVE = "stage-negative", WARNING
    STAGE_BACKWARDS = "stage-backwards", WARNING
    AXES_NOT_ASCENDING = "axes-not-ascending", WARNING
    KEY_HIDES_DEVICE = "key-hides-device", WARNING
    DEVICE_IN_TWO_CELLS = "device-in-two-cells", WARNING
    NO_SIMPLE_SHARDING = "no-simple-sharding", WARNING
    DIM_VALUE_DIVIDES = "dim-value-divides", WARNING
    ELEMENTWISE_MISMATCH = "elementwise-mismatch", WARNING
    MATMUL_MISMATCH = "matmul-mismatch", WARNING

    UNBOUND_SYMBOL = "unbound-symbol", NOTE
    AXIS_MISSING = "axis-missing", NOTE
    DEVICES_MISSING = "devices-missing", NOTE
    FUSED_SIZE_UNKNOWN = "fused-size-unknown", NOTE
    REPLICATED_OPERAND = "replicated-operand", NOTE
