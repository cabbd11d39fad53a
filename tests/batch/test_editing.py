"""`replace`, `update` and `masked` change only what was asked."""

import pickle
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import shardwire as sw
from shardwire.protos.onnx import NodeDeviceConfigurationProto, ShardingSpecProto
from tests.support import wire
from tests.support.files import says
from tests.support.upb import google, google_class

pytestmark = pytest.mark.usefixtures("in_empty_folder")


EVENTS = """
message_type { name: "Feed" field { name: "items" number: 1 label: LABEL_REPEATED type_name: ".t.Item" } }
message_type { name: "Item" field { name: "id" number: 1 type: TYPE_STRING }
                            field { name: "visit" number: 2 type_name: ".t.Visit" } }
message_type { name: "Visit" field { name: "time" number: 1 type: TYPE_INT64 } }
"""


@pytest.fixture
def feeds():
    feed = google_class(EVENTS, "Feed", "proto2")
    items = [{"id": "a", "visit": {"time": 100}}, {"id": "b"}, {"visit": {}}, {"id": "", "visit": {"time": 0}}]
    return sw.decode(feed, [feed(items=items).SerializeToString(), b""])


@pytest.mark.parametrize("path", ["items", "items.id", "items.visit", "items.visit.time"])
def test_replacing_a_column_with_itself_changes_nothing(feeds, path):
    """Anyone who reads a column, changes a few values, and puts it back."""
    assert list(sw.encode(feeds.replace({path: feeds[path]}))) == list(sw.encode(feeds))


def test_replace_does_not_invent_what_was_absent(feeds):
    """Anyone who shifts all times by an hour, where some items have no time."""
    with pytest.raises(ValueError, match="update"):
        feeds.replace({"items.visit.time": feeds["items.visit.time"].values + 3600})


def test_replace_keeps_gaps_and_sets_them_on_request():
    """Anyone who doubles the pipeline stages, where some nodes have none; and the upgrade step."""
    batch = sw.Batch.from_columns(NodeDeviceConfigurationProto, {"pipeline_stage": [2, None, 0]})
    doubled = {"pipeline_stage": batch["pipeline_stage"] * 2}
    assert batch.replace(doubled).to_polars()["pipeline_stage"].to_list() == [4, None, 0]
    assert batch.replace(doubled, absent="set").to_polars()["pipeline_stage"].to_list() == [4, 0, 0]
    assert batch.replace({"pipeline_stage": [None, 5, 0]}).to_polars()["pipeline_stage"].to_list() == [None, 5, 0]


@pytest.mark.parametrize("index", [[0, 1, 2], [True, True, True]], ids=["numbers", "booleans"])
def test_a_masked_index_selects_nothing(index):
    """Anyone who selects rows by the result of `min()` or `max()`, which is masked for empty lists."""
    batch = sw.Batch.from_columns(ShardingSpecProto, {"tensor_name": ["a", "b", "c"]})
    try:
        chosen = batch[np.ma.array(index, mask=[True, False, False])]
    except (TypeError, ValueError, IndexError) as error:
        assert says(error, "mask")
        return
    assert chosen[chosen.valid]["tensor_name"].to_list() == ["b", "c"]


def parsed(batch):
    """Each item's visit, as upb reads it back: absent, without a time, or its time."""
    feed = google_class(EVENTS, "Feed", "proto2")
    items = [item for payload in sw.encode(batch) for item in feed.FromString(payload).items]
    return [
        item.HasField("visit") and (item.visit.time if item.visit.HasField("time") else "no time") for item in items
    ]


def test_update_changes_the_values_that_are_set(feeds):
    seen = []
    shifted = feeds.update({"items.visit.time": lambda times: seen.append(times.tolist()) or times + 3600})
    assert seen == [[100, 0]] and parsed(shifted) == [3700, False, "no time", 3600]
    named = feeds.update({"items.id": lambda ids: [f"{id}!" for id in ids]})
    assert named.masked("items.id").to_list() == [["a!", "b!", None, "!"], []]
    inner = feeds.update({"items.visit": lambda visits: visits.update({"time": lambda times: times + 1})})
    assert parsed(inner) == [101, False, "no time", 1]


