"""Each operation on lists against plain Python, in which a gap is None."""

import itertools
import math
import operator
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from tests.support import shop

seeds = pytest.mark.parametrize("seed", range(25))
OPERATORS = [operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.eq, operator.ne]


def narrowed(rng, column, rows):
    """The whole, a slice, a mask or a shuffle."""
    kept = [rng.random() < 0.6 for _ in rows]
    key = rng.choice([slice(None), slice(2, -1), slice(None, None, -2), np.array(kept, bool)])
    return column[key], rows[key] if isinstance(key, slice) else list(itertools.compress(rows, kept))


def as_ragged(rows, dtype):
    flat = [value for row in rows for value in row]
    values = np.array([value or 0 for value in flat], dtype)
    if None in flat:
        values = np.ma.MaskedArray(values, [value is None for value in flat])
    return sw.Ragged(values, np.cumsum([0, *map(len, rows)]))


def numbers(seed):
    rng = random.Random(seed)
    choices = [-3, 0, 1, 7, *[None] * (seed % 3 == 0)]
    rows = [rng.choices(choices, k=rng.choice([0, 0, 1, 2, 9])) for _ in range(rng.choice([0, 1, 40, 300]))]
    return rng, *narrowed(rng, as_ragged(rows, rng.choice([np.int32, np.int64, np.float64])), rows)


def apply(function, *values):
    return None if None in values else function(*values)


def first_appearances(items):
    distinct = []
    for item in items:
        if item not in distinct:
            distinct.append(item)
    return [distinct.index(item) for item in items], distinct


@seeds
def test_operators(seed):
    rng, lists, rows = numbers(seed)
    each = [rng.choice([-2, 0, 5, *[None] * (seed % 2)]) for _ in rows]
    by_row = np.ma.MaskedArray([value or 0 for value in each], [value is None for value in each], np.int64)
    by_row = by_row if seed % 2 else by_row.data
    others = [[rng.randrange(-3, 3) for _ in row] for row in rows]
    for function in OPERATORS:
        assert function(lists, 1).to_list() == [[apply(function, value, 1) for value in row] for row in rows]
        assert function(1, lists).to_list() == [[apply(function, 1, value) for value in row] for row in rows]
        expected = [[apply(function, value, own) for value in row] for row, own in zip(rows, each, strict=True)]
        assert function(lists, by_row).to_list() == expected
        pairs = [zip(row, other, strict=True) for row, other in zip(rows, others, strict=True)]
        expected = [[apply(function, *pair) for pair in row] for row in pairs]
        assert function(lists, as_ragged(others, np.int64)).to_list() == expected
    assert (by_row - lists).equals(-(lists - by_row))
    assert np.abs(lists).to_list() == [[apply(abs, value) for value in row] for row in rows]
    quotients, rests = divmod(lists, 2)
    assert (2 * quotients + rests).to_list() == rows


@seeds
def test_masks_and_reductions(seed):
    _, lists, rows = numbers(seed)
    set_values = [[value for value in row if value is not None] for row in rows]
    assert lists[lists >= 0].to_list() == [[value for value in row if value >= 0] for row in set_values]
    assert lists[~(lists >= 0)].to_list() == [[value for value in row if value < 0] for row in set_values]
    assert lists.any().tolist() == list(map(any, set_values)) and lists.all().tolist() == list(map(all, set_values))
    assert lists.mean().tolist() == [sum(row) / len(row) if row else None for row in set_values]
    assert lists[lists == lists.max()].to_list() == [
        [max(row)] * row.count(max(row)) if row else [] for row in set_values
    ]


