"""The rules for TensorFlow's clusters. docs/checks.md explains each."""

from shardwire.sharding.rules import ERROR, Rule


class ClusterRule(Rule):
    CLUSTER_TOTAL = "cluster-total", ERROR
    CLUSTER_SIZE = "cluster-size", ERROR
    UNCLUSTERED_TOTAL = "unclustered-total", ERROR
    CLUSTER_NAME_REPEATED = "cluster-name-repeated", ERROR
    OP_COUNT = "op-count", ERROR
    OP_REPEATED = "op-repeated", ERROR
    LOG_INTERLEAVED = "log-interleaved", ERROR
