"""Single shardings: `place`, `device_lists` and `remap_devices`."""

import math
import random

import numpy as np
import onnx
import pytest

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from shardwire.protos.xla import OpSharding
from tests.support.models import spec
from tests.support.shardings import SHARDINGS, random_spec


def slices(placement):
    return {
        partition: [list(pair) for pair in zip(start, stop, strict=True)]
        for partition, start, stop in placement.shards().rows()
    }


@pytest.mark.parametrize("case", SHARDINGS, ids=lambda case: case["kind"])
def test_xla_shardings_from_bytes_and_text(case):
    forms = [OpSharding.decode(bytes.fromhex(case[key])) for key in ("hex", "v2_hex")] + [case["text"], case["v2_text"]]
    placements = [sw.place(form, case["global_shape"], case["num_devices"]) for form in forms]
    whole = [[0, size] for size in case["global_shape"]]
    expected = dict(enumerate(case["jax_slices"] or case["xla_slices"] or [whole] * case["num_devices"]))
    if "maximal" in case["v2_text"]:
        expected = {forms[1].tile_assignment_devices[0]: whole}
    elif case["text"] == "{unknown}":
        expected = {}
    elif not case["xla_slices"] and forms[1].type == 3:
        expected = tiles_by_definition(forms[1], case["global_shape"])
    for placement in placements:
        assert slices(placement) == expected
        assert placement == placements[0]


def device_array(sharding):
    devices = sharding.tile_assignment_devices
    if sharding.iota_reshape_dims:
        iota = np.arange(math.prod(sharding.iota_reshape_dims)).reshape(sharding.iota_reshape_dims)
        devices = iota.transpose(sharding.iota_transpose_perm).ravel().tolist()
    return devices