@seeds
@pytest.mark.parametrize("ends", list(itertools.product(["none", "number", "by row"], repeat=2)), ids=str)
def test_diff(seed, ends):
    rng, lists, rows = numbers(seed)
    by_row = [rng.randrange(9) for _ in rows]
    given = [{"none": None, "number": 0.5, "by row": np.array(by_row, np.int64)}[end] for end in ends]
    expected = []
    for row, own in zip(rows, by_row, strict=True):
        first, last = ({"none": [], "number": [0.5], "by row": [own]}[end] for end in ends)
        expected.append([apply(operator.sub, b, a) for a, b in itertools.pairwise(first + row + last)])
    assert lists.diff(*given).to_list() == expected


@seeds
def test_factorize_lists_and_strings(seed):
    rng, lists, rows = numbers(seed)
    words = [rng.choice(["", "a", "a\0", "é" * 9, str(rng.randrange(400))]) for _ in range(900)]
    sentences = [rng.choices(["", "a", "b", "ab"], k=rng.randrange(3)) for _ in range(60)]
    blobs = [word.encode() for word in words]
    names = [word or rng.choice(["", None]) for word in words]
    masked = sw.Batch.from_columns(ShardingSpecProto, {"tensor_name": names}).masked("tensor_name")
    columns = [sw.Strings.from_list(words), sw.Payloads.from_list(blobs), sw.Ragged.from_lists(sentences), masked]
    cases = [narrowed(rng, *case) for case in zip(columns, [words, blobs, sentences, names], strict=True)]
    for column, items in [(lists, rows), *cases]:
        codes, distinct = column.factorize()
        assert (codes.tolist(), distinct.to_list()) == first_appearances(items) and type(distinct) is type(column)
    assert columns[0].isin(words[:7]).tolist() == [word in words[:7] for word in words]


@seeds
def test_messages(seed):
    rng = random.Random(seed)
    some = [shop.random_order(rng) for _ in range(12)]
    orders = rng.choices(some, k=50)
    batch, orders = narrowed(rng, shop.decoded(orders), orders)
    codes, distinct = batch.factorize()
    assert codes.tolist() == first_appearances(orders)[0] and distinct[codes] == batch
    assert batch["labels"].lookup("b").to_list() == [order.labels.get("b") for order in orders]
    prices = batch["prices"].lookup(0)
    assert prices.masked("cents").tolist() == [order.prices[0].cents if 0 in order.prices else None for order in orders]
    assert prices.valid.tolist() == [0 in order.prices for order in orders]
    lines = batch["lines"]
    chosen = lines[lines["item"] == "p"]
    assert chosen["past"].to_list() == [[s for line in o.lines if line.item == "p" for s in line.past] for o in orders]
    codes, distinct = lines.factorize()
    assert codes.tolist() == first_appearances([list(order.lines) for order in orders])[0]
    assert distinct[codes].equals(lines) and (distinct[codes] == lines).all().all()
    assert batch.explode("lines.past", index=True).select(
        "row", "lines.index", "lines.past.index", "lines.index."
    ).rows() == [
        (row, line_index, index, 9)
        for row, order in enumerate(orders)
        for line_index, line in enumerate(order.lines)
        for index in range(len(line.past))
    ]


@seeds
def test_batches_are_equal_as_their_messages_are(seed):
    rng = random.Random(seed)
    orders = [shop.random_order(rng) for _ in range(4)]
    batch = shop.decoded(orders)
    messages = batch.to_messages()
    for message in messages:
        message.labels = dict(reversed(message.labels.items()))
    reordered = sw.Batch.from_messages(messages)
    assert reordered == batch and len(sw.concat([batch, reordered]).factorize()[1]) == len(batch.factorize()[1])
    for name in batch.fields:
        is_clear = not any(name in [field.name for field, _ in order.ListFields()] for order in orders)
        assert (batch.replace({name: None}) == batch) == is_clear


def test_bad_rows_are_alike_and_unlike_empty_ones():
    batch = sw.decode(ShardingSpecProto, [b"", b"\x0a", b"", None], on_error="mask")
    codes, distinct = batch.factorize()
    assert codes.tolist() == [0, 1, 0, 1] and distinct[codes] == batch and batch[:1] != batch[1:2]