def test_a_field_without_presence_is_set_wherever_its_parent_is():
    feed = google_class(EVENTS, "Feed")
    batch = sw.decode(feed, [feed(items=[{"visit": {}}, {}, {"visit": {"time": 5}}]).SerializeToString()])
    assert batch.masked("items.visit.time").to_list() == [[0, None, 5]]
    expected = feed(items=[{"visit": {"time": 1}}, {}, {"visit": {"time": 6}}]).SerializeToString()
    assert list(sw.encode(batch.update({"items.visit.time": lambda times: times + 1}))) == [expected]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda times: times[:1], ValueError, "given 2 values, but returned 1"),
        (lambda times: times.sum(), TypeError, "one value for each"),
        (lambda times: [1, None], ValueError, "gap at index 1"),
        (lambda times: times + 0.5, ValueError, "would change"),
        ([1, 2], TypeError, "takes a function"),
    ],
)
def test_update_refuses(feeds, function, error, words):
    with pytest.raises(error, match=rf"items\.visit\.time.*{words}"):
        feeds.update({"items.visit.time": function})


def test_a_masked_column_of_numbers(feeds):
    times = feeds.masked("items.visit.time")
    assert times.to_list() == pa.array(times).to_pylist() == [[100, None, None, 0], []]
    assert pickle.loads(pickle.dumps(times)).equals(times) and not times.equals(feeds["items.visit.time"])
    assert times[[1, 0]].to_list() == [[], [100, None, None, 0]]
    later = sw.Ragged(times.values + 5, times.offsets)
    assert (later.sum().tolist(), later.prod().tolist(), later.min().tolist()) == ([110, 0], [525, 1], [5, None])
    assert later.contains(0).tolist() == [False, False]
    assert later.to_padded(-1).tolist() == [[105, -1, -1, 5], [-1] * 4]
    assert parsed(feeds.replace({"items.visit.time": later})) == [105, False, "no time", 5]


def test_no_filter_passes_a_gap(feeds):
    items = feeds["items"].values
    ids, times = items.masked("id"), items.masked("visit.time")
    assert ids.to_list() == list(ids) == pa.array(ids).to_pylist() == ["a", "b", None, ""]
    assert [len(items[mask]) for mask in (ids == "", ids != "a", ~ids.isin(["a"]), times < 1, ~(times < 1))] == [
        1,
        2,
        2,
        1,
        1,
    ]
    assert items.masked("visit").valid.tolist() == [True, False, True, True]
    assert items.masked("visit").to_messages()[1] is None


def test_a_column_of_messages_keeps_its_gaps_through_edits_and_joins(feeds):
    items = feeds["items"].values
    visits = sw.concat([items["visit"][:1], items["visit"][1:]]).replace({"time": [1, None, None, 2]})
    assert parsed(feeds.replace({"items.visit": visits})) == [1, False, "no time", 2]


def test_a_declared_default_leaves_a_gap():
    reading = google_class(
        'message_type { name: "R" field { name: "x" number: 1 type: TYPE_DOUBLE default_value: "nan" }'
        '  field { name: "s" number: 2 type: TYPE_STRING default_value: "n/a" } }',
        "R",
        "proto2",
    )
    batch = sw.decode(reading, [b"", reading(x=2, s="").SerializeToString()])
    changed = batch.replace({"x": batch["x"] * 2, "s": batch["s"]})
    assert list(sw.encode(changed)) == [b"", reading(x=4, s="").SerializeToString()]
    with pytest.raises(ValueError, match="x is absent in row 0"):
        batch.replace({"x": np.zeros(2)})


