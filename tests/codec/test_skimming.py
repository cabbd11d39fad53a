"""Large files are read with gaps where decoding steps over a field. That must change no result."""

import io
import random

import numpy as np
import pytest

import shardwire as sw
from shardwire.codec import skimming
from shardwire.schema import Selection, schema_of
from tests.support import wire
from tests.support.models import model, node, save, spec
from tests.support.payloads import RANDOM_TYPES, random_payloads, types_of


class CountingFile(io.BytesIO):
    taken = 0

    def readinto(self, target):
        self.taken += len(target)
        return super().readinto(target)


@pytest.mark.parametrize("name", RANDOM_TYPES)
def test_gaps_change_nothing(name, monkeypatch):
    monkeypatch.setattr(skimming, "_FIRST_READ", 1)
    monkeypatch.setattr(skimming, "_LARGEST_READ", 3)
    (kind, theirs), rng = types_of(name), random.Random(name)
    top = theirs.DESCRIPTOR.fields
    paths = [field.name for field in top]
    paths += [
        f"{field.name}.{inner.name}" for field in top if field.message_type for inner in field.message_type.fields
    ]
    unread = 0
    for payload in random_payloads(name, 150):
        payload += wire.delimited(9999, rng.randbytes(100)) + payload
        payload = wire.mutated(rng, payload) if rng.random() < 0.3 else payload
        fields, file = rng.sample(paths, 2), CountingFile(payload)
        skimmed = skimming.read_selected(Selection.of(schema_of(kind), fields), file, len(payload))
        ours, whole = (sw.decode(kind, [each], fields, "mask") for each in (skimmed, payload))
        assert list(map(str, ours.errors)) == list(map(str, whole.errors))
        assert repr(ours.to_messages()) == repr(whole.to_messages())
        unread += len(payload) - file.taken
    assert unread > 0


def test_weights_are_not_read(tmp_path, monkeypatch):
    weights = {f"w{number}": [512, 512] for number in range(4)}
    large = model([node("Relu", name, f"y{name}", spec(name, [0, 1], [(0, 2)])) for name in weights], weights, 2)
    for tensor in large.graph.initializer:
        tensor.raw_data = np.ones(512 * 512, np.float32).tobytes()
    path = save(tmp_path / "large.onnx", large)
    file = CountingFile(path.read_bytes())
    monkeypatch.setattr(
        "builtins.open",
        lambda name, *args, real=open, **named: file if name == str(path) else real(name, *args, **named),
    )
    assert sw.scan(path).memory()["weight_bytes"].to_list() == [2 * 2**20] * 2
    assert 0 < file.taken < 20_000


def test_a_file_that_shrinks():
    selection = Selection.of(schema_of(types_of("xla.SplitConfigProto")[0]))
    with pytest.raises(OSError, match="shrank"):
        skimming.read_selected(selection, io.BytesIO(b"\x08\x01" * 10), 40)
