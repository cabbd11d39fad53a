"""`decode` against upb: the same verdict for every row, and the same bytes when it is encoded again."""

from collections import Counter

import pyarrow as pa

import shardwire as sw
from tests.fuzz.mutations import on_the_wire
from tests.support import wire
from tests.support.payloads import BUILT_IN, RANDOM_TYPES, types_of
from tests.support.upb import assert_agrees, has_maps, parse

TYPES = [*BUILT_IN, *RANDOM_TYPES * 4]
# The kernels work by row below 32 rows and by column from there on, in blocks of 256 KB.
SIZES = [1, 2, 7, 31, 32, 33, 64, 100, 300, 1000]


def seeds_of(rng, cls):
    """With few, most rows of a batch look alike."""
    depth, odd = rng.choice([1, 1, 2, 2, 3]), rng.choice([0, 0, 0.05, 0.3])
    return [wire.message(rng, cls.DESCRIPTOR, depth, odd) for _ in range(rng.choice([1, 3, 10, 40]))]


def run_round(rng, limit, folder):
    ours, theirs = types_of(rng.choice(TYPES))
    seeds = seeds_of(rng, theirs)
    count = min(limit, 20_000, 1_000_000 * len(seeds) // sum(len(seed) + 1 for seed in seeds))
    mutants = [on_the_wire(rng, seed, seeds) for seed in rng.choices(seeds, k=count)]
    expected = {payload: _encoded(parse(theirs, payload)) for payload in {*seeds, *mutants}}

    batches = [mutants + rng.choices(seeds, k=rng.choice([0, count // 10, count]))]
    for size in SIZES:
        changed = rng.choice([size, size // 4 + 1, 1])
        batches.append(rng.choices(mutants, k=changed) + rng.choices(seeds, k=size - changed))
    for payloads in batches:
        rng.shuffle(payloads)
        _compare(rng, ours, theirs, payloads, expected)
    assert_agrees(ours, theirs, batches[rng.randrange(1, 9)])  # This reads the columns too, which is slow.
    _compare_selection(rng, ours, batches[-1], expected)
    return Counter("rejected" if expected[payload] is None else "accepted" for payload in mutants)


def _encoded(message):
    return None if message is None else message.SerializeToString()


def _as_input(rng, payloads):
    match rng.randrange(4):
        case 0:
            return pa.array([b"\xff", *payloads], rng.choice([pa.binary(), pa.large_binary()]))[1:]
        case 1:
            cut = rng.randint(0, len(payloads))
            return pa.chunked_array([payloads[:cut], payloads[cut:]], pa.binary())
    return payloads


def _compare(rng, ours, theirs, payloads, expected):
    threads = rng.choice([1, 1, 3])
    batch = sw.decode(ours, _as_input(rng, payloads), on_error="mask", threads=threads)
    assert_rows(batch, theirs, payloads, list(map(expected.get, payloads)), threads)


def _random_path(rng, descriptor):
    field = rng.choice(descriptor.fields)
    goes_on = field.message_type and field.message_type.fields and rng.random() < 0.7
    return f"{field.name}.{_random_path(rng, field.message_type)}" if goes_on else field.name


def _compare_selection(rng, ours, payloads, expected):
    """`fields=` gives the columns of a full decode, for every row that upb takes."""
    descriptor = types_of(ours.type_name)[1].DESCRIPTOR
    fields = [_random_path(rng, descriptor) for _ in range(rng.randint(1, 3))]
    good = [row for row, payload in enumerate(payloads) if expected[payload] is not None]
    whole, part = (sw.decode(ours, payloads, chosen, "mask")[good] for chosen in (None, fields))
    assert part.valid.all(), fields
    for path in fields:
        assert _printed(part[path]) == _printed(whole[path]), (path, fields)


def _printed(column):
    """So that a NaN equals itself."""
    return repr(column.to_list() if hasattr(column, "to_list") else column.tolist())


def assert_rows(batch, theirs, payloads, expected, threads=1):
    """`expected` has what upb writes for each payload, or None where it rejects one."""
    encoded = iter(sw.encode(batch[batch.valid], threads=threads).to_list())
    got = [next(encoded) if is_valid else None for is_valid in batch.valid.tolist()]
    if got == expected:
        return
    for payload, ours, wanted in set(zip(payloads, got, expected, strict=True)):
        if ours != wanted:
            case = f"{batch.type_name} {payload.hex()} among {len(payloads)} rows"
            assert ours is not None and wanted is not None, f"the verdicts differ: {case}"
            message = theirs.FromString(payload)
            canonical = message.SerializeToString(deterministic=True)
            assert theirs.FromString(ours).SerializeToString(deterministic=True) == canonical, case
            assert has_maps(message), case
