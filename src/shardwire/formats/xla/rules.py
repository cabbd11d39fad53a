"""The rules for XLA's modules. docs/checks.md explains each."""

from shardwire.sharding.rules import ERROR, FATAL, WARNING, Rule


class XlaRule(Rule):
    MALFORMED_SHARDING = "malformed-sharding", FATAL
    RANK_MISMATCH = "rank-mismatch", FATAL
    TILE_DEVICE_REPEATED = "tile-device-repeated", FATAL
    DEVICES_LEFT_OUT = "devices-left-out", FATAL
    TUPLE_MISMATCH = "tuple-mismatch", FATAL
    BAD_IOTA = "bad-iota", FATAL
    BAD_MESH = "bad-mesh", FATAL

    DEVICE_ASSIGNMENT = "device-assignment", ERROR
    SPLIT_DIMENSION = "split-dimension", ERROR
    SPLIT_INDICES = "split-indices", ERROR
    SPLIT_REPEATED = "split-repeated", ERROR

    DEVICE_COUNTS_DIFFER = "device-counts-differ", WARNING
    SUB_AXES_NOT_MERGED = "sub-axes-not-merged", WARNING
    NOT_DONATED = "not-donated", WARNING
    EXTRA_COPIES = "extra-copies", WARNING
    PADDING = "padding", WARNING
    TUPLE_METADATA = "tuple-metadata", WARNING
