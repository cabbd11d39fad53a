"""Types from `.proto` files and descriptor sets, here and in other processes."""

import pickle
from pathlib import Path

import polars as pl
import pytest
from google.protobuf import descriptor_pb2

import shardwire as sw
from shardwire.schema import schema_of
from tests.support import shop
from tests.support.processes import python

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def descriptor_set(keep=lambda name: True):
    """The importer first, as no reader needs it."""
    main = schema_of(shop.order_types()[0]).descriptor.file
    files = [file for file in (main, *main.dependencies) if keep(file.name)]
    return descriptor_pb2.FileDescriptorSet(
        file=[descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files]
    ).SerializeToString()


def test_every_source_gives_one_type():
    Path("set.binpb").write_bytes(descriptor_set())
    Path("a=b: c").mkdir()
    for source in (shop.write_protos("."), str(shop.write_protos("a=b: c")), "set.binpb", 2 * descriptor_set()):
        assert sw.message_type("shop.Order", descriptors=source) is shop.order_types()[0]
    without_googles = sw.message_type(".shop.Order", descriptor_set(lambda name: not name.startswith("google")))
    assert without_googles.decode(b"\x12\x02\x08\x05").placed.seconds == 5


def test_a_file_as_an_editor_on_windows_saves_it():
    Path("b.proto").write_text('syntax = "proto3"; message B { int32 n = 1; }')
    Path("a.proto").write_bytes('\ufeffsyntax = "proto3";\r\nimport "b.proto"; // é\r\nmessage A { B b = 1; }'.encode())
    assert sw.message_type("A", "a.proto").decode(b"\x0a\x02\x08\x07").b.n == 7


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("Order", "shop/order.proto", "shop/order.proto: there is no message type Order; did you mean shop.Order"),
        ("A", "broken.proto", r"broken.proto: protoc refuses it: .*broken.proto:1:\d+"),
        ("A", "lonely.proto", "gone.proto"),
        ("A", b"syntax = 'proto3';", "no descriptor set"),
        ("shop.Order", descriptor_set(lambda name: "money" not in name), "imports shop/money.proto"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_defines_no_such_type(name, source, words):
    shop.write_protos(".")
    Path("broken.proto").write_text('syntax = "proto3"; message A { int32 = 1; }')
    Path("lonely.proto").write_text('syntax = "proto3"; import "gone.proto"; message A {}')
    with pytest.raises(ValueError, match=words):
        sw.message_type(name, source)


@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_classes_and_batches_reach_a_fresh_process(pickler):
    ours, theirs = shop.order_types()
    batch = shop.decoded([theirs(id=4, prices={1: {"cents": 9}})])
    Path("state").write_bytes(__import__(pickler).dumps((ours, batch, batch[0])))
    script = """
import pickle, shardwire as sw
cls, batch, message = pickle.load(open("state", "rb"))
print(cls, batch.type is cls is type(message), cls.decode(sw.encode(batch)[0]).prices[1].cents)
"""
    assert python("-c", script).stdout.strip() == "<class 'shop.Order'> True 9"
    assert pickle.loads(pickle.dumps(ours)) is ours


GOOD, BAD = [b"\x08\x05", b"\x08\x07\x30\x01"], [b"\x08\x05", b"\x4a\x02\x0a\x05"]


def table_maker():
    order = sw.message_type("shop.Order", descriptors=shop.write_protos("."))
    return lambda column: sw.decode(order, column).to_polars("drop", enums="names", well_known=True)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_lazy_query(engine):
    table_of = table_maker()
    structs = pl.col("blob").map_batches(lambda column: table_of(column).to_struct(), pl.Struct(table_of([]).schema))

    def query(payloads):
        return (
            pl.LazyFrame({"blob": payloads}).select(structs).unnest("blob").select("id", "state").collect(engine=engine)
        )

    assert query(GOOD).rows() == [(5, "OPEN"), (7, "PAID")]
    with pytest.raises(sw.DecodeError) as caught:
        query(BAD)
    assert (caught.value.row, caught.value.path) == (1, "lines.item")


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_a_dask_task():
    from distributed import Client, LocalCluster

    table_of = table_maker()
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        assert client.submit(table_of, pl.Series(GOOD)).result()["state"].to_list() == ["OPEN", "PAID"]
        with pytest.raises(sw.DecodeError) as caught:
            client.submit(table_of, pl.Series(BAD)).result()
    assert (caught.value.row, caught.value.path) == (1, "lines.item")


def test_a_type_is_the_same_from_its_own_file_and_as_an_import():
    money = sw.message_type("shop.Money", shop.write_protos(".").with_name("money.proto"))
    assert shop.order_types()[0](prices={1: money(cents=2)}).encode() == b"\x42\x06\x08\x01\x12\x02\x08\x02"
