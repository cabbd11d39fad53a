"""Shardings with their producers' answers, and random specs."""

import itertools
import json
import math

import numpy as np

from tests.support.models import spec
from tests.support.upb import DATA

SHARDINGS = json.loads((DATA / "op_shardings.json").read_text())


def random_spec(rng, shape, device_count, name="w"):
    """A spec, and by the definition, the pieces that each device holds as sets of flat indices."""
    cuts, selections = [], []
    for axis in rng.sample(range(len(shape)), rng.randint(0, len(shape))):
        factors = [shape[axis]]
        while rng.random() < 0.4 and factors[-1]:
            factor = rng.choice([f for f in range(1, factors[-1] + 1) if factors[-1] % f == 0])
            factors[-1:] = [factor, factors[-1] // factor]
        counts = [rng.choice([1, 2, 2, 3]) for _ in factors]
        hidden = rng.randrange(2 * len(factors))
        cuts.append(
            (
                axis - rng.choice([0, len(shape)]),
                [(None if i == hidden else f, c) for i, (f, c) in enumerate(zip(factors, counts, strict=True))],
            )
        )
        block = np.arange(shape[axis]).reshape(factors)
        steps = [-(-factor // count) for factor, count in zip(factors, counts, strict=True)]
        parts = [
            block[tuple(slice(i * s, (i + 1) * s) for i, s in zip(at, steps, strict=True))].ravel()
            for at in np.ndindex(*counts)
        ]
        selections.append([(axis, part) for part in parts])
    devices, groups, held = [], {}, {}
    for cell, chosen in enumerate(itertools.product(*selections)):
        piece = np.arange(math.prod(shape)).reshape(shape)
        for axis, part in chosen:
            piece = piece.take(part, axis)
        members = rng.sample(range(device_count), rng.choice([1, 1, 2, 3]))
        devices.append(members[0] if len(members) == 1 else -1 - cell)
        groups |= {} if len(members) == 1 else {-1 - cell: members}
        for member in members:
            held.setdefault(member, []).append(frozenset(piece.ravel().tolist()))
    return spec(name, devices, cuts, groups), held
