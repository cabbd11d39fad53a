"""The wire rules, on worked cases and on seeded random messages."""

import random

import pytest

import shardwire as sw
from tests.support import wire
from tests.support.payloads import CASES, RANDOM_TYPES, random_payloads, types_of
from tests.support.upb import assert_agrees, column_values, has_maps, parse, values


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_wire_case_alone(case):
    ours, theirs = types_of(case["type"])
    payload = bytes.fromhex(case["hex"])
    batch = assert_agrees(ours, theirs, [payload])
    assert batch.valid[0] == case["ok"]
    if case["ok"]:
        assert sw.encode(batch)[0].hex() == ours.decode(payload).encode().hex() == case["reencoded"]
    else:
        with pytest.raises(sw.DecodeError):
            ours.decode(payload)


@pytest.mark.parametrize("name", sorted({case["type"] for case in CASES}))
@pytest.mark.parametrize("threads", [1, 3])
def test_wire_cases_shuffled_into_a_large_batch(name, threads):
    payloads = [bytes.fromhex(case["hex"]) for case in CASES if case["type"] == name]
    assert_agrees(*types_of(name), random.Random(threads).choices(payloads, k=30_000), threads=threads)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_wire_case_as_the_common_form(case):
    """Many alike take the passes over whole columns, and must fare as one does alone."""
    ours, theirs = types_of(case["type"])
    payload = bytes.fromhex(case["hex"])
    errors = assert_agrees(ours, theirs, [payload] * 70).errors
    alone = sw.decode(ours, [payload], on_error="mask").errors
    assert [error.detail for error in errors] == [error.detail for error in alone] * 70


@pytest.mark.parametrize("name", RANDOM_TYPES)
@pytest.mark.parametrize("odd", [0, 0.05, 0.4])
def test_generated_messages(name, odd):
    batch = assert_agrees(*types_of(name), random_payloads(name, 400, odd))
    assert batch.valid.sum() > 100


@pytest.mark.parametrize("name", RANDOM_TYPES)
def test_mutated_messages(name):
    rng = random.Random(name)
    seeds = random_payloads(name, 100, 0.05)
    batch = assert_agrees(*types_of(name), [wire.mutated(rng, rng.choice(seeds), seeds) for _ in range(2000)])
    assert 100 < batch.valid.sum() < 1900


@pytest.mark.parametrize("name", RANDOM_TYPES)
def test_messages_hold_what_the_columns_do(name):
    ours, theirs = types_of(name)
    payloads = [payload for payload in random_payloads(name, 200) if parse(theirs, payload) is not None]
    batch = sw.decode(ours, payloads)
    messages, encoded = batch.to_messages(), sw.encode(batch)
    assert messages == [ours.decode(payload) for payload in payloads]
    assert [message.encode() for message in messages] == encoded.to_list()
    assert sw.encode(sw.Batch.from_messages(messages)) == encoded
    assert [ours.from_dict(message.to_dict()) for message in messages] == messages


@pytest.mark.parametrize("name", RANDOM_TYPES)
def test_merging(name):
    ours, theirs = types_of(name)
    payloads = [payload for payload in random_payloads(name, 200, seed=1) if parse(theirs, payload) is not None]
    for first, second in zip(payloads[::2], payloads[1::2], strict=False):
        from_bytes, expected = ours.decode(first), theirs.FromString(first)
        from_bytes.merge(second)
        expected.MergeFromString(second)
        _assert_same(from_bytes, expected)
        from_object, expected = ours.decode(first), theirs.FromString(first)
        from_object.merge_from(ours.decode(second))
        expected.MergeFrom(theirs.FromString(second))
        _assert_same(from_object, expected)


def _assert_same(message, expected):
    assert values(type(expected).FromString(message.encode())) == values(expected)
    if not has_maps(expected):
        assert message.encode() == expected.SerializeToString()


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("onnx.NodeDeviceConfigurationProto", ["sharding_spec.device", "pipeline_stage"]),
        ("onnx.NodeDeviceConfigurationProto", ["sharding_spec.sharded_dim.simple_sharding.dim_value"]),
        ("xla.OpSharding", ["tuple_shardings.tuple_shardings.type", "named_sharding"]),
        ("two.Everything", ["pick_number", "by_number.value.seven", "child.pick_child.colours", "single.number"]),
        ("three.Everything", ["pick_child.one_bytes", "by_text", "leaves.words"]),
    ],
)
def test_selected_fields_equal_those_of_a_full_decode(name, fields):
    ours, theirs = types_of(name)
    payloads = [payload for payload in random_payloads(name, 600, 0.3) if parse(theirs, payload) is not None]
    whole, part = sw.decode(ours, payloads), sw.decode(ours, payloads, fields=fields)
    for path in fields:
        assert _as_lists(part[path]) == _as_lists(whole[path])
        assert _as_lists(part.has(path)) == _as_lists(whole.has(path))
    assert set(part.fields) == {path.split(".")[0] for path in fields}


def _as_lists(column):
    return column.to_list() if hasattr(column, "to_list") else column.tolist()


def test_the_result_does_not_depend_on_blocks_or_threads():
    ours, theirs = types_of("two.Everything")
    rng = random.Random(5)
    seeds = random_payloads("two.Everything", 60, 0.1)
    seeds += [wire.mutated(rng, seed) for seed in seeds[:10]]
    # Fields come and go, so that columns start late, pause and end early.
    payloads = [seed for seed in seeds for _ in range(1 + 100_000 // (len(seed) + 32))]
    starts = [row for row in range(len(payloads)) if row == 0 or payloads[row] is not payloads[row - 1]]
    expected = sw.decode(ours, [payloads[row] for row in starts], on_error="mask")
    results = [sw.decode(ours, payloads, on_error="mask", threads=threads) for threads in (1, 4)]
    for batch in results:
        assert column_values(batch[starts], theirs.DESCRIPTOR) == column_values(expected, theirs.DESCRIPTOR)
        assert [error.detail for error in batch[starts].errors] == [error.detail for error in expected.errors]
    assert sw.encode(results[0][results[0].valid], threads=4) == sw.encode(results[1][results[1].valid], threads=1)
