"""Message objects against upb's."""

import onnx
import pytest

import shardwire as sw
from benchmarks.inputs import workload
from shardwire.protos.onnx import ShardingSpecProto


def read_spec(spec):
    spec.tensor_name, list(spec.device)
    for group in spec.index_to_device_group_map:
        group.key, list(group.value)
    for dim in spec.sharded_dim:
        read_dim(dim)


def read_dim(dim):
    dim.axis  # noqa: B018
    for part in dim.simple_sharding:
        part.dim_value, part.dim_param, part.num_shards  # noqa: B018


def read_split(split):
    split.dimension, list(split.split_indices)


def read_node(node):
    node.configuration_id, node.pipeline_stage  # noqa: B018
    for spec in node.sharding_spec:
        read_spec(spec)


def read_cluster(cluster):
    cluster.name, cluster.size  # noqa: B018
    for entry in cluster.op_histogram:
        entry.op, entry.count  # noqa: B018


READERS = {
    **dict.fromkeys(["split", "split_long"], read_split),
    "dim": read_dim,
    **dict.fromkeys(["spec", "spec_packed"], read_spec),
    "node": read_node,
    "cluster": read_cluster,
}


def each(parse, read, payloads):
    def run():
        for payload in payloads:
            read(parse(payload))

    return run


@pytest.mark.parametrize("call", ["decode and read every field", "encode"])
def test_one_spec(race, call):
    payloads = workload("spec")[0][:1000]
    messages = list(map(ShardingSpecProto.decode, payloads))
    ours = (
        each(ShardingSpecProto.encode, len, messages)
        if call == "encode"
        else each(ShardingSpecProto.decode, read_spec, payloads)
    )
    race(
        "1,000 single specs; upb parsing and reading every field",
        call,
        ours,
        each(onnx.ShardingSpecProto.FromString, read_spec, payloads),
    )


@pytest.mark.parametrize("name", READERS)
def test_to_messages(race, name):
    payloads, cls = workload(name)
    ours = lambda: sw.decode(cls, payloads, threads=1).to_messages()  # noqa: E731
    race(
        "decode and to_messages, 16 MB; upb parsing and reading",
        name,
        ours,
        each(cls.FromString, READERS[name], payloads),
        rounds=3,
    )
