"""XLA's sharding text: a `ValueError`, or a placement whose pieces make up the tensor."""

import math
import re
from collections import Counter

import shardwire as sw
from tests.fuzz.mutations import in_text
from tests.support.shardings import SHARDINGS

SEEDS = [(case[form], case["global_shape"]) for case in SHARDINGS for form in ("text", "v2_text")]
TEXTS = [text for text, _ in SEEDS]
SURROUNDINGS = ["{}"] * 5 + ["`{}`", '%p = f32[8]{{0}} parameter(0), sharding={}, metadata={{op_name="w"}}']


def run_round(rng, limit, folder):
    outcomes = Counter()
    for seed, shape in rng.choices(SEEDS, k=min(limit, 2000)):
        text = in_text(rng, rng.choice(SURROUNDINGS).format(seed), TEXTS)
        try:
            outcomes[_check(text, shape)] += 1
        except Exception as error:
            error.add_note(f"place({text!r}, {shape})")
            raise
    return outcomes


def _check(text, shape):
    try:
        placement = sw.place(text, shape)
    except ValueError as error:
        assert re.search("/shardwire/(analysis|formats|sharding)/", _source_of(error)), (
            "this is not one of our messages"
        )
        return "rejected"
    if placement.kind != "unannotated":
        shards = placement.shards()
        assert shards["partition"].is_unique().all()
        boxes = shards.select("start", "stop").unique().rows()
        sizes = [math.prod(stop - start for start, stop in zip(*box, strict=True)) for box in boxes]
        assert sum(sizes) == math.prod(shape) and max(sizes) == math.prod(placement.shard_shape)
    return "placed"


def _source_of(error):
    traceback = error.__traceback__
    while traceback.tb_next:
        traceback = traceback.tb_next
    return traceback.tb_frame.f_code.co_filename