def test_an_edit_cannot_merge_the_entries_of_a_map():
    entry = 'name: "MEntry" options { map_entry: true } field { name: "key" number: 1 type: TYPE_INT32 }'
    entry += ' field { name: "value" number: 2 type: TYPE_INT32 }'
    field = 'name: "m" number: 1 label: LABEL_REPEATED type_name: ".t.T.MEntry"'
    holder = google_class(f'message_type {{ name: "T" nested_type {{ {entry} }} field {{ {field} }} }}', "T")
    batch = sw.decode(holder, [holder(m={0: 5, 1: 6}).SerializeToString()])
    merged = batch["m"].values.update({"key": lambda keys: keys // 2})
    edits = [
        lambda: batch.update({"m.key": lambda keys: keys // 2}),
        lambda: batch.update({"m": lambda entries: merged}),
        lambda: batch.replace({"m": sw.Ragged(merged, batch["m"].offsets)}),
        lambda: sw.Batch.from_arrow(holder, pa.table({"m": [[{"key": 0, "value": 5}, {"key": 0, "value": 6}]]})),
    ]
    for edit in edits:
        with pytest.raises(ValueError, match="key 0 twice"):
            edit()


def paths_of(descriptor, depth):
    for field in descriptor.fields:
        yield field.name
        if field.message_type and depth:
            yield from (f"{field.name}.{path}" for path in paths_of(field.message_type, depth - 1))


@pytest.mark.parametrize("name", ["two.Everything", "three.Everything", "onnx.NodeDeviceConfigurationProto"])
def test_putting_any_column_back_leaves_the_bytes(name):
    rng, cls = random.Random(name), google(name)
    batch = sw.decode(cls, [wire.message(rng, cls.DESCRIPTOR) for _ in range(150)], on_error="mask")
    batch = batch[batch.valid]
    expected = sw.encode(batch)
    deep_paths = list(paths_of(cls.DESCRIPTOR, 3))
    for path in ["_unknown", *paths_of(cls.DESCRIPTOR, 1), *rng.sample(deep_paths, min(len(deep_paths), 100))]:
        assert sw.encode(batch.replace({path: batch[path]})) == expected, path
        assert sw.encode(batch.replace({path: batch.masked(path)})) == expected, path
        assert sw.encode(batch.update({path: lambda values: values})) == expected, path


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
@pytest.mark.parametrize("convert", [pl.Series, pa.array])
def test_a_column_of_messages_keeps_its_gaps_through_arrow(syntax, convert):
    feed = google_class(EVENTS, "Feed", syntax)
    feeds = sw.decode(feed, [feed(items=[{"visit": {"time": 1}}, {}, {"visit": {}}]).SerializeToString()])
    items = feeds["items"].values
    for column in (items["visit"], items.masked("visit"), items.masked("visit")[::-1][::-1]):
        assert sw.encode(items.replace({"visit": convert(column)})) == sw.encode(items)
    assert sw.encode(items.replace({"visit": items.masked("visit").to_polars().to_struct()})) == sw.encode(items)
    for column in (feeds["items.visit"], feeds.masked("items.visit")):
        assert sw.encode(feeds.replace({"items.visit": convert(column)})) == sw.encode(feeds)


def test_a_bad_row_is_no_message_for_a_column(feeds):
    items = feeds["items"].values
    visits = sw.decode(items["visit"].type, [b"", b"\x08", b"", b""], on_error="mask")
    with pytest.raises(ValueError, match="row 1 of the column is bad"):
        items.replace({"visit": pl.Series(visits)})


def test_structs_that_lack_a_member_do_not_drop_its_values(feeds):
    """Anyone who decodes a few fields, edits them in polars, and puts them back into the whole batch."""
    part = sw.decode(feeds.type, sw.encode(feeds), fields=["items.id"])
    ids_only = part.to_polars()["items"]
    with pytest.raises(ValueError, match=r"no member for items\.visit"):
        feeds.replace({"items": ids_only})
    with pytest.raises(ValueError, match=r"no member for items\.visit"):
        feeds.update({"items": lambda items: items.to_polars().select("id").to_struct()})
    without_times = pa.array([[{"id": "a", "visit": {}}], []])
    with pytest.raises(ValueError, match=r"no member for items\.visit\.time"):
        feeds.replace({"items": without_times})
    cleared = feeds.replace({"items.visit": None})
    assert sw.encode(cleared.replace({"items": ids_only})) == sw.encode(cleared)