def tiles_by_definition(sharding, shape):
    tiles = sharding.tile_assignment_dimensions
    steps = [-(-size // count) for size, count in zip(shape, tiles, strict=False)]
    return {
        device: [
            [min(i * step, size), min((i + 1) * step, size)] for i, step, size in zip(index, steps, shape, strict=False)
        ]
        for device, index in zip(device_array(sharding), np.ndindex(*tiles), strict=True)
    }


def test_device_lists_equal_xlas_own_conversion():
    lists = sw.device_lists(sw.decode(OpSharding, [bytes.fromhex(case["hex"]) for case in SHARDINGS]))
    assert lists.to_list() == [device_array(OpSharding.decode(bytes.fromhex(case["v2_hex"]))) for case in SHARDINGS]
    with pytest.raises(ValueError, match=r"row 1.*4,194,304"):
        huge = OpSharding(
            type=3, tile_assignment_dimensions=[2**40], iota_reshape_dims=[2**40], iota_transpose_perm=[0]
        )
        sw.device_lists(sw.Batch.from_messages([OpSharding(), huge]))


@pytest.mark.parametrize(
    "text",
    [
        "  {devices=[2,1]<=[2]}\r\n",
        "\ufeff{ devices = [2, 1] <= [2] }",
        "devices=[2,1]0,1",
        "`{devices=[2,1]&lt;=[2]}`",
        "```text\n{devices=[2,1]\u00a0<=\n[2]}\n```",
        "“{devices=[2,1]<=[2]}”",
        '%p = f32[4,4]{1,0} parameter(0), sharding={devices=[2,1]<=[2] metadata={op_name="}"}}, metadata={op_name="w"}',
        '{mhlo.sharding = "{devices=[2,1]<=[2] shard_as 1}"}',
        "{mesh[‘données’=2], [{‘données’, ?}, {}]}",
        "{mesh['x'=2], device_ids=([2]), [{'x'}, {}], metadata={op_name=\"w\"}}",
    ],
)
def test_text_as_people_paste_it(text):
    assert slices(sw.place(text, (4, 4))) == {0: [[0, 2], [0, 4]], 1: [[2, 4], [0, 4]]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected devices or"),
        ("{devices=[2,1]<=[2]", "found the end"),
        ("{devices=[2,1]<=[2]} and more", "expected the end"),
        ("{{replicated}, {replicated}}", "tuple"),
        ("{devices=[2,2]<=[16]}", "needs 4 devices.*has 16"),
        ("{devices=[1048576,1048576]<=[1099511627776]}", r"\[1048576,1048576\].*limit"),
        ("{devices=[2]<=[2]}", "tiles 1 axes, but the tensor has 2"),
        ("{devices=[2,1]0,0}", "listed twice"),
        ("{mesh['x'=2], [{'y'}, {}]}", "an axis of the mesh"),
    ],
)
def test_bad_text(text, words):
    with pytest.raises(ValueError, match=words):
        sw.place(text, (4, 4))


def test_equality_is_about_who_holds_what():
    listed = sw.place("{devices=[4,2]0,4,1,5,2,6,3,7}", (8, 8))
    assert listed == sw.place("{devices=[4,2]<=[2,4]T(1,0)}", (8, 8)) != sw.place("{devices=[4,2]<=[8]}", (8, 8))
    assert listed == sw.place(spec("w", [0, 1, 2, 3, 4, 5, 6, 7], [(1, 2), (-2, 4)]), (8, 8))
    assert listed != sw.place("{devices=[4,2]0,4,1,5,2,6,3,7}", (8, 16))
    groups = [sw.place(f"{{devices=[2,2]{order} last_tile_dim_replicate}}", [8]) for order in ("3,0,2,1", "0,3,1,2")]
    assert groups[0] == groups[1] == sw.place(spec("w", [7, -1], [(0, 2)], {7: [3, 0], -1: [1, 2]}), [8])
    assert sw.place("{replicated}", [8]) == sw.place(spec("w", [1, 0]), [8], 2) != sw.place("{replicated}", [8], 4)
    halves = sw.place(spec("w", [0, 1], [(0, 2)]), [8])
    assert (
        sw.place(spec("w", [0, 1], [(0, [(2, 2), (4, 1)])]), [8])
        == halves
        != sw.place(spec("w", [0, 1], [(0, [(2, 1), (4, 2)])]), [8])
    )


@pytest.mark.parametrize(("length", "sizes"), [(10, [3, 3, 3, 1]), (5, [2, 2, 1, 0]), (2, [1, 1, 0, 0]), (0, [0] * 4)])
def test_uneven_splits(length, sizes):
    assert [stop[0] - start[0] for _, start, stop in sw.place("{devices=[4]<=[4]}", [length]).shards().rows()] == sizes


def test_onnx_specs_against_the_definition():
    rng = random.Random(0)
    for _ in range(300):
        shape = [rng.choice([0, 1, 4, 5, 6, 8, 12]) for _ in range(rng.randint(0, 3))]
        annotation, held = random_spec(rng, shape, 6)
        indices, found = np.arange(math.prod(shape)).reshape(shape), {}
        for partition, start, stop in sw.place(annotation, shape, 6).shards().rows():
            found.setdefault(partition, []).extend(indices[tuple(map(slice, start, stop))].ravel().tolist())
        assert {device: sorted(got) for device, got in found.items()} == {
            device: sorted(index for piece in pieces for index in piece) for device, pieces in held.items()
        }, annotation


def test_what_a_sharding_does_not_tell_is_null():
    assert sw.place("{replicated}", [3]).shards().rows() == [(None, [0], [3])]
    assert sw.place(spec("w", [], [(0, 2)]), [4]).shards().rows() == [(None, [0], [2]), (None, [2], [4])]


def test_a_placement_shows_itself_briefly():
    placement = sw.place("{devices=[64,16,4]<=[4096] last_tile_dim_replicate}", (640, 32))
    assert "[0:10, 2:4]    4-7" in repr(placement) and len(repr(placement).splitlines()) < 20
    assert (placement.kind, placement.shard_shape, placement.copies) == ("split", (10, 2), 4)
    assert placement._repr_html_().count("<tr>") < 20


def specs(*messages):
    return sw.decode(ShardingSpecProto, [message.SerializeToString() for message in messages])


def test_onnx_device_lists_and_remapping():
    batch = specs(spec("a", [1, 0]), spec("b", [0, 2, -(2**62)], groups={0: [3, 4], -(2**62): [0]}), spec("c"))
    assert sw.device_lists(batch).to_list() == [[1, 0], [3, 4, 2, 0], []]
    swapped = sw.remap_devices(batch, {0: 1, 1: 0, 2: 5, 4: 6})
    assert sw.encode(swapped) == sw.encode(
        specs(spec("a", [0, 1]), spec("b", [0, 5, -(2**62)], groups={0: [3, 6], -(2**62): [1]}), spec("c"))
    )
    assert sw.remap_devices(batch, {}) == batch
    with pytest.raises(ValueError, match="row 1: device 2 would become 0"):
        sw.remap_devices(batch, {2: 0})
    with pytest.raises(TypeError, match="integer"):
        sw.remap_devices(batch, {1: 2.5})
    node = onnx.NodeDeviceConfigurationProto(sharding_spec=[spec("a", [0]), spec("b", [1])]).SerializeToString()
    assert sw.remap_devices(sw.decode(NodeDeviceConfigurationProto, [node]), {1: 9})[
        "sharding_spec.device"
    ].to_list() == [[0, 9]]
