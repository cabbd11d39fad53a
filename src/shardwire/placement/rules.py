"""The rules that findings name."""

MAX_DEVICES = 1 << 22

# Breaking one of these leaves no way to tell which device holds what.
FATAL = frozenset(
    """
    too-many-devices device-count-mismatch device-out-of-range axis-out-of-range axis-repeated shard-count
    group-key-repeated group-empty fused-size-mismatch unknown-configuration tensor-not-on-node
    malformed-sharding rank-mismatch tile-device-repeated devices-left-out tuple-mismatch bad-iota bad-mesh
    """.split()
)

SEVERITIES = {
    rule: severity
    for severity, rules in {
        "error": [
            *sorted(FATAL),
            *"""
            broken-file ir-version configuration-name configuration-size device-names configuration-repeated
            spec-repeated group-unused group-member-repeated dim-value-mismatch device-assignment
            split-dimension split-indices split-repeated cluster-total cluster-size unclustered-total
            cluster-name-repeated op-count op-repeated log-interleaved
            """.split(),
        ],
        "warning": """
            axes-not-ascending key-hides-device device-in-two-cells no-simple-sharding dim-value-divides
            stage-negative stage-backwards elementwise-mismatch matmul-mismatch device-counts-differ
            sub-axes-not-merged tuple-metadata empty-shard
            """.split(),
        "note": """
            axis-missing devices-missing fused-size-unknown unbound-symbol replicated-operand uneven-split
            """.split(),
    }.items()
    for rule in rules
}