def test_many_distinct_rows():
    values = np.random.default_rng(0).integers(150_000, size=300_000)
    codes, distinct = sw.Ragged(values, np.arange(len(values) + 1)).factorize()
    assert distinct.values.tolist() == list(dict.fromkeys(values.tolist())) and (distinct.values[codes] == values).all()


def test_equals_and_floats():
    lists = sw.Ragged.from_lists([[math.nan, 1.0], []])
    assert lists.equals(lists + 0) and not lists.equals(lists + 1) and not lists.equals(lists.to_list())
    assert sw.Ragged.from_lists([[1], []]).equals(sw.Ragged.from_lists([[1.0], []]))
    assert not sw.Ragged.from_lists([[1], []]).equals(sw.Ragged.from_lists([[], [1]]))
    assert sw.Ragged.from_lists([[2**62] * 4]).mean().tolist() == [2.0**62]


def test_results_are_new_and_read_only():
    lists = original = sw.Ragged(np.arange(100_000), [0, 100_000])
    lists += 1
    assert (original.values[0], lists.values[0]) == (0, 1)
    for result in (lists, lists[lists > 2], lists.diff()):
        with pytest.raises(ValueError, match="WRITEABLE"):
            result.values.setflags(write=True)
    assert pl.Series(lists > 1)[0][:2].to_list() == [False, True]


LISTS = sw.Ragged.from_lists([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: LISTS + sw.Ragged.from_lists([[1, 2], [3]]), ValueError, "row 1 has 2 values on one side, 1 on"),
        (lambda: LISTS[sw.Ragged.from_lists([[True, True]])], ValueError, "2 rows, the other 1"),
        (lambda: LISTS * np.arange(4), ValueError, "each of the 2 rows, but has 4"),
        (lambda: LISTS * [1], ValueError, "each of the 2 rows, but has 1"),
        (lambda: LISTS * np.ones((2, 2)), ValueError, "flat"),
        (lambda: LISTS.diff(append=[1, 2, 3]), ValueError, "2 rows, but has 3"),
        (lambda: bool(LISTS == LISTS), ValueError, "equals"),
        (lambda: np.where(LISTS > 1, LISTS, 0), TypeError, "no ufunc"),
        (lambda: LISTS[LISTS], TypeError, "bools"),
        (lambda: LISTS == "a", TypeError, "text"),
        (lambda: LISTS["axis"], TypeError, "messages"),
        (lambda: LISTS.lookup(1), TypeError, "messages"),
        (lambda: LISTS.max() == LISTS, TypeError, "on the left"),
        (lambda: np.add(LISTS, 1, out=LISTS), TypeError, "plain call"),
        (lambda: sw.Ragged.from_lists([["a"]]) + "b", TypeError, "needs numbers"),
        (lambda: shop.decoded([])["labels"].lookup(1), TypeError, "text"),
    ],
)
def test_what_cannot_be_computed(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_integers_stay_exact():
    lists = sw.Ragged.from_lists([[2**53 + 1], [1]])
    for column in (pd.Series([1, None], dtype="Int64"), pl.Series([1, None]), pa.array([1, None])):
        assert (lists * column).to_list() == [[2**53 + 1], [None]]
    unsigned = sw.Ragged.from_lists([[2**60 + 1]], np.uint64)
    assert unsigned.diff(0, np.array([2**60 + 3])).to_list() == [[2**60 + 1, 2]]


def test_long_lists_of_pythons_strings():
    words = [("é" if row % 7 else "") * (row % 300) for row in range(5000)]
    for items in (words, [word.encode() for word in words], [*words, np.str_("x")]):
        assert sw.Strings.from_list(items).to_list() == items
    assert sw.Batch.from_columns(ShardingSpecProto, {"tensor_name": [None, *words]}).masked(
        "tensor_name"
    ).to_list() == [None, *words]
