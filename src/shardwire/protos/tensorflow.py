"""TensorFlow's summary of the clusters that it hands to XLA."""

from shardwire.message import Message, field, repeated


class OpAndCount(Message, name="tensorflow.XlaAutoClusteringSummary.OpAndCount", proto3=True):
    """How often one op occurs."""

    op: str = field(1, "string")
    count: int = field(2, "int32")


class Cluster(Message, name="tensorflow.XlaAutoClusteringSummary.Cluster", proto3=True):
    """The nodes that XLA compiles together."""

    name: str = field(1, "string")
    size: int = field(2, "int32")
    op_histogram: list[OpAndCount] = repeated(3, OpAndCount)


class XlaAutoClusteringSummary(Message, name="tensorflow.XlaAutoClusteringSummary", proto3=True):
    """Which nodes of a graph were clustered, and which were not."""

    unclustered_node_count: int = field(1, "int32")
    clustered_node_count: int = field(2, "int32")
    clusters: list[Cluster] = repeated(3, Cluster)
    unclustered_op_histogram: list[OpAndCount] = repeated(4, OpAndCount)
